//! The element types, each listed once with the standard's tables that it belongs to.

/// A union of the standard's type tables.
pub type Tables = u32;

pub const RMA: Tables = 1 << 0;
/// The standard AMO types that came too late for the deprecated atomics.
pub const NEW_AMO: Tables = 1 << 1;
/// Every standard AMO type.
pub const AMO: Tables = OLD_AMO | NEW_AMO;
pub const BITWISE_AMO: Tables = 1 << 2;
pub const BITWISE_REDUCE: Tables = 1 << 3;
/// What the extended AMO types add to the standard ones.
pub const FLOAT_AMO: Tables = 1 << 4;
pub const REAL: Tables = 1 << 5;
pub const COMPLEX: Tables = 1 << 6;
/// The integer types of the deprecated atomics.
pub const OLD_AMO: Tables = 1 << 7;
/// The integer types of the active-set reductions and of `shmem_wait`.
pub const OLD_INTEGER: Tables = 1 << 8;
/// The deprecated types of `shmem_wait_until` and `shmem_test`.
pub const SHORT: Tables = 1 << 9;
/// The `8` to `128` of names such as `shmem_put32`.
pub const BITS: Tables = 1 << 10;
/// The sizes of the active-set collectives.
pub const WORDS: Tables = 1 << 11;
/// The `mem` of names such as `shmem_putmem`.
pub const MEM: Tables = 1 << 12;

/// The types of Open MPI's extensions: `int32_t` and `int64_t`, `int16_t`, and `uint32_t` and `uint64_t`.
pub const FIXED: Tables = 1 << 13;
pub const FIXED_SHORT: Tables = 1 << 14;
pub const FIXED_UNSIGNED: Tables = 1 << 15;

/// The tables that only Fortran has.
pub mod fortran {
    use super::Tables;

    /// The types of the default kinds, less `CHARACTER`, which has no strided forms.
    pub const TYPED: Tables = 1 << 16;
    pub const CHARACTER: Tables = 1 << 17;
    /// The one of those that `shmem_swap` and `shmem_wait` take.
    pub const DEFAULT_INTEGER: Tables = 1 << 18;
    /// The `4` and `8` of names such as `shmem_put8`, which count bytes.
    pub const BYTES: Tables = 1 << 19;
    /// Those, and 32, 64 and 128 bits.
    pub const SIZED: Tables = BYTES | LONG | super::WORDS;
    pub(super) const LONG: Tables = 1 << 20;
    pub const INT: Tables = 1 << 21;
    pub const REAL: Tables = 1 << 22;
    pub const QUAD: Tables = 1 << 23;
    pub const COMP: Tables = 1 << 24;
}

/// An element type.
pub struct Type {
    /// Its part in a function's name.
    pub name: &'static str,
    pub c: &'static str,
    pub rust: &'static str,
    /// The type behind a typedef. A generic selection may list each of these only once.
    pub underlying: &'static str,
    pub tables: Tables,
}

const fn basic(name: &'static str, c: &'static str, rust: &'static str, tables: Tables) -> Type {
    Type { name, c, rust, underlying: c, tables }
}

const fn typedef(name: &'static str, c: &'static str, of: &Type, tables: Tables) -> Type {
    Type { name, c, rust: of.rust, underlying: of.c, tables }
}

const BITWISE: Tables = BITWISE_AMO | BITWISE_REDUCE;
const OLD: Tables = OLD_AMO | OLD_INTEGER;

const I8: Type = basic("schar", "signed char", "i8", RMA);
const I16: Type = basic("short", "short", "i16", RMA | OLD_INTEGER | SHORT);
const I32: Type = basic("int", "int", "i32", RMA | OLD);
const I64: Type = basic("long", "long", "i64", RMA | OLD);
const U8: Type = basic("uchar", "unsigned char", "u8", RMA | BITWISE_REDUCE);
const U16: Type = basic("ushort", "unsigned short", "u16", RMA | BITWISE_REDUCE | SHORT);
const U32: Type = basic("uint", "unsigned int", "u32", RMA | NEW_AMO | BITWISE);
const U64: Type = basic("ulong", "unsigned long", "u64", RMA | NEW_AMO | BITWISE);

/// Basic types come before their typedefs, so that generics prefer them.
pub const TYPES: &[Type] = &[
    basic("float", "float", "f32", RMA | REAL | FLOAT_AMO),
    basic("double", "double", "f64", RMA | REAL | FLOAT_AMO),
    basic("longdouble", "long double", "LongDouble", RMA | REAL),
    basic("char", "char", "c_char", RMA),
    I8,
    I16,
    I32,
    I64,
    basic("longlong", "long long", "i64", RMA | OLD),
    U8,
    U16,
    U32,
    U64,
    basic("ulonglong", "unsigned long long", "u64", RMA | NEW_AMO | BITWISE),
    typedef("int8", "int8_t", &I8, RMA | BITWISE_REDUCE),
    typedef("int16", "int16_t", &I16, RMA | BITWISE_REDUCE | FIXED_SHORT),
    typedef("int32", "int32_t", &I32, RMA | NEW_AMO | BITWISE | FIXED),
    typedef("int64", "int64_t", &I64, RMA | NEW_AMO | BITWISE | FIXED),
    typedef("uint8", "uint8_t", &U8, RMA | BITWISE_REDUCE),
    typedef("uint16", "uint16_t", &U16, RMA | BITWISE_REDUCE),
    typedef("uint32", "uint32_t", &U32, RMA | NEW_AMO | BITWISE | FIXED_UNSIGNED),
    typedef("uint64", "uint64_t", &U64, RMA | NEW_AMO | BITWISE | FIXED_UNSIGNED),
    typedef("size", "size_t", &U64, RMA | NEW_AMO | BITWISE_REDUCE),
    typedef("ptrdiff", "ptrdiff_t", &I64, RMA | NEW_AMO),
    basic("complexf", "oneside_complexf", "ComplexF", COMPLEX),
    basic("complexd", "oneside_complexd", "ComplexD", COMPLEX),
    basic("8", "void", "u8", BITS),
    basic("16", "void", "u16", BITS),
    basic("4", "void", "u32", fortran::BYTES),
    basic("8", "void", "u64", fortran::BYTES),
    basic("32", "void", "u32", BITS | WORDS),
    basic("64", "void", "u64", BITS | WORDS),
    basic("128", "void", "u128", BITS | fortran::LONG),
    basic("mem", "void", "u8", MEM),
    basic("character", "CHARACTER", "u8", fortran::CHARACTER),
    basic("complex", "COMPLEX", "ComplexF", fortran::TYPED),
    basic("double", "DOUBLE PRECISION", "f64", fortran::TYPED),
    basic("integer", "INTEGER", "i32", fortran::TYPED | fortran::DEFAULT_INTEGER),
    basic("logical", "LOGICAL", "i32", fortran::TYPED),
    basic("real", "REAL", "f32", fortran::TYPED),
    basic("int4", "INTEGER*4", "i32", fortran::INT),
    basic("int8", "INTEGER*8", "i64", fortran::INT),
    basic("real4", "REAL*4", "f32", fortran::REAL),
    basic("real8", "REAL*8", "f64", fortran::REAL),
    basic("real16", "REAL*16", "Quad", fortran::QUAD),
    basic("comp4", "COMPLEX*8", "ComplexF", fortran::COMP),
    basic("comp8", "COMPLEX*16", "ComplexD", fortran::COMP),
];

/// The Rust spelling of a C type that is not a function's element type.
pub fn rust_of(c: &str) -> &'static str {
    match c {
        "void" => "c_void",
        "char" => "c_char",
        "int" => "c_int",
        // Older compilers pass a string's length as an int, and newer ones in the same register.
        "hidden_length" => "c_int",
        "address" => "*mut c_void",
        "long" => "c_long",
        "size_t" => "usize",
        "ptrdiff_t" => "isize",
        "uint64_t" => "u64",
        "double" => "f64",
        "shmem_ctx_t" => "CtxHandle",
        "shmem_team_t" => "TeamHandle",
        "shmem_team_config_t" => "TeamConfig",
        "shmem_ctx_session_config_t" => "SessionConfig",
        other => crate::extensions::rust_of(other)
            .unwrap_or_else(|| panic!("the C type `{other}` has no Rust spelling: add it to `rust_of`")),
    }
}
