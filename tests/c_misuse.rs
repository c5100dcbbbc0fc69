//! Each wrong call in `tests/c/misuse.c` ends the job with one line:
//! `oneside: PE <n>: <function>: <what, with the value>; <way out>`.

mod support;

use std::time::Duration;

use support::{Outcome, Program, TestJob};

const PES: usize = 3;

/// Whether `value` stands in `text` other than as part of a longer number or name.
fn mentions(text: &str, value: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).any(|word| word == value)
}

fn judge(outcome: &Outcome) -> Result<(), &'static str> {
    if !outcome.failed_cleanly() {
        return Err("the job must exit non-zero, and not by a signal");
    }
    let line = outcome.only_error().ok_or("there must be exactly one line on stderr")?;
    let fields: Vec<_> = line.strip_prefix("oneside: PE ").unwrap_or_default().splitn(3, ": ").collect();
    let [pe, function, text] = fields[..] else { return Err("the line must name a PE and a function") };
    if text.rsplit_once("; ").is_none_or(|(_, way_out)| way_out.is_empty()) {
        return Err("the line must end with the way out");
    }

    // Before init the program cannot know its PE, and says -1.
    let mut announced = outcome.stdout.lines().map(|line| line.split(' ').collect::<Vec<_>>());
    let expected =
        announced.find(|fields| fields[0] == pe || fields[0] == "-1").ok_or("that PE did not err")?;
    if function != expected[1] {
        return Err("the function must be named as it was written");
    }
    if !mentions(text, expected[2]) {
        return Err("the offending value must be named");
    }
    Ok(())
}

/// Tries the misuses whose line in the list ends with `kind`, and reports all that go wrong at once.
fn refused(kind: &str, who: &str) {
    let program = TestJob::new(Program::test("misuse")).timeout(Duration::from_secs(20));
    let list = program.clone().args(["--list"]).run().succeeded().stdout;
    let names: Vec<_> = list.lines().filter_map(|line| line.strip_suffix(kind)).map(str::trim).collect();
    assert!(!names.is_empty());
    let faults: Vec<_> = names
        .iter()
        .filter_map(|name| {
            let outcome = program.clone().pes(PES).args([name, who]).run();
            judge(&outcome).err().map(|fault| format!("{name}: {fault}: {outcome}"))
        })
        .collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_wrong_call_on_one_pe() {
    refused("local", "last");
}

#[test]
fn a_wrong_call_on_every_pe() {
    refused("local", "all");
}

#[test]
fn a_wrong_collective_call() {
    refused("collective", "all");
}
