//! Runs a test again as two processes, joined by a socket on their standard input.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write as _};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, ptr, slice, thread};

use oneside_symheap::{Segment, Segments};
use oneside_transports::Result;
use oneside_transports::ofi::{Config, Fabric, Identity};
use oneside_transports::transport::{Arrival, CompletionCounter, Post, RmaEndpoint, Transport};

const PE_VARIABLE: &str = "ONESIDE_TEST_OFI_PE";
const FINISHED: &str = "this PE has finished";
pub const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug)]
pub enum LibfabricBuild {
    System,
    Conda,
}

impl LibfabricBuild {
    /// `None` is a skip, which it states.
    pub fn config(self, provider: &str) -> Option<Config> {
        let library = match self {
            Self::System => oneside_test_kit::have_libfabric().then_some(None)?,
            Self::Conda => Some(oneside_test_kit::conda("lib/libfabric.so.1")?.into()),
        };
        let domain = (provider != "shm").then(|| "lo".into());
        Some(Config { library, provider: Some(provider.into()), domain, stx_max: 2, ..Config::default() })
    }
}

/// Runs `body` as PE 0 and PE 1. `test` is the calling test's full name.
pub fn pair(test: &str, body: impl FnOnce(usize)) {
    if let Ok(number) = env::var(PE_VARIABLE) {
        body(number.parse().unwrap());
        return eprintln!("{FINISHED}");
    }
    static ONE_PAIR: Mutex<()> = Mutex::new(());
    let _turn = ONE_PAIR.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let log =
        |number| PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("ofi-{}-{number}", process::id()));
    let (left, right) = UnixStream::pair().unwrap();
    let mut children = [(0, left), (1, right)].map(|(number, socket)| {
        let output = File::create(log(number)).unwrap();
        Command::new(env::current_exe().unwrap())
            .args([test, "--exact", "--nocapture", "--include-ignored"])
            .env(PE_VARIABLE, number.to_string())
            .stdin(OwnedFd::from(socket))
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn()
            .unwrap()
    });
    let start = Instant::now();
    while children.iter_mut().any(|child| child.try_wait().unwrap().is_none())
        && start.elapsed() < 4 * PATIENCE
    {
        thread::sleep(Duration::from_millis(10));
    }
    let mut passed = true;
    for (number, child) in children.iter_mut().enumerate() {
        child.kill().unwrap();
        let status = child.wait().unwrap();
        let output = fs::read_to_string(log(number)).unwrap();
        fs::remove_file(log(number)).unwrap();
        eprintln!("---- PE {number}: {status}\n{output}");
        passed &= status.success() && output.contains(FINISHED);
    }
    assert!(passed);
}

/// A sparse heap of 4 GiB, and a small segment as for statics.
pub fn segments() -> Segments {
    let mut segments = Segments::default();
    for (segment, len) in segments.0.iter_mut().zip([4 << 30, 64 << 10]) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a fresh mapping, which is never unmapped.
        let base =
            unsafe { libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        assert_ne!(base, libc::MAP_FAILED);
        *segment = Segment { base: base as usize, len };
    }
    segments
}

pub fn open(config: &Config, pe: usize, segments: Segments) -> Fabric {
    let identity = Identity { pe, npes: 2, key_seed: 0xfedc_ba98_7654_3211, job: *b"sixteen job byte" };
    // SAFETY: `segments` never unmaps them.
    unsafe { Fabric::open(config, identity, segments) }.unwrap().opened
}

/// Bytes that depend on `seed` and on their position, with a period that no power of two shares.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..len.min(251)).map(|at| ((at * 7 + seed) % 251 + 1) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

pub struct Pe {
    pub number: usize,
    pub peer: usize,
    pub fabric: Fabric,
    pub rma: Box<dyn RmaEndpoint>,
    pub segments: Segments,
    pub packets: Mutex<Vec<Vec<u8>>>,
    pub words: Mutex<Vec<u64>>,
    socket: UnixStream,
}

impl Pe {
    pub fn join(number: usize, config: &Config) -> Self {
        let mut socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
        let segments = segments();
        let mut fabric = open(config, number, segments);
        let mut peer_addresses = vec![fabric.peer_address(); 2];
        socket.write_all(&peer_addresses[number].len().to_ne_bytes()).unwrap();
        socket.write_all(&peer_addresses[number]).unwrap();
        let mut len = [0; size_of::<usize>()];
        socket.read_exact(&mut len).unwrap();
        peer_addresses[1 - number].resize(usize::from_ne_bytes(len), 0);
        socket.read_exact(&mut peer_addresses[1 - number]).unwrap();
        // SAFETY: the addresses are this PE's and its peer's.
        unsafe { fabric.connect(peer_addresses) }.unwrap();
        socket.set_nonblocking(true).unwrap();
        let rma = fabric.open_rma(false).unwrap().unwrap();
        let (packets, words) = Default::default();
        let pe = Self { number, peer: 1 - number, fabric, rma, segments, packets, words, socket };
        pe.barrier();
        pe
    }

    pub fn injects(&self) -> bool {
        self.fabric.selection().provider != "udp;ofi_rxd"
    }

    pub fn poll(&self) -> bool {
        let mut sink = |arrival: Arrival<'_>| match arrival {
            Arrival::Packet(packet) => self.packets.lock().unwrap().push(packet.to_vec()),
            Arrival::Data(word) => self.words.lock().unwrap().push(word),
            Arrival::Loss => panic!("this transport loses nothing silently"),
        };
        self.fabric.poll(&mut sink).unwrap()
    }

    #[track_caller]
    pub fn until(&self, mut done: impl FnMut() -> bool) {
        wait(|| done() || (self.poll() && done()));
    }

    #[track_caller]
    pub fn post(&self, mut verb: impl FnMut() -> Result<Post>) {
        self.until(|| verb().unwrap() == Post::Accepted);
    }

    /// Posts one operation, and waits for it.
    #[track_caller]
    pub fn run(&self, mut verb: impl FnMut(&Arc<CompletionCounter>) -> Result<Post>) {
        let completions = Arc::default();
        self.post(|| verb(&completions));
        self.until(|| completions.is_settled());
    }

    /// Syncs with the peer outside the transport, and polls meanwhile.
    #[track_caller]
    pub fn barrier(&self) {
        self.tell(0);
        self.until(|| self.hear().is_some());
    }

    /// Swaps a byte with the peer, and does not poll.
    #[track_caller]
    pub fn swap(&self, byte: u8) -> u8 {
        self.tell(byte);
        let mut heard = None;
        wait(|| {
            heard = self.hear();
            heard.is_some()
        });
        heard.unwrap()
    }

    fn tell(&self, byte: u8) {
        (&self.socket).write_all(&[byte]).unwrap();
    }

    fn hear(&self) -> Option<u8> {
        let mut byte = [0];
        match (&self.socket).read(&mut byte) {
            Ok(1) => Some(byte[0]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => None,
            other => panic!("the peer has gone: {other:?}"),
        }
    }

    pub fn at(&self, segment: usize, offset: usize) -> *mut u8 {
        (self.segments.0[segment].base + offset) as *mut u8
    }

    /// A copy of bytes that nobody is writing.
    pub fn peek(&self, segment: usize, offset: usize, len: usize) -> Vec<u8> {
        // SAFETY: the tests keep inside the segments, and look only between barriers.
        unsafe { slice::from_raw_parts(self.at(segment, offset), len) }.to_vec()
    }
}

#[track_caller]
pub fn wait(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting");
        // Sleeping, unlike yielding, keeps its share of a crowded machine.
        if start.elapsed() > Duration::from_micros(200) {
            thread::sleep(Duration::from_micros(20));
        }
    }
}
