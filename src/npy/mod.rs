//! Arrays in NumPy's `.npy` files. See [`Global::save`] and [`Global::load`].
//!
//! Each PE reads or writes one stretch of the file, whatever the distribution, so all of them need to see the same
//! file system. They go through the same steps, and after each they learn whether any has failed.

mod element;
mod file;

use std::any::type_name;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::Hash;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use oneside_runtime::{Error, ErrorKind, Result, hooks};

pub use self::element::{NpyElement, NpyType};
use self::file::NpySource;
use crate::caller::AtCaller;
use crate::{Global, GlobalReader, World, op};

/// A PE moves about so many bytes at a time.
const CHUNK: usize = 4 << 20;
/// The kernel follows no more symbolic links in a row.
const MOST_LINKS: usize = 40;

/// The shape of the array in a file, which tells what to allocate before a load. Local.
#[track_caller]
pub fn shape(path: impl AsRef<Path>) -> Result<Vec<usize>> {
    let path = path.as_ref();
    NpySource::open(path).map(|source| source.shape).map_err(|problem| file_error(path, problem)).at_caller()
}

fn file_error(path: &Path, problem: String) -> Error {
    ErrorKind::File { path: path.to_owned(), problem }.into()
}

/// One collective save or load, of an array of some `shape`.
pub(crate) struct FileCall<'a> {
    world: &'a World,
    call: &'static str,
    path: &'a Path,
    shape: &'a [usize],
}

impl<'a> FileCall<'a> {
    /// A barrier that no PE passes unless all name the same `array` and path.
    #[track_caller]
    pub fn begin<T>(
        world: &'a World,
        call: &'static str,
        path: &'a Path,
        shape: &'a [usize],
        array: impl Hash,
    ) -> Self {
        let _about = hooks::about(|| format!("{path:?}, shape {shape:?} of {}", type_name::<T>()));
        world.agree(call, (path, shape, array));
        Self { world, call, path, shape }
    }

    /// This PE's outcome if all have succeeded, and else the problem of the first that has not. Collective.
    fn settle<R>(&self, outcome: std::result::Result<R, String>) -> Result<R> {
        let (world, own) = (self.world, self.world.pe());
        let [first, first_fine] = hooks::during(
            || self.call,
            || world.reduce(if outcome.is_ok() { [usize::MAX, own] } else { [own, usize::MAX] }, op::Min),
        );
        let problem = match outcome {
            Ok(output) if first == usize::MAX => return Ok(output),
            Err(problem) if own == first => problem,
            _ => String::new(),
        };
        let problem = String::from_utf8_lossy(&world.collect(problem.as_bytes())).into_owned();
        let place = if first_fine < first { format!(" (on PE {first})") } else { String::new() };
        Err(file_error(self.path, problem + &place))
    }

    /// This PE's stretch of the file, in chunks.
    fn chunks<T>(&self) -> impl Iterator<Item = Range<usize>> {
        let len = if size_of::<T>() == 0 { 0 } else { self.shape.iter().product() };
        let bound = |pe| (len as u128 * pe as u128 / self.world.npes() as u128) as usize;
        let (end, step) = (bound(self.world.pe() + 1), CHUNK.div_ceil(size_of::<T>().max(1)));
        (bound(self.world.pe())..end).step_by(step).map(move |first| first..end.min(first + step))
    }

    /// Creates the file that is to replace the old one, beside it, and gives the paths of both.
    fn create(&self, header: &[u8]) -> io::Result<[PathBuf; 2]> {
        // Through a link, it is the target that is replaced, or made.
        let follow = |link: &PathBuf| Some(link.with_file_name(fs::read_link(link).ok()?));
        let links = std::iter::successors(Some(self.path.to_owned()), follow).take(MOST_LINKS + 1);
        let target = fs::canonicalize(self.path).unwrap_or_else(|_| links.last().unwrap_or_default());
        let old = fs::metadata(&target).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        } else if old.is_some() {
            // A rename would replace even a file that is protected.
            File::options().write(true).open(&target)?;
        }
        let name = format!(".oneside-{:016x}.partial", u64::from_ne_bytes(oneside_transports::random()?));
        let partial = target.with_file_name(name);
        let file = File::create_new(&partial)?;
        let begun = old.map_or(Ok(()), |old| file.set_permissions(old.permissions()));
        begun.and_then(|()| file.write_all_at(header, 0)).inspect_err(|_| _ = fs::remove_file(&partial))?;
        Ok([partial, target])
    }

    /// Saves the elements, a run of which `get` fills from its index in row-major order.
    pub fn save<T: NpyElement>(self, get: impl Fn(usize, &mut [T]) -> Result<()>) -> Result<()> {
        let unwritable = |cause| format!("cannot be written: {cause}");
        let header = self.settle(file::header::<T>(self.shape))?;
        let paths = (self.world.pe() == 0).then(|| self.create(&header)).transpose();
        let paths = self.settle(paths.map_err(unwritable))?;
        let partial =
            self.world.collect(paths.as_ref().map_or(&[][..], |paths| paths[0].as_os_str().as_bytes()));
        let write = || {
            let file = File::options()
                .write(true)
                .open(OsStr::from_bytes(&partial))
                .map_err(|cause| unwritable(cause) + "; give a folder that all PEs share")?;
            let mut elements = Vec::new();
            for chunk in self.chunks::<T>() {
                elements.resize(chunk.len(), T::zeroed());
                get(chunk.start, &mut elements)
                    .map_err(|error| format!("was not saved, as {}", error.kind()))?;
                let at = header.len() + chunk.start * size_of::<T>();
                file.write_all_at(bytemuck::cast_slice(&elements), at as u64).map_err(unwritable)?;
            }
            // A full disk may show only now, and a crash after the rename must find the data.
            file.sync_data().map_err(unwritable)
        };
        let saved = self.settle(write()).and_then(|()| {
            let renamed = paths.as_ref().map_or(Ok(()), |[partial, target]| fs::rename(partial, target));
            self.settle(renamed.map_err(unwritable))
        });
        if saved.is_err() {
            paths.inspect(|[partial, _]| _ = fs::remove_file(partial));
            self.world.sync_tagged(self.call, "removed");
        }
        saved
    }

    /// Loads the elements. `put` is given runs of them with the index of the first, and whether that counts in
    /// column-major order.
    pub fn load<T: NpyElement>(self, put: impl Fn(usize, &[T], bool) -> Result<()>) -> Result<()> {
        let reader =
            self.settle(NpySource::open(self.path).and_then(|source| source.elements::<T>(self.shape)))?;
        let mut elements = Vec::new();
        let loaded = self.chunks::<T>().try_for_each(|chunk| {
            elements.resize(chunk.len(), T::zeroed());
            reader.read(chunk.start, &mut elements).map_err(|cause| format!("cannot be read: {cause}"))?;
            let done = put(chunk.start, &elements, reader.source.is_fortran);
            done.map_err(|error| format!("was not loaded, as {}", error.kind()))
        });
        self.world.agree(self.call, "end");
        self.settle(loaded)
    }
}

impl<T: NpyElement> Global<'_, T> {
    /// Writes the array to one `.npy` file, in the order of its indices, from all PEs at once. Collective, with a
    /// barrier at each end. If it fails, every PE gets the error, and an old file at `path` is as it was.
    ///
    /// ```
    /// # use oneside::Distribution;
    /// # oneside::run(|world| -> Result<(), Box<dyn std::error::Error>> {
    /// # let id = world.broadcast(0, std::process::id());
    /// # let path = std::env::temp_dir().join(format!("oneside-{id}.npy"));
    /// let (blocks, cyclic) = (Distribution::block(9, world.npes()), Distribution::cyclic(9, world.npes()));
    /// let (old, new) = (world.alloc::<f64>(blocks.part_len())?, world.alloc::<f64>(cyclic.part_len())?);
    /// old.global(blocks)?.atomic(7).store(2.5)?;
    /// old.global(blocks)?.save(world, &path)?;
    /// new.global(cyclic)?.load(world, &path)?;
    /// assert_eq!(new.global(cyclic)?.read(7)?, 2.5);
    /// # if world.pe() == 0 { std::fs::remove_file(path)?; }
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn save(&self, world: &World, path: impl AsRef<Path>) -> Result<()> {
        let (shape, array) = ([self.len()], (self.vector.number, self.distribution.key()));
        let call = FileCall::begin::<T>(world, "save", path.as_ref(), &shape, array);
        call.save(|first, elements| self.get(first, elements)).at_caller()
    }

    /// Sets the array to that in a `.npy` file, which [`Global::save`] or NumPy has written, from all PEs at once.
    /// Collective, with a barrier at each end. If the file has another type or length, or is cut short, every PE gets
    /// the error, and the array is as it was.
    #[track_caller]
    pub fn load(&self, world: &World, path: impl AsRef<Path>) -> Result<()> {
        let (shape, array) = ([self.len()], (self.vector.number, self.distribution.key()));
        let call = FileCall::begin::<T>(world, "load", path.as_ref(), &shape, array);
        call.load(|first, elements, _| self.put(first, elements)).at_caller()
    }
}

impl<T: NpyElement> GlobalReader<'_, T> {
    /// As [`Global::save`]. Collective, with a barrier at each end.
    #[track_caller]
    pub fn save(&self, world: &World, path: impl AsRef<Path>) -> Result<()> {
        self.0.save(world, path)
    }
}
