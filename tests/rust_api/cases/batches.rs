//! Atomics that know their type, batch operations, and ranges of arrays, each against a serial model.

use std::fmt::Debug;

use oneside::op::{self, Op};
use oneside::{Distribution, ErrorKind, Pod, Result, Word, World};

use super::scramble;

super::cases![typed_atomics, short_batches, every_atomic_in_bulk, refusals, ranges, large_elements];

fn distributions(len: usize, npes: usize) -> [Distribution; 4] {
    let blocks = |npes, block| Distribution::block_cyclic(len, npes, block);
    [
        Distribution::block(len, npes),
        Distribution::cyclic(len, npes),
        blocks(npes, 7),
        blocks(npes.div_ceil(2), 3),
    ]
}

fn indices(pe: usize, count: usize, len: usize) -> Vec<usize> {
    (0..count).map(|nth| scramble(pe * count + nth) % len).collect()
}

/// Every pair of `values`, on the next PE, against the operators of reductions.
fn as_reductions_do<T: Word + Debug>(world: &World, values: &[T], same: fn(T, T) -> bool) -> Result<()>
where
    op::Sum: Op<T>,
    op::Min: Op<T>,
    op::Max: Op<T>,
{
    let vector = world.alloc::<T>(3)?;
    let [sum, least, most] = [0, 1, 2].map(|at| vector.atomic(super::neighbours(world).1, at));
    for (&a, &b) in values.iter().flat_map(|a| values.iter().map(move |b| (a, b))) {
        [sum, least, most].into_iter().try_for_each(|word| word.swap(a).map(drop))?;
        assert!(
            [sum.fetch_add(b)?, least.fetch_min(b)?, most.fetch_max(b)?].into_iter().all(|old| same(old, a))
        );
        let wanted = [op::Sum.combine(a, b), op::Min.combine(a, b), op::Max.combine(a, b)];
        for (word, wanted) in [sum, least, most].into_iter().zip(wanted) {
            assert!(same(word.load()?, wanted), "{a:?} and {b:?}: {:?}, not {wanted:?}", word.load()?);
        }
    }
    Ok(())
}

pub fn typed_atomics(world: &World) -> Result<()> {
    as_reductions_do(world, &[1, u32::MAX], |a, b| a == b)?;
    as_reductions_do(world, &[1, -1, i32::MIN], |a, b| a == b)?;
    as_reductions_do(world, &[1, usize::MAX], |a, b| a == b)?;
    as_reductions_do(world, &[1 << 31, -1, i64::MIN], |a, b| a == b)?;
    as_reductions_do(world, &[-1.5, -0.0, 0.0, f32::NAN], |a, b| {
        a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan()
    })?;
    let same = |a: f64, b: f64| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    as_reductions_do(world, &[-2.0, -0.0, 0.0, -f64::NAN], same)?;

    // All at once, on one PE.
    let (vector, me) = (world.alloc::<f64>(4)?, world.pe() as f64);
    (0..20).try_for_each(|_| vector.atomic(0, 0).add(0.25))?;
    vector.atomic(0, 1).min(-me)?;
    vector.atomic(0, 2).max(me)?;
    assert_eq!(vector.atomic(0, 3).compare_exchange(-0.0, 1.0)?.map_err(drop), Err(()));
    let won = vector.atomic(0, 3).compare_exchange(0.0, f64::NAN)?.is_ok();
    world.barrier();
    let last = world.npes() as f64 - 1.0;
    assert_eq!(vector.to_vec(0, ..3)?, [5.0 * (last + 1.0), -last, last]);
    assert_eq!(world.reduce(usize::from(won), op::Sum), 1);
    let old = vector.atomic(0, 3).compare_swap(f64::NAN, 2.0)?;
    assert_eq!(world.reduce(usize::from(old.is_nan()), op::Sum), 1);
    Ok(())
}

fn copies_of<T: Pod + PartialEq + Debug>(
    world: &World,
    count: usize,
    len: usize,
    value: fn(usize) -> T,
) -> Result<()> {
    let (me, npes) = (world.pe(), world.npes());
    // Each element has one writer, which names it many times.
    let written =
        |pe| indices(pe, count, len).into_iter().map(move |at| at / npes * npes + pe).filter(|&at| at < len);
    let mut model = vec![T::zeroed(); len];
    (0..npes).for_each(|pe| written(pe).enumerate().for_each(|(nth, at)| model[at] = value(nth + 1)));
    let (at, read) = (Vec::from_iter(written(me)), indices(me + npes, count, len));
    let wanted: Vec<_> = read.iter().map(|&index| model[index]).collect();
    for distribution in distributions(len, npes) {
        let (mut vector, mut out) = (world.alloc::<T>(distribution.part_len())?, vec![T::zeroed(); count]);
        vector.global(distribution)?.scatter(&at, &Vec::from_iter((1..=at.len()).map(value)))?;
        world.frozen(&mut vector, |_, mine, reader| {
            assert!(distribution.indices(me).zip(mine).all(|(index, own)| *own == model[index]));
            reader.global(distribution)?.gather(&read, &mut out)
        })?;
        assert!(out == wanted, "{distribution:?}");
    }
    Ok(())
}

pub fn copies(world: &World, count: usize) -> Result<()> {
    copies_of(world, count, 101, |nth| nth as u64)?;
    // Too long to be worth a private copy.
    copies_of(world, count, count / 2, |nth| nth as u64)?;
    copies_of(world, count / 9, 101, |nth| nth as f32)?;
    copies_of(world, count / 9, count / 20, |nth| [nth as u8, 1, (nth >> 8) as u8])
}

pub fn sums(world: &World, count: usize) -> Result<()> {
    const LEN: usize = 53;
    let mut model = [0; LEN];
    (0..world.npes()).flat_map(|pe| indices(pe, count, LEN)).for_each(|index| model[index] += 1);
    let (at, cyclic) = (indices(world.pe(), count, LEN), Distribution::cyclic(LEN, world.npes()));
    let (sums, tickets) = (world.alloc::<f64>(cyclic.part_len())?, world.alloc::<f32>(cyclic.part_len())?);
    let (sums, tickets, mut old) = (sums.global(cyclic)?, tickets.global(cyclic)?, vec![0.0; count]);
    sums.scatter_add(&at, &vec![0.5; count])?;
    tickets.scatter_fetch_add(&at, &vec![1.0; count], &mut old)?;
    world.barrier();
    let mut all = [0.0; LEN];
    sums.get(0, &mut all)?;
    assert_eq!(all, model.map(|count| count as f64 / 2.0));
    // Each element has given out each of its tickets once.
    let mut drawn = [0; LEN];
    at.iter().zip(old).for_each(|(&index, ticket)| drawn[index] ^= scramble(ticket as usize));
    let wanted = model.map(|count| (0..count).fold(0, |all, ticket| all ^ scramble(ticket)));
    assert_eq!(world.reduce(drawn, op::Xor), wanted);
    Ok(())
}

fn short_batches(world: &World) -> Result<()> {
    copies(world, 90).and_then(|()| sums(world, 90))
}

/// Adds `count` values from each PE to `len` elements, and reads as many.
pub fn histogram(world: &World, count: usize, len: usize) -> Result<()> {
    // Some sums wrap round, and some are 0.
    let values: Vec<_> = (0..count).map(|nth| [i32::MAX, 1, -1][nth % 3]).collect();
    let mut model = vec![0i32; len];
    for (index, &value) in (0..world.npes()).flat_map(|pe| indices(pe, count, len).into_iter().zip(&values)) {
        model[index] = model[index].wrapping_add(value);
    }
    let (at, mut out) = (indices(world.pe(), count, len), vec![7; count]);
    let bad = [&at[1..], &[len]].concat();
    for distribution in distributions(len, world.npes()) {
        let vector = world.alloc::<i32>(distribution.part_len())?;
        let array = vector.global(distribution)?;
        out.fill(7);
        for refusal in [array.scatter_add(&bad, &values), array.gather(&bad, &mut out)] {
            assert!(matches!(*refusal.unwrap_err().kind(), ErrorKind::OutOfBounds { at, .. } if at == len));
        }
        assert!(array.scatter_add(&at, &values[1..]).is_err() && out.iter().all(|&each| each == 7));
        array.scatter_add(&at, &values)?;
        world.barrier();
        array.gather(&at, &mut out)?;
        assert!(at.iter().zip(&out).all(|(&index, &sum)| sum == model[index]), "{distribution:?}");
    }
    Ok(())
}

fn every_atomic_in_bulk(world: &World) -> Result<()> {
    let blocks = Distribution::block(3 * world.npes(), world.npes());
    let vector = world.alloc::<i32>(3)?;
    // This PE's own three, on up to three PEs.
    let (array, at) = (vector.global(blocks)?, [2, 0, 1].map(|nth| nth * world.npes() + world.pe()));
    let (mut old, start, given) = ([0; 3], [12, -3, 5], [10, 6, -7]);
    macro_rules! each {
        ($($update:ident $fetch:ident $op:ident),*) => {$(
            let wanted = op::$op.combine(start, given);
            array.scatter_atomic(&at, &start)?;
            world.quiet()?;
            array.$update(&at, &given)?;
            world.quiet()?;
            array.scatter_swap(&at, &start, &mut old)?;
            assert_eq!(old, wanted, stringify!($update));
            array.$fetch(&at, &given, &mut old)?;
            assert_eq!(old, start);
            array.gather_atomic(&at, &mut old)?;
            assert_eq!(old, wanted, stringify!($fetch));
        )*};
    }
    each!(scatter_add scatter_fetch_add Sum, scatter_min scatter_fetch_min Min, scatter_max scatter_fetch_max Max);
    each!(scatter_and scatter_fetch_and And, scatter_or scatter_fetch_or Or, scatter_xor scatter_fetch_xor Xor);
    let before = old;
    array.scatter_compare_swap(&at, &[before[0], 99, before[2]], &[1, 2, 3], &mut old)?;
    assert_eq!(old, before);
    array.gather(&at, &mut old)?;
    assert_eq!(old, [1, before[1], 3]);
    Ok(())
}

fn refusals(world: &World) -> Result<()> {
    let (npes, mut out) = (world.npes(), [7; 3]);
    let vector = world.alloc::<u64>(2)?;
    let array = vector.global(Distribution::block(2 * npes - 1, npes))?;
    for bad in [2 * npes - 1, usize::MAX] {
        let (line, refusal) = (line!(), array.scatter_add(&[0, bad, 0], &[1; 3]).unwrap_err());
        assert!(matches!(*refusal.kind(), ErrorKind::OutOfBounds { at, .. } if at == bad));
        assert!(refusal.to_string().contains(&format!("{}:{line}:", file!())), "{refusal}");
        assert!(
            array.scatter(&[0, 0, bad], &[1; 3]).is_err() && array.gather(&[0, 0, bad], &mut out).is_err()
        );
        assert!(array.scatter_fetch_max(&[0, 0, bad], &[1; 3], &mut out).is_err());
    }
    for refusal in [
        array.scatter(&[0; 2], &[1; 3]),
        array.gather(&[0; 4], &mut out),
        array.scatter_max(&[0; 4], &[1; 3]),
        array.scatter_swap(&[0; 2], &[1; 2], &mut out),
        array.scatter_compare_swap(&[0; 3], &[0; 4], &[1; 3], &mut out),
    ] {
        assert!(matches!(refusal.unwrap_err().kind(), ErrorKind::LengthMismatch { .. }));
    }
    // Dealt to more PEs than there are.
    let wide = vector.global(Distribution::cyclic(usize::MAX, usize::MAX))?;
    assert!(matches!(wide.scatter(&[0, npes], &[1; 2]).unwrap_err().kind(), ErrorKind::NoSuchPe { .. }));
    array.scatter(&[], &[])?;
    world.barrier();
    wide.gather(&[0, npes - 1], &mut out[..2])?;
    assert_eq!(out, [0, 0, 7]);

    let nothing = world.alloc::<[u8; 0]>(1)?;
    let nothing = nothing.global(Distribution::block(1, npes))?;
    nothing.scatter(&[0], &[[]])?;
    assert!(nothing.gather(&[1], &mut [[]]).is_err());
    Ok(())
}

fn ranges(world: &World) -> Result<()> {
    const LEN: usize = 120;
    for distribution in distributions(LEN, world.npes()) {
        let (vector, mut model) = (world.alloc::<u16>(distribution.part_len())?, [0; LEN]);
        let array = vector.global(distribution)?;
        for (nth, range) in [0..LEN, 5..6, 8..13, 7..21, 3..LEN - 1, LEN..LEN].into_iter().enumerate() {
            range.clone().for_each(|index| model[index] = (1000 * nth + index) as u16);
            if world.pe() == nth % world.npes() {
                array.put(range.start, &model[range.clone()])?;
            }
            world.barrier();
            let mut copy = [0; LEN];
            array.get(0, &mut copy[..range.end])?;
            array.get(range.end, &mut copy[range.end..])?;
            assert_eq!(copy, model, "{distribution:?}");
            world.barrier();
        }
    }
    Ok(())
}

fn large_elements(world: &World) -> Result<()> {
    fn swap<const N: usize>(world: &World) -> Result<()> {
        let (vector, (left, right)) = (world.alloc::<[f64; N]>(1)?, super::neighbours(world));
        let (array, mut out) =
            (vector.global(Distribution::cyclic(world.npes(), world.npes()))?, vec![[0.0; N]]);
        array.scatter(&[right, right], &[[-1.0; N], [world.pe() as f64; N]])?;
        world.barrier();
        array.gather(&[world.pe()], &mut out)?;
        assert!(out[0] == [left as f64; N]);
        array.gather(&[right], &mut out)?;
        assert!(out[0] == [world.pe() as f64; N]);
        Ok(())
    }
    // The second is more than a packet.
    swap::<100>(world).and_then(|()| swap::<9000>(world))
}
