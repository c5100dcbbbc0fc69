//! `oshcc`, `oshc++` and `oshfort`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::{fail, have, one_pe, program, staged, succeed};

fn wrapper(name: &str) -> Command {
    let mut command = Command::new(staged("bin").join(name));
    for setting in ["SHMEM_CC", "SHMEM_CXX", "OSHMEM_CC", "OSHMEM_CXX"] {
        command.env_remove(setting);
    }
    command
}

/// The arguments that `oshcc` gives to the compiler.
fn passed(args: &[&str]) -> Vec<String> {
    let printed = succeed(wrapper("oshcc").env("SHMEM_CC", r"printf %s\n").args(args));
    printed.lines().map(str::to_owned).collect()
}

#[test]
fn link_flags_are_added_only_when_linking() {
    let links = |args: &[&str]| passed(args).contains(&"-lshmem".to_owned());
    for args in [&["a.c"][..], &["-xc", "-"], &["-lapp"], &["-MD", "a.c"], &["a.o", "-Xlinker", "-E"]] {
        assert!(links(args), "{args:?}");
    }
    for stop in ["-c", "-E", "-S", "-M", "-MM", "-fsyntax-only", "--version"] {
        assert!(!links(&[stop, "a.c"]), "{stop}");
    }
    for args in [&[][..], &["-v"], &["-o", "a", "-I", "dir"], &["precompiled.h"]] {
        assert!(!links(args), "{args:?}");
    }
}

#[test]
fn arguments_arrive_unchanged_and_in_order() {
    let args = ["-DGREETING=\"it's $HOME\"", "my file.c", "", "*", "-o", "--showme"];
    assert_eq!(passed(&args)[1..=args.len()], args);
}

#[test]
fn showme_prints_what_a_shell_reads_back() {
    let args = ["-DGREETING=\"it's $HOME\"", "my file.c"];
    let line = succeed(wrapper("oshcc").arg("--showme").args(args));
    let words = succeed(Command::new("sh").arg("-c").arg(format!(r"printf '%s\n' {line}")));
    assert_eq!(words, format!("cc\n{}\n", passed(&args).join("\n")));

    let compile = succeed(wrapper("oshcc").arg("--showme:compile"));
    assert!(compile.starts_with("-fno-plt ") && compile.contains("/include") && !compile.contains("-lshmem"));
    let link = succeed(wrapper("oshcc").arg("--showme:link"));
    assert!(link.contains("-rpath") && link.ends_with(" -lshmem -lm\n") && !link.contains("/include"));
    assert!(fail(wrapper("oshcc").arg("--showme:lnik")).contains("--showme:link"));
}

#[test]
fn settings_choose_the_compiler() {
    let chosen = |name: &str, settings: &[(&str, &str)]| {
        let line = succeed(wrapper(name).envs(settings.iter().copied()).arg("--showme"));
        line.split_once(" -fno-plt").unwrap().0.to_owned()
    };
    assert_eq!(chosen("oshcc", &[("SHMEM_CXX", "a")]), "cc");
    assert_eq!(chosen("oshcc", &[("OSHMEM_CC", "a")]), "a");
    assert_eq!(chosen("oshcc", &[("OSHMEM_CC", "a"), ("SHMEM_CC", "ccache b")]), "ccache b");
    for name in ["oshc++", "oshCC", "oshcxx"] {
        assert_eq!(chosen(name, &[("SHMEM_CC", "a")]), "c++");
        assert_eq!(chosen(name, &[("OSHMEM_CXX", "a")]), "a");
        assert_eq!(chosen(name, &[("OSHMEM_CXX", "a"), ("SHMEM_CXX", "b")]), "b");
    }
    for name in ["oshfort", "oshf90", "oshf77"] {
        let line = succeed(wrapper(name).envs([("SHMEM_CC", "a"), ("SHMEM_FC", "other-fc")]).arg("--showme"));
        assert!(line.starts_with("other-fc -I") && line.contains("-lshmem"), "{line}");
    }
    let complaint = fail(wrapper("oshcc").env("SHMEM_CC", "no-such-cc").arg("a.c"));
    assert!(complaint.contains("no-such-cc") && complaint.contains("SHMEM_CC"), "{complaint}");
}

#[test]
fn compiling_then_linking_draws_no_warning() {
    let dir = tempfile::tempdir().unwrap();
    for (name, setting, compiler, language) in [
        ("oshcc", "SHMEM_CC", "gcc", "-xc"),
        ("oshcc", "SHMEM_CC", "clang", "-xc"),
        ("oshc++", "SHMEM_CXX", "g++", "-xc++"),
        ("oshc++", "SHMEM_CXX", "clang++", "-xc++"),
    ] {
        if have(compiler) {
            let mut steps = [wrapper(name), wrapper(name)];
            steps[0].args(["-c", language]).arg(program("hello.c"));
            steps[1].arg("hello.o");
            for step in &mut steps {
                succeed(step.current_dir(&dir).env(setting, compiler).arg("-Werror"));
            }
            assert_eq!(succeed(&mut one_pe(&dir.path().join("a.out"))), "PE 0: 7 1\n");
        }
    }
}

#[test]
fn static_options_leave_out_the_shared_library() {
    let dir = tempfile::tempdir().unwrap();
    for (option, needs_libc) in [("--static-shmem", true), ("-static", false)] {
        succeed(wrapper("oshcc").current_dir(&dir).arg(option).arg(program("hello.c")));
        let dynamic = succeed(Command::new("readelf").current_dir(&dir).args(["-d", "a.out"]));
        assert!(!dynamic.contains("libshmem") && dynamic.contains("libc.so") == needs_libc, "{dynamic}");
        assert_eq!(succeed(&mut one_pe(&dir.path().join("a.out"))), "PE 0: 7 1\n");
    }
}

#[test]
fn a_moved_installation_works_through_a_link() {
    let dir = tempfile::tempdir().unwrap();
    let moved = dir.path().join("new place, elsewhere");
    fs::create_dir(&moved).unwrap();
    succeed(Command::new("cp").arg("-a").args(["bin", "include", "lib"].map(staged)).arg(&moved));
    symlink(moved.join("bin/oshcc"), dir.path().join("mycc")).unwrap();

    succeed(Command::new(dir.path().join("mycc")).current_dir(&dir).arg(program("hello.c")));
    let dynamic = succeed(Command::new("readelf").current_dir(&dir).args(["-d", "a.out"]));
    assert!(dynamic.contains("new place, elsewhere/lib]"), "{dynamic}");
    assert_eq!(succeed(&mut one_pe(&dir.path().join("a.out"))), "PE 0: 7 1\n");
}
