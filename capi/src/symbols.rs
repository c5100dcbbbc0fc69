//! The exported functions, stamped from the table in `build/`.
//!
//! Each is one call into [`crate::calls`], defined under its profiling name with the public name as a weak
//! alias. A tool's own definition therefore wins, with the static library as with the shared one.

use std::ffi::{c_char, c_int, c_long, c_void};

use oneside_process::tsan::Overlooked;

use crate::calls::{
    self, AmoOp, Call, ComplexD, ComplexF, CtxHandle, LongDouble, Mode, Over, Quad, SessionConfig,
    TeamConfig, TeamHandle, Values, op,
};
use crate::constants;

/// Defines a C function and its alias. An assembler can alias only what its own object file defines, which
/// holds because rustc keeps a module's items in one codegen unit.
macro_rules! export {
    ($abi:literal $name:ident $(as $alias:ident)? ($($param:ident: $kind:ty),*) $(-> $result:ty)? { $($body:tt)* }) => {
        #[unsafe(no_mangle)]
        #[allow(unused_variables, reason = "no reduction needs its `pWrk`")]
        #[allow(unused_unsafe, reason = "some calls ask nothing of their caller")]
        #[allow(clippy::redundant_closure, reason = "every body is stamped alike")]
        unsafe extern $abi fn $name($($param: $kind),*) $(-> $result)? {
            // SAFETY: the C caller keeps the standard's rules for these arguments, which is all that the
            // functions of `calls` ask. The shim's extra pointers are to its own locals.
            unsafe { $($body)* }
        }
        $(std::arch::global_asm!(
            concat!(".weak ", stringify!($alias)),
            concat!(".set ", stringify!($alias), ", ", stringify!($name)),
        );)?
    };
}

include!(concat!(env!("OUT_DIR"), "/symbols.rs"));
