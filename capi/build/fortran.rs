//! The Fortran interface of OpenSHMEM 1.4: the rows that C does not share, and the include files.
//!
//! The other routines are rows of `families` with a [`Family::fortran`] name.

use crate::constants;
use crate::function::{Family, row};

pub fn rows() -> Vec<Family> {
    const STATUS: &str = "int *errcode, int abort";
    let rows = [
        row!("void shpalloc(address *addr, int length, {STATUS})" => "fortran::shpalloc(call, ARGS)"),
        row!("void shpclmove(address *addr, int length, {STATUS})" => "fortran::shpclmove(call, ARGS)"),
        row!("void shpdeallc(address *addr, {STATUS})" => "fortran::shpdeallc(call, ARGS)"),
        row!("void shmem_set_lock(int *lock)" => "fortran::set_lock(call, ARGS)"),
        row!("int shmem_test_lock(int *lock)" => "fortran::test_lock(call, ARGS)"),
        row!("void shmem_clear_lock(int *lock)" => "fortran::clear_lock(call, ARGS)"),
        row!("void shmem_info_get_name(char *name, hidden_length length)" => "fortran::info_get_name(ARGS)"),
    ];
    rows.into_iter().map(Family::only_in_fortran).collect()
}

/// Each include file's path under `include/`, and its text.
pub fn includes() -> Vec<(String, String)> {
    let plain = include_str!("../include/shmem.fh.in").replace("@CONSTANTS@\n", &constants::fortran());
    let typed = plain.clone() + include_str!("../include/typed.fh.in");
    let extensions = include_str!("../include/shmemx.fh.in").to_owned();
    let files =
        [("", "shmem.fh", plain), ("oneside/typed/", "shmem.fh", typed), ("", "shmemx.fh", extensions)];
    let both_paths = |(folder, name, text): (&str, &str, String)| {
        [(format!("{folder}{name}"), text.clone()), (format!("{folder}mpp/{name}"), text)]
    };
    files.into_iter().flat_map(both_paths).collect()
}
