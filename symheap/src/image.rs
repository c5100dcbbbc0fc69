//! Where the executable's globals are, from its program headers.

use std::ffi::{c_int, c_void};

use crate::{MAX_SEGMENTS, Segment, page_size};

/// The executable's loaded segments. Those of shared libraries are not symmetric.
#[derive(Clone, Debug, Default)]
pub struct Image {
    /// The writable segments, less RELRO. `-mcmodel=medium` makes two.
    pub writable: Vec<Segment>,
    /// For each of those, the end of the part that comes from the file. The rest started as zeros.
    pub(crate) file_ends: Vec<usize>,
    /// The segments that nobody writes, which are alike on every PE.
    pub constant: Vec<Segment>,
    /// Whether the C library's own state is among the statics.
    pub(crate) fully_static: bool,
    /// The segments' sizes and the linker's notes, its build ID among them: alike for equal executables.
    pub identity: Vec<u8>,
}

impl Image {
    /// Reads this process's executable.
    pub fn of_executable() -> Self {
        unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, image: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid record, and `image` is the one below.
            unsafe {
                let headers: &[libc::Elf64_Phdr] =
                    std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                *image.cast::<Image>() = Image::from_headers((*info).dlpi_addr as usize, headers);
            }
            1
        }
        let mut image: Self = Self::default();
        // SAFETY: `first` has the callback's type, and stops at the first object, the executable.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut image).cast()) };
        image
    }

    /// # Safety
    /// `headers` describe an object loaded at `bias`.
    unsafe fn from_headers(bias: usize, headers: &[libc::Elf64_Phdr]) -> Self {
        let span = |header: &libc::Elf64_Phdr| Segment {
            base: bias + header.p_vaddr as usize,
            len: header.p_memsz as usize,
        };
        let of_type =
            |kind: u32| headers.iter().filter(move |header: &&libc::Elf64_Phdr| header.p_type == kind);
        let relro: Segment = of_type(libc::PT_GNU_RELRO).map(span).next().unwrap_or_default();
        let mut image: Self =
            Self { fully_static: of_type(libc::PT_INTERP).next().is_none(), ..Self::default() };
        image.constant.push(relro);
        for header in of_type(libc::PT_LOAD) {
            let whole: Segment = span(header);
            if header.p_flags & libc::PF_W == 0 {
                image.constant.push(whole);
                continue;
            }
            let start: usize =
                if relro.offset_of(whole.base, 1).is_some() { relro.end() } else { whole.base };
            if start < whole.end() && image.writable.len() < MAX_SEGMENTS - 1 {
                let base: usize = start / page_size() * page_size();
                image.writable.push(Segment { base, len: whole.end() - base });
                image.file_ends.push(whole.base + header.p_filesz as usize);
            }
        }
        for header in of_type(libc::PT_LOAD) {
            image.identity.extend([header.p_vaddr, header.p_memsz].into_iter().flat_map(u64::to_le_bytes));
        }
        for notes in of_type(libc::PT_NOTE).map(span) {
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
        self.constant.iter().any(|span: &Segment| span.offset_of(address, len).is_some())
    }

    /// Each writable segment with its offset in the file that shares them, and that file's length.
    pub fn file_layout(&self) -> (Vec<(Segment, usize)>, usize) {
        let mut len: usize = 0;
        let mut parts: Vec<(Segment, usize)> = Vec::new();
        for segment in &self.writable {
            let pages: Segment =
                Segment { base: segment.base, len: segment.len.next_multiple_of(page_size()) };
            parts.push((pages, len));
            len += pages.len;
        }
        (parts, len)
    }
}
