//! The `oshrun` command: runs a job on this node, or hands it to the cluster's launcher.

mod handoff;
mod hosts;
mod message;
mod options;
mod placement;
mod shell;
mod values;
mod words;

use std::io::Write;
use std::path::Path;

use oneside_launch::launcher::JobSpec;
use oneside_launch::profile::Watch;

use hosts::Allocation;
use message::say;
use options::Invocation;
use placement::Placement;

/// The status for a bad command line, as clap has it.
const USAGE: i32 = 2;

fn main() {
    let mut invocation = or_refuse(USAGE, Invocation::parse(std::env::args_os().skip(1).collect()));
    let allocation = or_refuse(USAGE, Allocation::from_environment());
    let placement = or_refuse(USAGE, Placement::new(&mut invocation, allocation.as_ref()));
    let command = match placement {
        None if !invocation.dry_run => run(&invocation.job),
        None => handoff::on_this_node(&invocation),
        Some(placement) => or_refuse(127, handoff::to_cluster(&invocation, &placement, allocation.as_ref())),
    };
    if !invocation.dry_run {
        let error = command.exec();
        refuse(126, &format!("cannot execute {:?}: {error}", command.words[0]));
    }
    if let Err(error) = std::io::stdout().write_all(&[command.line(), b"\n".into()].concat()) {
        refuse(1, &format!("cannot print the command: {error}"));
    }
}

fn run(job: &JobSpec) -> ! {
    let profile = Watch::new(job);
    let exit = job.run().unwrap_or_else(|error| refuse(error.status(), &error.to_string()));
    if let Some(folder) = profile.and_then(Watch::unreported) {
        report(&folder);
    }
    std::process::exit(exit.status)
}

/// Has the `oshinfo` beside this program make the profile that the job could not.
fn report(folder: &Path) {
    let oshinfo = std::env::current_exe().unwrap_or_default().with_file_name("oshinfo");
    let mut command = std::process::Command::new(oshinfo);
    if let Err(why) = command.arg("--report").arg(folder).stdout(std::io::stderr()).status() {
        say(&format!("cannot run oshinfo: {why}; for the profile, run `oshinfo --report {folder:?}`"));
    }
}

fn or_refuse<T>(status: i32, result: Result<T, String>) -> T {
    result.unwrap_or_else(|why| refuse(status, &why))
}

fn refuse(status: i32, message: &str) -> ! {
    say(message);
    std::process::exit(status)
}
