//! The constants, for C and for Rust. Programs are compiled with their values, so these are ABI.

use ConstantValue::{Int, Long, Text};

enum ConstantValue {
    Int(i32),
    Long(i64),
    Text(&'static str),
}

/// Marks a constant that also has a deprecated spelling with a leading underscore.
const TWIN: bool = true;
const ALONE: bool = false;

/// The length of every `pSync` array, with room for two-level algorithms.
const SYNC_SIZE: ConstantValue = Int(16);

const CONSTANTS: &[(&str, ConstantValue, bool)] = &[
    ("SHMEM_MAJOR_VERSION", Int(1), TWIN),
    ("SHMEM_MINOR_VERSION", Int(6), TWIN),
    ("SHMEM_MAX_NAME_LEN", Int(256), TWIN),
    ("SHMEM_VENDOR_STRING", Text("Oneside"), TWIN),
    ("SHMEM_THREAD_SINGLE", Int(0), ALONE),
    ("SHMEM_THREAD_FUNNELED", Int(1), ALONE),
    ("SHMEM_THREAD_SERIALIZED", Int(2), ALONE),
    ("SHMEM_THREAD_MULTIPLE", Int(3), ALONE),
    ("SHMEM_MALLOC_ATOMICS_REMOTE", Long(1), ALONE),
    ("SHMEM_MALLOC_SIGNAL_REMOTE", Long(2), ALONE),
    ("SHMEM_TEAM_NUM_CONTEXTS", Long(1), ALONE),
    ("SHMEM_CTX_SERIALIZED", Long(1), ALONE),
    ("SHMEM_CTX_PRIVATE", Long(2), ALONE),
    ("SHMEM_CTX_NOSTORE", Long(4), ALONE),
    ("SHMEM_CTX_SESSION_BATCH", Long(1), ALONE),
    ("SHMEM_CTX_SESSION_TOTAL_OPS", Long(1), ALONE),
    ("SHMEM_SIGNAL_SET", Int(0), ALONE),
    ("SHMEM_SIGNAL_ADD", Int(1), ALONE),
    ("SHMEM_CMP_EQ", Int(0), TWIN),
    ("SHMEM_CMP_NE", Int(1), TWIN),
    ("SHMEM_CMP_GT", Int(2), TWIN),
    ("SHMEM_CMP_GE", Int(3), TWIN),
    ("SHMEM_CMP_LT", Int(4), TWIN),
    ("SHMEM_CMP_LE", Int(5), TWIN),
    // Programs count on a zeroed static being a ready `pSync`.
    ("SHMEM_SYNC_VALUE", Long(0), TWIN),
    ("SHMEM_SYNC_SIZE", SYNC_SIZE, ALONE),
    ("SHMEM_ALLTOALL_SYNC_SIZE", SYNC_SIZE, ALONE),
    ("SHMEM_ALLTOALLS_SYNC_SIZE", SYNC_SIZE, ALONE),
    ("SHMEM_BARRIER_SYNC_SIZE", SYNC_SIZE, TWIN),
    ("SHMEM_BCAST_SYNC_SIZE", SYNC_SIZE, TWIN),
    ("SHMEM_COLLECT_SYNC_SIZE", SYNC_SIZE, TWIN),
    ("SHMEM_REDUCE_SYNC_SIZE", SYNC_SIZE, TWIN),
    ("SHMEM_REDUCE_MIN_WRKDATA_SIZE", Int(16), TWIN),
];

/// The predefined handles, with their C type and value.
const HANDLES: &[(&str, &str, usize)] = &[
    ("SHMEM_CTX_INVALID", "shmem_ctx_t", 0),
    ("SHMEM_CTX_DEFAULT", "shmem_ctx_t", 1),
    ("SHMEM_TEAM_INVALID", "shmem_team_t", 0),
    ("SHMEM_TEAM_WORLD", "shmem_team_t", 1),
    ("SHMEM_TEAM_SHARED", "shmem_team_t", 2),
];

/// The `#define` lines. Numbers are bare literals, so that `#if` can read them.
pub fn c() -> String {
    let mut text = format!(
        "#define ONESIDE_VERSION_MAJOR {}\n#define ONESIDE_VERSION_MINOR {}\n\
         #define ONESIDE_VERSION_PATCH {}\n#define ONESIDE_VERSION_STRING \"{}\"\n\n",
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
        env!("CARGO_PKG_VERSION"),
    );
    for (name, value, twin) in CONSTANTS {
        text += &match value {
            Int(number) => format!("#define {name} {number}\n"),
            Long(number) => format!("#define {name} {number}L\n"),
            Text(words) => format!("#define {name} {words:?}\n"),
        };
        if *twin {
            text += &format!("#define _{name} {name}\n");
        }
    }
    text += "\n";
    for (name, handle, value) in HANDLES {
        text += &format!("#define {name} ONESIDE_HANDLE({handle}, {value})\n");
    }
    text
}

/// The `PARAMETER`s, within the columns that fixed and free form share.
pub fn fortran() -> String {
    let is_in_1_4 = |name: &str| {
        ["VERSION", "NAME", "VENDOR", "CMP", "SYNC", "WRKDATA"].iter().any(|part| name.contains(part))
    };
    let (mut text, mut uses) = (String::new(), String::new());
    for (index, (name, value, _)) in CONSTANTS.iter().filter(|(name, ..)| is_in_1_4(name)).enumerate() {
        let (kind, value) = match value {
            Int(number) => ("INTEGER", number.to_string()),
            Long(number) => ("INTEGER", number.to_string()),
            Text(words) => ("CHARACTER(LEN=SHMEM_MAX_NAME_LEN)", format!("'{words}'")),
        };
        text += &format!("      {kind} {name}\n      PARAMETER ({name}={value})\n");
        uses += &format!("        INTEGER USE{index}(KIND({name}))\n");
    }
    format!(
        "{text}\n! Keeps compilers from warning of the constants that a program leaves.\n      \
         TYPE ONESIDE_CONSTANTS\n{uses}      END TYPE\n"
    )
}

/// The `const` items. A handle is its integer value.
pub fn rust() -> String {
    let mut text = String::new();
    for (name, value, _) in CONSTANTS {
        text += &match value {
            Int(number) => format!("pub const {name}: std::ffi::c_int = {number};\n"),
            Long(number) => format!("pub const {name}: std::ffi::c_long = {number};\n"),
            Text(words) => format!("pub const {name}: &std::ffi::CStr = c{words:?};\n"),
        };
    }
    for (name, _, value) in HANDLES {
        text += &format!("pub const {name}: usize = {value};\n");
    }
    text
}
