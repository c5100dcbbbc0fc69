//! The C ABI and the public Rust API, against their records in `tests/interfaces`.
//!
//! A line may be added to a record, with `BLESS=1 cargo test --test interfaces`. Changing or removing one
//! breaks programs that were written against a release.

mod support;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use support::{Program, root, stage};

fn compare(record: &str, current: BTreeSet<String>) {
    let path = root().join("tests/interfaces").join(record);
    if env::var_os("BLESS").is_some() {
        fs::write(&path, current.iter().map(|line| format!("{line}\n")).collect::<String>()).unwrap();
    }
    let recorded: BTreeSet<_> = fs::read_to_string(path).unwrap().lines().map(str::to_owned).collect();
    let (broken, added) = (&recorded - &current, &current - &recorded);
    assert!(broken.is_empty() && added.is_empty(), "{record}: gone or changed: {broken:#?}\nnew: {added:#?}");
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_c_abi_is_as_recorded() {
    let preprocess = |flag| {
        let mut gcc = Command::new("gcc");
        output(
            gcc.args(["-std=c99", "-E", flag, "-I"])
                .arg(stage().join("include"))
                .arg(stage().join("include/shmemx.h")),
        )
    };
    let macros = preprocess("-dM");
    let constants = macros
        .lines()
        .filter(|line| ["#define SHMEM", "#define _SHMEM"].iter().any(|start| line.starts_with(start)));
    let mut lines: BTreeSet<_> = constants.map(|line| line.trim().to_owned()).collect();

    // Each declaration on a line of its own.
    let (text, mut depth) = (preprocess("-P"), 0);
    let declarations = text.split_inclusive(|letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ';' && depth == 0
    });
    let exported = Program::symbols(&stage().join("lib/libshmem.so"), "--defined-only");
    let mut undeclared = exported.clone();
    for declaration in declarations {
        let name = declaration
            .rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .find(|word| exported.contains(*word));
        if name.is_some() || declaration.contains("typedef") && declaration.contains("shmem") {
            lines.insert(declaration.split_whitespace().collect::<Vec<_>>().join(" "));
        }
        name.inspect(|name| undeclared.retain(|each| each != name && each.strip_prefix('p') != Some(name)));
    }
    lines.extend(undeclared.iter().map(|name| format!("symbol {name}")));
    let dynamic = output(Command::new("objdump").arg("-p").arg(stage().join("lib/libshmem.so")));
    lines.extend(
        dynamic
            .lines()
            .filter(|line| line.contains("SONAME"))
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")),
    );
    compare("c.txt", lines);
}

#[test]
fn the_rust_api_is_as_recorded() {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("interfaces");
    let mut rustdoc = Command::new(env!("CARGO"));
    rustdoc.current_dir(root()).args(["rustdoc", "--lib", "--target-dir"]).arg(&target);
    // Only this description of the crate is unstable, not the crate.
    output(rustdoc.env("RUSTC_BOOTSTRAP", "oneside").args([
        "--",
        "-Zunstable-options",
        "--output-format=json",
    ]));
    let builder = public_api::Builder::from_rustdoc_json(target.join("doc/oneside.json"));
    let api = builder.omit_blanket_impls(true).build().unwrap();
    // Of the automatic traits, programs depend on these two.
    let matters = |item: &String| {
        !["Freeze", "Unpin", "UnwindSafe"].iter().any(|name| item.contains(&format!("{name} for")))
    };
    compare("rust.txt", api.items().map(ToString::to_string).filter(matters).collect());
}
