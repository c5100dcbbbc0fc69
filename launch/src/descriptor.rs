//! Sockets that a PE inherits by number.
//!
//! Other code in the process may close such a descriptor, and the number may then name another
//! file. Nothing is sent on it without first checking that it is still the same socket.

use std::io;
use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd, RawFd};

use rustix::fs::FileType;
use rustix::io::{Errno, FdFlags};
use rustix::net::SendFlags;

/// A socket that this process inherited and does not own.
pub(crate) struct Inherited {
    fd: RawFd,
    inode: u64,
}

impl Inherited {
    /// The socket numbered `fd`, if there is one.
    pub(crate) fn find(fd: RawFd) -> Option<Self> {
        Some(Self { fd, inode: socket_inode(fd)? })
    }

    /// Leaves `socket` open for the rest of the process, as if it had been inherited.
    pub(crate) fn adopt(socket: OwnedFd) -> io::Result<Self> {
        Ok(Self { inode: rustix::fs::fstat(&socket)?.st_ino, fd: socket.into_raw_fd() })
    }

    pub(crate) fn inode(&self) -> u64 {
        self.inode
    }

    /// The descriptor, unless it has been closed since [`Self::find`].
    pub(crate) fn get(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: `socket_inode` has just seen it open, and callers use it for one exchange only.
        (socket_inode(self.fd)? == self.inode).then(|| unsafe { BorrowedFd::borrow_raw(self.fd) })
    }

    /// Keeps the socket from programs that this one starts, which are not PEs.
    pub(crate) fn close_on_exec(&self) {
        if let Some(fd) = self.get() {
            let _ = rustix::io::fcntl_setfd(fd, FdFlags::CLOEXEC);
        }
    }
}

/// The inode of the socket numbered `fd`, or `None` if that is closed or not a socket.
pub(crate) fn socket_inode(fd: RawFd) -> Option<u64> {
    if fd < 0 {
        return None;
    }
    // SAFETY: the number is not -1, and fstat changes nothing, whatever it names.
    let stat = rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(fd) }).ok()?;
    (FileType::from_raw_mode(stat.st_mode) == FileType::Socket).then_some(stat.st_ino)
}

/// Sends all of `bytes`. A closed peer is an error and not SIGPIPE, which would kill a C program.
pub(crate) fn send_all(socket: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::net::send(socket, bytes, SendFlags::NOSIGNAL) {
            Ok(sent) => bytes = &bytes[sent..],
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
