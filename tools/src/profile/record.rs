//! A PE's record: counters in a mapped file, which therefore outlive a PE that is killed.
//!
//! The file is a run of entries, with zero words between them. An entry is a head word, some numbers and
//! some text. Its head is written last, so the file can be read at any moment.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::MmapOptions;

/// The first number of the first entry. It changes whenever the layout does.
pub const MAGIC: u64 = u64::from_le_bytes(*b"1sideP01");
const WORD: usize = size_of::<u64>();
/// Entries start on cache lines, so that threads share none.
const LINE: usize = 8;
/// The file grows by multiples of this many bytes, which every page size divides.
const CHUNK: usize = 64 << 10;
const LONGEST_TEXT: usize = 4096;

/// What an entry holds. Each names its numbers, and then its text.
#[derive(Clone, Copy)]
pub enum EntryKind {
    /// [`MAGIC`], run, PE, PEs, start by the wall clock, last sign of life, time recorded, finished; host.
    Header = 1,
    /// Nothing; a word of the command line.
    Argument,
    /// Operations, bytes, peer, [`TrafficKind`], size class, [`Route`].
    Traffic,
    /// Count, time, longest, bytes, start if in progress, thread, number in the thread, site; name.
    Call,
    /// Bytes; name.
    Rail,
    /// Thread, events so far, and a ring of the last events as call number, start and length.
    Timeline,
    /// Site; its place in the program.
    Site,
}

/// What an operation does.
#[derive(Clone, Copy)]
pub enum TrafficKind {
    Put,
    Get,
    Atomic,
}

/// What carries an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Loopback,
    SharedMemory,
    Network,
}

/// One number of an entry. Only one thread at a time writes it, so adding takes no atomic instruction.
#[repr(transparent)]
pub struct Number(AtomicU64);

impl Number {
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Ordering::Release);
    }

    #[inline]
    pub fn add(&self, value: u64) {
        self.set(self.get().wrapping_add(value));
    }
}

/// Appends entries to a record. They stay mapped for good.
pub struct RecordWriter {
    /// `None` once it could not grow.
    file: Option<File>,
    chunks: Vec<&'static [Number]>,
    free: &'static [Number],
    /// Why the file is incomplete, if it is. Later entries are in memory only.
    pub failure: Option<io::Error>,
}

impl RecordWriter {
    /// Starts a record in an empty file.
    pub fn new(file: File) -> io::Result<Self> {
        let first = extend(&file, 0, CHUNK)?;
        Ok(Self { file: Some(file), chunks: vec![first], free: first, failure: None })
    }

    /// Adds an entry, and returns its numbers.
    pub fn add<const N: usize>(
        &mut self,
        kind: EntryKind,
        numbers: [u64; N],
        text: &str,
    ) -> &'static [Number; N] {
        self.add_with_zeros(kind, &numbers, 0, text).try_into().expect("as many as were given")
    }

    /// Adds an entry whose `numbers` are followed by `zeros` more.
    pub fn add_with_zeros(
        &mut self,
        kind: EntryKind,
        numbers: &[u64],
        zeros: usize,
        text: &str,
    ) -> &'static [Number] {
        let text = &text.as_bytes()[..text.len().min(LONGEST_TEXT)];
        let count = numbers.len() + zeros;
        let words = (1 + count + text.len().div_ceil(WORD)).next_multiple_of(LINE);
        if words > self.free.len() {
            self.grow((words * WORD).next_multiple_of(CHUNK));
        }
        let entry = self.free.split_off(..words).expect("grown to fit");
        entry[1..].iter().zip(numbers).for_each(|(word, &value)| word.set(value));
        for (word, letters) in entry[1 + count..].iter().zip(text.chunks(WORD)) {
            let mut bytes = [0; WORD];
            bytes[..letters.len()].copy_from_slice(letters);
            word.set(u64::from_le_bytes(bytes));
        }
        entry[0].set(kind as u64 | (text.len() as u64) << 8 | (count as u64) << 32);
        &entry[1..=count]
    }

    fn grow(&mut self, len: usize) {
        let end: usize = self.chunks.iter().map(|chunk| size_of_val(*chunk)).sum();
        self.free = match self.file.as_ref().map(|file| extend(file, end, len)) {
            Some(Ok(chunk)) => chunk,
            outcome => {
                self.file = None;
                self.failure = self.failure.take().or(outcome.and_then(Result::err));
                Vec::from_iter((0..len / WORD).map(|_| Number(AtomicU64::new(0)))).leak()
            }
        };
        self.chunks.push(self.free);
    }

    /// The record as it is now.
    pub fn snapshot(&self) -> Vec<u8> {
        self.chunks.iter().copied().flatten().flat_map(|word| word.get().to_ne_bytes()).collect()
    }
}

fn extend(file: &File, end: usize, len: usize) -> io::Result<&'static [Number]> {
    let _uncancelled = oneside_process::NoCancel::new();
    // Were these a hole, a full disk would show as SIGBUS.
    let zeros = vec![0; CHUNK];
    (end..end + len).step_by(CHUNK).try_for_each(|at| file.write_all_at(&zeros, at as u64))?;
    let map = Box::leak(Box::new(MmapOptions::new().offset(end as u64).len(len).map_raw(file)?));
    // SAFETY: the mapping is aligned, has `len` bytes, is never unmapped, and is used only through atomics.
    Ok(unsafe { std::slice::from_raw_parts(map.as_ptr().cast(), len / WORD) })
}

/// An entry that has been read.
pub struct RecordEntry {
    kind: u8,
    pub numbers: Vec<u64>,
    pub text: String,
}

/// A record that has been read, as far as it makes sense.
pub struct Record(Vec<RecordEntry>);

impl Record {
    pub fn parse(bytes: &[u8]) -> Self {
        let mut words = bytes.as_chunks().0;
        let next = || loop {
            let head = u64::from_ne_bytes(*words.split_off_first()?);
            if head != 0 {
                let letters = (head as u32 >> 8) as usize;
                let mut take =
                    |count| Some(words.split_off(..count)?.iter().map(|word| u64::from_ne_bytes(*word)));
                let numbers: Vec<u64> = take((head >> 32) as usize)?.collect();
                let text: Vec<u8> =
                    take(letters.div_ceil(WORD))?.flat_map(u64::to_le_bytes).take(letters).collect();
                return Some(RecordEntry {
                    kind: head as u8,
                    numbers,
                    text: String::from_utf8_lossy(&text).into(),
                });
            }
        };
        Self(std::iter::from_fn(next).collect())
    }

    /// The entries of `kind`.
    pub fn entries(&self, kind: EntryKind) -> impl Iterator<Item = &RecordEntry> {
        self.0.iter().filter(move |entry| entry.kind == kind as u8)
    }

    /// The numbers and the text of each entry of `kind`.
    pub fn all<const N: usize>(&self, kind: EntryKind) -> impl Iterator<Item = ([u64; N], &str)> {
        self.entries(kind).filter_map(|entry| Some((*entry.numbers.first_chunk()?, entry.text.as_str())))
    }
}
