//! What ties a PE to `oshrun` beyond PMI-1. Owns both ends, so that they cannot drift apart.
//!
//! *Notices* travel on one packet socket that all PEs share. They cannot use the PMI socket or a
//! duplicate of it, because `MPI_Finalize` calls `shutdown` on that.
//!
//! The *lifeline* is a listening socket that never accepts. When the launcher dies the kernel resets
//! every waiting connection, and `O_ASYNC` turns that into SIGKILL for the connection's owner. This
//! reaches PEs behind wrapper scripts, needs no thread, and costs the launcher one descriptor in all.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::net::{AddressFamily, RecvFlags, SocketAddrUnix, SocketFlags, SocketType};
use rustix::rand::GetRandomFlags;

use crate::descriptor::{Inherited, send_all, socket_inode};

/// Set to 1 by `oshrun`.
pub(crate) const LAUNCHER_VARIABLE: &str = "ONESIDE_LAUNCHER";
/// Holds `notice descriptor:its inode:the PMI socket's inode:lifeline name`.
pub(crate) const TETHER_VARIABLE: &str = "ONESIDE_TETHER";

/// Longer notices are cut short.
const MAX_NOTICE: usize = 64 << 10;
/// From `<fcntl.h>`; the libc crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// What a PE tells `oshrun`. There is no reply.
#[derive(Debug, PartialEq)]
pub(crate) enum Notice {
    Active(bool),
    Abort { status: i32, message: Option<String> },
}

impl Notice {
    fn encode(&self, pe: usize) -> String {
        match self {
            Self::Active(active) => format!("{pe} active {active}"),
            Self::Abort { status, message: None } => format!("{pe} abort {status}"),
            Self::Abort { status, message: Some(message) } => format!("{pe} abort {status} {message}"),
        }
    }

    fn decode(packet: &str) -> Option<(usize, Self)> {
        let words: Vec<&str> = packet.splitn(4, ' ').collect();
        let notice = match words[1..] {
            ["active", active] => Self::Active(active.parse().ok()?),
            ["abort", status, ..] => Self::Abort {
                status: status.parse().ok()?,
                message: words.get(3).copied().map(str::to_owned),
            },
            _ => return None,
        };
        Some((words[0].parse().ok()?, notice))
    }
}

/// The launcher's end. Dropping it kills every process that still holds a lifeline.
pub(crate) struct Anchor {
    notices: OwnedFd,
    pe_end: OwnedFd,
    _listener: OwnedFd,
    name: String,
}

impl Anchor {
    pub(crate) fn new() -> io::Result<Self> {
        let (notices, pe_end) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let mut random: [u8; 12] = [0; 12];
        rustix::rand::getrandom(&mut random, GetRandomFlags::empty())?;
        let name = format!("oshrun-{}", hex::encode(random));
        let listener = stream_socket()?;
        rustix::net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        rustix::net::listen(&listener, i32::MAX)?;
        Ok(Self { notices, pe_end, _listener: listener, name })
    }

    /// The descriptor that every PE must inherit.
    pub(crate) fn pe_end(&self) -> RawFd {
        self.pe_end.as_raw_fd()
    }

    /// The value of [`TETHER_VARIABLE`] for the PE whose PMI socket is `pmi`.
    pub(crate) fn describe(&self, pmi: RawFd) -> String {
        let inode = |fd| socket_inode(fd).unwrap_or(0);
        format!("{}:{}:{}:{}", self.pe_end(), inode(self.pe_end()), inode(pmi), self.name)
    }

    /// A lifeline for [`arm`], unless the system's listen backlog is used up.
    pub(crate) fn lifeline(&self) -> Option<OwnedFd> {
        connect(&self.name).ok()
    }

    /// The next waiting notice and the PE that sent it. Never blocks.
    pub(crate) fn receive(&self) -> Option<(usize, Notice)> {
        let mut packet: [u8; MAX_NOTICE] = [0; MAX_NOTICE];
        loop {
            let (length, _) = rustix::net::recv(&self.notices, &mut packet, RecvFlags::DONTWAIT).ok()?;
            if length == 0 {
                return None;
            }
            if let Some(notice) = Notice::decode(&String::from_utf8_lossy(&packet[..length])) {
                return Some(notice);
            }
        }
    }
}

impl AsFd for Anchor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.notices.as_fd()
    }
}

/// A PE's end.
pub(crate) struct Tether {
    notices: Inherited,
    _lifeline: Option<OwnedFd>,
}

impl Tether {
    /// Attaches to `oshrun`, if that serves `pmi`. The variables alone do not show this: they are
    /// also inherited through another launcher that `oshrun` started.
    pub(crate) fn attach(pmi: &Inherited) -> Option<Self> {
        if std::env::var_os(LAUNCHER_VARIABLE)? != "1" {
            return None;
        }
        let value = std::env::var(TETHER_VARIABLE).ok()?;
        let [fd, inode, pmi_inode, name]: [&str; 4] =
            value.split(':').collect::<Vec<&str>>().try_into().ok()?;
        let notices = Inherited::find(fd.parse().ok()?)?;
        if inode.parse() != Ok(notices.inode()) || pmi_inode.parse() != Ok(pmi.inode()) {
            return None;
        }
        notices.close_on_exec();
        // The inherited lifeline kills a process group, which a wrapper may have taken us out of.
        let pid = rustix::process::getpid().as_raw_pid();
        let lifeline = connect(name).ok().filter(|fd| arm(fd.as_raw_fd(), pid).is_ok());
        Some(Self { notices, _lifeline: lifeline })
    }

    /// Returns whether the launcher was there to take the notice.
    pub(crate) fn send(&self, pe: usize, notice: &Notice) -> bool {
        let packet = notice.encode(pe);
        let packet = &packet.as_bytes()[..packet.len().min(MAX_NOTICE)];
        self.notices.get().is_some_and(|fd| send_all(fd, packet).is_ok())
    }
}

/// Has the kernel kill `owner` (a process, or a group if negative) when `lifeline` breaks.
/// Async-signal-safe.
pub(crate) fn arm(lifeline: RawFd, owner: libc::pid_t) -> io::Result<()> {
    for (command, argument) in
        [(libc::F_SETOWN, owner), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)]
    {
        // SAFETY: these three commands take an integer and touch no memory.
        if unsafe { libc::fcntl(lifeline, command, argument) } == -1 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}

fn stream_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?)
}

fn connect(name: &str) -> io::Result<OwnedFd> {
    let socket = stream_socket()?;
    rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket)
}
