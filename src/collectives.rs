//! The collectives of a team. Each has a label, on which its PEs must agree.

use std::any::type_name;
use std::hash::Hash;
use std::panic::Location;

use bytemuck::Pod;
use oneside_runtime::{AlltoallStrides, Buffers, Elements, Error, Operator, Prefix, Result, hooks};

use super::Team;
use crate::backend::{EndOnUnwind, end, fingerprint};
use crate::caller::or_end_at_caller;
use crate::op::Op;

/// The tag of a sync. A barrier's is 0.
const SYNC: u64 = 1;

fn label<T>(call: &str, arguments: impl Hash) -> u64 {
    fingerprint((call, type_name::<T>(), size_of::<T>(), arguments))
}

/// As `bytemuck::cast_slice_mut`, which refuses elements of no bytes.
fn bytes_of<T: Pod>(values: &mut [T]) -> &mut [u8] {
    bytemuck::try_cast_slice_mut(values).unwrap_or_default()
}

impl Team<'_> {
    /// Waits for every PE. Collective: on return, what each did before it on the default context is complete.
    #[track_caller]
    pub fn barrier(&self) {
        crate::buffered::complete("barrier");
        or_end_at_caller("barrier", self.inner.barrier());
    }

    /// Waits for every PE. Collective; completes no puts.
    #[track_caller]
    pub fn sync(&self) {
        or_end_at_caller("sync", self.inner.sync("sync", SYNC));
    }

    /// The `value` of the PE `root`. Collective; completes no puts.
    #[track_caller]
    pub fn broadcast<T: Pod>(&self, root: usize, mut value: T) -> T {
        self.broadcast_slice(root, std::slice::from_mut(&mut value));
        value
    }

    /// Copies `values` from the PE `root` to the others. Collective; completes no puts.
    #[track_caller]
    pub fn broadcast_slice<T: Pod>(&self, root: usize, values: &mut [T]) {
        let _about =
            hooks::about(|| format!("{} elements of {}, root {root}", values.len(), type_name::<T>()));
        let label = label::<T>("broadcast", (root, values.len()));
        or_end_at_caller("broadcast", self.inner.broadcast("broadcast", label, bytes_of(values), root));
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
    #[track_caller]
    pub fn reduce<T: Pod>(&self, mut value: T, op: impl Op<T>) -> T {
        self.reduce_slice(std::slice::from_mut(&mut value), op);
        value
    }

    /// Combines the slices of all PEs element by element, in place. Collective; completes no puts.
    #[track_caller]
    pub fn reduce_slice<T: Pod, O: Op<T>>(&self, values: &mut [T], op: O) {
        self.combine::<T, O>("reduce", Prefix::All, values, op);
    }

    /// The combination of the values of the PEs up to and including this one. Collective; completes no puts.
    #[track_caller]
    pub fn scan<T: Pod>(&self, mut value: T, op: impl Op<T>) -> T {
        self.scan_slice(std::slice::from_mut(&mut value), op);
        value
    }

    /// [`Team::scan`] element by element, in place. Collective; completes no puts.
    #[track_caller]
    pub fn scan_slice<T: Pod, O: Op<T>>(&self, values: &mut [T], op: O) {
        self.combine::<T, O>("scan", Prefix::UpToOwn, values, op);
    }

    /// The combination of the values of the PEs before this one, or zeros on the first. Collective; completes
    /// no puts.
    #[track_caller]
    pub fn exclusive_scan<T: Pod>(&self, mut value: T, op: impl Op<T>) -> T {
        self.exclusive_scan_slice(std::slice::from_mut(&mut value), op);
        value
    }

    /// [`Team::exclusive_scan`] element by element, in place. Collective; completes no puts.
    #[track_caller]
    pub fn exclusive_scan_slice<T: Pod, O: Op<T>>(&self, values: &mut [T], op: O) {
        self.combine::<T, O>("exclusive_scan", Prefix::BeforeOwn, values, op);
    }

    /// `Identity` tells this combination from others.
    #[track_caller]
    pub(crate) fn combine<T: Pod, Identity>(
        &self,
        call: &'static str,
        prefix: Prefix,
        values: &mut [T],
        op: impl Op<T>,
    ) {
        or_end_at_caller(call, self.try_combine::<T, Identity>(call, prefix, values, op));
    }

    /// The caller ends the job over an error.
    pub(crate) fn try_combine<T: Pod, Identity>(
        &self,
        call: &'static str,
        prefix: Prefix,
        values: &mut [T],
        op: impl Op<T>,
    ) -> Result<()> {
        const { assert!(size_of::<T>() > 0, "there is nothing to combine in a zero-sized type") };
        let count = values.len();
        let _about = hooks::about(|| {
            format!("{count} elements of {}, by {}", type_name::<T>(), type_name::<Identity>())
        });
        let identity = fingerprint(type_name::<(T, Identity)>());
        let combine = |a, b| {
            // Others may be using this PE's buffers, so an operator's panic must not unwind out of here.
            let guard = EndOnUnwind(call);
            let combined = op.combine(a, b);
            std::mem::forget(guard);
            combined
        };
        let (label, bytes) = (label::<T>(call, (count, identity)), bytes_of(values));
        Operator::with(identity, combine, |operator| self.inner.combine(call, label, bytes, operator, prefix))
    }

    /// The values of all PEs, in their order. Collective; completes no puts.
    #[track_caller]
    pub fn all_gather<T: Pod>(&self, value: T) -> Vec<T> {
        self.join("all_gather", &[value], true)
    }

    /// The slices of all PEs, joined in their order. Their lengths may differ. Collective; completes no puts.
    #[track_caller]
    pub fn collect<T: Pod>(&self, values: &[T]) -> Vec<T> {
        self.join("collect", values, false)
    }

    #[track_caller]
    fn join<T: Pod>(&self, call: &'static str, values: &[T], uniform: bool) -> Vec<T> {
        const { assert!(size_of::<T>() > 0, "there is nothing to collect in a zero-sized type") };
        let _about = hooks::about(|| format!("elements of {}", type_name::<T>()));
        let mut all = Vec::new();
        let mut room = |total| {
            all.resize(total, T::zeroed());
            all.as_mut_ptr().cast::<u8>()
        };
        let (source, elements) = (values.as_ptr().cast(), Elements::of::<T>(values.len()));
        // SAFETY: the slice is borrowed, `room` makes room, and any bits are a valid `T`.
        or_end_at_caller(call, unsafe {
            self.inner.collect(call, label::<T>(call, ()), source, elements, uniform, &mut room)
        });
        all
    }

    /// Cuts both slices into a run for each PE, sends the runs of `source`, and fills those of `dest`. Both
    /// have the same length, which the number of PEs divides. Collective; completes no puts.
    #[track_caller]
    pub fn alltoall<T: Pod>(&self, source: &[T], dest: &mut [T]) {
        if source.len() != dest.len() || !source.len().is_multiple_of(self.npes()) {
            let (lens, npes) = ((source.len(), dest.len()), self.npes());
            let way_out = format!("give both the same multiple of {npes}");
            end(
                1,
                "alltoall",
                Error::bad_argument("the pair of lengths", format!("{lens:?}"), way_out)
                    .at(Location::caller()),
            );
        }
        self.alltoall_strided((source, 1), (dest, 1), source.len() / self.npes());
    }

    /// As [`Team::alltoall`] with runs of `count`, on the elements of each slice that are its stride apart.
    /// Collective; completes no puts.
    #[track_caller]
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
                end(1, "alltoall", Error::bad_argument("the stride", stride, way_out).at(Location::caller()));
            }
        }
        let _about = hooks::about(|| {
            format!("{count} elements of {}, strides {dest_stride} and {source_stride}", type_name::<T>())
        });
        let strides = AlltoallStrides { dest: dest_stride, source: source_stride };
        let buffers = Buffers { dest: dest.as_mut_ptr().cast(), source: source.as_ptr().cast() };
        let label = label::<T>("alltoall", (count, strides));
        // SAFETY: both slices are borrowed and were found long enough, and any bits are a valid `T`.
        or_end_at_caller("alltoall", unsafe {
            self.inner.alltoall(label, buffers, strides, Elements::of::<T>(count))
        });
    }
}
