//! Input and output under `oshrun`: files, pipes and terminals.

#![cfg(feature = "cli")]

mod common;

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::process::Stdio;

use common::*;
use rustix::pty::OpenptFlags;

#[test]
fn only_pe_0_reads_stdin() {
    assert_eq!(bash("echo hello | $OSHRUN -n 3 --tag-output cat").ends(0, "").stdout, "[0] hello\n");
}

#[test]
fn lines_are_never_split() {
    // The longest is more than the launcher keeps in memory.
    for (pes, length, lines) in [(4, 100_000, 5), (2, 17_000_000, 1)] {
        let ran = bash(&format!(
            "line() {{ head -c {length} /dev/zero | tr '\\0' $1; echo; }}; export -f line
             $OSHRUN -n {pes} bash -c 'for i in $(seq {lines}); do line $PMI_RANK & line e >&2; wait; done' 2>&1 | cat"
        ));
        assert_eq!(ran.stdout.lines().count(), 2 * pes * lines);
        assert!(ran.stdout.lines().all(|line| line == line[..1].repeat(length)));
    }
}

#[test]
fn last_lines_are_delivered_apart() {
    assert_eq!(oshrun("-n 3 printf last").stdout, "last\nlast\nlast");
    assert_eq!(oshrun("-n 2 --tag-output printf a\\nb").lines(), ["[0] a", "[0] b", "[1] a", "[1] b"]);
    oshrun_sh("-n 1", "printf why >&2; exit 3").ends(3, "why\noshrun: PE 0 exited with status 3\n");
}

#[test]
fn binary_data_survives() {
    bash("$OSHRUN -n 2 cat <$PROBE | cmp - $PROBE").ends(0, "");
}

#[test]
fn a_closed_reader_ends_the_job() {
    assert_eq!(bash("$OSHRUN -n 2 yes | head -1").ends(141, "").stdout, "y\n");
}

#[test]
fn a_full_disk_is_reported() {
    bash("$OSHRUN -n 2 echo lost >/dev/full").says(1, "cannot write the job's output: No space left");
}

#[test]
fn a_stalled_reader_blocks_neither_failure_nor_timeout() {
    let stalled = |options: &str, script: &str| {
        Running::start_with_stdout(command(OSHRUN, options).args(["sh", "-c", script]), Some(Stdio::piped()))
    };
    let timed = stalled("-n 2 --timeout 0.3", "yes");
    let killed = stalled("-n 2", "[ $PMI_RANK = 0 ] && exec yes; sleep 0.3; kill -9 $$");
    timed.finish().says(124, "timed out");
    killed.finish().says(137, "PE 1 was killed");
}

#[test]
fn a_slow_reader_loses_nothing() {
    assert_eq!(bash("$OSHRUN -n 2 seq 50000 | (sleep 1.3; wc -l)").ends(0, "").stdout, "100000\n");
}

#[test]
fn a_background_grandchild_does_not_hold_the_job() {
    let ran = oshrun_sh("-n 2", "sleep 100 & echo $!").ends(0, "");
    assert_eq!(ran.lines().len(), 2);
    eventually("the grandchildren to end", || ran.lines().iter().all(|pid| state(pid).is_none()));
}

/// `oshrun` in the foreground of a terminal.
struct Terminal {
    keyboard: File,
    screen: String,
    job: Running,
}

impl Terminal {
    fn start(script: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let ours = rustix::pty::openpt(flags).unwrap();
        rustix::pty::unlockpt(&ours).unwrap();
        rustix::io::ioctl_fionbio(&ours, true).unwrap();
        let theirs: OwnedFd = rustix::pty::ioctl_tiocgptpeer(&ours, flags).unwrap();
        let mut command = command("setsid", "--ctty");
        command.args([OSHRUN, "-n", "2", "bash", "-c", script]).stdin(theirs.try_clone().unwrap());
        let job = Running::start_with_stdout(&mut command, Some(theirs.into()));
        Self { keyboard: ours.into(), screen: String::new(), job }
    }

    fn expect(&mut self, text: &str) {
        eventually(text, || {
            let _ = self.keyboard.read_to_string(&mut self.screen);
            self.screen.contains(text)
        });
    }
}

#[test]
fn a_terminal_shows_prompts_and_feeds_pe_0() {
    let mut terminal = Terminal::start(
        "[ -t 1 ] || exit 9; [ $PMI_RANK = 1 ] && exit; printf 'name? '; read n; echo hello $n",
    );
    terminal.expect("name? ");
    terminal.keyboard.write_all(b"world\n").unwrap();
    terminal.expect("hello world\r\n");
    terminal.job.finish().ends(0, "");
}

#[test]
fn a_prompt_does_not_hide_other_pes_and_ctrl_c_ends_the_job() {
    let mut terminal = Terminal::start("printf 'PE %s? ' $PMI_RANK; exec sleep 100");
    terminal.expect("PE 0? ");
    terminal.expect("PE 1? ");
    assert!(terminal.screen.contains("? \r\nPE"));
    terminal.keyboard.write_all(b"\x03").unwrap();
    terminal.job.finish().ends(130, "oshrun: ending the job on SIGINT\n");
}
