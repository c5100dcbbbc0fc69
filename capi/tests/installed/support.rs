//! The staged installation, the standard's names, and ways to run commands.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

pub use oneside_test_kit::have_program as have;

pub const STRICT: [&str; 4] = ["-Wall", "-Wextra", "-pedantic", "-Werror"];

/// Compiler, language and standard.
pub type CompilerMode = [&'static str; 3];

pub const C89: [CompilerMode; 2] = [["gcc", "-xc", "-std=c89"], ["clang", "-xc", "-std=c89"]];
pub const CXX98: [CompilerMode; 2] = [["g++", "-xc++", "-std=c++98"], ["clang++", "-xc++", "-std=c++98"]];
pub const C99: [CompilerMode; 2] = [["gcc", "-xc", "-std=c99"], ["clang", "-xc", "-std=c99"]];
pub const C11: [CompilerMode; 2] = [["gcc", "-xc", "-std=c11"], ["clang", "-xc", "-std=c11"]];
pub const C17: [CompilerMode; 2] = [["gcc", "-xc", "-std=c17"], ["clang", "-xc", "-std=c17"]];
pub const CXX11: [CompilerMode; 2] = [["g++", "-xc++", "-std=c++11"], ["clang++", "-xc++", "-std=c++11"]];
pub const CXX17: [CompilerMode; 2] = [["g++", "-xc++", "-std=c++17"], ["clang++", "-xc++", "-std=c++17"]];

/// Those of the dialects whose compiler is installed.
pub fn available(groups: &[[CompilerMode; 2]]) -> Vec<CompilerMode> {
    groups.iter().flatten().copied().filter(|dialect| have(dialect[0])).collect()
}

/// Runs `make install` with these settings, while no other test does.
pub fn install(settings: &[String]) {
    let lock = File::create(target().join("stage.lock")).unwrap();
    lock.lock().unwrap();
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    succeed(Command::new("make").current_dir(top).arg("install").args(settings));
}

fn target() -> &'static Path {
    Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap()
}

/// A path inside the staged installation.
pub fn staged(path: &str) -> PathBuf {
    static STAGE: LazyLock<PathBuf> = LazyLock::new(|| {
        let stage = target().join("stage");
        install(&[format!("PREFIX={}", stage.display())]);
        stage.canonicalize().unwrap()
    });
    STAGE.join(path)
}

pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(name)
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    stdout
}

/// Runs a command that must fail, and returns its standard error.
#[track_caller]
pub fn fail(command: &mut Command) -> String {
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output().unwrap();
    assert!(!output.status.success(), "{command:?} succeeded");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// A command that runs a program as a job of one PE, with a deadline and no help in finding libraries.
pub fn one_pe(executable: &Path) -> Command {
    let mut command = Command::new("timeout");
    command.args(["-k", "5", "60"]).arg(executable).env_remove("LD_LIBRARY_PATH");
    command
}

/// A command that compiles against the staged headers, and takes any warning for an error.
pub fn compiler(dialect: CompilerMode) -> Command {
    let mut command = Command::new(dialect[0]);
    command.args(&dialect[1..]).args(STRICT).arg("-I").arg(staged("include"));
    command
}

pub fn source(text: &str) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

/// The names in one section of `names.txt`.
pub fn standard(kind: &str) -> BTreeSet<String> {
    let (_, rest) = include_str!("../names.txt").split_once(&format!("[{kind}]")).unwrap();
    rest.split_whitespace().take_while(|word| !word.starts_with('[')).flat_map(expand).collect()
}

fn expand(pattern: &str) -> Vec<String> {
    let Some((head, rest)) = pattern.split_once('{') else { return vec![pattern.to_owned()] };
    let (choices, tail) = rest.split_once('}').unwrap();
    choices.split(',').flat_map(|choice| expand(&format!("{head}{choice}{tail}"))).collect()
}
