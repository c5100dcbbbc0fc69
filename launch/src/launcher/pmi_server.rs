//! The launcher's end of PMI-1: a key-value store and a barrier. Never blocks.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::io::Errno;

use crate::descriptor::send_all;
use crate::pmi_line::{PROCESS_MAPPING, field};
use crate::tether::{REJOIN_ACCEPTED, REJOIN_REFUSED};

/// Input that runs this long without a newline is not PMI-1.
const MAX_REQUEST: usize = 4096;

/// A request that the server cannot settle by itself.
pub(super) enum PmiEvent {
    Abort(i32),
    /// The start of a request that is not served. The PE would wait for ever for its reply.
    Unsupported(String),
}

#[derive(Default)]
struct Client {
    /// The one that the PE inherited, and one that it made because a wrapper had closed that.
    sockets: [Option<UnixStream>; 2],
    /// Which of them spoke last, and gets the replies.
    speaker: usize,
    /// The index of the PE's executable.
    application: usize,
    input: Vec<u8>,
    /// Replies that are not sent yet. Requests that came together are answered together.
    output: String,
    /// Whether its last request has a reply. If not, it would wake for the others only to wait on.
    is_answered: bool,
    /// Between `init` and `finalize`.
    in_session: bool,
    in_barrier: bool,
}

impl Client {
    fn reply(&mut self, reply: &str) {
        self.output.extend(["cmd=", reply, "\n"]);
        self.is_answered = true;
    }

    /// A client asks for no more at a time than its socket holds, so one whose socket is full is cut off.
    fn send_replies(&mut self) {
        if std::mem::take(&mut self.is_answered) {
            let lines = std::mem::take(&mut self.output);
            self.sockets[self.speaker].take_if(|socket| send_all(socket.as_fd(), lines.as_bytes()).is_err());
        }
    }
}

pub(super) struct PmiServer {
    clients: Vec<Client>,
    in_barrier: usize,
    name: String,
    values: HashMap<String, String>,
    /// Put since the last barrier. A script may run two programs in turn, and the second must not
    /// replace a value while a slower PE of the first still reads it.
    staged: HashMap<String, String>,
}

impl PmiServer {
    /// Takes each PE's socket, and the index of its executable.
    pub(super) fn new(sockets: Vec<(UnixStream, usize)>) -> Self {
        let mapping = format!("(vector,(0,1,{}))", sockets.len());
        let client = |(socket, application)| Client {
            sockets: [Some(socket), None],
            application,
            ..Client::default()
        };
        Self {
            clients: sockets.into_iter().map(client).collect(),
            in_barrier: 0,
            name: format!("kvs_{}_0", std::process::id()),
            values: HashMap::from([(PROCESS_MAPPING.to_owned(), mapping)]),
            staged: HashMap::new(),
        }
    }

    pub(super) fn sockets(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        let clients = self.clients.iter().enumerate();
        clients
            .flat_map(|(pe, client)| client.sockets.iter().flatten().map(move |socket| (pe, socket.as_fd())))
    }

    /// Serves `pe` on `socket` too, unless a program speaks for it already: that one's children are not PEs.
    pub(super) fn rejoin(&mut self, pe: usize, socket: UnixStream) {
        let client = &mut self.clients[pe];
        let taken = client.in_session && client.sockets[client.speaker].is_some();
        let reply = if taken { REJOIN_REFUSED } else { REJOIN_ACCEPTED };
        if socket.set_nonblocking(true).is_ok() && send_all(socket.as_fd(), &[reply]).is_ok() && !taken {
            (client.sockets[1], client.speaker, client.in_session) = (Some(socket), 1, true);
        }
    }

    pub(super) fn in_session(&self, pe: usize) -> bool {
        self.clients[pe].in_session
    }

    /// Whether others wait in a barrier that `pe` has not entered.
    pub(super) fn awaits(&self, pe: usize) -> bool {
        self.in_barrier > 0 && !self.clients[pe].in_barrier
    }

    /// Answers what `pe` has sent.
    pub(super) fn serve(&mut self, pe: usize) -> Option<PmiEvent> {
        let client = &mut self.clients[pe];
        let mut buffer: [u8; MAX_REQUEST] = [0; MAX_REQUEST];
        for (index, slot) in client.sockets.iter_mut().enumerate() {
            let Some(socket) = slot else { continue };
            match rustix::io::read(socket, &mut buffer) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                Ok(0) | Err(_) => *slot = None,
                Ok(length) => {
                    client.speaker = index;
                    client.input.extend_from_slice(&buffer[..length]);
                }
            }
        }
        let event = self.answer_all(pe);
        self.clients[pe].send_replies();
        event
    }

    fn answer_all(&mut self, pe: usize) -> Option<PmiEvent> {
        loop {
            let input = &mut self.clients[pe].input;
            let newline = input.iter().position(|&byte| byte == b'\n');
            let end = newline.or((input.len() > MAX_REQUEST).then_some(MAX_REQUEST))?;
            let request = String::from_utf8_lossy(&input[..end]).into_owned();
            input.drain(..=end);
            if let Some(event) = self.answer(pe, &request) {
                return Some(event);
            }
        }
    }

    fn answer(&mut self, pe: usize, request: &str) -> Option<PmiEvent> {
        let word = |name| field(request, name).unwrap_or_default();
        let reply = match word("cmd") {
            "init" if word("pmi_version") == "1" => {
                self.clients[pe].in_session = true;
                // The PE's last program may have died before it had them.
                self.clients[pe].output.clear();
                "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into()
            }
            "finalize" => {
                self.clients[pe].in_session = false;
                "finalize_ack".into()
            }
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".into(),
            "get_appnum" => format!("appnum appnum={}", self.clients[pe].application),
            "get_universe_size" => format!("universe_size size={}", self.clients.len()),
            "get_my_kvsname" => format!("my_kvsname kvsname={}", self.name),
            "put" => {
                self.staged.insert(word("key").into(), word("value").into());
                "put_result rc=0 msg=success".into()
            }
            "get" => match self.values.get(word("key")).or_else(|| self.staged.get(word("key"))) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".into(),
            },
            "barrier_in" => {
                self.clients[pe].is_answered = false;
                self.enter_barrier(pe);
                return None;
            }
            "abort" => return Some(PmiEvent::Abort(word("exitcode").parse().unwrap_or(1))),
            _ => return Some(PmiEvent::Unsupported(request.chars().take(60).collect())),
        };
        self.clients[pe].reply(&reply);
        None
    }

    fn enter_barrier(&mut self, pe: usize) {
        if !std::mem::replace(&mut self.clients[pe].in_barrier, true) {
            self.in_barrier += 1;
        }
        if self.in_barrier == self.clients.len() {
            self.in_barrier = 0;
            self.values.extend(self.staged.drain());
            for client in &mut self.clients {
                client.in_barrier = false;
                client.reply("barrier_out");
                client.send_replies();
            }
        }
    }
}
