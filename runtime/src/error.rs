//! What can go wrong. Each message has the offending value and, after a semicolon, the way out; whoever
//! reports it adds the PE and the call.

use std::fmt;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::OnceLock;

static OBSERVER: OnceLock<fn(&ErrorKind)> = OnceLock::new();

/// Shows `observe` each error from now on, in the thread and the call where it arises.
///
/// # Safety
/// It does not unwind: a program could catch that, and go on from the middle of a collective or a transfer.
pub unsafe fn observe_errors(observe: fn(&ErrorKind)) {
    OBSERVER.get_or_init(|| observe);
}

/// A failed call. It displays why, the way out, and the line of the program that made the call.
#[derive(Clone)]
pub struct Error(Box<(ErrorKind, Option<&'static Location<'static>>)>);

/// The result of a call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A `SHMEM_*` variable has a value that it cannot take.
    #[error("{name}={value:?} is not valid; give {valid}")]
    BadSetting {
        /// The variable.
        name: String,
        /// What it was set to.
        value: String,
        /// What it takes.
        valid: String,
    },
    /// The launcher could not be reached, or did not answer as it should.
    #[error("{0}")]
    Launcher(String),
    /// The PEs started with settings or executables that do not go together.
    #[error("{0}")]
    Disagreement(String),
    /// A tool, such as the checker, has found a mistake in the program.
    #[error("{0}")]
    Finding(String),
    /// The network or the system has failed an operation. One that changes memory may or may not have done so.
    #[error(transparent)]
    Transport(#[from] oneside_transports::TransportError),
    /// A call came before `shmem_init`, or after the last `shmem_finalize`.
    #[error(
        "the library is not initialised; call shmem_init first, and nothing after the last shmem_finalize"
    )]
    NotInitialised,
    /// A PE's number is outside its team.
    #[error("PE {pe} is out of range; give a number from 0 to {}", size - 1)]
    NoSuchPe {
        /// The number.
        pe: isize,
        /// How many PEs the team has.
        size: usize,
    },
    /// A remote address is neither in the symmetric heap nor a static of the executable.
    #[error(
        "address {address:#x} is not symmetric; use memory from shmem_malloc, or a global or static of the executable (in Fortran, SAVE or COMMON)"
    )]
    NotSymmetric {
        /// The address.
        address: usize,
    },
    /// A remote address is a static, where the PEs run different executables.
    #[error(
        "address {address:#x} is a static, and the PEs of this job run different executables; keep what they share in the symmetric heap, or start the same one on all"
    )]
    PrivateStatic {
        /// The address.
        address: usize,
    },
    /// A put or an atomic names a constant.
    #[error("address {address:#x} is read-only; drop the `const` from an object that other PEs write")]
    ReadOnly {
        /// Its address.
        address: usize,
    },
    /// A transfer starts in symmetric memory, and runs off its end.
    #[error(
        "{count} elements of {size} bytes at {address:#x} leave {segment}, which has {room} bytes from there; check the count and the stride"
    )]
    LeavesSegment {
        /// Where it starts.
        address: usize,
        /// Its elements.
        count: usize,
        /// The bytes in each.
        size: usize,
        /// Which memory that is.
        segment: &'static str,
        /// The bytes from the start to the end of that memory.
        room: usize,
    },
    /// A transfer has more bytes than the address space.
    #[error(
        "{count} elements of {size} bytes overflow the address space; check the count and the stride for a negative or unset value"
    )]
    Overflow {
        /// Its elements.
        count: usize,
        /// The bytes in each.
        size: usize,
    },
    /// A strided transfer starts in symmetric memory, and a later block is outside it.
    #[error(
        "{count} blocks with a stride of {stride} from {address:#x} leave symmetric memory; check the count and the stride"
    )]
    StrideLeavesSegment {
        /// Where it starts.
        address: usize,
        /// Its blocks.
        count: usize,
        /// The elements from one to the next.
        stride: isize,
    },
    /// The word of an atomic, a wait or a signal is not on a multiple of its size.
    #[error("address {address:#x} is not aligned to {size} bytes; give an object of the call's type")]
    Misaligned {
        /// Its address.
        address: usize,
        /// Its bytes.
        size: usize,
    },
    /// An argument has a value that the call cannot take, and no other kind says why.
    #[error("{name} is {value}; {way_out}")]
    BadArgument {
        /// The argument.
        name: &'static str,
        /// Its value, in words.
        value: String,
        /// What to give instead.
        way_out: String,
    },
    /// What was to be freed or resized is not an allocated block of the symmetric heap.
    #[error(
        "address {address:#x} is not an allocated block: it was freed already, or never came from the symmetric heap; free each block once"
    )]
    NotABlock {
        /// Its address.
        address: usize,
    },
    /// The symmetric heap has no room for an allocation. Every PE gets this.
    #[error(
        "cannot allocate {wanted} bytes, the largest free block is {largest}; raise SHMEM_SYMMETRIC_SIZE"
    )]
    HeapFull {
        /// The bytes that were asked for.
        wanted: u128,
        /// The most that could be had.
        largest: usize,
    },
    /// An allocation needs more alignment than the symmetric heap has.
    #[error(
        "cannot align a block to {wanted} bytes, the heap itself is aligned to {most}; ask for less, or raise SHMEM_SYMMETRIC_SIZE"
    )]
    Overaligned {
        /// The alignment that was asked for.
        wanted: usize,
        /// That of the heap.
        most: usize,
    },
    /// There is no room for a team's own state, or for a collective's copy of a private buffer.
    #[error(
        "no room for {wanted} bytes of scratch space; destroy unused teams, or keep large buffers of collectives in the symmetric heap"
    )]
    ScratchFull {
        /// The bytes that were needed.
        wanted: usize,
    },
    /// Two PEs are in different collectives, or give one different arguments. It ends the job.
    #[error(
        "PE {other} is in a different collective, or in this one with different arguments; all PEs of a team make the same calls in the same order"
    )]
    Mismatch {
        /// A PE that differs from this one.
        other: usize,
    },
    /// Operations have failed while a counter was waited for.
    #[error(
        "{failed} operations failed, with {completed} of {threshold} complete; reset the counter and repeat them"
    )]
    CountedFailure {
        /// How many have failed.
        failed: u64,
        /// How many have completed.
        completed: u64,
        /// How many were waited for.
        threshold: u64,
    },
    /// A message was longer than the buffer that received it, which has its start.
    #[error(
        "a message from PE {pe} with tag {tag} did not fit: {kept} bytes were kept and {lost} lost; give a larger buffer"
    )]
    Truncated {
        /// Its sender.
        pe: usize,
        /// Its tag.
        tag: u64,
        /// The bytes in the buffer.
        kept: usize,
        /// The bytes that did not fit.
        lost: usize,
    },
    /// A message is no whole number of the receiver's elements.
    #[error(
        "a message of {len} bytes from PE {pe} is no whole number of elements of {size}; receive the type that was sent"
    )]
    WrongLength {
        /// Its sender.
        pe: usize,
        /// Its bytes.
        len: usize,
        /// The bytes in an element.
        size: usize,
    },
    /// A receive or a triggered put was withdrawn before it began.
    #[error("the operation was cancelled before it began; post it again")]
    Cancelled,
    /// Two threads of a PE are in collectives of one team at once.
    #[error("another thread is in a collective on the same team; give each thread a team of its own")]
    TeamInUse,
    /// A lock was set by its holder, or cleared by another.
    #[error("the lock at {address:#x} is {state}; match each shmem_set_lock with one shmem_clear_lock")]
    LockMisuse {
        /// The lock's address.
        address: usize,
        /// What was wrong with that.
        state: &'static str,
    },
    /// An index or a range is outside a vector, an array or a buffer. Nothing was changed.
    #[error("{count} elements at index {at} do not fit in a vector of {len}; check the index and the length")]
    OutOfBounds {
        /// The first index.
        at: usize,
        /// The number of elements from there.
        count: usize,
        /// The length that they had to fit in.
        len: usize,
    },
    /// A slice is not as long as the range or the list of indices that goes with it. Nothing was changed.
    #[error(
        "{range} elements are named, and the slice has {slice}; make them equal, or in place of a range give only the first index"
    )]
    LengthMismatch {
        /// The number of elements that are named.
        range: usize,
        /// The length of the slice.
        slice: usize,
    },
    /// The other end of a channel has been dropped.
    #[error("PE {pe} has dropped its end of the channel; keep both ends until the last message")]
    Disconnected {
        /// The PE that had it.
        pe: usize,
    },
    /// An array could not be saved or loaded. Every PE gets the same error.
    #[error("{path:?} {problem}")]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it, or what failed and on which PE.
        problem: String,
    },
    /// In a library inside a C program, an error of that program's runtime that has no kind of its own here.
    #[error("{0}")]
    Host(String),
}

impl Error {
    /// Why the call failed.
    pub fn kind(&self) -> &ErrorKind {
        &self.0.0
    }

    /// The line of the Rust program that made the call.
    pub fn location(&self) -> Option<&'static Location<'static>> {
        self.0.1
    }

    #[doc(hidden)]
    #[cold]
    #[must_use]
    pub fn at(mut self, location: &'static Location<'static>) -> Self {
        self.0.1 = Some(location);
        self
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
        Self(Box::new((kind, None)))
    }
}

impl From<oneside_transports::TransportError> for Error {
    #[cold]
    fn from(error: oneside_transports::TransportError) -> Self {
        ErrorKind::from(error).into()
    }
}

impl From<oneside_launch::bootstrap::BootstrapError> for Error {
    fn from(error: oneside_launch::bootstrap::BootstrapError) -> Self {
        ErrorKind::Launcher(error.0).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind().fmt(out)?;
        self.location().map_or(Ok(()), |location| write!(out, " (at {location})"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = out.debug_tuple("Error");
        tuple.field(self.kind());
        self.location().inspect(|location| _ = tuple.field(&format_args!("at {location}")));
        tuple.finish()
    }
}

impl std::error::Error for Error {}
