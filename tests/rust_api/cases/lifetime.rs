//! Allocation and reclamation, in a heap of 32 MiB.

use oneside::{ErrorKind, Result, World};

use super::neighbours;

super::cases![full_heap, blocks_are_reused, an_early_drop_keeps_the_block, empty_vectors];

fn full_heap(world: &World) -> Result<()> {
    for len in [1 << 30, usize::MAX] {
        assert!(matches!(world.alloc::<u64>(len).err().unwrap().kind(), ErrorKind::HeapFull { .. }));
    }
    Ok(())
}

fn blocks_are_reused(world: &World) -> Result<()> {
    for _ in 0..3 {
        let mut vector = world.alloc::<u8>(20 << 20)?;
        world.exclusive(&mut vector, |_, mine| assert_eq!(mine[9], 0));
        // Still in flight when the vector is dropped.
        vector.put(neighbours(world).1, 9, &[1])?;
    }
    Ok(())
}

fn an_early_drop_keeps_the_block(world: &World) -> Result<()> {
    let old = Some(world.alloc::<u64>(8)?).filter(|_| world.pe() == 0);
    let mut new = world.alloc::<u64>(8)?;
    if let Some(old) = &old {
        (0..world.npes()).try_for_each(|pe| old.put(pe, 0, &[7; 8]))?;
    }
    world.exclusive(&mut new, |_, mine| assert_eq!(mine, [0; 8]));
    Ok(())
}

fn empty_vectors(world: &World) -> Result<()> {
    let (mut none, mut units) = (world.alloc::<u64>(0)?, world.alloc::<()>(3)?);
    none.put(0, 0, &[])?;
    units.put(0, 1, &[(); 2])?;
    world.exclusive(&mut none, |world, none| {
        world.exclusive(&mut units, |_, units| assert_eq!((none.len(), units.len()), (0, 3)))
    });
    Ok(())
}
