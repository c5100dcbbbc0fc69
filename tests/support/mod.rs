//! What the integration tests share: a staged install, C programs built against it, and jobs to run them.

// Each test binary compiles this module and uses a part of it.
#![allow(dead_code, unused_imports)]

mod cache;
mod examples;
mod job;
mod program;
mod rig;
mod stage;
pub mod stand_in;
pub mod suite;
pub mod tools;

pub use examples::example;
pub use job::{Outcome, RunningJob, TestJob, eventually};
pub use oneside_test_kit::{SHM, TCP, Variables};
pub use program::Program;
pub use rig::Rig;
pub use stage::{root, stage, target};
