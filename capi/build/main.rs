//! Stamps the exported functions and the headers and the manual from one table, and builds the `long double` shim.
//!
//! The table is `types`, `constants`, and the rows of `families`, `extensions`, `vendors` and `fortran`. `OUT_DIR`
//! receives `symbols.rs`, `constants.rs`, `include/` and `man3/`.

mod constants;
mod extensions;
mod families;
mod fortran;
mod function;
mod generics;
mod headers;
mod manual;
mod symbols;
mod types;
mod vendors;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use function::Family;

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=shim");
    assert_eq!(
        env::var("CARGO_CFG_TARGET_POINTER_WIDTH").as_deref(),
        Ok("64"),
        "the type table is for targets whose long and pointers have 64 bits"
    );

    let out: PathBuf = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR").into();
    let include = out.join("include");
    let rows: Vec<_> =
        [families::all(), extensions::all(), vendors::all(), fortran::rows()].into_iter().flatten().collect();
    let functions: Vec<_> = rows.iter().flat_map(Family::prototypes).flatten().collect();

    write(&out.join("symbols.rs"), &symbols::source(&functions))?;
    write(&out.join("constants.rs"), &constants::rust())?;
    for (name, text) in headers::all(&functions).into_iter().chain(fortran::includes()) {
        write(&include.join(name), &text)?;
    }
    write_manual(&out.join("man3"), &rows)?;
    cc::Build::new().file("shim/longdouble.c").include(include).compile("oneside_shim");
    Ok(())
}

fn write_manual(folder: &Path, rows: &[Family]) -> io::Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    let pages = manual::pages(rows);
    pages.iter().try_for_each(|page| write(&folder.join(format!("{}.3", page.name)), &page.roff()))?;
    let link =
        |(name, page)| std::os::unix::fs::symlink(format!("{page}.3"), folder.join(format!("{name}.3")));
    manual::links(&pages).into_iter().try_for_each(link)
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}
