//! Both ends of starting a job: the launcher behind `oshrun`, and a PE's talk with any launcher.

pub mod bootstrap;
pub mod launcher;
pub mod profile;

mod descriptor;
mod pmi_line;
mod tether;
