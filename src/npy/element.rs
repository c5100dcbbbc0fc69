//! The types of elements, as NumPy describes them.

use std::fmt;

use bytemuck::Pod;
use npyz::{DType, Endianness, Field, TypeChar};
use num_complex::Complex;

/// A type that can be saved: a number of up to 64 bits, a complex number, an array of them, or a struct that says
/// what its fields are.
///
/// ```
/// use oneside::npy::{NpyElement, NpyType};
///
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Particle {
///     place: [f32; 3],
///     id: u32,
/// }
///
/// impl NpyElement for Particle {
///     fn npy_type() -> NpyType {
///         NpyType::record([("place", <[f32; 3]>::npy_type()), ("id", u32::npy_type())])
///     }
/// }
/// ```
pub trait NpyElement: Pod {
    /// What NumPy calls its dtype.
    fn npy_type() -> NpyType;
}

/// The type of an element in a file. See [`NpyElement`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NpyType(pub(super) DType);

impl NpyType {
    /// A structured type with these fields, which follow each other with no gap.
    pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self(DType::Record(
            fields.into_iter().map(|(name, kind)| Field { name: name.into(), dtype: kind.0 }).collect(),
        ))
    }

    /// An array's lengths become the last axes of a file. Gives them, and the type that is left.
    pub(super) fn split_axes(mut self) -> (Vec<usize>, Self) {
        let mut axes = Vec::new();
        while let DType::Array(len, inner) = self.0 {
            axes.push(len as usize);
            self = Self(*inner);
        }
        (axes, self)
    }

    /// If `file` is this type in some byte order: the offset and the length of each number in it to reverse.
    pub(super) fn reversals(&self, file: &Self) -> Option<Vec<(usize, usize)>> {
        fn walk(own: &DType, file: &DType, at: &mut usize, found: &mut Vec<(usize, usize)>) -> bool {
            match (own, file) {
                (DType::Plain(own), DType::Plain(file)) => {
                    let len = own.size_field() as usize;
                    let number = if own.type_char() == TypeChar::Complex { len / 2 } else { len };
                    if file.endianness() == Endianness::Big {
                        found.extend((*at..*at + len).step_by(number).map(|start| (start, number)));
                    }
                    *at += len;
                    (own.type_char(), own.size_field()) == (file.type_char(), file.size_field())
                }
                (DType::Array(len, own), DType::Array(other, file)) => {
                    len == other && (0..*len).all(|_| walk(own, file, at, found))
                }
                (DType::Record(own), DType::Record(file)) => {
                    own.len() == file.len()
                        && own
                            .iter()
                            .zip(file)
                            .all(|(a, b)| a.name == b.name && walk(&a.dtype, &b.dtype, at, found))
                }
                _ => false,
            }
        }
        let mut found = Vec::new();
        walk(&self.0, &file.0, &mut 0, &mut found).then_some(found)
    }
}

impl fmt::Display for NpyType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.descr())
    }
}

macro_rules! numbers {
    ($($letter:literal: $($kind:ty),+;)+) => {$($(
        impl NpyElement for $kind {
            fn npy_type() -> NpyType {
                let (order, size) = (if size_of::<Self>() == 1 { '|' } else { '<' }, size_of::<Self>());
                NpyType(DType::Plain(format!("{order}{}{size}", $letter).parse().expect("NumPy has it")))
            }
        }
    )+)+};
}

numbers! {
    'u': u8, u16, u32, u64, usize;
    'i': i8, i16, i32, i64, isize;
    'f': f32, f64;
    'c': Complex<f32>, Complex<f64>;
}

impl<T: NpyElement, const N: usize> NpyElement for [T; N] {
    fn npy_type() -> NpyType {
        NpyType(DType::Array(N as u64, Box::new(T::npy_type().0)))
    }
}
