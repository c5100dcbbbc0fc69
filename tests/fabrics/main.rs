//! The library on libfabric's real verbs and efa providers. `make test-fabrics` runs it; see `docs/testing.md`.

#[path = "../support/mod.rs"]
mod support;

mod aarch64;
mod check;
mod faults;
mod machine;
mod matrix;
mod pages;
mod programs;
mod rails;
mod rigs;
