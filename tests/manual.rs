//! The manual says what the code does.

use std::fs;

/// `BLESS=1 cargo test --test manual` rewrites the table.
#[test]
fn the_table_of_settings_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
    let page = fs::read_to_string(path).unwrap();
    let current =
        format!("{}{}", &page[..page.find("| Variable").unwrap()], oneside::info::settings_manual());
    if std::env::var_os("BLESS").is_some() {
        fs::write(path, current).unwrap();
    } else {
        assert!(page == current, "docs/settings.md is out of date; run `BLESS=1 cargo test --test manual`");
    }
}
