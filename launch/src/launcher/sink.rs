//! Where a job's output goes: into memory, or to one of the launcher's own descriptors.
//!
//! Writing never blocks the caller. A thread does it, because the descriptor is shared with other
//! processes and so cannot be made non-blocking.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use rustix::event::{EventfdFlags, PollFd, PollFlags};
use rustix::io::Errno;

/// The most that is written in one call, so that a slow reader shows as progress and not as a stall.
const WRITE_SIZE: usize = 16 << 10;

/// Lets a thread wake the event loop.
#[derive(Clone)]
pub(super) struct Waker(Arc<OwnedFd>);

impl Waker {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    pub(super) fn wake(&self) {
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    pub(super) fn reset(&self) {
        let _ = rustix::io::read(self, &mut [0; 8]);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// What the writing thread reports.
#[derive(Default)]
pub(super) struct SinkProgress {
    backlog: AtomicUsize,
    errno: AtomicI32,
}

pub(super) enum Sink {
    Memory(Vec<u8>),
    Descriptor { queue: Sender<Vec<u8>>, progress: Arc<SinkProgress> },
}

impl Sink {
    /// The thread ends once the sink is dropped and its backlog is written.
    pub(super) fn descriptor(fd: BorrowedFd<'static>, waker: &Waker) -> io::Result<Self> {
        let (queue, batches): (Sender<Vec<u8>>, Receiver<Vec<u8>>) = mpsc::channel();
        let progress: Arc<SinkProgress> = Arc::default();
        let (shared, waker) = (Arc::clone(&progress), waker.clone());
        std::thread::Builder::new().spawn(move || {
            for batch in batches {
                for piece in batch.chunks(WRITE_SIZE) {
                    if shared.errno.load(Ordering::Relaxed) == 0
                        && let Err(error) = write_all(fd, piece)
                    {
                        shared.errno.store(error.raw_os_error(), Ordering::Relaxed);
                    }
                    shared.backlog.fetch_sub(piece.len(), Ordering::Release);
                }
                waker.wake();
            }
        })?;
        Ok(Self::Descriptor { queue, progress })
    }

    pub(super) fn write(&mut self, bytes: Vec<u8>) {
        match self {
            Self::Memory(memory) => memory.extend(bytes),
            Self::Descriptor { queue, progress } => {
                progress.backlog.fetch_add(bytes.len(), Ordering::Relaxed);
                let _ = queue.send(bytes);
            }
        }
    }

    /// The number of bytes not yet written.
    pub(super) fn backlog(&self) -> usize {
        match self {
            Self::Memory(_) => 0,
            Self::Descriptor { progress, .. } => progress.backlog.load(Ordering::Acquire),
        }
    }

    /// The error since which all output has been discarded.
    pub(super) fn error(&self) -> Option<Errno> {
        let Self::Descriptor { progress, .. } = self else { return None };
        let errno = progress.errno.load(Ordering::Relaxed);
        (errno != 0).then(|| Errno::from_raw_os_error(errno))
    }

    pub(super) fn take_captured(&mut self) -> Vec<u8> {
        match self {
            Self::Memory(memory) => std::mem::take(memory),
            Self::Descriptor { .. } => Vec::new(),
        }
    }
}

fn write_all(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Errno> {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            // Whoever shares the descriptor has made it non-blocking.
            Err(Errno::AGAIN) => _ = rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
