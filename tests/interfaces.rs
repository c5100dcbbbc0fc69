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

/// A line of a record, less what no program can depend on.
fn essence(line: &str) -> String {
    // The module of a sealed trait.
    let unsealed = words(line).map(|word| word.find("sealed::").map_or(word, |start| &word[start..]));
    let mut line: String = unsealed.collect();
    // The number of private fields.
    while line.contains("(_, _") {
        line = line.replace("(_, _", "(_");
    }
    // Whether the only lifetime of an `impl` has a name.
    match line.strip_prefix("impl<'").and_then(|rest| rest.split_once("> ")) {
        Some((name, rest)) if name.chars().all(char::is_alphanumeric) => {
            format!("impl {}", rest.replace(&format!("<'{name}>"), "<'_>"))
        }
        _ => line,
    }
}

/// Each path or other word, with the character that ends it.
fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split_inclusive(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter))
}

fn compare(record: &str, current: BTreeSet<String>) {
    let path = root().join("tests/interfaces").join(record);
    let recorded: BTreeSet<_> = fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
    let only_in = |these: &BTreeSet<String>, others: &BTreeSet<String>| {
        let others: BTreeSet<_> = others.iter().map(|line| essence(line)).collect();
        these.iter().filter(|line| !others.contains(&essence(line))).cloned().collect::<BTreeSet<_>>()
    };
    let (broken, mut added) = (only_in(&recorded, &current), only_in(&current, &recorded));
    if env::var_os("BLESS").is_some() {
        fs::write(&path, recorded.union(&added).map(|line| format!("{line}\n")).collect::<String>()).unwrap();
        added.clear();
    }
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

/// The public items of a crate, each on a line.
fn items_of(package: &str) -> Vec<String> {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("interfaces");
    let mut rustdoc = Command::new(env!("CARGO"));
    rustdoc
        .current_dir(root())
        .args(["rustdoc", "--lib", "--all-features", "-p", package, "--target-dir"])
        .arg(&target);
    // Only this description of a crate is unstable, not the crate.
    rustdoc.env("RUSTC_BOOTSTRAP", "oneside,oneside_runtime");
    output(rustdoc.args(["--", "-Zunstable-options", "--output-format=json"]));
    let json = target.join(format!("doc/{}.json", package.replace('-', "_")));
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build().unwrap();
    api.items().map(ToString::to_string).collect()
}

/// The runtime's types that `oneside` exports, and whose members the record lists.
const LISTED: [&str; 3] = ["Error", "ErrorKind", "Result"];
/// Those that the record only names.
const NAMED: [&str; 5] = ["Cmp", "Filter", "Operation", "SignalOp", "Word"];

/// Types whose own names tell them apart, and the names that they are exported by.
const RENAMED: [(&str, &str); 3] =
    [("::TransportError", "::Error"), ("::BootstrapError", "::Error"), ("::MailboxSender", "::Sender")];

/// An item with the runtime's types as programs name them.
fn as_exported(item: &str) -> String {
    let rename = |piece: &str| {
        if let Some((own, exported)) = RENAMED.iter().find(|(own, _)| piece.contains(own)) {
            return piece.replace(own, exported);
        }
        let Some(path) = piece.strip_prefix("oneside_runtime::") else { return piece.to_owned() };
        let from_type = &path[path.find(char::is_uppercase).unwrap_or(0)..];
        match from_type.split(|letter: char| !letter.is_alphanumeric()).next().unwrap() {
            name if LISTED.contains(&name) => format!("oneside::{from_type}"),
            name if NAMED.contains(&name) => from_type.to_owned(),
            _ => piece.to_owned(),
        }
    };
    words(item).map(rename).collect()
}

/// The path of what an item defines, or implements something for.
fn subject(item: &str) -> &str {
    let item = item.split_once(" for ").map_or(item, |(_, subject)| subject);
    item.split([' ', '(', '<']).find(|word| word.starts_with("oneside")).unwrap_or_default()
}

#[test]
fn the_rust_api_is_as_recorded() {
    let mut lines: BTreeSet<_> = items_of("oneside").iter().map(|item| as_exported(item)).collect();
    // Rustdoc describes a type only in the crate that defines it.
    let exported = LISTED.map(|name| lines.remove(&format!("pub use oneside::{name}")));
    assert_eq!(exported, [true; 3], "{LISTED:?}");
    let runtime = items_of("oneside-runtime");
    lines.extend(
        runtime.iter().map(|item| as_exported(item)).filter(|item| subject(item).starts_with("oneside::")),
    );
    // Of the automatic traits, programs depend on these two.
    let matters = |item: &String| {
        !["Freeze", "Unpin", "UnwindSafe"].iter().any(|name| item.contains(&format!("{name} for")))
    };
    compare("rust.txt", lines.into_iter().filter(matters).collect());
}
