//! Installing elsewhere, and building without the wrappers.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::support::{have, install, one_pe, program, staged, succeed};

#[test]
fn destdir_is_honoured_and_a_second_install_changes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let settings = [format!("DESTDIR={}", dir.path().display()), "PREFIX=/opt/it's here".to_owned()];
    let stamps = || {
        ["bin/oshcc", "bin/oshc++", "bin/oshrun", "bin/oshinfo", "include/mpp/shmem.h", "lib/libshmem.so"]
            .map(|path| {
                let file = fs::metadata(dir.path().join("opt/it's here").join(path)).expect(path);
                (file.ino(), file.modified().unwrap())
            })
    };
    install(&settings);
    let first = stamps();
    install(&settings);
    assert_eq!(stamps(), first);
}

#[test]
fn pkg_config_builds_a_program() {
    if !have("pkg-config") {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    let script = format!(
        "flags=$(pkg-config --cflags --libs 'oneside = {}') && eval cc '\"$0\"' \"$flags\" -lm",
        env!("CARGO_PKG_VERSION")
    );
    let mut shell = Command::new("sh");
    shell.current_dir(&dir).env("PKG_CONFIG_PATH", staged("lib/pkgconfig"));
    succeed(shell.args(["-c", &script]).arg(program("hello.c")));
    let printed = succeed(one_pe(&dir.path().join("a.out")).env("LD_LIBRARY_PATH", staged("lib")));
    assert_eq!(printed, "PE 0: 7 1\n");
}

#[test]
fn cmake_builds_a_program() {
    if !have("cmake") {
        return;
    }
    let dir = tempfile::tempdir().unwrap();
    fs::copy(program("hello.c"), dir.path().join("hello.c")).unwrap();
    let project = "cmake_minimum_required(VERSION 3.13)
        project(hello C)
        find_package(Oneside 0.1 REQUIRED)
        foreach(library shmem shmem_static)
          add_executable(with_${library} hello.c)
          target_link_libraries(with_${library} Oneside::${library} m)
        endforeach()";
    fs::write(dir.path().join("CMakeLists.txt"), project).unwrap();
    succeed(Command::new("cmake").current_dir(&dir).env("CMAKE_PREFIX_PATH", staged("")).arg("."));
    succeed(Command::new("cmake").current_dir(&dir).args(["--build", "."]));
    for name in ["with_shmem", "with_shmem_static"] {
        assert_eq!(succeed(&mut one_pe(&dir.path().join(name))), "PE 0: 7 1\n");
    }
}

#[test]
fn static_library_links_beside_another_rust_library() {
    let dir = tempfile::tempdir().unwrap();
    let other =
        "#[no_mangle] pub extern \"C\" fn other() -> bool { std::panic::catch_unwind(|| panic!()).is_err() }";
    let caller = "_Bool other(void); __attribute__((constructor)) void first(void) { if (!other()) __builtin_trap(); }";
    fs::write(dir.path().join("other.rs"), other).unwrap();
    fs::write(dir.path().join("caller.c"), caller).unwrap();
    succeed(Command::new("rustc").current_dir(&dir).args(["--crate-type=staticlib", "-Clto", "other.rs"]));
    let mut oshcc = Command::new(staged("bin/oshcc"));
    succeed(oshcc.current_dir(&dir).arg(program("hello.c")).args([
        "caller.c",
        "libother.a",
        "--static-shmem",
    ]));
    assert_eq!(succeed(&mut one_pe(&dir.path().join("a.out"))), "PE 0: 7 1\n");
}
