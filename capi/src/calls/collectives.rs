//! Collectives, on teams and on active sets.
//!
//! `dest` must be symmetric, as the standard says. `source` may be any memory, as programs assume.

use std::ffi::{c_int, c_long};

use bytemuck::Pod;
use oneside::Complex;
pub use oneside::op;
use oneside::op::Op;
use oneside_runtime::{
    ActiveSet, AlltoallStrides, Buffers, Elements, Operator, Prefix, RawTeam, RootDest, Runtime,
};

use super::{Call, TeamHandle, rank};

/// The label of C's collectives that only move data, in which PEs may give different types of one size.
const UNTYPED: u64 = 0;

pub type ComplexF = Complex<f32>;
pub type ComplexD = Complex<f64>;

/// C's `long double`, which only the shim can compute with.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LongDouble(u128);

/// Fortran's `REAL*16`, which is IEEE's quadruple precision even where `long double` is not.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Quad(u128);

/// A type that C can reduce with `O`.
pub trait Reducible<O> {
    fn with_operator<R>(then: impl FnOnce(&Operator<'_>) -> R) -> R;
}

impl<T: Pod, O: Op<T> + Default> Reducible<O> for T {
    #[inline(always)]
    fn with_operator<R>(then: impl FnOnce(&Operator<'_>) -> R) -> R {
        Operator::with(Operator::identity_of::<T, O>(), |a, b| O::default().combine(a, b), then)
    }
}

macro_rules! shim_kernels {
    ($kind:ident: $($op:ident => $kernel:ident),*) => {$(
        impl Reducible<op::$op> for $kind {
            fn with_operator<R>(then: impl FnOnce(&Operator<'_>) -> R) -> R {
                unsafe extern "C" {
                    fn $kernel(out: *mut $kind, a: *const $kind, b: *const $kind, count: usize);
                }
                // SAFETY: an operator's kernel is given two arrays of `count` elements.
                let kernel = |into: *mut Self, from: *const Self, count: usize| unsafe { $kernel(into, into, from, count) };
                Operator::with_kernel(Operator::identity_of::<Self, op::$op>(), kernel, then)
            }
        }
    )*};
}
shim_kernels!(LongDouble: Sum => oneside_longdouble_sum, Prod => oneside_longdouble_prod, Min => oneside_longdouble_min, Max => oneside_longdouble_max);
shim_kernels!(Quad: Sum => oneside_quad_sum, Prod => oneside_quad_prod, Min => oneside_quad_min, Max => oneside_quad_max);

/// Who takes part.
#[derive(Clone, Copy)]
pub enum Over {
    Team(TeamHandle),
    Set { start: c_int, log_stride: c_int, size: c_int, sync: *mut c_long },
}

impl Over {
    /// # Safety
    /// The team, if it is one, is kept.
    #[inline(always)]
    unsafe fn run(self, call: Call, collective: impl Fn(&Runtime, &RawTeam) -> oneside::Result<()>) -> c_int {
        let runtime = call.runtime();
        // Not compiled twice for every type, once for each kind of group.
        let on_team: &mut dyn FnMut(&RawTeam) -> oneside::Result<()> = &mut |team| collective(runtime, team);
        // SAFETY: the team is kept.
        unsafe { self.dispatch(call, on_team) };
        0
    }

    /// # Safety
    /// The team, if it is one, is kept.
    #[inline(never)]
    unsafe fn dispatch(self, call: Call, collective: &mut dyn FnMut(&RawTeam) -> oneside::Result<()>) {
        call.check(match self {
            // SAFETY: the team is kept.
            Self::Team(team) => collective(unsafe { team.team(call) }),
            Self::Set { start, log_stride, size, sync } => call
                .runtime()
                .on_active_set(ActiveSet { sync: sync as usize, start, log_stride, size }, collective),
        });
    }
}

/// A count that C gives as an `int`.
pub fn count(call: Call, count: c_int) -> usize {
    usize::try_from(count).unwrap_or_else(|_| call.refuse("nreduce", count, "give 0 or more"))
}

#[inline(always)]
fn check_buffers<T>(
    runtime: &Runtime,
    (dest, written): (*mut T, usize),
    (source, read): (*const T, usize),
) -> oneside::Result<()> {
    runtime.check_symmetric(dest as usize, written, size_of::<T>())?;
    runtime.check_readable(source as usize, read, size_of::<T>())
}

#[inline]
fn buffers<T>(dest: *mut T, source: *const T) -> Buffers {
    Buffers { dest: dest.cast(), source: source.cast() }
}

pub fn barrier_all(call: Call) {
    call.check(call.runtime().barrier_all());
}

pub fn sync_all(call: Call) {
    call.check(call.runtime().world().sync());
}

/// # Safety
/// The team, if it is one, is kept.
pub unsafe fn sync(call: Call, over: Over) -> c_int {
    // SAFETY: the team is kept.
    unsafe { over.run(call, |_, team| team.sync()) }
}

/// # Safety
/// The team, if it is one, is kept.
pub unsafe fn barrier(call: Call, over: Over) -> c_int {
    // SAFETY: the team is kept.
    unsafe { over.run(call, Runtime::barrier) }
}

/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call.
pub unsafe fn broadcast<T>(
    call: Call,
    over: Over,
    dest: *mut T,
    source: *const T,
    count: usize,
    root: c_int,
) -> c_int {
    let root_dest = if matches!(over, Over::Team(_)) { RootDest::Written } else { RootDest::Untouched };
    let (elements, root) = (Elements::of::<T>(count), rank(root));
    let collective = |runtime: &Runtime, team: &RawTeam| {
        check_buffers(runtime, (dest, count), (source, if team.rank() == root { count } else { 0 }))?;
        // SAFETY: `dest` was just checked, the root's `source` is lent, and nothing else uses them.
        unsafe { team.broadcast(buffers(dest, source), elements, root, root_dest, UNTYPED) }
    };
    // SAFETY: the team is kept.
    unsafe { over.run(call, collective) }
}

/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call.
unsafe fn gather<T>(
    call: Call,
    over: Over,
    dest: *mut T,
    source: *const T,
    count: usize,
    uniform: bool,
) -> c_int {
    let collective = |runtime: &Runtime, team: &RawTeam| {
        check_buffers(runtime, (dest, count), (source, count))?;
        let checked =
            |total| runtime.check_symmetric(dest as usize, total, size_of::<T>()).map(|()| dest.cast());
        // SAFETY: `source` is lent, `dest` is checked for the total first, and nothing else uses them.
        unsafe { team.collect(checked, source.cast(), Elements::of::<T>(count), uniform, UNTYPED) }
    };
    // SAFETY: the team is kept.
    unsafe { over.run(call, collective) }
}

/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call.
pub unsafe fn collect<T>(call: Call, over: Over, dest: *mut T, source: *const T, count: usize) -> c_int {
    // SAFETY: the team is kept, `source` is lent, and nothing else uses either buffer.
    unsafe { gather(call, over, dest, source, count, false) }
}

/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call.
pub unsafe fn fcollect<T>(call: Call, over: Over, dest: *mut T, source: *const T, count: usize) -> c_int {
    // SAFETY: the team is kept, `source` is lent, and nothing else uses either buffer.
    unsafe { gather(call, over, dest, source, count, true) }
}

/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call.
pub unsafe fn alltoalls<T>(
    call: Call,
    over: Over,
    dest: *mut T,
    source: *const T,
    dst: isize,
    sst: isize,
    count: usize,
) -> c_int {
    let stride = |name, stride| {
        if stride >= 1 { stride as usize } else { call.refuse(name, stride, "give 1 or more") }
    };
    let strides = AlltoallStrides { dest: stride("dst", dst), source: stride("sst", sst) };
    let collective = |runtime: &Runtime, team: &RawTeam| {
        let last = count.saturating_mul(team.size()).checked_sub(1);
        let span = |stride| last.map_or(0, |last| last.saturating_mul(stride).saturating_add(1));
        check_buffers(runtime, (dest, span(strides.dest)), (source, span(strides.source)))?;
        // SAFETY: `dest` was just checked for a run per PE, `source` is lent, and nothing else uses them.
        unsafe { team.alltoall(buffers(dest, source), strides, Elements::of::<T>(count), UNTYPED) }
    };
    // SAFETY: the team is kept.
    unsafe { over.run(call, collective) }
}

/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call.
pub unsafe fn alltoall<T>(call: Call, over: Over, dest: *mut T, source: *const T, count: usize) -> c_int {
    // SAFETY: the team is kept, `source` is lent, and nothing else uses either buffer.
    unsafe { alltoalls(call, over, dest, source, 1, 1, count) }
}

/// A reduction or a scan.
///
/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call. They are equal or
/// disjoint.
#[inline(always)]
unsafe fn combine<T: Reducible<O>, O>(
    call: Call,
    over: Over,
    dest: *mut T,
    source: *const T,
    count: usize,
    prefix: Prefix,
) -> c_int {
    let collective = |runtime: &Runtime, team: &RawTeam| {
        check_buffers(runtime, (dest, count), (source, count))?;
        // SAFETY: `dest` was just checked and `source` is lent. They are equal or disjoint, and otherwise unused.
        T::with_operator(|operator| unsafe { team.combine(buffers(dest, source), count, operator, prefix) })
    };
    // SAFETY: the team is kept.
    unsafe { over.run(call, collective) }
}

/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call. They are equal or
/// disjoint.
pub unsafe fn reduce<T: Reducible<O>, O>(
    call: Call,
    over: Over,
    dest: *mut T,
    source: *const T,
    count: usize,
) -> c_int {
    // SAFETY: the team is kept, `source` is lent, and the buffers are equal or disjoint, and otherwise
    // unused.
    unsafe { combine::<T, O>(call, over, dest, source, count, Prefix::All) }
}

/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call. They are equal or
/// disjoint.
pub unsafe fn sum_inscan<T: Reducible<op::Sum>>(
    call: Call,
    over: Over,
    dest: *mut T,
    source: *const T,
    count: usize,
) -> c_int {
    // SAFETY: the team is kept, `source` is lent, and the buffers are equal or disjoint, and otherwise
    // unused.
    unsafe { combine::<T, op::Sum>(call, over, dest, source, count, Prefix::UpToOwn) }
}

/// # Safety
/// The team is kept. `source` is lent, and nothing else uses either buffer during the call. They are equal or
/// disjoint.
pub unsafe fn sum_exscan<T: Reducible<op::Sum>>(
    call: Call,
    over: Over,
    dest: *mut T,
    source: *const T,
    count: usize,
) -> c_int {
    // SAFETY: the team is kept, `source` is lent, and the buffers are equal or disjoint, and otherwise
    // unused.
    unsafe { combine::<T, op::Sum>(call, over, dest, source, count, Prefix::BeforeOwn) }
}
