//! The file and line from which the program called the library.
//!
//! They come from a backtrace, so they are known where the program has debug information.

use std::backtrace::Backtrace;
use std::cell::Cell;

use oneside_process::NoCancel;
use oneside_process::descriptors::StdioReserved;
use oneside_runtime::ErrorKind;

thread_local! {
    /// The text of this thread's last error, and where it arose.
    static LAST_ERROR: Cell<Option<(String, Backtrace)>> = const { Cell::new(None) };
}

/// Notes where an error arose, since a Rust program may carry it far before it ends the job.
pub fn note_error(error: &ErrorKind) {
    // Correct calls on constants and private buffers make these two, and drop them.
    if !matches!(error, ErrorKind::ReadOnly { .. } | ErrorKind::NotSymmetric { .. }) {
        let noted = (error.to_string(), Backtrace::force_capture());
        let _ = LAST_ERROR.try_with(|last| last.set(Some(noted)));
    }
}

/// What a checked job adds to the `message` with which this thread is ending it.
pub fn line_of_failure(message: &str) -> String {
    // A report of several lines is a table, with a place in each row.
    if message.contains('\n') {
        return String::new();
    }
    let noted = LAST_ERROR.try_with(Cell::take).ok().flatten();
    let trace = noted
        .filter(|(text, _)| message.contains(text))
        .map_or_else(Backtrace::force_capture, |(_, trace)| trace);
    line_in(&trace).map(|line| format!("\n    at {line}")).unwrap_or_default()
}

/// The innermost place in `trace` that is the program's, as `file:line`.
pub(super) fn line_in(trace: &Backtrace) -> Option<String> {
    caller_in(trace).line
}

/// Where the program has called the library.
#[derive(Default)]
pub struct Caller {
    /// The library's outermost function, and the program's innermost with its return address.
    pub call: String,
    pub function: String,
    pub address: usize,
    /// The innermost place that is the program's, as `file:line`.
    pub line: Option<String>,
}

/// Who has called the library in `trace`.
#[inline(never)]
pub fn caller_in(trace: &Backtrace) -> Caller {
    // It reads the debug information from files.
    let _guards = (NoCancel::new(), StdioReserved::new());
    first_foreign(&format!("{trace:#}"))
}

/// A function's name without the hashes that rustc puts in.
fn plain_name(symbol: &str) -> String {
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let symbol = symbol.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(symbol, |(name, _)| name);
    let mut parts = symbol.split('[');
    let first = parts.next().unwrap_or_default();
    parts.fold(first.to_owned(), |name, part| name + part.split_once(']').map_or(part, |(_, rest)| rest))
}

/// The routine as the manual has it, if `function` is one of the C or the Rust interface.
fn routine(function: &str) -> Option<String> {
    let name = plain_name(function);
    let in_c = name.strip_prefix('p').unwrap_or(&name);
    if in_c.starts_with("shmem") {
        // Fortran's name has an underscore more, and the compiler may have merged C's function into it.
        return Some(in_c.trim_end_matches('_').to_owned());
    }
    let is_word = |part: &&str| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    name.strip_prefix("oneside::")?.rsplit("::").find(is_word).map(str::to_owned)
}

/// The standard library gives frames only as text: a function on one line, and `at file:line:column` on
/// the next if that is known.
fn first_foreign(trace: &str) -> Caller {
    const STARTS: [&str; 4] = ["__libc_start", "start_thread", "__run_exit_handlers", "clone"];
    const OWN_FUNCTIONS: [&str; 8] = [
        "oneside_as_",
        "oneside::",
        "oneside[",
        "oneside_capi",
        "oneside_runtime",
        "oneside_tools",
        "oneside_transports",
        "pshmem",
    ];
    const OWN_FILES: [&str; 11] = [
        "/include/oneside/",
        "/rustc/",
        "/rustlib/",
        concat!("/oneside-", env!("CARGO_PKG_VERSION"), "/src/"),
        "/oneside-capi-",
        "/oneside-runtime-",
        "/oneside-tools-",
        "/oneside-transports-",
        "/shmem.h",
        "/shmemx.h",
        "shim/longdouble.c",
    ];
    // Inlined functions have bare names, so the library's are told by the folder that holds these.
    const LANDMARKS: [&str; 4] = [
        "tools/src/sites.rs",
        "tools/src/check/line.rs",
        "tools/src/check/long_wait.rs",
        "src/backend/native.rs",
    ];
    let root = trace.lines().find_map(|line| {
        let file = line.trim_start().strip_prefix("at ")?;
        Some(&file[..LANDMARKS.iter().find_map(|landmark| file.find(landmark))?])
    });
    let is_own = |file: &str| {
        let within = root.and_then(|root| file.strip_prefix(root));
        OWN_FILES.iter().any(|part| file.contains(part))
            || within.is_some_and(|path| {
                ["src/", "capi/src/", "runtime/src/", "tools/src/", "transports/src/"]
                    .iter()
                    .any(|folder| path.starts_with(folder))
            })
    };
    let (mut caller, mut function) = (Caller::default(), "");
    let is_own_function = |function: &str| OWN_FUNCTIONS.iter().any(|own| function.starts_with(own));
    for line in trace.lines().map(str::trim_start) {
        let Some(place) = line.strip_prefix("at ") else {
            let (head, name) = line.split_once(" - ").unwrap_or(("", line));
            function = name.trim_start_matches('<');
            if STARTS.iter().any(|start| function.starts_with(start)) {
                break;
            }
            // The program may have functions whose names begin as ours do.
            if let Some(call) = routine(function).filter(|_| !caller.call.starts_with("shmem")) {
                caller = Caller { call, ..Caller::default() };
            } else if !caller.call.is_empty() && caller.address == 0 && !is_own_function(function) {
                let digits = head.rsplit_once("0x").map_or("", |(_, digits)| digits);
                caller.address = usize::from_str_radix(digits, 16).unwrap_or_default();
                caller.function = if function == "unknown>" { String::new() } else { plain_name(name) };
            }
            continue;
        };
        if !is_own(place) && !is_own_function(function) {
            let is_number = |text: &str| text.parse::<u32>().is_ok();
            let without_column = place.rsplit_once(':').map(|(rest, _)| rest);
            let has_line = |rest: &&str| rest.rsplit(':').next().is_some_and(is_number);
            let line = Some(without_column.filter(has_line).unwrap_or(place).to_owned());
            return Caller { function: plain_name(function), line, ..caller };
        }
    }
    caller
}
