//! An array comes back from its file under another distribution.

use std::error::Error;
use std::path::PathBuf;

use oneside::{Distribution, World};

/// A new folder that every PE names, and on PE 0 what removes it.
pub fn shared_folder(world: &World) -> (PathBuf, Option<tempfile::TempDir>) {
    let folder = (world.pe() == 0).then(|| tempfile::tempdir().unwrap());
    let path = world.collect(folder.as_ref().map_or("", |folder| folder.path().to_str().unwrap()).as_bytes());
    (String::from_utf8(path).unwrap().into(), folder)
}

pub fn between_distributions(world: &World) -> Result<(), Box<dyn Error>> {
    let ((folder, _keep), npes) = (shared_folder(world), world.npes());
    let path = folder.join("an array");
    for len in [0, 1, 1000] {
        let (from, to) =
            (Distribution::block_cyclic(len, npes, 3), Distribution::block(len, npes.div_ceil(2)));
        let (mut old, mut new) =
            (world.alloc::<[u32; 2]>(from.part_len())?, world.alloc::<[u32; 2]>(to.part_len())?);
        let fill = |(index, pair): (usize, &mut _)| *pair = [index as u32, 7];
        world.exclusive(&mut old, |world, mine| from.indices(world.pe()).zip(mine).for_each(fill));
        world.frozen(&mut old, |world, _, reader| reader.global(from)?.save(world, &path))?;
        assert_eq!(oneside::npy::shape(&path)?, [len, 2]);
        new.global(to)?.load(world, &path)?;
        world.exclusive(&mut new, |world, mine| {
            assert!(to.indices(world.pe()).zip(mine).all(|(index, pair)| *pair == [index as u32, 7]));
        });
    }
    assert_eq!(std::fs::read_dir(&folder)?.count(), 1);
    world.barrier();
    Ok(())
}
