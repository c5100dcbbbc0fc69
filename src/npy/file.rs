//! One PE's use of a `.npy` file: its header, and runs of its elements. An error is a phrase that follows the path.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use npyz::{NpyHeader, Order, WriteOptions, WriterBuilder};

use super::{NpyElement, NpyType};

const MAGIC: &[u8] = b"\x93NUMPY";
/// Room for thousands of fields. NumPy itself reads only 10,000 bytes unless it is told to.
const LONGEST_HEADER: usize = 256 << 10;
/// The parser's time doubles with each level.
const DEEPEST_NESTING: usize = 12;
/// NumPy's own limit. The parser recurses over the axes of a field.
const MOST_AXES: usize = 64;

/// A shape as Python prints it.
fn tuple(shape: &[usize]) -> String {
    let lens: Vec<_> = shape.iter().map(usize::to_string).collect();
    format!("({}{})", lens.join(", "), if shape.len() == 1 { "," } else { "" })
}

/// The type of the numbers or records in a file of `T`s, and the axes that `T` adds.
fn layout_of<T: NpyElement>() -> Result<(Vec<usize>, NpyType), String> {
    let kind = T::npy_type();
    match kind.0.num_bytes() {
        Some(size) if size == size_of::<T>() => Ok(kind.split_axes()),
        size => Err(format!(
            "cannot hold {}, which has {} bytes where its `npy_type` has {}; list every field there",
            std::any::type_name::<T>(),
            size_of::<T>(),
            size.unwrap_or(usize::MAX),
        )),
    }
}

/// The header for an array of this `shape`.
pub(super) fn header<T: NpyElement>(shape: &[usize]) -> Result<Vec<u8>, String> {
    let (inner, kind) = layout_of::<T>()?;
    let shape: Vec<_> = shape.iter().chain(&inner).map(|&len| len as u64).collect();
    let options = WriteOptions::new_header_only().dtype(kind.0).shape(&shape).writer(Vec::new());
    options.write_header_only().map_err(|cause| format!("cannot be given a header: {cause}"))
}

/// Refuses a header's `text` that would overwhelm the parser, and blanks the `L` of Python 2's long integers.
fn tame(text: &mut [u8]) -> Result<(), String> {
    let (mut quote, mut is_escaped, mut depth, mut last) = (None, false, 0, b' ');
    let (mut number, mut product, mut axes) = (0u64, 1u64, 0);
    // The parser has more ways to write a number, or to hide a quote, than are followed here. NumPy uses none.
    let foreign = |byte: u8| format!("has a header that makes no sense: a stray {:?}", char::from(byte));
    for byte in text {
        match (quote, *byte) {
            (Some(_), b'N') if is_escaped => return Err(foreign(b'\\')),
            (Some(_), _) if is_escaped => is_escaped = false,
            (Some(_), b'\\') => is_escaped = true,
            (Some(open), _) => quote = quote.filter(|_| *byte != open),
            (None, b'\'' | b'"') => quote = Some(*byte),
            (None, digit @ b'0'..=b'9') => {
                axes += usize::from(!last.is_ascii_digit());
                number = number.saturating_mul(10).saturating_add((digit - b'0').into())
            }
            (None, b'L') if last.is_ascii_digit() => *byte = b' ',
            (None, b'+' | b'-' | b'_') => return Err(foreign(*byte)),
            (None, letter) if last.is_ascii_digit() && letter.is_ascii_alphabetic() => {
                return Err(foreign(letter));
            }
            (None, b'(' | b'[' | b'{') => (depth, product, axes) = (depth + 1, 1, 0),
            (None, other) => {
                depth -= usize::from(depth > 0 && b")]}".contains(&other));
                product = product.saturating_mul(std::mem::take(&mut number).max(1));
            }
        }
        last = *byte;
        if depth > DEEPEST_NESTING {
            return Err("has a header that is nested too deeply".into());
        } else if axes > MOST_AXES {
            return Err(format!("has a shape with too many axes; NumPy allows {MOST_AXES}"));
        } else if product > isize::MAX as u64 {
            return Err("has a header with an impossibly large shape".into());
        }
    }
    Ok(())
}

/// A file that is open for reading, with its header.
pub(super) struct NpySource {
    file: File,
    pub shape: Vec<usize>,
    kind: NpyType,
    /// Whether the first axis varies fastest.
    pub is_fortran: bool,
    /// Where the elements start, and how many bytes there are from there.
    start: u64,
    room: u64,
}

impl NpySource {
    pub fn open(path: &Path) -> Result<Self, String> {
        let unreadable = |cause| format!("cannot be read: {cause}");
        // Opening a pipe would wait for a writer.
        if !fs::metadata(path).map_err(unreadable)?.is_file() {
            return Err("is not a regular file".into());
        }
        let file = File::open(path).map_err(unreadable)?;
        let (len, mut head) = (file.metadata().map_err(unreadable)?.len(), Vec::new());
        (&file).take(12).read_to_end(&mut head).map_err(unreadable)?;
        let too_short = || format!("is too short: it ends after {len} bytes, within its header");
        let (front, text_len) = match *head.strip_prefix(MAGIC).unwrap_or(&[]) {
            [1, 0, a, b, _, _] => (10, usize::from(u16::from_le_bytes([a, b]))),
            [2 | 3, 0, a, b, c, d] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            [major, minor, _, _, _, _] => {
                return Err(format!("has the unknown version {major}.{minor} of the format"));
            }
            _ if head.starts_with(MAGIC) || MAGIC.starts_with(&head) => return Err(too_short()),
            _ if head.starts_with(b"PK") => {
                return Err("is a .npz archive; unzip it, and give one of its files".into());
            }
            _ => return Err("is not a .npy file; write it with numpy.save".into()),
        };
        let start = (front + text_len) as u64;
        let room = len.checked_sub(start).ok_or_else(too_short)?;
        if text_len > LONGEST_HEADER {
            return Err(format!("has a header of {text_len} bytes, and at most {LONGEST_HEADER} are read"));
        }
        head.resize(front + text_len, 0);
        file.read_exact_at(&mut head, 0).map_err(unreadable)?;
        if head[MAGIC.len()] < 3 && !head[front..].is_ascii() {
            // These versions are Latin-1, and the parser reads UTF-8.
            let text: String = head[front..].iter().copied().map(char::from).collect();
            head = [MAGIC, &[3, 0], &(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
        }
        let front = if head[MAGIC.len()] == 1 { 10 } else { 12 };
        tame(&mut head[front..])?;
        let header = NpyHeader::from_reader(&head[..]).map_err(|cause| {
            let words: Vec<_> = cause.to_string().split_whitespace().take(40).map(str::to_owned).collect();
            format!("has a header that makes no sense: {}", words.join(" ").escape_debug())
        })?;
        let shape = header.shape().iter().map(|&len| len as usize).collect();
        Ok(Self {
            file,
            shape,
            kind: NpyType(header.dtype()),
            is_fortran: header.order() == Order::Fortran,
            start,
            room,
        })
    }

    /// A reader of its elements, if it has all those of an array of `T`s with this `shape`.
    pub fn elements<T: NpyElement>(self, shape: &[usize]) -> Result<ElementReader, String> {
        let (inner, kind) = layout_of::<T>()?;
        let name = std::any::type_name::<T>();
        let reversals = kind.reversals(&self.kind).ok_or_else(|| {
            let found = &self.kind;
            format!(
                "has the wrong type: {found}, where the array of {name} has {kind}; convert it with astype"
            )
        })?;
        let wanted = [shape, &inner].concat();
        if self.shape != wanted {
            let (found, wanted) = (tuple(&self.shape), tuple(&wanted));
            return Err(format!(
                "has the wrong length: its shape is {found}, and the array's is {wanted}; oneside::npy::shape tells what to allocate"
            ));
        }
        let len = shape.iter().product::<usize>();
        let needed = len as u128 * size_of::<T>() as u128;
        if u128::from(self.room) < needed {
            return Err(format!(
                "is too short: it has {} of the {needed} bytes that its header promises",
                self.room
            ));
        }
        let size = kind.0.num_bytes().expect("it is a part of `T`");
        Ok(ElementReader { source: self, len, inner, size, reversals })
    }
}

/// Reads runs of elements, in the file's own order.
pub(super) struct ElementReader {
    pub source: NpySource,
    len: usize,
    /// The axes within an element, and the bytes of each of its items.
    inner: Vec<usize>,
    size: usize,
    reversals: Vec<(usize, usize)>,
}

impl ElementReader {
    /// Fills `elements` with those from `first` on.
    pub fn read<T: NpyElement>(&self, first: usize, elements: &mut [T]) -> std::io::Result<()> {
        let NpySource { file, start, is_fortran, .. } = &self.source;
        let (count, bytes) = (elements.len(), bytemuck::cast_slice_mut::<T, u8>(elements));
        let items = self.inner.iter().product::<usize>();
        if *is_fortran && items > 1 {
            // Each item of an element has a plane of the file to itself.
            let mut run = vec![0; count * self.size];
            for item in 0..items {
                let transpose = |(plane, rest), len: &usize| (plane * len + rest % len, rest / len);
                let (plane, _) = self.inner.iter().rev().fold((0, item), transpose);
                file.read_exact_at(&mut run, start + ((plane * self.len + first) * self.size) as u64)?;
                let places = bytes.chunks_exact_mut(self.size).skip(item).step_by(items);
                places
                    .zip(run.chunks_exact(self.size))
                    .for_each(|(place, value)| place.copy_from_slice(value));
            }
        } else {
            file.read_exact_at(bytes, start + (first * size_of::<T>()) as u64)?;
        }
        for &(at, len) in &self.reversals {
            bytes.chunks_exact_mut(self.size).for_each(|item| item[at..at + len].reverse());
        }
        Ok(())
    }
}
