//! The operators of reductions, scans and updates: these, in which integers wrap, or any closure. On arrays, these
//! work element by element.
//!
//! ```
//! # oneside::run(|world| {
//! assert_eq!(world.reduce([1, 2], oneside::op::Sum), [world.npes(), 2 * world.npes()]);
//! # });
//! ```

use num_complex::Complex;

use crate::builtin::{Builtin, OperatorNumber};

/// A way to combine two values of type `T`, which is associative and commutative.
pub trait Op<T> {
    /// The combination of `a` and `b`.
    fn combine(&self, a: T, b: T) -> T;

    /// What another PE knows it by, if it is one of this module's.
    #[doc(hidden)]
    fn builtin(&self) -> Option<Builtin> {
        None
    }
}

impl<T, F: Fn(T, T) -> T> Op<T> for F {
    #[inline]
    fn combine(&self, a: T, b: T) -> T {
        self(a, b)
    }
}

macro_rules! operator {
    ($(#[$doc:meta])* $name:ident: $(|$a:ident, $b:ident| $body:expr => $($kind:ty),+;)+) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;

        $($(impl Op<$kind> for $name {
            #[inline]
            fn combine(&self, $a: $kind, $b: $kind) -> $kind {
                $body
            }

            #[inline(always)]
            fn builtin(&self) -> Option<Builtin> {
                Some(Builtin::of::<$kind>(OperatorNumber::$name))
            }
        })+)+

        impl<T: Copy, const N: usize> Op<[T; N]> for $name
        where
            Self: Op<T>,
        {
            #[inline(always)]
            fn combine(&self, a: [T; N], b: [T; N]) -> [T; N] {
                std::array::from_fn(|nth| self.combine(a[nth], b[nth]))
            }

            #[inline(always)]
            fn builtin(&self) -> Option<Builtin> {
                Op::<T>::builtin(self)
            }
        }
    };
}

/// IEEE 754's minimum or maximum, which does not depend on the order of its operands. Equal ones can differ only
/// in the sign of a zero, which `$tie` settles.
macro_rules! extreme {
    ($a:ident $beats:tt $b:ident, $tie:tt) => {
        if $a $beats $b {
            $a
        } else if $b $beats $a {
            $b
        } else if $a == $b {
            bytemuck::cast($a.to_bits() $tie $b.to_bits())
        } else {
            $a + $b
        }
    };
}

macro_rules! operators {
    ($($integer:ty),+) => {
        operator!(
            /// The sum.
            Sum: |a, b| a.wrapping_add(b) => $($integer),+; |a, b| a + b => f32, f64, Complex<f32>, Complex<f64>;
        );
        operator!(
            /// The product.
            Prod: |a, b| a.wrapping_mul(b) => $($integer),+; |a, b| a * b => f32, f64, Complex<f32>, Complex<f64>;
        );
        operator!(
            /// The least. It is NaN if any value is, and -0 is less than +0.
            Min: |a, b| a.min(b) => $($integer),+;
            |a, b| extreme!(a < b, |) => f32, f64;
        );
        operator!(
            /// The greatest. It is NaN if any value is, and +0 is greater than -0.
            Max: |a, b| a.max(b) => $($integer),+;
            |a, b| extreme!(a > b, &) => f32, f64;
        );
        operator!(
            /// Bitwise and.
            And: |a, b| a & b => $($integer),+;
        );
        operator!(
            /// Bitwise or.
            Or: |a, b| a | b => $($integer),+;
        );
        operator!(
            /// Bitwise exclusive or.
            Xor: |a, b| a ^ b => $($integer),+;
        );
    };
}

operators!(u8, i8, u16, i16, u32, i32, u64, i64, u128, i128, usize, isize);
