//! This process's place in its job, for threads that cannot borrow the [`World`](crate::World).

use std::sync::OnceLock;

/// A process belongs to one job for good.
static PLACE: OnceLock<(usize, usize)> = OnceLock::new();

pub(crate) fn note(pe: usize, npes: usize) {
    PLACE.get_or_init(|| (pe, npes));
}

#[inline]
#[track_caller]
fn place() -> (usize, usize) {
    *PLACE.get().expect("this process is no PE yet; call this inside `oneside::run`")
}

/// This PE's number, as `world.pe()` gives it, on any thread: in a closure of rayon's, say, or a handler. Local.
///
/// ```
/// # oneside::run(|world| {
/// let place = std::thread::spawn(|| (oneside::pe(), oneside::npes())).join().unwrap();
/// assert_eq!(place, (world.pe(), world.npes()));
/// # });
/// ```
///
/// # Panics
/// Before [`run`](crate::run).
#[inline]
#[track_caller]
pub fn pe() -> usize {
    place().0
}

/// The number of PEs, as `world.npes()` gives it, on any thread. Local.
///
/// # Panics
/// Before [`run`](crate::run).
#[inline]
#[track_caller]
pub fn npes() -> usize {
    place().1
}
