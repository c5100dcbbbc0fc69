//! The profile's folder: the names of its files, and replacing them.
//!
//! Only files with the names given here are ever touched, and a report holds one run alone.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use oneside_launch::profile::{PAGE, record_name};
use oneside_runtime::{Error, Result};

use super::record::{Record, RecordWriter};
use super::report::{ProfileReport, RecordHeader};
use super::timeline::Timeline;

const DATA: &str = "oneside-profile.json";
const TIMELINE: &str = "oneside-timeline.json";
/// A record's header lies within this many bytes.
const HEADER_ROOM: u64 = 512;

pub struct Folder(PathBuf);

/// A file that gets its name once it is whole.
pub struct Draft {
    pub out: BufWriter<File>,
    path: PathBuf,
    destination: PathBuf,
}

impl Draft {
    pub fn publish(mut self) -> io::Result<()> {
        self.out.flush()?;
        fs::rename(&self.path, &self.destination)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|why| if why.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(why) })
}

fn header_of(path: &Path) -> Option<RecordHeader> {
    let mut start = Vec::new();
    File::open(path).ok()?.take(HEADER_ROOM).read_to_end(&mut start).ok()?;
    RecordHeader::of(&Record::parse(&start))
}

impl Folder {
    /// The folder that `path` names now, wherever the program goes later.
    pub fn new(path: &Path) -> Self {
        Self(std::path::absolute(path).unwrap_or_else(|_| path.into()))
    }

    pub fn refusal(&self, why: io::Error) -> Error {
        let value = format!("{self}, which cannot be used: {why}");
        Error::bad_argument("SHMEM_PROFILE", value, "give a folder that can be written, on a disk with room")
    }

    fn records(&self) -> io::Result<Vec<PathBuf>> {
        let is_record = |entry: &fs::DirEntry| {
            let name = entry.file_name().to_string_lossy().into_owned();
            name.trim_matches(|letter: char| !letter.is_ascii_digit())
                .parse()
                .is_ok_and(|pe| name == record_name(pe))
        };
        Ok(fs::read_dir(&self.0)?.flatten().filter(is_record).map(|entry| entry.path()).collect())
    }

    /// Makes the folder, and removes what an earlier run left in it.
    pub fn clear(&self) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        self.records()?.iter().try_for_each(|path| remove(path))?;
        self.remove_report()
    }

    pub fn remove_report(&self) -> io::Result<()> {
        [PAGE, DATA, TIMELINE].iter().try_for_each(|name| remove(&self.0.join(name)))
    }

    pub fn create_record(&self, pe: usize) -> io::Result<RecordWriter> {
        // This node may have a folder of its own. Truncating a file would crash a job that has it mapped.
        fs::create_dir_all(&self.0)?;
        self.remove_report()?;
        let path = self.0.join(record_name(pe));
        remove(&path)?;
        RecordWriter::new(File::create_new(path)?)
    }

    fn draft(&self, name: &str) -> io::Result<Draft> {
        let path = self.0.join(format!(".{name}.{:x}", u64::from_ne_bytes(oneside_transports::random()?)));
        Ok(Draft { out: BufWriter::new(File::create_new(&path)?), path, destination: self.0.join(name) })
    }

    /// Reports on the latest run that has records here, and returns the summary.
    pub fn report_from_files(&self) -> Result<String> {
        let with_run = |path: PathBuf| Some((header_of(&path)?.run, path));
        let mut found: Vec<(u64, PathBuf)> =
            self.records().into_iter().flatten().filter_map(with_run).collect();
        let Some(latest) = found.iter().map(|&(run, _)| run).max() else {
            let value = format!("{self}, which has no records of this version of Oneside");
            return Err(Error::bad_argument("the folder", value, "give the one that SHMEM_PROFILE named"));
        };
        found.retain(|&(run, _)| run == latest);
        self.write_report(&mut found.into_iter().filter_map(|(_, path)| fs::read(path).ok()))
    }

    /// Reports on the `records` of one run, and returns the summary.
    pub fn write_report(&self, records: &mut dyn Iterator<Item = Vec<u8>>) -> Result<String> {
        self.try_report(records).map_err(|why| self.refusal(why))
    }

    fn try_report(&self, records: &mut dyn Iterator<Item = Vec<u8>>) -> io::Result<String> {
        let (mut report, mut timeline): (ProfileReport, Timeline) = Default::default();
        for record in records.map(|bytes| Record::parse(&bytes)) {
            if let Some(header) = RecordHeader::of(&record) {
                timeline.add(&header, &record, || self.draft(TIMELINE))?;
                report.add(header, &record);
            }
        }
        timeline.publish()?;
        let data = report.to_json().to_string();
        // The page comes last: its presence tells a launcher that the report is whole.
        for (name, text) in [(DATA, format!("{data}\n")), (PAGE, page(&data))] {
            let mut draft = self.draft(name)?;
            draft.out.write_all(text.as_bytes())?;
            draft.publish()?;
        }
        Ok(super::summary::summary(&report, &self.0.join(PAGE)))
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}", self.0)
    }
}

/// The page for `data`. With no `<` left in it, nothing in the data can end its element.
fn page(data: &str) -> String {
    format!(
        include_str!("page.html"),
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        data = data.replace('<', "\\u003c")
    )
}
