//! What can go wrong. Each message has the offending value and, after a semicolon, the way out; whoever
//! reports it adds the PE and the call.

use std::fmt;
use std::sync::OnceLock;

static OBSERVER: OnceLock<fn(&ErrorKind)> = OnceLock::new();

/// Shows `observe` each error from now on, in the thread and the call where it arises.
///
/// # Safety
/// It does not unwind: a program could catch that, and go on from the middle of a collective or a transfer.
pub unsafe fn observe_errors(observe: fn(&ErrorKind)) {
    OBSERVER.get_or_init(|| observe);
}

/// A failed call.
#[derive(Clone, Debug)]
pub struct Error(Box<ErrorKind>);

/// The result of a call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum ErrorKind {
    #[error("{name}={value:?} is not valid; give {valid}")]
    BadSetting { name: String, value: String, valid: String },
    #[error("{0}")]
    Launcher(String),
    #[error("{0}")]
    Disagreement(String),
    #[error("{0}")]
    Finding(String),
    #[error(transparent)]
    Transport(#[from] oneside_transports::Error),
    #[error(
        "the library is not initialised; call shmem_init first, and nothing after the last shmem_finalize"
    )]
    NotInitialised,
    #[error("PE {pe} is out of range; give a number from 0 to {}", size - 1)]
    NoSuchPe { pe: isize, size: usize },
    #[error(
        "address {address:#x} is not symmetric; use memory from shmem_malloc, or a global or static of the executable (in Fortran, SAVE or COMMON)"
    )]
    NotSymmetric { address: usize },
    #[error(
        "address {address:#x} is a static, and the PEs of this job run different executables; keep what they share in the symmetric heap, or start the same one on all"
    )]
    PrivateStatic { address: usize },
    #[error("address {address:#x} is read-only; drop the `const` from an object that other PEs write")]
    ReadOnly { address: usize },
    #[error(
        "{count} elements of {size} bytes at {address:#x} leave {segment}, which has {room} bytes from there; check the count and the stride"
    )]
    LeavesSegment { address: usize, count: usize, size: usize, segment: &'static str, room: usize },
    #[error(
        "{count} elements of {size} bytes overflow the address space; check the count and the stride for a negative or unset value"
    )]
    Overflow { count: usize, size: usize },
    #[error(
        "{count} blocks with a stride of {stride} from {address:#x} leave symmetric memory; check the count and the stride"
    )]
    StrideLeavesSegment { address: usize, count: usize, stride: isize },
    #[error("address {address:#x} is not aligned to {size} bytes; give an object of the call's type")]
    Misaligned { address: usize, size: usize },
    #[error("{name} is {value}; {way_out}")]
    BadArgument { name: &'static str, value: String, way_out: String },
    #[error(
        "address {address:#x} is not an allocated block: it was freed already, or never came from the symmetric heap; free each block once"
    )]
    NotABlock { address: usize },
    #[error(
        "cannot allocate {wanted} bytes, the largest free block is {largest}; raise SHMEM_SYMMETRIC_SIZE"
    )]
    HeapFull { wanted: u128, largest: usize },
    #[error(
        "cannot align a block to {wanted} bytes, the heap itself is aligned to {most}; ask for less, or raise SHMEM_SYMMETRIC_SIZE"
    )]
    Overaligned { wanted: usize, most: usize },
    #[error(
        "no room for {wanted} bytes of scratch space; destroy unused teams, or keep large buffers of collectives in the symmetric heap"
    )]
    ScratchFull { wanted: usize },
    #[error(
        "PE {other} is in a different collective, or in this one with different arguments; all PEs of a team make the same calls in the same order"
    )]
    Mismatch { other: usize },
    #[error(
        "{failed} operations failed, with {completed} of {threshold} complete; reset the counter and repeat them"
    )]
    CountedFailure { failed: u64, completed: u64, threshold: u64 },
    #[error(
        "a message from PE {pe} with tag {tag} did not fit: {kept} bytes were kept and {lost} lost; give a larger buffer"
    )]
    Truncated { pe: usize, tag: u64, kept: usize, lost: usize },
    #[error(
        "a message of {len} bytes from PE {pe} is no whole number of elements of {size}; receive the type that was sent"
    )]
    WrongLength { pe: usize, len: usize, size: usize },
    #[error("the operation was cancelled before it began; post it again")]
    Cancelled,
    #[error("another thread is in a collective on the same team; give each thread a team of its own")]
    TeamInUse,
    #[error("the lock at {address:#x} is {state}; match each shmem_set_lock with one shmem_clear_lock")]
    LockMisuse { address: usize, state: &'static str },
    #[error("{count} elements at index {at} do not fit in a vector of {len}; check the index and the length")]
    OutOfBounds { at: usize, count: usize, len: usize },
    #[error(
        "the range has {range} elements and the slice {slice}; make them equal, or give only the first index"
    )]
    LengthMismatch { range: usize, slice: usize },
    #[error("PE {pe} has dropped its end of the channel; keep both ends until the last message")]
    Disconnected { pe: usize },
    #[error("{0}")]
    Host(String),
}

impl Error {
    /// Why the call failed.
    pub fn kind(&self) -> &ErrorKind {
        &self.0
    }

    /// An argument called `name` that cannot have `value`.
    #[cold]
    pub fn bad_argument(name: &'static str, value: impl fmt::Display, way_out: impl fmt::Display) -> Self {
        ErrorKind::BadArgument { name, value: value.to_string(), way_out: way_out.to_string() }.into()
    }
}

impl From<ErrorKind> for Error {
    #[cold]
    #[inline(never)]
    fn from(kind: ErrorKind) -> Self {
        OBSERVER.get().inspect(|observe| observe(&kind));
        Self(Box::new(kind))
    }
}

impl From<oneside_transports::Error> for Error {
    #[cold]
    fn from(error: oneside_transports::Error) -> Self {
        ErrorKind::from(error).into()
    }
}

impl From<oneside_launch::bootstrap::Error> for Error {
    fn from(error: oneside_launch::bootstrap::Error) -> Self {
        ErrorKind::Launcher(error.0).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::error::Error for Error {}
