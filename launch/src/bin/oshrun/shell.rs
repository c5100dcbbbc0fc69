//! Commands as lists of words, and as lines that a shell reads back as the same words.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;

/// A variable's name and value.
pub type Assignment = (OsString, OsString);

/// A program with its arguments, and the variables to set for it.
#[derive(Default)]
pub struct ShellCommand {
    pub env: Vec<Assignment>,
    pub unset: Vec<&'static str>,
    pub words: Vec<OsString>,
}

impl ShellCommand {
    pub fn add(&mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.words.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
    }

    /// Adds `name` and its value, if there is one.
    pub fn option(&mut self, name: &str, value: Option<impl ToString>) {
        self.add(value.into_iter().flat_map(|value| [name.to_owned(), value.to_string()]));
    }

    /// Replaces this process. Returns only if it cannot.
    pub fn exec(&self) -> std::io::Error {
        let mut command = std::process::Command::new(&self.words[0]);
        for name in &self.unset {
            command.env_remove(name);
        }
        command.args(&self.words[1..]).envs(self.env.iter().cloned()).exec()
    }

    pub fn line(&self) -> Vec<u8> {
        let unset = self.unset.iter().flat_map(|name| ["-u".into(), name.into()]);
        let changes: Vec<_> = unset.chain(self.env.iter().map(assignment)).collect();
        let env = changes.first().map(|_| OsString::from("env"));
        join(env.iter().chain(&changes).chain(&self.words))
    }
}

/// `NAME=value`.
pub fn assignment((name, value): &Assignment) -> OsString {
    [name.as_os_str(), value].join("=".as_ref())
}

/// The words, quoted where they need it.
pub fn join(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
    let quote = |word: &[u8]| {
        // Common in options, and safe, but shlex would quote them.
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"=,-_./:".contains(byte);
        if !word.is_empty() && word.iter().all(is_plain) {
            return word.to_vec();
        }
        shlex::bytes::try_quote(word).expect("a process's arguments hold no NUL").into_owned()
    };
    words.into_iter().map(|word| quote(word.as_ref().as_bytes())).collect::<Vec<_>>().join(&b' ')
}
