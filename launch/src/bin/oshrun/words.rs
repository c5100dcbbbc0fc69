//! Cuts a command line into one part for each program, spelt so that clap can read it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::{Arg, Command};
use rustix::fs::Access;

/// The options before a program's name.
#[derive(Default)]
struct LeadingOptions {
    /// As clap spells them.
    words: Vec<OsString>,
    /// How many words they took as they were typed.
    length: usize,
    has_count: bool,
    has_unknown: bool,
    /// They end with `--`.
    is_literal: bool,
}

/// Parts the programs at their colons. A colon that no program follows is an argument, as in `cut -d : -f 1`.
pub fn split(command: &Command, mut words: &[OsString]) -> Vec<Vec<OsString>> {
    let mut parts = Vec::new();
    loop {
        let mut options = leading_options(command, words);
        words = &words[options.length..];
        let colons = (1..words.len()).filter(|&at| !options.is_literal && words[at] == ":");
        let end = colons.clone().find(|&at| starts_a_program(command, &words[at + 1..]));
        if colons.into_iter().next() != end {
            crate::message::say(
                "warning: `:` is passed as an argument, since no program follows it; \
                 if that is meant, put -- before the program's name",
            );
        }
        options.words.extend_from_slice(&words[..end.unwrap_or(words.len())]);
        parts.push(options.words);
        let Some(end) = end else { return parts };
        words = &words[end + 1..];
    }
}

fn starts_a_program(command: &Command, words: &[OsString]) -> bool {
    let options = leading_options(command, words);
    let is_program = |path: &Path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let directories = options.words.iter().filter_map(|word| word.as_bytes().strip_prefix(b"--wdir="));
    let mut folders = std::env::split_paths(&path)
        .chain([".".into()])
        .chain(directories.map(|directory| OsStr::from_bytes(directory).into()));
    options.has_count
        || !options.has_unknown
            && words
                .get(options.length)
                .is_some_and(|name| folders.any(|folder| is_program(&folder.join(name))))
}

/// Gives each option its long name and two dashes: other launchers take `-np` and `--H`.
fn leading_options(command: &Command, words: &[OsString]) -> LeadingOptions {
    let mut options = LeadingOptions::default();
    let mut rest = words.iter();
    while let Some(word) = rest.as_slice().first().filter(|word| word.as_bytes().starts_with(b"-")) {
        rest.next();
        options.is_literal = word == "--";
        let Some((arg, attached)) = recognise(command, word.as_bytes()) else {
            options.words.push(word.clone());
            if options.is_literal {
                break;
            }
            options.has_unknown = true;
            continue;
        };
        let long = arg.get_long().expect("every option has a long name");
        let mut next = || rest.next().map(|word| word.as_bytes());
        let mut value =
            attached.or_else(|| arg.get_action().takes_values().then(&mut next)?).map(<[u8]>::to_vec);
        // These take a name and a value, as one word or two.
        if let Some(name) = value.as_mut().filter(|name| !name.contains(&b'='))
            && ["genv", "env", "mca"].contains(&long)
        {
            name.extend(next().into_iter().flat_map(|value| [b"=", value].concat()));
        }
        options.has_count |= long == "np" && value.as_ref().is_some_and(|n| n.iter().all(u8::is_ascii_digit));
        let mut spelt = OsString::from(format!("--{long}"));
        if let Some(value) = value {
            spelt.extend(["=".as_ref(), OsStr::from_bytes(&value)]);
        }
        options.words.push(spelt);
    }
    options.length = words.len() - rest.len();
    options
}

/// The option that `word` names, and the value that is part of the word.
fn recognise<'a>(command: &'a Command, word: &'a [u8]) -> Option<(&'a Arg, Option<&'a [u8]>)> {
    let bare = word.strip_prefix(b"--").unwrap_or(&word[1..]);
    let mut parts = bare.splitn(2, |&byte| byte == b'=');
    let named = |name: &[u8]| {
        command.get_arguments().find(|arg| {
            let mut names = arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten());
            names.any(|known| known.as_bytes() == name)
                || arg.get_short().is_some_and(|short| name == [short as u8])
        })
    };
    if let Some(arg) = named(parts.next()?) {
        return Some((arg, parts.next()));
    }
    // `-n4` or `-xA=1`, but not `-nolocal`, which is an option that we lack.
    let (letter, value) = word[1..].split_at_checked(1)?;
    let is_value = value.first()?.is_ascii_digit() || b"xH".contains(&letter[0]);
    named(letter).filter(|arg| is_value && arg.get_action().takes_values()).map(|arg| (arg, Some(value)))
}
