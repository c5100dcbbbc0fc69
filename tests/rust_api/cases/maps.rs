//! The distributed hash map, against the standard library's.

use std::collections::HashMap;

use oneside::{Complex, ErrorKind, Result, World, op};

use super::scramble;

super::cases![one_key_at_a_time, some_keys, contention, operators, drops, sizes];

/// Each PE has keys of its own, on all PEs, and sees its operations in order with no quiet.
fn one_key_at_a_time(world: &World) -> Result<()> {
    let (map, mut model) = (world.hash_map::<[u16; 2], u32>()?, HashMap::new());
    for step in 0..80 {
        let (key, value) = ([world.pe() as u16, scramble(step) as u16 % 6], step as u32);
        match scramble(step + 100) % 7 {
            0 => map.insert(key, value).map(|()| _ = model.insert(key, value))?,
            1 | 2 => map.update(key, value, op::Sum).map(|()| *model.entry(key).or_insert(0) += value)?,
            3 => {
                map.update(key, value, |old, new| 3 * old % 1000 + new)?;
                model.entry(key).and_modify(|old| *old = 3 * *old % 1000 + value).or_insert(value);
            }
            4 => assert_eq!(map.remove(&key)?, model.remove(&key)),
            5 => {
                assert_eq!(map.insert_new(key, value)?, model.get(&key).copied());
                model.entry(key).or_insert(value);
            }
            _ => assert_eq!(map.get(&key)?, model.get(&key).copied()),
        }
    }
    world.barrier();
    assert_eq!(map.len()?, model.len() * world.npes());
    Ok(())
}

pub fn many_keys(world: &World, count: usize) -> Result<()> {
    let (map, mut model) = (world.hash_map::<usize, u64>()?, HashMap::<_, u64>::new());
    let keys = |pe| Vec::from_iter((0..count).map(|nth| (scramble(pe * count + nth) % count) << 20));
    (0..world.npes()).flat_map(keys).for_each(|key| *model.entry(key).or_default() += 2);
    map.update_many(&keys(world.pe()), &vec![2; count], op::Sum)?;
    world.barrier();
    let all = Vec::from_iter((0..count).map(|key| key << 20));
    assert!(map.get_many(&all)?.into_iter().eq(all.iter().map(|key| model.get(key).copied())));
    let own = |key: &usize| map.owner(key) == world.pe();
    assert!(map.iter_local().all(|(key, value)| own(&key) && model[&key] == value));
    assert_eq!(map.local_len(), model.keys().copied().filter(own).count());
    assert!(map.local_len() > model.len() / world.npes() / 3, "the keys are spread");
    world.barrier();

    // Every PE tries to take each, and one gets it.
    let taken = map.remove_many(&all)?.into_iter().flatten().sum::<u64>();
    assert_eq!(world.reduce(taken, op::Sum), model.values().sum::<u64>());
    assert!(map.is_empty()?);
    Ok(())
}

fn some_keys(world: &World) -> Result<()> {
    many_keys(world, 400)
}

fn contention(world: &World) -> Result<()> {
    let (map, me, npes) = (world.hash_map::<u8, usize>()?, world.pe(), world.npes());
    let winners = map.insert_new_many(&[0, 1, 0], &[me; 3])?;
    std::thread::scope(|threads| {
        for _ in 0..2 {
            threads.spawn(|| {
                (0..3).try_for_each(|_| map.update_many(&[7, 8, 7], &[1; 3], |a, b| a + b)).unwrap()
            });
        }
        (0..3).try_for_each(|_| map.update(7, 100, op::Sum))
    })?;
    world.barrier();
    assert_eq!(map.get_many(&[7, 8])?, [Some(312 * npes), Some(6 * npes)]);
    assert_eq!(world.reduce(winners.iter().filter(|old| old.is_none()).count(), op::Sum), 2);
    assert_eq!(Some(winners[0].unwrap_or(me)), map.get(&0)?);
    assert!(matches!(map.insert_many(&[9], &[]).unwrap_err().kind(), ErrorKind::LengthMismatch { .. }));
    assert!(map.update_many(&[9], &[1, 2], op::Sum).is_err() && !map.contains_key(&9)?);
    Ok(())
}

/// An owner applies each as a reduction does.
fn operators(world: &World) -> Result<()> {
    macro_rules! each {
        ($value:expr; $($op:ident)*) => {{
            let map = world.hash_map::<[u8; 1], _>()?;
            $(
                let key = [stringify!($op).bytes().fold(0, u8::wrapping_add)];
                map.update(key, $value, op::$op)?;
                world.barrier();
                assert_eq!(map.get(&key)?, Some(world.reduce($value, op::$op)), stringify!($op));
            )*
        }};
    }
    let me = world.pe();
    each!([3 - me as i16, 6 << me]; Sum Prod Min Max And Or Xor);
    each!(u128::MAX - me as u128; Sum Min);
    each!(1.5 - me as f32; Sum Min Max);
    each!(Complex::new(1.0, me as f64); Sum Prod);
    Ok(())
}

fn drops(world: &World) -> Result<()> {
    let (map, npes) = (world.hash_map::<u32, u32>()?, world.npes());
    let keys = Vec::from_iter(0..40);
    map.update_many(&keys, &[1; 40], op::Sum)?;
    // What the others did before they dropped theirs is there, and they go on serving PE 0.
    let kept = (world.pe() == 0).then_some(map);
    let next = world.hash_map::<u32, u32>()?;
    if let Some(map) = kept {
        assert_eq!(map.get_many(&keys)?, [Some(npes as u32); 40]);
        map.insert_many(&keys, &keys)?;
    }
    drop(world.cell::<u8>()?);
    next.insert(world.pe() as u32, 1)?;
    world.quiet()?;
    world.sync();
    assert_eq!(world.reduce(next.drain_local().len(), op::Sum), npes);
    assert!(next.is_empty()?);
    Ok(())
}

fn sizes(world: &World) -> Result<()> {
    let (set, large) = (world.hash_map::<u64, ()>()?, world.hash_map::<(), [u8; 20_000]>()?);
    set.insert(7, ())?;
    large.insert((), [9; 20_000])?;
    assert_eq!((set.get(&7)?, set.get(&8)?), (Some(()), None));
    // The answers are more than a message holds.
    assert!(large.get_many(&[(); 60])?.iter().all(|value| *value == Some([9; 20_000])));
    assert!(matches!(
        world.hash_map::<u8, [u8; 300_000]>().unwrap_err().kind(),
        ErrorKind::BadArgument { .. }
    ));
    Ok(())
}
