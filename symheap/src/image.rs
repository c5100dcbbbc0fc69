//! Where the executable's globals are, from its program headers.

use oneside_process::objects;

use crate::{MAX_SEGMENTS, Segment, page_size};

/// The executable's loaded segments. Those of shared libraries are not symmetric.
#[derive(Clone, Debug, Default)]
pub struct Image {
    /// The writable segments, less RELRO. `-mcmodel=medium` makes two.
    pub writable: Vec<Segment>,
    /// The segments that nobody writes.
    pub constant: Vec<Segment>,
    /// The one of those that the loader has relocated. It holds addresses, which differ from PE to PE; the
    /// others are alike on all.
    pub relocated: Segment,
    /// The segments' sizes and the linker's notes, its build ID among them: alike for equal executables.
    pub identity: Vec<u8>,
}

/// An executable's program headers, and where it is loaded. Reading them allocates nothing.
#[derive(Clone, Copy)]
pub(crate) struct Headers<'a> {
    pub bias: usize,
    pub all: &'a [libc::Elf64_Phdr],
}

impl Headers<'_> {
    pub fn of_type(&self, kind: u32) -> impl Iterator<Item = &libc::Elf64_Phdr> {
        self.all.iter().filter(move |header| header.p_type == kind)
    }

    fn span(&self, header: &libc::Elf64_Phdr) -> Segment {
        Segment { base: self.bias + header.p_vaddr as usize, len: header.p_memsz as usize }
    }

    fn relro(&self) -> Segment {
        self.of_type(libc::PT_GNU_RELRO).map(|header| self.span(header)).next().unwrap_or_default()
    }

    /// Each writable segment, and the end of the part of it that comes from the file. The rest started as zeros.
    pub fn writable(&self) -> impl Iterator<Item = (Segment, usize)> {
        let relro = self.relro();
        let segments = self.of_type(libc::PT_LOAD).filter(|header| header.p_flags & libc::PF_W != 0);
        let beyond_relro = segments.filter_map(move |header| {
            let whole = self.span(header);
            let start = if relro.offset_of(whole.base, 1).is_some() { relro.end() } else { whole.base };
            let base = start / page_size() * page_size();
            (start < whole.end())
                .then(|| (Segment { base, len: whole.end() - base }, whole.base + header.p_filesz as usize))
        });
        beyond_relro.take(MAX_SEGMENTS - 1)
    }
}

/// The whole pages of each of `segments`, with their offset in the file that shares them.
pub(crate) fn in_file(segments: impl Iterator<Item = Segment>) -> impl Iterator<Item = (Segment, usize)> {
    segments.scan(0, |end, Segment { base, len }| {
        let pages = Segment { base, len: len.next_multiple_of(page_size()) };
        Some((pages, std::mem::replace(end, *end + pages.len)))
    })
}

impl Image {
    /// Reads this process's executable.
    pub fn of_executable() -> Self {
        let mut image = None;
        objects::for_each(|object| {
            let (bias, all) = object.headers();
            // SAFETY: the loader has given these headers for an object that is loaded.
            image.get_or_insert_with(|| unsafe { Self::from_headers(Headers { bias, all }) });
        });
        image.unwrap_or_default()
    }

    /// # Safety
    /// `headers` describe an object that is loaded.
    unsafe fn from_headers(headers: Headers<'_>) -> Self {
        let loaded = || headers.of_type(libc::PT_LOAD);
        let read_only = loaded().filter(|header| header.p_flags & libc::PF_W == 0);
        let mut image = Self {
            writable: headers.writable().map(|(segment, _)| segment).collect(),
            constant: read_only.map(|header| headers.span(header)).chain([headers.relro()]).collect(),
            relocated: headers.relro(),
            identity: loaded()
                .flat_map(|header| [header.p_vaddr, header.p_memsz])
                .flat_map(u64::to_le_bytes)
                .collect(),
        };
        for notes in headers.of_type(libc::PT_NOTE).map(|header| headers.span(header)) {
            if image.is_constant(notes.base, notes.len) {
                // SAFETY: the notes were just seen to lie in a loaded segment that nobody writes.
                image
                    .identity
                    .extend(unsafe { std::slice::from_raw_parts(notes.base as *const u8, notes.len) });
            }
        }
        image
    }

    /// Whether the `len` bytes at `address` belong to a `const` global.
    pub fn is_constant(&self, address: usize, len: usize) -> bool {
        self.constant.iter().any(|span| span.offset_of(address, len).is_some())
    }

    /// Each writable segment with its offset in the file that shares them, and that file's length.
    pub fn file_layout(&self) -> (Vec<(Segment, usize)>, usize) {
        let parts: Vec<_> = in_file(self.writable.iter().copied()).collect();
        let len = parts.iter().map(|(pages, _)| pages.len).sum();
        (parts, len)
    }
}
