//! Numbers for the operators of [`op`](crate::op), by which one PE can have another apply them.

use bytemuck::Pod;
use num_complex::Complex;

use crate::op::{And, Max, Min, Op, Or, Prod, Sum, Xor};

/// An operator on one type of number, or on arrays of it. It is below 128.
#[derive(Clone, Copy, Debug)]
pub struct Builtin(pub(crate) u8);

pub(crate) enum OperatorNumber {
    Sum,
    Prod,
    Min,
    Max,
    And,
    Or,
    Xor,
}

pub(crate) trait Scalar {
    const NUMBER: u8;
}

impl Builtin {
    pub(crate) const fn of<T: Scalar>(operator: OperatorNumber) -> Self {
        Self(T::NUMBER << 3 | operator as u8)
    }
}

#[inline(always)]
fn fold<T: Pod>(op: impl Op<T>, into: &mut [u8], from: &[u8]) {
    for (into, from) in into.chunks_exact_mut(size_of::<T>()).zip(from.chunks_exact(size_of::<T>())) {
        let combined = op.combine(bytemuck::pod_read_unaligned(into), bytemuck::pod_read_unaligned(from));
        into.copy_from_slice(bytemuck::bytes_of(&combined));
    }
}

macro_rules! scalars {
    ($($operators:tt: $($number:literal $kind:ty),+;)+) => {
        $($(impl Scalar for $kind {
            const NUMBER: u8 = $number;
        })+)+

        impl Builtin {
            /// Combines the numbers in `from` into those in `into`.
            #[inline]
            pub(crate) fn apply(self, into: &mut [u8], from: &[u8]) {
                match self.0 >> 3 {
                    $($($number => scalars!(@each self, into, from, $kind, $operators),)+)+
                    _ => unreachable!("only `of` makes one"),
                }
            }
        }
    };
    (@each $builtin:ident, $into:ident, $from:ident, $kind:ty, [$($operator:ident)+]) => {
        match $builtin.0 & 7 {
            $(number if number == OperatorNumber::$operator as u8 => fold::<$kind>($operator, $into, $from),)+
            _ => unreachable!("only `of` makes one"),
        }
    };
}

scalars! {
    [Sum Prod Min Max And Or Xor]: 0 u8, 1 i8, 2 u16, 3 i16, 4 u32, 5 i32, 6 u64, 7 i64;
    [Sum Prod Min Max And Or Xor]: 8 u128, 9 i128, 10 usize, 11 isize;
    [Sum Prod Min Max]: 12 f32, 13 f64;
    [Sum Prod]: 14 Complex<f32>, 15 Complex<f64>;
}
