//! Stamps the exported functions and the C headers from one table, and builds the `long double` shim.
//!
//! The table is `types`, `families` and `constants`. `OUT_DIR` receives `symbols.rs`, `constants.rs` and
//! `include/`.

mod constants;
mod extensions;
mod families;
mod function;
mod generics;
mod headers;
mod symbols;
mod types;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use function::{Family, Function};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=shim");
    assert_eq!(
        env::var("CARGO_CFG_TARGET_POINTER_WIDTH").as_deref(),
        Ok("64"),
        "the type table is for targets whose long and pointers have 64 bits"
    );

    let out: PathBuf = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR").into();
    let include = out.join("include");
    let functions: Vec<Function> =
        families::all().iter().chain(&extensions::all()).flat_map(Family::functions).collect();

    write(&out.join("symbols.rs"), &symbols::source(&functions))?;
    write(&out.join("constants.rs"), &constants::rust())?;
    for (name, text) in headers::all(&functions) {
        write(&include.join(name), &text)?;
    }
    cc::Build::new().file("shim/longdouble.c").include(include).compile("oneside_shim");
    Ok(())
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}
