//! Prints the library's version, its settings, and the networks that it could use here, or tests one.

use std::io::Write;
use std::process::ExitCode;

use oneside_tools::selftest;

const USAGE: &str = "\
Prints the version of Oneside, every setting with its value, and what each of libfabric's providers and
domains would give with those settings.

Usage: oshinfo [--version | --help | --selftest | --report DIR]

--selftest    Tests and times the network between the PEs that a launcher starts, as in
              `srun -N 2 oshinfo --selftest`. A failure names the setting that avoids it.
--report DIR  Makes the report from the records that a failed job left with SHMEM_PROFILE=DIR.
";

/// The self-test's symmetric statics.
static mut STATICS: [u64; selftest::STATIC_BYTES / 8] = [0; _];

fn main() -> ExitCode {
    let arguments: Vec<String> =
        std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect();
    let text = match arguments.iter().map(String::as_str).collect::<Vec<&str>>()[..] {
        [] => oneside::info::report().map_err(|error| error.to_string()),
        ["--report", _] => {
            let folder: std::path::PathBuf = std::env::args_os().nth(2).unwrap_or_default().into();
            oneside::info::profile_report(&folder).map_err(|error| error.to_string())
        }
        // SAFETY: nothing else uses the static or the library.
        ["--selftest" | "--self-test"] => match unsafe { selftest::run(&raw mut STATICS) } {
            Ok(status) => return status,
            Err(error) => Err(error.to_string()),
        },
        ["--version" | "-V"] => Ok(format!("{}\n", oneside::VERSION)),
        ["--help" | "-h"] => Ok(USAGE.into()),
        _ => Err(format!("unknown arguments {arguments:?}; see oshinfo --help")),
    };
    match text {
        // A reader that has seen enough may close the pipe.
        Ok(text) => drop(std::io::stdout().write_all(text.as_bytes())),
        Err(why) => {
            eprintln!("oshinfo: {why}");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
