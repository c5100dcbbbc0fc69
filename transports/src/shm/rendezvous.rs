//! Passes memory files among the PEs of a node, over an abstract Unix socket that leaves no file behind.
//!
//! The node's first PE listens. Each other PE shows the job's secret and hands over its statics, and is
//! given the node's files and everybody's statics. Both ends check that the other is the same user.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

/// All PEs have just left the launcher's barrier, so one that takes this long is not coming.
const PATIENCE: Duration = Duration::from_secs(120);
/// Descriptors in flight count against the user's limit, so they go in small, acknowledged batches.
const BATCH: usize = 64;
/// These stand for the node's own files where a PE's index would.
pub(super) const NODE_FILE: u64 = u64::MAX;
pub(super) const HEAPS_FILE: u64 = u64::MAX - 1;

/// The socket at which a node's first PE awaits the others.
pub struct NodeRendezvous {
    listener: OwnedFd,
    name: Vec<u8>,
    guests: Vec<OwnedFd>,
}

fn socket() -> io::Result<OwnedFd> {
    let socket =
        rustix::net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    set_socket_timeout(&socket, Timeout::Recv, Some(PATIENCE))?;
    Ok(socket)
}

/// Not through rustix, which fails on the 0 that stands for a process in another PID namespace.
fn is_same_user(socket: &OwnedFd) -> io::Result<bool> {
    let (mut peer, mut len) =
        (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: the socket is open, and `peer` has the `len` bytes that this option fills.
    let status = unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    };
    if status == 0 {
        Ok(peer.uid == rustix::process::geteuid().as_raw())
    } else {
        Err(io::Error::last_os_error())
    }
}

fn send(socket: &OwnedFd, words: &[u64], files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space: [MaybeUninit<u8>; rustix::cmsg_space!(ScmRights(BATCH))] = [MaybeUninit::uninit(); _];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    let data = [IoSlice::new(bytemuck::cast_slice(words))];
    retry_on_intr(|| rustix::net::sendmsg(socket, &data, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

fn receive(socket: &OwnedFd) -> io::Result<(Vec<u64>, Vec<OwnedFd>)> {
    let mut space: [MaybeUninit<u8>; rustix::cmsg_space!(ScmRights(BATCH))] = [MaybeUninit::uninit(); _];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut words: Vec<u64> = vec![0; BATCH + 1];
    let message = retry_on_intr(|| {
        let mut data = [IoSliceMut::new(bytemuck::cast_slice_mut(&mut words))];
        rustix::net::recvmsg(socket, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut files = Vec::new();
    for part in control.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = part {
            files.extend(received);
        }
    }
    if message.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE.into());
    } else if message.bytes < 8 {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "another PE of this node has gone"));
    }
    words.truncate(message.bytes / 8);
    Ok((words, files))
}

impl NodeRendezvous {
    /// Starts to listen, under a random name.
    pub fn open() -> io::Result<Self> {
        let name = format!("oneside-{:032x}", u128::from_ne_bytes(crate::random()?)).into_bytes();
        let listener = socket()?;
        rustix::net::bind(&listener, &SocketAddrUnix::new_abstract_name(&name)?)?;
        rustix::net::listen(&listener, i32::MAX)?;
        Ok(Self { listener, name, guests: Vec::new() })
    }

    /// What the other PEs need in order to find it.
    pub fn name(&self) -> &[u8] {
        &self.name
    }

    /// Awaits `guests` PEs and hands out the files. `take` gets each guest's index and statics.
    pub(super) fn host(
        &mut self,
        secret: u64,
        guests: usize,
        own: &[(u64, BorrowedFd<'_>)],
        take: &mut dyn FnMut(u64, BorrowedFd<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let sockets = &mut self.guests;
        let mut statics = Vec::new();
        while sockets.len() < guests {
            let guest = retry_on_intr(|| rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC))?;
            set_socket_timeout(&guest, Timeout::Recv, Some(PATIENCE))?;
            // Kept even on a failure: hanging up would have the guest report that before this PE reports the cause.
            sockets.push(guest);
            let guest = &sockets[sockets.len() - 1];
            if is_same_user(guest)?
                && let (words, mut files) = receive(guest)?
                && let [shown, index] = words[..]
                && shown == secret
            {
                statics.extend(files.pop().map(|file| (index, file)));
            } else {
                sockets.pop();
            }
        }
        let theirs = statics.iter().map(|(index, file)| (*index, file.as_fd()));
        let all: Vec<(u64, BorrowedFd<'_>)> = own.iter().copied().chain(theirs.clone()).collect();
        let batches = all.len().div_ceil(BATCH);
        for (number, batch) in all.chunks(BATCH).enumerate() {
            let (mut words, files): (Vec<u64>, Vec<BorrowedFd<'_>>) = batch.iter().copied().unzip();
            words.push((batches - number - 1) as u64);
            for some in sockets.chunks(256 / batch.len()) {
                some.iter().try_for_each(|guest| send(guest, &words, &files))?;
                some.iter().try_for_each(|guest| receive(guest).map(drop))?;
            }
        }
        theirs.into_iter().try_for_each(|(index, file)| take(index, file))
    }
}

/// Goes to the rendezvous called `name` as the node's PE number `index`. `take` gets each file and whose it is.
pub(super) fn attend(
    name: &[u8],
    secret: u64,
    index: usize,
    statics: Option<BorrowedFd<'_>>,
    take: &mut dyn FnMut(u64, BorrowedFd<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let host = socket()?;
    let address = SocketAddrUnix::new_abstract_name(name)?;
    retry_on_intr(|| rustix::net::connect(&host, &address))?;
    if !is_same_user(&host)? {
        return Err(io::Error::other("the node's first PE runs as another user"));
    }
    // Hanging up on a failure would have the host report that before this PE could report the cause.
    let host = ManuallyDrop::new(host);
    send(&host, &[secret, index as u64], statics.as_slice())?;
    loop {
        let (words, files) = receive(&host)?;
        send(&host, &[0], &[])?;
        words.iter().zip(&files).try_for_each(|(&owner, file)| take(owner, file.as_fd()))?;
        if words.last() == Some(&0) {
            drop(ManuallyDrop::into_inner(host));
            return Ok(());
        }
    }
}
