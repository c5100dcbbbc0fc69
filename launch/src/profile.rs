//! What a launcher knows of a profile: enough to see that a job left records and no report.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::launcher::JobSpec;

/// The name of the page in a profile's folder. It is removed at init, and written last.
pub const PAGE: &str = "oneside-profile.html";

/// The name of a PE's record in a profile's folder.
pub fn record_name(pe: usize) -> String {
    format!("oneside-pe-{pe}.record")
}

/// The folder of a profiled job, as it was before the job.
pub struct Watch {
    folder: PathBuf,
    before: Option<SystemTime>,
}

fn stamp(folder: &Path) -> Option<SystemTime> {
    folder.join(record_name(0)).metadata().ok()?.modified().ok()
}

impl Watch {
    /// `None` unless `job` is to be profiled.
    pub fn new(job: &JobSpec) -> Option<Self> {
        const SETTING: &str = "SHMEM_PROFILE";
        let given = job.env.iter().rfind(|(name, _)| name == SETTING);
        let folder = given.map(|(_, value)| value.clone());
        let directory = job.executables.first()?.directory.clone().unwrap_or_default();
        let folder = directory.join(folder.or_else(|| std::env::var_os(SETTING))?);
        Some(Self { before: stamp(&folder), folder })
    }

    /// The folder, if the job has left records there and no page.
    pub fn unreported(self) -> Option<PathBuf> {
        let recorded = stamp(&self.folder).is_some_and(|now| Some(now) != self.before);
        (recorded && !self.folder.join(PAGE).exists()).then_some(self.folder)
    }
}
