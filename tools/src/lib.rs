//! The tools of Oneside. Each plugs into the runtime as a [`Tool`], and nothing below names one. The API is not
//! stable: programs use the crate `oneside`, or C.

mod chaos;
mod check;
mod handlers;
mod profile;
mod races;
pub mod selftest;
mod sites;
mod tsan;

use oneside_runtime::Tool;

pub use self::check::overlook_harness;
pub use self::profile::{print_summary, report_from_files, set_profiling};
pub use self::races::{RaceInterface, race_interface};

/// Every tool that a setting can ask for. Weak delivery is next to the transports, beneath what is counted.
pub static ALL: &[&dyn Tool] =
    &[&chaos::ChaosTool, &check::CheckTool, &races::RaceTool, &profile::ProfileTool, &tsan::TsanTool];
