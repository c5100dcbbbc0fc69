//! What a fabric leaves alone, what it costs when idle, and how it ends.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{env, fs, mem, process, ptr, thread};

use oneside_symheap::HEAP;
use oneside_transports::TransportError;
use oneside_transports::transport::{CompletionCounter, Post, Transport, Write};

use crate::harness::{LibfabricBuild, Pe, pair, wait};
use crate::rma::{piece, write};

#[derive(Debug, PartialEq)]
pub struct Surroundings {
    handlers: Vec<usize>,
    mask: String,
    environment: BTreeMap<OsString, OsString>,
}

fn status(path: &str, field: &str) -> String {
    let text = fs::read_to_string(path).unwrap();
    text.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().into()
}

pub fn resident() -> usize {
    status("/proc/self/status", "VmRSS:").trim_end_matches(" kB").parse().unwrap()
}

impl Surroundings {
    pub fn now() -> Self {
        // SAFETY: zero is a valid `sigaction`, and a null new action only reads.
        let handler = |signal| unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction
        };
        Self {
            handlers: (1..32).map(handler).collect(),
            mask: status("/proc/thread-self/status", "SigBlk:"),
            environment: env::vars_os().collect(),
        }
    }

    /// Also checks that only the harness's two threads take signals.
    pub fn assert_unchanged(&self) {
        let now = Self::now();
        assert_eq!((&self.handlers, &self.mask), (&now.handlers, &now.mask));
        assert!(self.environment == now.environment, "the environment changed");
        let takes_signals = |task: &fs::DirEntry| {
            let text = fs::read_to_string(task.path().join("status")).unwrap_or_default();
            let mask = text.lines().find_map(|line| line.strip_prefix("SigBlk:"));
            mask.is_some_and(|mask| {
                u64::from_str_radix(mask.trim(), 16).unwrap() & 1 << (libc::SIGTERM - 1) == 0
            })
        };
        wait(|| fs::read_dir("/proc/self/task").unwrap().flatten().filter(takes_signals).count() <= 2);
    }
}

/// An idle sleep really sleeps: a descriptor that stayed readable would make thousands of turns.
pub fn idle_sleep_is_cheap(pe: &Pe) {
    let (start, mut turns) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(50) {
        pe.poll();
        pe.fabric.sleep(Duration::from_millis(25));
        turns += 1;
    }
    let woken_by_the_network =
        ["net", "tcp", "tcp;ofi_rxm"].contains(&pe.fabric.selection().provider.as_str());
    assert!(turns < if woken_by_the_network { 20 } else { 200 }, "{turns} turns");
}

/// Another thread ends a sleep. The fastest of several tries counts, as the machine may be busy.
pub fn wake(pe: &Pe) {
    let woken_sleep = |_| {
        pe.fabric.sleep(Duration::ZERO);
        while pe.poll() {}
        pe.fabric.sleep(Duration::ZERO);
        let start = Instant::now();
        thread::scope(|scope| {
            scope.spawn(|| pe.fabric.sleep(Duration::from_secs(5)));
            thread::sleep(Duration::from_millis(2));
            pe.fabric.wake();
        });
        start.elapsed()
    };
    let fastest = (0..8).map(woken_sleep).min().unwrap();
    assert!(fastest < Duration::from_millis(80), "{fastest:?}");
}

/// Closes under a thread that is polling.
pub fn close(pe: &Pe) {
    let files = || {
        let names = fs::read_dir("/dev/shm").unwrap().flatten().map(|file| file.file_name());
        names.filter(|name| name.to_string_lossy().starts_with(&format!("{}:", process::id()))).count()
    };
    assert_eq!(files() > 0, pe.fabric.selection().provider == "shm");
    let (stop, counts) = (AtomicBool::new(false), pe.fabric.counts());
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                pe.poll();
                pe.fabric.sleep(Duration::from_millis(1));
            }
        });
        thread::sleep(Duration::from_millis(3));
        pe.fabric.close();
        stop.store(true, Ordering::Relaxed);
    });
    assert_eq!(files(), 0);
    assert!(!pe.poll() && pe.fabric.send(pe.peer, b"late").is_err() && pe.fabric.open_rma(true).is_err());
    assert!(
        write(&*pe.rma, (pe.peer, HEAP), &[piece(b"late", 0)], Write::default(), &Arc::default()).is_err()
    );
    assert_eq!(pe.fabric.counts(), counts);
}

#[test]
fn a_write_to_a_peer_that_leaves_fails_and_names_it() {
    let Some(config) = LibfabricBuild::System.config("tcp") else { return };
    pair("lifetime::a_write_to_a_peer_that_leaves_fails_and_names_it", |number| {
        let pe = Pe::join(number, &config);
        let put = |completions: &Arc<CompletionCounter>| {
            write(&*pe.rma, (1, HEAP), &[piece(b"word", 0)], Write::default(), completions)
        };
        let completions = Arc::<CompletionCounter>::default();
        if number == 0 {
            pe.run(put);
        }
        pe.barrier();
        pe.swap(0);
        assert!(number == 1 || put(&completions).unwrap() == Post::Accepted);
        pe.swap(0);
        if number == 0 {
            wait(|| {
                pe.fabric.poll(&mut |_| {}).unwrap();
                completions.is_settled()
            });
            let error = completions.outcome().err();
            let named = matches!(&error, Some(TransportError::Failed { operation: "write", pe: 1, cause }) if cause.contains("libfabric error"));
            assert!(named, "{error:?}");
            assert_eq!(pe.fabric.counts().failed, 1);
        }
    });
}

#[test]
fn a_flood_at_a_peer_that_does_not_poll_is_refused_in_bounded_memory() {
    let Some(config) = LibfabricBuild::System.config("tcp") else { return };
    pair("lifetime::a_flood_at_a_peer_that_does_not_poll_is_refused_in_bounded_memory", |number| {
        let pe = Pe::join(number, &config);
        pe.post(|| pe.fabric.send(pe.peer, b"hello"));
        pe.until(|| !pe.packets.lock().unwrap().is_empty());
        pe.barrier();
        pe.swap(0);
        if number == 0 {
            let before = resident();
            let refused = |_: &u32| pe.fabric.send(1, &[0; 128]).unwrap() == Post::Busy && !pe.poll();
            assert!((0..2_000_000).any(|nth| refused(&nth)));
            assert!(resident() < before + 4096, "{before} kB grew to {}", resident());
        }
        pe.swap(0);
    });
}
