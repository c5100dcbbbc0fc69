//! Merges the PEs' output, and the launcher's messages, a whole line at a time.
//!
//! Part of a line goes out early only if it is huge or may be a prompt. Its stream then has the
//! outlet to itself until the line ends. The only byte ever added, tags apart, is a newline between
//! an unterminated line and another stream's output.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::JobSpec;
use super::sink::{Sink, Waker};

/// An unfinished line is passed on, rather than kept in memory, from this length.
const HUGE_LINE: usize = 16 << 20;
/// On a terminal, an unfinished line is shown as a prompt after this long.
const PROMPT_DELAY: Duration = Duration::from_millis(50);
/// On a terminal, other output waits this long for a prompt's line to end. It may never do so:
/// the newline that the user types does not pass through here.
const PROMPT_HOLD: Duration = Duration::from_secs(1);
/// The most that a pipe can hold, by default.
const PIPE_MAX: usize = 1 << 20;
/// The stream of the launcher's own messages. PE n has the streams 2n + 1 and 2n + 2.
const MESSAGES: usize = 0;

#[derive(Default)]
struct OutputStream {
    /// `None` once nothing more can come.
    source: Option<OwnedFd>,
    outlet: usize,
    tag: String,
    pending: Vec<u8>,
    /// The length of the whole lines in `pending`.
    whole: usize,
    /// Since when `pending` has held anything.
    since: Option<Instant>,
}

struct Outlet {
    sink: Sink,
    terminal: bool,
    /// The stream whose unfinished line was written last.
    open_line: Option<usize>,
}

pub(super) struct JobOutput {
    streams: Vec<OutputStream>,
    /// For stdout and stderr; only one if they are the same file, or long lines would mix there.
    outlets: Vec<Outlet>,
    buffer: Vec<u8>,
}

impl JobOutput {
    /// `sources` holds each PE's stdout and stderr.
    pub(super) fn new(job: &JobSpec, sources: Vec<[OwnedFd; 2]>, waker: &Waker) -> io::Result<Self> {
        let fds = [rustix::stdio::stdout(), rustix::stdio::stderr()];
        let file = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let stderr = usize::from(job.capture || file(fds[0]) != file(fds[1]));
        let mut outlets: Vec<Outlet> = Vec::new();
        for &fd in &fds[..=stderr] {
            let sink = if job.capture { Sink::Memory(Vec::new()) } else { Sink::descriptor(fd, waker)? };
            outlets.push(Outlet {
                sink,
                terminal: !job.capture && rustix::termios::isatty(fd),
                open_line: None,
            });
        }
        let mut streams = vec![OutputStream { outlet: stderr, ..OutputStream::default() }];
        for (pe, pair) in sources.into_iter().enumerate() {
            for (source, outlet) in pair.into_iter().zip([0, stderr]) {
                let tag = if job.tag_output { format!("[{pe}] ") } else { String::new() };
                streams.push(OutputStream { source: Some(source), outlet, tag, ..OutputStream::default() });
            }
        }
        Ok(Self { streams, outlets, buffer: vec![0; 64 << 10] })
    }

    /// The streams worth reading: those whose outlet is less than `backlog` bytes behind.
    pub(super) fn sources(&self, backlog: usize) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        self.streams.iter().enumerate().filter_map(move |(id, stream)| {
            let source = stream.source.as_ref()?;
            (self.outlets[stream.outlet].sink.backlog() < backlog).then(|| (id, source.as_fd()))
        })
    }

    /// Reads once from stream `id`, and returns the number of bytes.
    pub(super) fn read(&mut self, id: usize) -> usize {
        let stream = &mut self.streams[id];
        let Some(source) = &stream.source else { return 0 };
        let length = match rustix::io::retry_on_intr(|| rustix::io::read(source, &mut self.buffer[..])) {
            Err(Errno::AGAIN) => return 0,
            // A pty reports its end as an error.
            result => result.unwrap_or(0),
        };
        match length {
            0 => stream.source = None,
            _ => stream.push(&self.buffer[..length]),
        }
        length
    }

    /// Passes on all that `pe` has written so far, so that a message about it comes afterwards.
    pub(super) fn catch_up(&mut self, pe: usize) {
        for id in [2 * pe + 1, 2 * pe + 2] {
            self.drain(id);
            self.pass_on(id, Instant::now());
        }
    }

    /// Takes what is waiting in every stream, and closes them.
    pub(super) fn close(&mut self) {
        for id in 0..self.streams.len() {
            self.drain(id);
            self.streams[id].source = None;
        }
    }

    /// Bounded, since the writer may still be running.
    fn drain(&mut self, id: usize) {
        let mut total = 0;
        while total <= PIPE_MAX {
            match self.read(id) {
                0 => break,
                length => total += length,
            }
        }
    }

    /// Writes one line of the launcher's own to stderr.
    pub(super) fn say(&mut self, line: &str) {
        self.streams[MESSAGES].push(format!("{line}\n").as_bytes());
        self.pass_on(MESSAGES, Instant::now());
    }

    /// Passes on all that may go now. Returns when to call again, even if nothing more arrives.
    pub(super) fn flush(&mut self) -> Option<Instant> {
        let now = Instant::now();
        // Open lines go first, as their ends let the others out.
        let open: Vec<usize> = self.outlets.iter().filter_map(|outlet| outlet.open_line).collect();
        for id in open.into_iter().chain(0..self.streams.len()) {
            self.pass_on(id, now);
        }
        let due = |(id, stream): (usize, &OutputStream)| -> Option<Instant> {
            let since = stream.since.filter(|_| self.outlets[stream.outlet].terminal)?;
            Some(since + if self.is_held(id) { PROMPT_HOLD } else { PROMPT_DELAY })
        };
        self.streams.iter().enumerate().filter_map(due).min()
    }

    /// Whether another stream is in the middle of a line that it may yet finish.
    fn is_held(&self, id: usize) -> bool {
        let unfinished =
            |other: &OutputStream| -> bool { other.source.is_some() || !other.pending.is_empty() };
        let open_line = self.outlets[self.streams[id].outlet].open_line;
        open_line.is_some_and(|other| other != id && unfinished(&self.streams[other]))
    }

    fn pass_on(&mut self, id: usize, now: Instant) {
        let Some(since) = self.streams[id].since else { return };
        let held = self.is_held(id);
        let stream = &mut self.streams[id];
        let outlet = &mut self.outlets[stream.outlet];
        let shown_after = |delay| outlet.terminal && now >= since + delay;
        if held && !shown_after(PROMPT_HOLD) {
            return;
        }
        let continues = outlet.open_line == Some(id);
        let unfinished_too = stream.source.is_none()
            || stream.whole == 0
                && (continues || stream.pending.len() >= HUGE_LINE || shown_after(PROMPT_DELAY));
        let length = if unfinished_too { stream.pending.len() } else { stream.whole };
        if length == 0 {
            return;
        }
        let mut batch = Vec::with_capacity(length + 1);
        if outlet.open_line.is_some() && !continues {
            batch.push(b'\n');
        }
        stream.take(length, continues, &mut batch);
        outlet.open_line = (batch.last() != Some(&b'\n')).then_some(id);
        outlet.sink.write(batch);
    }

    /// Whether every stream has ended.
    pub(super) fn is_closed(&self) -> bool {
        self.streams.iter().all(|stream| stream.source.is_none())
    }

    /// The number of bytes passed on but not yet written.
    pub(super) fn backlog(&self) -> usize {
        self.outlets.iter().map(|outlet| outlet.sink.backlog()).sum()
    }

    /// Why output is being discarded, if it is.
    pub(super) fn error(&self) -> Option<Errno> {
        self.outlets.iter().find_map(|outlet| outlet.sink.error())
    }

    /// The captured stdout (0) or stderr (1).
    pub(super) fn take_captured(&mut self, outlet: usize) -> Vec<u8> {
        self.outlets.get_mut(outlet).map_or_else(Vec::new, |outlet| outlet.sink.take_captured())
    }
}

impl OutputStream {
    fn push(&mut self, bytes: &[u8]) {
        if let Some(last) = bytes.iter().rposition(|&byte| byte == b'\n') {
            self.whole = self.pending.len() + last + 1;
        }
        self.pending.extend_from_slice(bytes);
        self.since.get_or_insert_with(Instant::now);
    }

    /// Moves `length` bytes, at least the whole lines, to `batch`, with a tag on each new line.
    fn take(&mut self, length: usize, continues: bool, batch: &mut Vec<u8>) {
        if self.tag.is_empty() {
            batch.extend_from_slice(&self.pending[..length]);
        } else {
            for (index, line) in self.pending[..length].split_inclusive(|&byte| byte == b'\n').enumerate() {
                if index > 0 || !continues {
                    batch.extend_from_slice(self.tag.as_bytes());
                }
                batch.extend_from_slice(line);
            }
        }
        self.pending.drain(..length);
        self.whole = 0;
        self.since = (!self.pending.is_empty()).then(Instant::now);
    }
}
