//! Saving and loading, against the files that NumPy wrote in `tests/data/npy`.

mod round_trip;

use std::error::Error;
use std::fmt::Debug;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use oneside::ndarray::Array;
use oneside::npy::{NpyElement, NpyType};
use oneside::testing::Launch;
use oneside::{ArrayLayout, Complex, Distribution, ErrorKind, World};
use oneside_test_kit::{SHM, TCP, can_run};
use rustix::process::{Resource, Rlimit, setrlimit};

use self::round_trip::{between_distributions, shared_folder};

type CaseResult = Result<(), Box<dyn Error>>;

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct StoredParticle {
    place: [f32; 3],
    number: u32,
}

impl NpyElement for StoredParticle {
    fn npy_type() -> NpyType {
        NpyType::record([("place", <[f32; 3]>::npy_type()), ("numéro", u32::npy_type())])
    }
}

fn numpy(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/npy/{name}.npy"))
}

/// A file of version 1, as its header without spaces or closing commas, and its data.
fn parts(path: &Path) -> (String, Vec<u8>) {
    let bytes = fs::read(path).unwrap();
    let (header, data) = bytes.split_at(10 + usize::from(u16::from_le_bytes([bytes[8], bytes[9]])));
    assert!(header.starts_with(b"\x93NUMPY\x01\x00") && header.len() % 16 == 0);
    (
        String::from_utf8_lossy(&header[10..]).replace(' ', "").replace(",)", ")").replace(",}", "}"),
        data.into(),
    )
}

/// Loads `path`, which has these `elements`, and saves them as `copy`.
fn load<T: NpyElement + PartialEq + Debug>(
    world: &World,
    path: &Path,
    elements: &[T],
    copy: &Path,
) -> CaseResult {
    let cyclic = Distribution::cyclic(elements.len(), world.npes());
    let (vector, mut found) = (world.alloc::<T>(cyclic.part_len())?, vec![T::zeroed(); elements.len()]);
    vector.global(cyclic)?.load(world, path)?;
    vector.global(cyclic)?.get(0, &mut found)?;
    assert_eq!(found, elements, "{path:?}");
    Ok(vector.global(cyclic)?.save(world, copy)?)
}

fn what_numpy_wrote(world: &World) -> CaseResult {
    let (folder, _keep) = shared_folder(world);
    let (copy, halves) = (folder.join("copy.npy"), std::array::from_fn::<_, 11, _>(|nth| nth as f64 / 2.0));
    for name in ["f64-v1", "f64-v2", "f64-v3", "f64-big"] {
        load(world, &numpy(name), &halves, &copy)?;
        assert_eq!(parts(&copy), parts(&numpy("f64-v1")));
    }
    if world.pe() == 0 {
        fs::write(folder.join("python2"), edited("(11,), ", "(11L,),"))?;
    }
    load(world, &folder.join("python2"), &halves, &copy)?;
    load(world, &numpy("c64-big"), &halves.map(|half| Complex::new(half as f32, -2.0 * half as f32)), &copy)?;
    let particles = halves.map(|half| StoredParticle {
        place: [0.0, 1.0, 2.0].map(|x| x + half as f32),
        number: (2.0 * half) as u32,
    });
    load(world, &numpy("records"), &particles, &copy)?;
    load(world, &copy, &particles, &copy)?;

    let cube = Array::from_shape_vec([5, 4, 3], (0..60i16).collect())?;
    let planes: &[[[i16; 3]; 4]] = bytemuck::cast_slice(cube.as_slice().unwrap());
    for name in ["i16-cube", "i16-cube-fortran-big"] {
        load(world, &numpy(name), planes, &copy)?;
        assert_eq!(parts(&copy), parts(&numpy("i16-cube")));

        let array = world.array::<i16, 3>(ArrayLayout::new([5, 4, 3]).halo(1))?;
        array.load(world, numpy(name))?;
        assert_eq!(array.get([0..5, 0..4, 0..3])?, cube);
        array.save(world, &copy)?;
        assert_eq!(parts(&copy), parts(&numpy("i16-cube")));

        let rows = world.array::<[i16; 3], 2>([5, 4])?;
        rows.load(world, numpy(name))?;
        assert_eq!(rows.get([0..5, 0..4])?.as_slice(), Some(planes.as_flattened()));
    }
    world.barrier();
    Ok(())
}

/// NumPy's file of halves, with `new` for the `old` text of its header.
fn edited(old: &str, new: &str) -> Vec<u8> {
    let mut bytes = fs::read(numpy("f64-v1")).unwrap();
    let at = bytes.windows(old.len()).position(|text| text == old.as_bytes()).unwrap();
    bytes[at..][..new.len()].copy_from_slice(new.as_bytes());
    bytes
}

/// A file whose header has this `descr`, of any length.
fn described(descr: &str) -> Vec<u8> {
    let text = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': (11,)}}\n");
    [b"\x93NUMPY\x02\x00", &(text.len() as u32).to_le_bytes()[..], text.as_bytes()].concat()
}

#[track_caller]
fn refused(outcome: oneside::Result<()>, expected: &str) {
    let error = outcome.unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::File { .. }) && error.to_string().contains(expected),
        "{error}"
    );
}

fn bad_files(world: &World) -> CaseResult {
    let ((folder, _keep), blocks) = (shared_folder(world), Distribution::block(11, world.npes()));
    let (vector, good) = (world.alloc::<f64>(blocks.part_len())?, fs::read(numpy("f64-v1"))?);
    let (array, path) = (vector.global(blocks)?, folder.join("bad.npy"));
    for (bytes, expected) in [
        (edited("<f8", "<i8"), "wrong type: '<i8', where the array of f64 has '<f8'"),
        (edited("<f8", "<f4"), "wrong type"),
        (edited("'<f8'", "'|O' "), "wrong type"),
        (edited("(11,)", "(10,)"), "wrong length: its shape is (10,), and the array's is (11,)"),
        (edited("(11,), ", "(11,1),"), "wrong length"),
        (edited("(11,)", "(-1,)"), "makes no sense"),
        (edited("'shape'", "'shapes"), "makes no sense"),
        (edited("(11,)", "(99999999999, 99999999999)}"), "impossibly large"),
        (edited("(11,)", &"(".repeat(40)), "nested too deeply"),
        (described(&format!("[('a', '<f8', ({}))]", "1,".repeat(100_000))), "too many axes"),
        (described(&format!(r"['\N{{'}}', {}]", "(".repeat(40))), "makes no sense"),
        (edited("(11,)", "(0xffffffffffffffff, 2)}"), "makes no sense"),
        (edited("(11,)", "(1+1+1, 9000000000000000000)}"), "makes no sense"),
        (edited("Y\x01", "Y\x04"), "unknown version 4.0"),
        (edited("Y\x01", "Y\x02"), "too short"),
        (good[..good.len() - 1].into(), "too short: it has 87 of the 88 bytes"),
        (good[..70].into(), "too short"),
        (good[..7].into(), "too short"),
        (Vec::new(), "too short"),
        (b"0.0,0.5,1.0\n".into(), "not a .npy file"),
        (b"PK\x03\x04".into(), ".npz"),
    ] {
        if world.pe() == 0 {
            fs::write(&path, bytes)?;
        }
        refused(array.load(world, &path), expected);
    }
    refused(array.load(world, folder.join("none")), "No such file");
    refused(array.load(world, &folder), "not a regular file");
    assert!(vector.to_vec(world.pe(), ..)?.iter().all(|&value| value == 0.0));
    Ok(())
}

fn failed_saves(world: &World) -> CaseResult {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(transparent)]
    struct Misdescribed(u64);
    impl NpyElement for Misdescribed {
        fn npy_type() -> NpyType {
            u32::npy_type()
        }
    }
    let ((folder, _keep), npes) = (shared_folder(world), world.npes());
    let (vector, odd) = (world.alloc::<u64>(4)?, world.alloc::<Misdescribed>(1)?);
    let (array, path, link) =
        (vector.global(Distribution::block(4, 1))?, folder.join("old"), folder.join("link"));
    if world.pe() == 0 {
        fs::write(&path, "old")?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o640))?;
        std::os::unix::fs::symlink("old", &link)?;
    }
    refused(array.save(world, folder.join("none/new")), "No such file");
    refused(array.save(world, &folder), "not a regular file");
    refused(odd.global(Distribution::block(1, 1))?.save(world, &path), "8 bytes where its `npy_type` has 4");
    // It fails only once the others have written.
    refused(vector.global(Distribution::block(4 * npes + 4, npes + 1))?.save(world, &path), "out of range");
    assert_eq!((fs::read(&path)?, fs::read_dir(&folder)?.count()), (b"old".into(), 2));

    array.save(world, &link)?;
    assert_eq!(
        (oneside::npy::shape(&path)?, fs::metadata(&path)?.permissions().mode() & 0o777),
        (vec![4], 0o640)
    );
    world.barrier();
    // A link may lead to a file that is not there yet.
    if world.pe() == 0 {
        fs::remove_file(&path)?;
    }
    array.save(world, &link)?;
    assert_eq!((oneside::npy::shape(&path)?, link.is_symlink()), (vec![4], true));
    world.barrier();
    Ok(())
}

#[test]
fn saves_and_loads() {
    for (pes, settings) in [
        (1, SHM),
        (7, SHM),
        (3, &[("SHMEM_CHAOS", "1")]),
        (2, &[("SHMEM_CHECK", "1")]),
        (3, &[("SHMEM_RACES", "1")]),
        (3, TCP),
    ] {
        if can_run(settings) {
            Launch::new(pes).env("SHMEM_SYMMETRIC_SIZE", "32M").envs(settings).run(|world| {
                [between_distributions, what_numpy_wrote, bad_files, failed_saves]
                    .iter()
                    .try_for_each(|case| case(world))
            });
        }
    }
}

/// Each PE's stretch is several chunks, which end in the middle of rows.
#[test]
fn a_large_array_comes_back() {
    Launch::new(2).env("SHMEM_SYMMETRIC_SIZE", "32M").run(|world| -> CaseResult {
        let (folder, _keep) = shared_folder(world);
        let (mut old, new) = (world.array::<[u32; 500], 2>([67, 71])?, world.array::<u32, 3>([67, 71, 500])?);
        let [top, left] = old.local_block().map(|range| range.start);
        let value = |row, column| (100 * row + column) as u32;
        old.exclusive(world, |_, mut mine| {
            mine.indexed_iter_mut()
                .for_each(|((row, column), cell)| cell[499] = value(top + row, left + column));
        });
        old.save(world, folder.join("large"))?;
        new.load(world, folder.join("large"))?;
        assert!(
            new.get([0..67, 0..71, 499..500])?
                .indexed_iter()
                .all(|((row, column, _), &last)| last == value(row, column))
        );
        Ok(())
    });
}

#[test]
fn a_pe_that_cannot_write_fails_them_all() {
    Launch::new(3).env("SHMEM_SYMMETRIC_SIZE", "4M").run(|world| -> CaseResult {
        let ((folder, _keep), vector) = (shared_folder(world), world.alloc::<u8>(1000)?);
        let (array, path) = (vector.global(Distribution::block(3000, 3))?, folder.join("kept"));
        array.save(world, &path)?;
        let old = fs::read(&path)?;
        vector.write(world.pe(), 0, 1)?;
        let limit = rustix::process::getrlimit(Resource::Nofile);
        if world.pe() == 2 {
            setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit })?;
        }
        let outcome = array.save(world, &path);
        setrlimit(Resource::Nofile, limit)?;
        assert!(outcome.as_ref().is_err_and(|error| error.to_string().contains("(on PE 2)")));
        refused(outcome, "Too many open files");
        assert_eq!((fs::read(&path)?, fs::read_dir(&folder)?.count()), (old, 1));
        world.barrier();
        Ok(())
    });
}
