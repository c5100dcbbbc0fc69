//! The collectives of a team.
//!
//! On one node each is a meeting whose tag every PE checks. Between nodes each has a pattern of messages of
//! its own, so PEs in different ones could wait for ever or run on; there they start with a meeting.

use std::any::type_name;
use std::hash::Hash;

use bytemuck::Pod;

use super::Team;
use super::engine::end;
use super::engine::request::{Callback, Fold, Prefix, Request};
use super::world::EndOnUnwind;
use crate::check::{self};
use crate::collective::fingerprint;
use crate::error::Error;
use crate::op::Op;
use crate::raw::Operator;

/// The tag of a sync. A barrier's is 0.
const SYNC: u64 = 1;

impl Team<'_> {
    /// # Safety
    /// `request` is on this team, and its buffers are this call's alone.
    #[inline]
    unsafe fn collective<T>(&self, call: &'static str, arguments: impl Hash, request: &Request) {
        let label = fingerprint((call, type_name::<T>(), size_of::<T>(), arguments));
        // SAFETY: the team is open, and the caller has vouched for the request.
        unsafe { self.engine.demand_agreed(call, self.handle, label, request) };
    }

    /// Waits for every PE. Collective: on return, what each did before it on the default context is complete.
    pub fn barrier(&self) {
        // SAFETY: the team is open.
        unsafe { self.engine.demand("barrier", &Request::Barrier { team: self.handle }) };
    }

    /// Waits for every PE. Collective; completes no puts.
    pub fn sync(&self) {
        // SAFETY: the team is open.
        unsafe { self.engine.demand("sync", &Request::Meet { team: self.handle, tag: SYNC }) };
    }

    /// The `value` of the PE `root`. Collective; completes no puts.
    pub fn broadcast<T: Pod>(&self, root: usize, mut value: T) -> T {
        self.broadcast_slice(root, std::slice::from_mut(&mut value));
        value
    }

    /// Copies `values` from the PE `root` to the others. Collective; completes no puts.
    pub fn broadcast_slice<T: Pod>(&self, root: usize, values: &mut [T]) {
        let _about =
            check::about(|| format!("{} elements of {}, root {root}", values.len(), type_name::<T>()));
        let (count, len) = (values.len(), size_of_val(values));
        let request = Request::Broadcast { team: self.handle, buffer: values.as_mut_ptr().cast(), len, root };
        // SAFETY: the slice is borrowed, and any bits are a valid `T`.
        unsafe { self.collective::<T>("broadcast", (root, count), &request) };
    }

    /// Combines the values of all PEs, and gives each the same result. Collective; completes no puts.
    ///
    /// `op` is one of [`op`](crate::op), or a closure. A panic in it ends the job.
    ///
    /// ```
    /// # oneside::run(|world| {
    /// let best = |a: [usize; 2], b: [usize; 2]| a.max(b);
    /// let [score, winner] = world.reduce([100 - world.pe(), world.pe()], best);
    /// assert_eq!((score, winner), (100, 0));
    /// # });
    /// ```
    pub fn reduce<T: Pod>(&self, mut value: T, op: impl Op<T>) -> T {
        self.reduce_slice(std::slice::from_mut(&mut value), op);
        value
    }

    /// Combines the slices of all PEs element by element, in place. Collective; completes no puts.
    pub fn reduce_slice<T: Pod, O: Op<T>>(&self, values: &mut [T], op: O) {
        self.combine::<T, O>("reduce", Prefix::All, values, op);
    }

    /// The combination of the values of the PEs up to and including this one. Collective; completes no puts.
    pub fn scan<T: Pod>(&self, mut value: T, op: impl Op<T>) -> T {
        self.scan_slice(std::slice::from_mut(&mut value), op);
        value
    }

    /// [`Team::scan`] element by element, in place. Collective; completes no puts.
    pub fn scan_slice<T: Pod, O: Op<T>>(&self, values: &mut [T], op: O) {
        self.combine::<T, O>("scan", Prefix::UpToOwn, values, op);
    }

    /// The combination of the values of the PEs before this one, or zeros on the first. Collective; completes
    /// no puts.
    pub fn exclusive_scan<T: Pod>(&self, mut value: T, op: impl Op<T>) -> T {
        self.exclusive_scan_slice(std::slice::from_mut(&mut value), op);
        value
    }

    /// [`Team::exclusive_scan`] element by element, in place. Collective; completes no puts.
    pub fn exclusive_scan_slice<T: Pod, O: Op<T>>(&self, values: &mut [T], op: O) {
        self.combine::<T, O>("exclusive_scan", Prefix::BeforeOwn, values, op);
    }

    /// `Identity` tells this combination from others.
    pub(super) fn combine<T: Pod, Identity>(
        &self,
        call: &'static str,
        prefix: Prefix,
        values: &mut [T],
        op: impl Op<T>,
    ) {
        const { assert!(size_of::<T>() > 0, "there is nothing to combine in a zero-sized type") };
        let (count, size) = (values.len(), size_of::<T>());
        let _about = check::about(|| {
            format!("{count} elements of {}, by {}", type_name::<T>(), type_name::<Identity>())
        });
        let identity = fingerprint(type_name::<(T, Identity)>());
        let run = |operator: &Operator<'_>| {
            let mut kernel = |Fold(into, from, count)| {
                // Others may be using this PE's buffers, so an operator's panic must not unwind out of here.
                let guard = EndOnUnwind(call);
                // SAFETY: the runtime gives the kernel disjoint runs of `count` elements.
                unsafe { operator.fold(into, from, count * size) };
                std::mem::forget(guard);
            };
            let (buffer, kernel) = (values.as_mut_ptr().cast(), Callback::new(&mut kernel));
            let request =
                Request::Combine { team: self.handle, buffer, count, size, prefix, identity, kernel };
            // SAFETY: the slice is borrowed, and any bits are a valid `T`.
            unsafe { self.collective::<T>(call, (count, identity), &request) };
        };
        Operator::with(identity, |a, b| op.combine(a, b), run);
    }

    /// The values of all PEs, in their order. Collective; completes no puts.
    pub fn all_gather<T: Pod>(&self, value: T) -> Vec<T> {
        self.join("all_gather", &[value], true)
    }

    /// The slices of all PEs, joined in their order. Their lengths may differ. Collective; completes no puts.
    pub fn collect<T: Pod>(&self, values: &[T]) -> Vec<T> {
        self.join("collect", values, false)
    }

    fn join<T: Pod>(&self, call: &'static str, values: &[T], uniform: bool) -> Vec<T> {
        const { assert!(size_of::<T>() > 0, "there is nothing to collect in a zero-sized type") };
        let _about = check::about(|| format!("elements of {}", type_name::<T>()));
        let mut all: Vec<T> = Vec::new();
        let mut room = |total| {
            all.resize(total, T::zeroed());
            all.as_mut_ptr().cast::<u8>()
        };
        let request = Request::Collect {
            team: self.handle,
            source: values.as_ptr().cast(),
            count: values.len(),
            size: size_of::<T>(),
            uniform,
            room: Callback::new(&mut room),
        };
        // SAFETY: the slice is borrowed, `room` makes room, and any bits are a valid `T`.
        unsafe { self.collective::<T>(call, (), &request) };
        all
    }

    /// Cuts both slices into a run for each PE, sends the runs of `source`, and fills those of `dest`. Both
    /// have the same length, which the number of PEs divides. Collective; completes no puts.
    pub fn alltoall<T: Pod>(&self, source: &[T], dest: &mut [T]) {
        if source.len() != dest.len() || !source.len().is_multiple_of(self.npes()) {
            let (lens, npes) = ((source.len(), dest.len()), self.npes());
            let way_out = format!("give both the same multiple of {npes}");
            end(1, "alltoall", Error::bad_argument("the pair of lengths", format!("{lens:?}"), way_out));
        }
        self.alltoall_strided((source, 1), (dest, 1), source.len() / self.npes());
    }

    /// As [`Team::alltoall`] with runs of `count`, on the elements of each slice that are its stride apart.
    /// Collective; completes no puts.
    pub fn alltoall_strided<T: Pod>(
        &self,
        (source, source_stride): (&[T], usize),
        (dest, dest_stride): (&mut [T], usize),
        count: usize,
    ) {
        let total = count.saturating_mul(self.npes());
        for (len, stride) in [(source.len(), source_stride), (dest.len(), dest_stride)] {
            if stride == 0 || total > len.div_ceil(stride) {
                let way_out =
                    format!("give one from 1 up, and a slice that then holds {total} elements, not of {len}");
                end(1, "alltoall", Error::bad_argument("the stride", stride, way_out));
            }
        }
        let _about = check::about(|| {
            format!("{count} elements of {}, strides {dest_stride} and {source_stride}", type_name::<T>())
        });
        let (strides, size) = ([dest_stride, source_stride], size_of::<T>());
        let (dest, source) = (dest.as_mut_ptr().cast(), source.as_ptr().cast());
        // SAFETY: both slices are borrowed and were found long enough, and any bits are a valid `T`.
        unsafe {
            self.collective::<T>(
                "alltoall",
                (count, strides),
                &Request::Alltoall { team: self.handle, dest, source, strides, count, size },
            )
        };
    }
}
