//! A PE's end of PMI-1 over `PMI_FD`: `oshrun`, Hydra's `mpiexec`, and `srun --mpi=pmi2`.
//!
//! An MPI library in this process may use the same socket between our exchanges, and close it. So
//! nothing is left unread, the socket is never closed here, and it is checked before each use.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::chunks::Chunks;
use super::detect::variable;
use super::{Bootstrap, BootstrapError, Result, nodes};
use crate::descriptor::{Inherited, send_all};
use crate::pmi_line::{MAX_LINE, PROCESS_MAPPING, field};
use crate::tether::{Notice, Tether};

/// A launcher that has not answered our first requests by now does not speak PMI-1.
const GREETING_TIMEOUT: Duration = Duration::from_secs(120);
/// How long an exit may be held up by a launcher that does not answer.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(5);
/// The most requests that are sent before their replies are read. Those must fit the socket.
const PIPELINE: usize = 32;

struct PmiRequest {
    text: String,
    /// The kind of its reply.
    reply: &'static str,
}

impl PmiRequest {
    fn new(text: impl Into<String>, reply: &'static str) -> Self {
        Self { text: text.into(), reply }
    }

    /// Its first word. The rest may hold the job's secrets, which must stay out of messages.
    fn command(&self) -> &str {
        self.text.split(' ').next().unwrap_or_default()
    }

    /// A key may be missing.
    fn may_fail(&self) -> bool {
        self.command() == "get"
    }
}

pub(super) struct Pmi1 {
    socket: Inherited,
    tether: Option<Tether>,
    rank: usize,
    size: usize,
    /// A forked child has another, and must not speak for the PE.
    pid: u32,
    store: String,
    chunks: Chunks,
    /// They go with the next fence.
    puts: Vec<PmiRequest>,
    leaders: Option<Vec<u32>>,
    finalized: bool,
}

impl Pmi1 {
    pub(super) fn connect(socket: Inherited, tether: Option<Tether>) -> Result<Self> {
        let (rank, size) =
            (variable("PMI_RANK").unwrap_or_default(), variable("PMI_SIZE").unwrap_or_default());
        let (rank, size) = match (rank.parse::<u32>(), size.parse::<u32>()) {
            (Ok(rank), Ok(size)) if rank < size => (rank as usize, size as usize),
            _ => {
                return Err(BootstrapError(format!(
                    "PMI_RANK={rank:?} and PMI_SIZE={size:?} do not name a PE; leave them as the launcher set them, \
                     or unset PMI_FD to run as one PE"
                )));
            }
        };
        socket.close_on_exec();
        let mut pmi = Self {
            // All of `oshrun`'s PEs are on its node.
            leaders: tether.is_some().then(|| vec![0; size]),
            tether,
            socket,
            rank,
            size,
            pid: std::process::id(),
            store: String::new(),
            chunks: Chunks::default(),
            puts: Vec::new(),
            finalized: false,
        };
        pmi.greet()?;
        Ok(pmi)
    }

    fn greet(&mut self) -> Result<()> {
        let greeting = [
            PmiRequest::new("init pmi_version=1 pmi_subversion=1", "response_to_init"),
            PmiRequest::new("get_maxes", "maxes"),
            PmiRequest::new("get_my_kvsname", "my_kvsname"),
        ];
        // Slurm does not answer a second init.
        let replies = self.ask(&greeting[super::mpi::is_initialized().into()..], Some(GREETING_TIMEOUT))?;
        let [.., maxes, name] = &replies[..] else { unreachable!("each request has a reply") };
        // The limits count a C string's terminator.
        let limit = |name: &str| -> Result<usize> {
            let limit = field(maxes, name).and_then(|limit| limit.parse().ok());
            Ok(limit.filter(|&limit: &usize| limit > 1).ok_or_else(|| self.unexpected("get_maxes", maxes))?
                - 1)
        };
        let (max_key, max_value) = (limit("keylen_max")?, limit("vallen_max")?);
        self.store = field(name, "kvsname").ok_or_else(|| self.unexpected("get_my_kvsname", name))?.into();
        let overhead = "cmd=put kvsname= key= value=\n".len() + self.store.len() + max_key.min(256);
        self.chunks = Chunks { max_key, max_value: MAX_LINE.saturating_sub(overhead).clamp(1, max_value) };
        Ok(())
    }

    fn is_original_process(&self) -> bool {
        self.pid == std::process::id()
    }

    /// The socket, while we may use it.
    fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.socket.get().filter(|_| !self.finalized && self.is_original_process())
    }

    /// Makes `requests` in order, and returns their replies, which must be of the expected kinds.
    fn ask(&self, requests: &[PmiRequest], timeout: Option<Duration>) -> Result<Vec<String>> {
        let rank = self.rank;
        let socket = self.socket().ok_or_else(|| BootstrapError::closed(rank))?;
        let mut replies = Vec::with_capacity(requests.len());
        // Only `oshrun` is known to read more than one request at a time.
        for group in requests.chunks(if self.tether.is_some() { PIPELINE } else { 1 }) {
            let lines: String = group.iter().flat_map(|request| ["cmd=", &request.text, "\n"]).collect();
            let answers = send_all(socket, lines.as_bytes())
                .and_then(|()| read_lines(socket, group.len(), timeout))
                .map_err(|error| {
                    let command = group[group.len() - 1].command();
                    BootstrapError(format!("PE {rank}: the launcher did not answer the PMI request {command}: {error}; see its messages for the cause"))
                })?;
            for (request, reply) in group.iter().zip(answers.split('\n')) {
                if field(reply, "cmd") != Some(request.reply) || !(succeeded(reply) || request.may_fail()) {
                    return Err(self.unexpected(request.command(), reply));
                }
                replies.push(reply.to_owned());
            }
        }
        Ok(replies)
    }

    fn unexpected(&self, command: &str, reply: &str) -> BootstrapError {
        BootstrapError(format!(
            "PE {}: the launcher answered the PMI-1 request {command} with {reply:?}; use oshrun, mpiexec, prterun or srun --mpi=pmix",
            self.rank
        ))
    }

    /// The value under each of `names`, where there is one.
    fn lookup(&self, names: &[String]) -> Result<Vec<Option<String>>> {
        let request = |name| PmiRequest::new(format!("get kvsname={} key={name}", self.store), "get_result");
        let replies = self.ask(&names.iter().map(request).collect::<Vec<_>>(), None)?;
        let value = |reply: &String| field(reply, "value").filter(|_| succeeded(reply)).map(str::to_owned);
        Ok(replies.iter().map(value).collect())
    }
}

impl Bootstrap for Pmi1 {
    fn protocol(&self) -> &'static str {
        "PMI-1"
    }

    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn node_leaders(&mut self) -> Result<Vec<u32>> {
        if let Some(leaders) = &self.leaders {
            return Ok(leaders.clone());
        }
        let mapping = self.lookup(&[PROCESS_MAPPING.into()])?.remove(0).unwrap_or_default();
        let leaders = nodes::find(self, &mapping)?;
        Ok(self.leaders.insert(leaders).clone())
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        self.chunks.put(self.rank, key, value, |name, digits| {
            let text = format!("put kvsname={} key={name} value={digits}", self.store);
            self.puts.push(PmiRequest::new(text, "put_result"));
            Ok(())
        })
    }

    fn fence(&mut self) -> Result<()> {
        let mut requests = std::mem::take(&mut self.puts);
        requests.push(PmiRequest::new("barrier_in", "barrier_out"));
        self.ask(&requests, None).map(drop)
    }

    fn get(&mut self, pe: usize, key: &str) -> Result<Vec<u8>> {
        Ok(self.get_each(&[(pe, key)])?.remove(0))
    }

    fn get_each(&mut self, entries: &[(usize, &str)]) -> Result<Vec<Vec<u8>>> {
        self.chunks.get(entries, |names| self.lookup(names))
    }

    fn set_active(&mut self, active: bool) {
        if let Some(tether) = self.tether.as_ref().filter(|_| self.is_original_process()) {
            tether.send(self.rank, &Notice::Active(active));
        }
    }

    fn finalize(&mut self) {
        let _ = self.ask(&[PmiRequest::new("finalize", "finalize_ack")], Some(GOODBYE_TIMEOUT));
        self.finalized = true;
    }

    fn abort(&mut self, status: i32, message: Option<&str>) {
        let notice = Notice::Abort { status, message: message.map(super::tidied) };
        if self.is_original_process()
            && self.tether.as_ref().is_some_and(|tether| tether.send(self.rank, &notice))
        {
            return;
        }
        super::show(message);
        if let Some(socket) = self.socket() {
            super::let_output_drain();
            let _ = send_all(socket, format!("cmd=abort exitcode={status}\n").as_bytes());
        }
        // An abort has no reply that a later goodbye could be told from.
        self.finalized = true;
    }
}

fn succeeded(reply: &str) -> bool {
    field(reply, "rc").is_none_or(|code| code == "0")
}

/// Reads `count` replies. The launcher sends nothing unasked, so no more than that can arrive.
fn read_lines(socket: BorrowedFd<'_>, mut count: usize, timeout: Option<Duration>) -> io::Result<String> {
    let deadline = timeout.map(|timeout| Instant::now() + timeout);
    let (mut lines, mut buffer) = (Vec::new(), [0; 2048]);
    while count > 0 {
        let left =
            deadline.and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
        match rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::IN)], left.as_ref()) {
            Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
            Err(Errno::INTR) => continue,
            result => result?,
        };
        match rustix::io::read(socket, &mut buffer) {
            Ok(0) => return Err(io::Error::other("it closed the connection")),
            Err(Errno::INTR | Errno::AGAIN) => {}
            result => {
                let bytes = &buffer[..result?];
                count = count.saturating_sub(bytes.iter().filter(|&&byte| byte == b'\n').count());
                lines.extend_from_slice(bytes);
            }
        }
    }
    Ok(String::from_utf8_lossy(&lines).into_owned())
}
