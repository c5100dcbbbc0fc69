//! The `oshrun` command: turns a command line into a [`Job`] and exits with its status.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::num::NonZero;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command};
use oneside_launch::launcher::{Bind, Job, MAX_PES};
use oneside_launch::profile::Watch;
use rustix::fs::Access;

/// The status for a bad command line, as clap has it.
const USAGE: i32 = 2;
/// Other launchers' ways to name nodes.
const HOST_OPTIONS: [&str; 10] =
    ["host", "hosts", "H", "hostfile", "machinefile", "f", "N", "nodes", "ppn", "npernode"];

/// A variable's name, and its value if one was given.
type Export = (OsString, Option<OsString>);

fn main() {
    let command = command();
    let arguments = normalize(&command, std::env::args_os().collect());
    let job = job(&command.get_matches_from(&arguments));
    // After `--`, the words are the program's whatever they look like.
    if arguments[arguments.len() - job.args.len() - 2] != "--" {
        check_colons(&job.args);
    }
    let profile = Watch::new(&job);
    match job.run() {
        Ok(outcome) => {
            if let Some(folder) = profile.and_then(Watch::unreported) {
                report(&folder);
            }
            std::process::exit(outcome.status)
        }
        Err(error) => refuse(error.status(), &error.to_string()),
    }
}

/// Has the `oshinfo` beside this program make the profile that the job could not.
fn report(folder: &Path) {
    let oshinfo = std::env::current_exe().unwrap_or_default().with_file_name("oshinfo");
    let mut command = std::process::Command::new(oshinfo);
    if let Err(why) = command.arg("--report").arg(folder).stdout(std::io::stderr()).status() {
        let _ = writeln!(
            std::io::stderr(),
            "oshrun: cannot run oshinfo: {why}; for the profile, run `oshinfo --report {folder:?}`"
        );
    }
}

/// Other launchers read `a : b` as two programs. Here a colon is an argument, as it is for `cut -d : -f 1`.
fn check_colons(arguments: &[OsString]) {
    const WAY_OUT: &str = "oshrun runs one program; to pass it a colon, put -- before its name";
    let Some(colon) = arguments.iter().position(|word| word == ":") else { return };
    let is_program = |path: &Path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let starts_a_program = |word| {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        ["-n", "-np", "--np", "--n"].iter().any(|option| word == option)
            || std::env::split_paths(&folders)
                .chain([".".into()])
                .any(|folder| is_program(&folder.join(word)))
    };
    if arguments[colon..].iter().any(starts_a_program) {
        refuse(USAGE, &format!("several programs parted by `:` are not supported: {WAY_OUT}"));
    }
    let _ = writeln!(std::io::stderr(), "oshrun: warning: `:` and what follows are arguments: {WAY_OUT}");
}

fn refuse(status: i32, message: &str) -> ! {
    let _ = writeln!(std::io::stderr(), "oshrun: {message}");
    std::process::exit(status)
}

fn command() -> Command {
    let flag = |name| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let option = |name, value| Arg::new(name).long(name).value_name(value).allow_hyphen_values(true);
    Command::new("oshrun")
        .version(concat!("(Oneside) ", env!("CARGO_PKG_VERSION")))
        .about("Runs an OpenSHMEM program on this node. For several nodes use srun, mpiexec or prterun.")
        .override_usage("oshrun [OPTIONS] PROGRAM [ARGUMENTS]...")
        .arg_required_else_help(true)
        .args_override_self(true)
        .args([
            option("np", "N")
                .short('n')
                .value_parser(parse_pes)
                .help("Number of PEs; also -np [default: SHMEM_NPES, or one per available core]"),
            Arg::new("export")
                .short('x')
                .value_name("VAR[=value]")
                .action(ArgAction::Append)
                .value_parser(OsStringValueParser::new().try_map(parse_export))
                .help("Set a variable for the PEs, which inherit all others"),
            option("bind-to", "core|numa|socket|none").value_parser(parse_bind).help(
                "Give each PE an equal share of the CPUs, a NUMA node, a socket, or all [default: core]",
            ),
            flag("report-bindings").help("Say where each PE may run"),
            flag("tag-output").help("Start each line of output with [PE]"),
            option("timeout", "SECONDS")
                .value_parser(parse_timeout)
                .help("End the job with status 124 after this long: 30, 1.5, 30s, 2m, 1h"),
            flag("check").help("Look for bugs: weak delivery, bounds, collective agreement, deadlock"),
            flag("races").help("Look for data races"),
            option("profile", "DIR")
                .value_parser(OsStringValueParser::new())
                .help("Record traffic and waits, and write a report into this folder"),
            flag("oversubscribe").hide(true),
            flag("allow-run-as-root").hide(true),
            Arg::new("program")
                .value_name("PROGRAM")
                .required(true)
                .num_args(1..)
                .trailing_var_arg(true)
                .value_parser(OsStringValueParser::new())
                .help("The program, and its arguments"),
        ])
}

/// Gives long options with one dash, such as `-np`, their second, and refuses host options.
/// Stops at the program's name.
fn normalize(command: &Command, mut arguments: Vec<OsString>) -> Vec<OsString> {
    let mut index = 1;
    while let Some(argument) = arguments.get(index) {
        let text = argument.to_string_lossy().into_owned();
        if !text.starts_with('-') || text == "--" {
            break;
        }
        let bare = text.trim_start_matches('-');
        let name = bare.split('=').next().unwrap_or(bare);
        if HOST_OPTIONS.contains(&name.trim_end_matches(|c: char| c.is_ascii_digit())) {
            refuse(
                USAGE,
                &format!(
                    "{text} is not supported: oshrun starts PEs on this node only; for several nodes run the same program with srun, mpiexec or prterun"
                ),
            );
        }
        let known = command.get_arguments().find(|arg| {
            arg.get_long() == Some(name) || arg.get_short().is_some_and(|short| name.chars().eq([short]))
        });
        if known.is_some() && name.len() > 1 {
            arguments[index] = format!("--{bare}").into();
        }
        let value_follows = name == bare && known.is_some_and(|arg| arg.get_action().takes_values());
        index += 1 + usize::from(value_follows);
    }
    arguments
}

fn job(matches: &ArgMatches) -> Job {
    let mut words: Vec<OsString> = matches.get_many("program").into_iter().flatten().cloned().collect();
    let pes = matches.get_one("np").copied().unwrap_or_else(default_pes);
    let program = words.remove(0);
    let assigned = |(name, value): &Export| Some((name.clone(), value.clone()?));
    let mut env: Vec<(OsString, OsString)> =
        matches.get_many("export").into_iter().flatten().filter_map(assigned).collect();
    env.extend(matches.get_flag("check").then(|| ("SHMEM_CHECK".into(), "1".into())));
    env.extend(matches.get_flag("races").then(|| ("SHMEM_RACES".into(), "1".into())));
    env.extend(matches.get_one("profile").map(|folder: &OsString| ("SHMEM_PROFILE".into(), folder.clone())));
    Job {
        args: words,
        env,
        bind: matches.get_one("bind-to").copied().unwrap_or_default(),
        report_bindings: matches.get_flag("report-bindings"),
        tag_output: matches.get_flag("tag-output"),
        timeout: matches.get_one("timeout").copied(),
        forward_signals: true,
        ..Job::new(program, pes)
    }
}

fn default_pes() -> usize {
    match std::env::var_os("SHMEM_NPES").filter(|value| !value.is_empty()) {
        Some(value) => parse_pes(&value.to_string_lossy())
            .unwrap_or_else(|advice| refuse(USAGE, &format!("SHMEM_NPES is {value:?}; {advice}"))),
        None => std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_PES),
    }
}

fn parse_pes(text: &str) -> Result<usize, String> {
    let pes = text.trim().parse().ok().filter(|pes| (1..=MAX_PES).contains(pes));
    pes.ok_or_else(|| format!("give a number of PEs from 1 to {MAX_PES}"))
}

fn parse_bind(text: &str) -> Result<Bind, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "core" => Ok(Bind::Core),
        "none" => Ok(Bind::None),
        "numa" => Ok(Bind::Numa),
        "socket" | "package" => Ok(Bind::Socket),
        _ => Err("give core, numa, socket or none"),
    }
}

fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = [("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((&text, 1.0));
    let seconds = number.trim().parse().ok().filter(|&number: &f64| number > 0.0);
    seconds
        .and_then(|seconds| Duration::try_from_secs_f64(seconds * unit).ok())
        .ok_or("give a time above zero, such as 30, 1.5, 30s or 2m")
}

fn parse_export(text: OsString) -> Result<Export, &'static str> {
    let owned = |bytes| OsStr::from_bytes(bytes).to_owned();
    let parts: Vec<OsString> = text.as_bytes().splitn(2, |&byte| byte == b'=').map(owned).collect();
    if parts[0].is_empty() {
        return Err("give VAR or VAR=value");
    }
    Ok((parts[0].clone(), parts.get(1).cloned()))
}
