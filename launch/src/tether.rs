//! What ties a PE to `oshrun` beyond PMI-1. Owns both ends, so that they cannot drift apart.
//!
//! *Notices* travel on one packet socket that all PEs share. They cannot use the PMI socket or a
//! duplicate of it, because `MPI_Finalize` calls `shutdown` on that.
//!
//! A PE whose wrapper has closed its descriptors sends its notices to a named socket instead, and with the
//! first a new PMI socket. Any user may send there, so each starts with a secret from the environment.
//!
//! The *lifeline* is a listening socket that never accepts. When the launcher dies the kernel resets
//! every waiting connection, and `O_ASYNC` turns that into SIGKILL for the connection's owner. This
//! reaches PEs behind wrapper scripts, needs no thread, and costs the launcher one descriptor in all.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use rustix::rand::GetRandomFlags;

use crate::descriptor::{Inherited, send_all, socket_inode};

/// Set to 1 by `oshrun`.
pub(crate) const LAUNCHER_VARIABLE: &str = "ONESIDE_LAUNCHER";
/// Holds `notice descriptor:its inode:the PMI socket's inode:lifeline name`.
pub(crate) const TETHER_VARIABLE: &str = "ONESIDE_TETHER";

/// Holds `PMI_FD:PMI_RANK:PMI_SIZE:secret`, as `oshrun` set them.
pub(crate) const REJOIN_VARIABLE: &str = "ONESIDE_REJOIN";

/// The launcher's first byte on a new PMI socket.
pub(crate) const REJOIN_ACCEPTED: u8 = b'y';
pub(crate) const REJOIN_REFUSED: u8 = b'n';

/// More notices than a socket can hold. A stranger who keeps sending must not hold the launcher.
const MAX_WAITING: usize = 1 << 16;
/// Longer notices are cut short.
const MAX_NOTICE: usize = 64 << 10;
/// From `<fcntl.h>`; the libc crate lacks it.
const F_SETSIG: libc::c_int = 10;

/// What a PE tells `oshrun`.
#[derive(Debug)]
pub(crate) enum Notice {
    /// Brings the launcher's end of a new PMI socket, unless the launcher had no descriptor left for it.
    Rejoin(Option<OwnedFd>),
    Active(bool),
    Abort {
        status: i32,
        message: Option<String>,
    },
}

impl Notice {
    fn encode(&self, pe: usize) -> String {
        match self {
            Self::Rejoin(_) => format!("{pe} rejoin"),
            Self::Active(active) => format!("{pe} active {active}"),
            Self::Abort { status, message: None } => format!("{pe} abort {status}"),
            Self::Abort { status, message: Some(message) } => format!("{pe} abort {status} {message}"),
        }
    }

    fn decode(packet: &str, descriptor: Option<OwnedFd>) -> Option<(usize, Self)> {
        let words: Vec<&str> = packet.splitn(4, ' ').collect();
        let notice = match words[1..] {
            ["rejoin"] => Self::Rejoin(descriptor),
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
    named: OwnedFd,
    secret: String,
    _listener: OwnedFd,
    name: String,
}

impl Anchor {
    pub(crate) fn new() -> io::Result<Self> {
        let (notices, pe_end) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let mut random = [0u8; 24];
        rustix::rand::getrandom(&mut random, GetRandomFlags::empty())?;
        let (name, secret) = (format!("oshrun-{}", hex::encode(&random[..12])), hex::encode(&random[12..]));
        let named = datagram_socket()?;
        rustix::net::bind(&named, &notice_address(&name)?)?;
        let listener = stream_socket()?;
        rustix::net::bind(&listener, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
        rustix::net::listen(&listener, i32::MAX)?;
        Ok(Self { notices, pe_end, named, secret, _listener: listener, name })
    }

    /// The descriptor that every PE must inherit.
    pub(crate) fn pe_end(&self) -> RawFd {
        self.pe_end.as_raw_fd()
    }

    /// The variables that lead `pe` of `pes`, whose PMI socket is `pmi`, to this launcher.
    pub(crate) fn variables(&self, pmi: RawFd, pe: usize, pes: usize) -> [(&'static str, String); 6] {
        let inode = |fd| socket_inode(fd).unwrap_or(0);
        let tether = format!("{}:{}:{}:{}", self.pe_end(), inode(self.pe_end()), inode(pmi), self.name);
        [
            ("PMI_FD", pmi.to_string()),
            ("PMI_RANK", pe.to_string()),
            ("PMI_SIZE", pes.to_string()),
            (LAUNCHER_VARIABLE, "1".into()),
            (TETHER_VARIABLE, tether),
            (REJOIN_VARIABLE, format!("{pmi}:{pe}:{pes}:{}", self.secret)),
        ]
    }

    /// A lifeline for [`arm`], unless the system's listen backlog is used up.
    pub(crate) fn lifeline(&self) -> Option<OwnedFd> {
        connect(&self.name).ok()
    }

    /// The sockets on which notices arrive.
    pub(crate) fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.notices.as_fd(), self.named.as_fd()].into_iter()
    }

    /// The waiting notices, each with the PE that sent it. Never blocks.
    pub(crate) fn receive(&self) -> Vec<(usize, Notice)> {
        let mut notices = Vec::new();
        for (socket, secret) in [(&self.notices, ""), (&self.named, &self.secret)] {
            let packets = std::iter::from_fn(|| receive_packet(socket)).take(MAX_WAITING);
            notices.extend(packets.filter_map(|(text, fd)| Notice::decode(text.strip_prefix(secret)?, fd)));
        }
        notices
    }
}

/// A waiting packet, and the descriptor that came with it.
fn receive_packet(socket: &OwnedFd) -> Option<(String, Option<OwnedFd>)> {
    let peek = RecvFlags::DONTWAIT | RecvFlags::PEEK | RecvFlags::TRUNC;
    let mut packet = vec![0; rustix::net::recv(socket, &mut [0u8; 0], peek).ok()?.1.min(MAX_NOTICE)];
    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut room);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let length =
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut packet)], &mut control, flags).ok()?.bytes;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    (length > 0).then(|| (String::from_utf8_lossy(&packet[..length]).into_owned(), descriptor))
}

/// What `oshrun` told this process, if it is `oshrun`'s PE. The variables are also inherited through
/// another launcher that `oshrun` started, but that sets its own `PMI_` ones.
pub(crate) struct TetherInfo {
    notices: RawFd,
    notices_inode: u64,
    pmi_inode: u64,
    pmi: RawFd,
    name: String,
    /// `None` if the `PMI_` variables are not this launcher's, or it is too old to take a new socket.
    secret: Option<String>,
}

impl TetherInfo {
    pub(crate) fn from_environment() -> Option<Self> {
        let variable = |name| std::env::var(name).ok();
        variable(LAUNCHER_VARIABLE).filter(|value| value == "1")?;
        let value = variable(TETHER_VARIABLE)?;
        let [fd, inode, pmi_inode, name] = value.split(':').collect::<Vec<_>>().try_into().ok()?;
        let pmi = variable("PMI_FD")?;
        let identity = format!("{pmi}:{}:{}:", variable("PMI_RANK")?, variable("PMI_SIZE")?);
        Some(Self {
            notices: fd.parse().ok()?,
            notices_inode: inode.parse().ok()?,
            pmi_inode: pmi_inode.parse().ok()?,
            pmi: pmi.parse().ok()?,
            name: name.into(),
            secret: variable(REJOIN_VARIABLE).and_then(|value| Some(value.strip_prefix(&identity)?.into())),
        })
    }

    /// Whether this is `oshrun`'s PE, and `PMI_FD` is closed or names something else by now.
    pub(crate) fn needs_rejoining(&self) -> bool {
        self.secret.is_some() && socket_inode(self.pmi) != Some(self.pmi_inode)
    }

    /// Attaches to `oshrun`, if that serves `pmi`.
    pub(crate) fn attach(&self, pmi: &Inherited) -> Option<Tether> {
        if pmi.inode() != self.pmi_inode {
            return None;
        }
        match Inherited::find(self.notices).filter(|notices| notices.inode() == self.notices_inode) {
            Some(notices) => {
                notices.close_on_exec();
                Some(Tether { notices, secret: String::new(), _lifeline: self.lifeline().ok() })
            }
            None => self.attach_by_name().ok(),
        }
    }

    /// Gives `oshrun` a new PMI socket for `pe`. `None` if another process is that PE.
    pub(crate) fn rejoin(&self, pe: usize) -> io::Result<Option<(Inherited, Tether)>> {
        let tether = self.attach_by_name()?;
        let (mut ours, theirs) = UnixStream::pair()?;
        let packet = format!("{}{}", tether.secret, Notice::Rejoin(None).encode(pe));
        {
            let descriptors = [theirs.as_fd()];
            let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut room);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            let socket = tether.notices.get().ok_or(io::ErrorKind::NotConnected)?;
            let data = [IoSlice::new(packet.as_bytes())];
            rustix::io::retry_on_intr(|| {
                rustix::net::sendmsg(socket, &data, &mut control, SendFlags::NOSIGNAL)
            })?;
        }
        drop(theirs);
        let mut answer = [0];
        ours.read_exact(&mut answer)?;
        if answer != [REJOIN_ACCEPTED] {
            return Ok(None);
        }
        Ok(Some((Inherited::adopt(ours.into())?, tether)))
    }

    fn attach_by_name(&self) -> io::Result<Tether> {
        let secret = self.secret.clone().ok_or(io::ErrorKind::Unsupported)?;
        let lifeline = self.lifeline()?;
        // Once the launcher has gone, anyone may take its names.
        if rustix::net::sockopt::socket_peercred(&lifeline)?.uid != rustix::process::geteuid() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let socket = datagram_socket()?;
        rustix::net::connect(&socket, &notice_address(&self.name)?)?;
        Ok(Tether { notices: Inherited::adopt(socket)?, secret, _lifeline: Some(lifeline) })
    }

    /// The inherited lifeline kills a process group, which a wrapper may have taken us out of.
    fn lifeline(&self) -> io::Result<OwnedFd> {
        let lifeline = connect(&self.name)?;
        // Where a sandbox refuses this, the PE's group is still killed at the job's end.
        let _ = arm(lifeline.as_raw_fd(), rustix::process::getpid().as_raw_pid());
        Ok(lifeline)
    }
}

/// A PE's end.
pub(crate) struct Tether {
    notices: Inherited,
    /// Empty on the inherited socket, which no stranger has.
    secret: String,
    _lifeline: Option<OwnedFd>,
}

impl Tether {
    /// Returns whether the launcher was there to take the notice.
    pub(crate) fn send(&self, pe: usize, notice: &Notice) -> bool {
        let packet = format!("{}{}", self.secret, notice.encode(pe));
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

fn datagram_socket() -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?)
}

fn notice_address(name: &str) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("{name}-notices").as_bytes())?)
}

fn connect(name: &str) -> io::Result<OwnedFd> {
    let socket = stream_socket()?;
    rustix::net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket)
}
