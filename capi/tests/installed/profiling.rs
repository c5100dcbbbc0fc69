//! A tool that defines some routines sees the program's calls to them, however it is linked.

use std::process::Command;

use crate::support::{C11, CXX11, available, compiler, one_pe, program, staged, succeed};

const TRACE: &str = "_my_pe\nshmem_long_p\nshmem_longdouble_p\nshmem_signal_add\nshmem_barrier_all\n\
                     shmem_wait_until\nshmem_sync\nPE 0: 7 1\n";

#[test]
fn a_tool_compiles_with_the_exact_prototypes() {
    for dialect in available(&[C11, CXX11]) {
        succeed(compiler(dialect).arg("-fsyntax-only").arg(program("tool.c")));
    }
}

#[test]
fn a_linked_tool_interposes() {
    let dir = tempfile::tempdir().unwrap();
    let app = dir.path().join("app");
    for linkage in [None, Some("--static-shmem"), Some("-static")] {
        let sources = [program("hello.c"), program("tool.c")];
        succeed(Command::new(staged("bin/oshcc")).args(linkage).args(sources).arg("-o").arg(&app));
        assert_eq!(succeed(&mut one_pe(&app)), TRACE, "{linkage:?}");
    }
}

#[test]
fn a_preloaded_tool_interposes() {
    let dir = tempfile::tempdir().unwrap();
    let (app, tool) = (dir.path().join("app"), dir.path().join("tool.so"));
    let oshcc = || Command::new(staged("bin/oshcc"));
    succeed(oshcc().arg(program("hello.c")).arg("-o").arg(&app));
    succeed(oshcc().args(["-shared", "-fPIC"]).arg(program("tool.c")).arg("-o").arg(&tool));
    let preload = format!("LD_PRELOAD={}", tool.display());
    assert_eq!(succeed(one_pe("env".as_ref()).arg(preload).arg(&app)), TRACE);
}
