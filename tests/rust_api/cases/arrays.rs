//! N-dimensional arrays, against one of `ndarray`'s that has all the elements.

use std::array::from_fn;
use std::ops::Range;

use oneside::ndarray::{Array, Dim, Dimension, IntoDimension, Slice};
use oneside::{ArrayLayout, ErrorKind, Result, World, op};

use super::scramble;

super::cases![rectangles, halos, transpose, refusals];

fn numbered<const N: usize>(shape: [usize; N]) -> Array<u32, Dim<[usize; N]>>
where
    [usize; N]: IntoDimension<Dim = Dim<[usize; N]>>,
    Dim<[usize; N]>: Dimension,
{
    Array::from_shape_vec(shape, (1..=shape.iter().product::<usize>() as u32).collect()).unwrap()
}

fn copies<const N: usize>(world: &World, shape: [usize; N], layout: ArrayLayout<N>) -> Result<()>
where
    [usize; N]: IntoDimension<Dim = Dim<[usize; N]>>,
    Dim<[usize; N]>: Dimension,
{
    let (mut array, mut model) = (world.array::<u32, N>(layout)?, numbered(shape));
    let (block, whole) = (array.local_block(), shape.map(|len| 0..len));
    assert_eq!(array.grid().iter().product::<usize>(), world.npes());
    let own = model.slice_each_axis(|each| Slice::from(block[each.axis.index()].clone()));
    array.exclusive(world, |_, mut mine| mine.assign(&own));
    assert_eq!(world.reduce(own.len(), op::Sum), model.len());
    for step in 0..4 {
        let rectangle: [Range<usize>; N] = from_fn(|axis| {
            let start = scramble(step * N + axis) % shape[axis].div_ceil(2);
            if (step + axis) % 3 == 0 { 0..shape[axis] } else { start..shape[axis] - scramble(start) % 2 }
        });
        let mut part = model.slice_each_axis_mut(|each| Slice::from(rectangle[each.axis.index()].clone()));
        assert_eq!(array.get(rectangle.clone())?, part);
        part += 1000;
        world.barrier();
        if world.pe() == step % world.npes() {
            array.put(rectangle.map(|range| range.start), &part)?;
        }
        array.frozen(world, |_, mine, reader| {
            assert_eq!(mine, model.slice_each_axis(|each| Slice::from(block[each.axis.index()].clone())));
            reader.get(whole.clone()).map(|all| assert_eq!(all, model))
        })?;
    }
    let last = shape.map(|len| len - 1);
    assert_eq!(array.read(last)?, model[last.into_dimension()]);
    assert!(array.block_of(array.owner(last)?).iter().zip(last).all(|(range, index)| range.contains(&index)));
    Ok(())
}

fn rectangles(world: &World) -> Result<()> {
    copies(world, [5], ArrayLayout::new([5]))?;
    copies(world, [7, 9], ArrayLayout::new([7, 9]).halo(2))?;
    copies(world, [3, 11], ArrayLayout::new([3, 11]).grid([0, 1]))?;
    copies(world, [4, 3, 5, 2], ArrayLayout::new([4, 3, 5, 2]).halos([1, 0, 1, 0]))
}

fn halos(world: &World) -> Result<()> {
    const SHAPE: [usize; 3] = [5, 4, 2];
    const UNTOUCHED: u32 = 777;
    let model = numbered(SHAPE);
    // Some halos are wider than a block, and than the array.
    for (halo, periodic) in [([1; 3], [false; 3]), ([1, 0, 1], [true; 3]), ([3, 2, 3], [false, true, true])] {
        let mut array = world.array::<u32, 3>(ArrayLayout::new(SHAPE).halos(halo).periodic(periodic))?;
        let block = array.local_block();
        array.exclusive_with_halo(world, |_, mut padded| padded.fill(UNTOUCHED));
        if world.pe() == 0 {
            array.put([0; 3], &model)?;
        }
        array.exchange_halo(world);
        array.frozen(world, |_, mine, reader| {
            for ((i, j, k), &found) in reader.with_halo().indexed_iter().filter(|_| !mine.is_empty()) {
                let index: [_; 3] = from_fn(|axis| {
                    let index = (block[axis].start + [i, j, k][axis]) as isize - halo[axis] as isize;
                    (if periodic[axis] { index.rem_euclid(SHAPE[axis] as isize) } else { index }) as usize
                });
                assert_eq!(found, *model.get(index).unwrap_or(&UNTOUCHED), "{halo:?} at {index:?}");
            }
        });
    }
    Ok(())
}

fn transpose(world: &World) -> Result<()> {
    let (mut a, mut b, model) =
        (world.array::<u32, _>([6, 10])?, world.array::<u32, _>([10, 6])?, numbered([6, 10]));
    let ([rows, columns], [top, left]) = (a.local_block(), b.local_block().map(|range| range.start));
    let number = |((row, column), cell): ((usize, usize), &mut _)| {
        *cell = model[[rows.start + row, columns.start + column]]
    };
    a.exclusive(world, |_, mut mine| mine.indexed_iter_mut().for_each(number));
    a.frozen(world, |_, mine, _| b.put([columns.start, rows.start], mine.t()))?;
    assert_eq!(b.get([0..10, 0..6])?, model.t());
    b.exclusive(world, |_, mut mine| {
        mine.fill(0);
        a.get_into([left, top], mine.reversed_axes())
    })?;
    assert_eq!(b.get([0..10, 0..6])?, model.t());
    Ok(())
}

fn refusals(world: &World) -> Result<()> {
    let array = world.array::<u32, 2>([4, 5])?;
    for (start, lens) in [([3, 0], [2, 5]), ([0, 5], [1, 1]), ([usize::MAX, 0], [2, 2])] {
        assert!(matches!(
            array.put(start, &numbered(lens)).unwrap_err().kind(),
            ErrorKind::OutOfBounds { .. }
        ));
    }
    assert!(
        array.get([0..4, 0..usize::MAX]).is_err() && array.get([Range { start: 3, end: 1 }, 0..1]).is_err()
    );
    assert!(
        array.read([0, 5]).is_err()
            && array.write([usize::MAX; 2], 1).is_err()
            && array.atomic([4, 0]).is_err()
    );
    array.atomic([3, 4])?.add(1)?;
    world.barrier();
    assert_eq!(
        (array.get([0..4, 0..5])?.sum(), array.get([4..4, 0..5])?.dim()),
        (world.npes() as u32, (0, 5))
    );

    let small = ArrayLayout::new([4, 4]);
    for layout in [
        small.grid([world.npes(), 2]),
        small.grid([usize::MAX; 2]),
        small.halo(usize::MAX),
        [1 << 40; 2].into(),
    ] {
        assert!(matches!(world.array::<u8, 2>(layout).unwrap_err().kind(), ErrorKind::BadArgument { .. }));
    }
    assert!(matches!(world.array::<u8, 2>([1 << 20; 2]).unwrap_err().kind(), ErrorKind::HeapFull { .. }));
    let mut empty = world.array::<u8, 2>(ArrayLayout::new([0, 3]).halo(1).periodic([true; 2]))?;
    empty.exchange_halo(world);
    empty.exclusive(world, |_, mine| assert!(mine.is_empty()));
    Ok(())
}
