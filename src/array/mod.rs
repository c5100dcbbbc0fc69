//! N-dimensional arrays, in blocks over a grid of PEs.
//!
//! One is a vector and a layout. All access is through the vector's safe methods, so there is no unsafe code here.

mod layout;

use std::any::type_name;
use std::array::from_fn;
use std::ops::Range;
use std::path::Path;

use bytemuck::Pod;
use ndarray::{
    Array, ArrayBase, ArrayView, ArrayViewMut, AsArray, Dim, Dimension, RawData, ShapeBuilder, Slice,
};
use oneside_runtime::{Result, Word, hooks};

pub use self::layout::ArrayLayout;
use self::layout::{Rectangle, lens, rectangles};
use crate::caller::{AtCaller, at_caller, or_end_at_caller};
#[cfg(feature = "npy")]
use crate::npy::{FileCall, NpyElement};
use crate::{Atomic, SymVec, World};

/// What `ndarray` calls `Ix1`, `Ix2` and so on, up to `Ix6`.
type Axes<const N: usize> = Dim<[usize; N]>;

fn axes<const N: usize>(lens: [usize; N]) -> Axes<N>
where
    Axes<N>: Dimension,
{
    let mut axes = <Axes<N>>::zeros(N);
    (0..N).for_each(|axis| axes[axis] = lens[axis]);
    axes
}

fn starts<const N: usize>(rectangle: &Rectangle<N>) -> [usize; N] {
    from_fn(|axis| rectangle[axis].start)
}

/// The `piece` of a view that starts at `origin`.
fn cut<S: RawData, D: Dimension, const N: usize>(
    mut view: ArrayBase<S, D>,
    origin: [usize; N],
    piece: &Rectangle<N>,
) -> ArrayBase<S, D> {
    view.slice_each_axis_inplace(|each| {
        let axis = each.axis.index();
        Slice::from(piece[axis].start - origin[axis]..piece[axis].end - origin[axis])
    });
    view
}

/// A piece of a rectangle that one PE has, with its elements in row-major order.
struct FetchedPiece<T, const N: usize> {
    /// Which of the rectangles it is of.
    nth: usize,
    pe: usize,
    piece: Rectangle<N>,
    elements: Vec<T>,
}

impl<const N: usize> ArrayLayout<N>
where
    Axes<N>: Dimension,
{
    /// Gets all the rectangles at once.
    fn fetch<'a, T: Pod>(
        &self,
        vector: &SymVec<'_, T>,
        rectangles: impl IntoIterator<Item = &'a Rectangle<N>>,
    ) -> Result<Vec<FetchedPiece<T, N>>> {
        let mut fetched = Vec::new();
        for (nth, rectangle) in rectangles.into_iter().enumerate() {
            for (pe, piece) in self.pieces(rectangle) {
                let elements = vec![T::zeroed(); lens(&piece).iter().product()];
                fetched.push(FetchedPiece { nth, pe, piece, elements });
            }
        }
        vector.context.scope(|scope| {
            fetched.iter_mut().try_for_each(|FetchedPiece { pe, piece, elements, .. }| {
                let (transfers, len) = self.transfers(*pe, self.in_part(*pe, starts(piece)), lens(piece));
                transfers
                    .zip(elements.chunks_mut(len))
                    .try_for_each(|(at, run)| scope.get(vector, *pe, at, run))
            })
        })?;
        Ok(fetched)
    }

    /// Puts `elements`, which fill these `lens`, at the position `start` in the part of `pe`.
    fn store<T: Pod>(
        &self,
        vector: &SymVec<'_, T>,
        pe: usize,
        start: [usize; N],
        lens: [usize; N],
        elements: &[T],
    ) -> Result<()> {
        let (transfers, len) = self.transfers(pe, start, lens);
        transfers.zip(elements.chunks(len)).try_for_each(|(at, run)| vector.put(pe, at, run))
    }

    fn get_into<T: Pod>(
        &self,
        vector: &SymVec<'_, T>,
        start: [usize; N],
        mut dest: ArrayViewMut<'_, T, Axes<N>>,
    ) -> Result<()> {
        let rectangle = self.select(start, from_fn(|axis| dest.shape()[axis]))?;
        for FetchedPiece { piece, elements, .. } in self.fetch(vector, [&rectangle])? {
            let source = ArrayView::from_shape(axes(lens(&piece)), &elements).expect("it is as long");
            cut(dest.view_mut(), start, &piece).assign(&source);
        }
        Ok(())
    }

    fn get<T: Pod>(&self, vector: &SymVec<'_, T>, rectangle: Rectangle<N>) -> Result<Array<T, Axes<N>>> {
        self.check(&rectangle)?;
        let mut copy = Array::from_elem(axes(lens(&rectangle)), T::zeroed());
        self.get_into(vector, starts(&rectangle), copy.view_mut()).map(|()| copy)
    }

    /// The block in a view of it with its halo.
    fn inside<S: RawData>(&self, padded: ArrayBase<S, Axes<N>>) -> ArrayBase<S, Axes<N>> {
        let block: Rectangle<N> = from_fn(|axis| self.halo[axis]..padded.shape()[axis] - self.halo[axis]);
        cut(padded, [0; N], &block)
    }
}

/// An array of 1 to 6 axes, with one block on each PE. See [`World::array`]. Dropping it is local.
///
/// As with a [`SymVec`], any PE and thread can copy any of its elements, and a PE's own block is a view in an epoch.
///
/// ```
/// use oneside::ArrayLayout;
/// # oneside::run(|world| -> oneside::Result<()> {
/// let mut heat = world.array::<f64, 2>(ArrayLayout::new([8, 8]).halo(1).periodic([true; 2]))?;
/// let mut next = world.array::<f64, 2>(heat.layout())?;
/// heat.atomic([0, 0])?.store(9.0)?;
/// heat.exchange_halo(world);
/// heat.frozen(world, |world, _, reader| {
///     next.exclusive(world, |_, mut mine| {
///         mine.iter_mut().zip(reader.with_halo().windows([3, 3])).for_each(|(cell, around)| *cell = around.sum() / 9.0);
///     })
/// });
/// assert_eq!(next.get([7..8, 0..3])?, oneside::ndarray::array![[1.0, 1.0, 0.0]]);
/// # Ok(()) });
/// ```
#[derive(Debug)]
pub struct DistArray<'world, T, const N: usize> {
    vector: SymVec<'world, T>,
    layout: ArrayLayout<N>,
}

/// Reads a frozen array. See [`DistArray::frozen`].
#[derive(Clone, Copy)]
pub struct ArrayReader<'epoch, T, const N: usize> {
    vector: &'epoch SymVec<'epoch, T>,
    layout: &'epoch ArrayLayout<N>,
    part: &'epoch [T],
}

impl World {
    /// A zeroed array with this shape or [`ArrayLayout`]. Collective, and a barrier. If the grid does not suit the
    /// PEs, or the heap is full, every PE gets the error.
    #[track_caller]
    pub fn array<T: Pod, const N: usize>(
        &self,
        layout: impl Into<ArrayLayout<N>>,
    ) -> Result<DistArray<'_, T, N>>
    where
        Axes<N>: Dimension,
    {
        let layout = layout.into();
        let _about = hooks::about(|| format!("{layout:?} of {}", type_name::<T>()));
        self.agree("array", layout);
        let layout = layout.on(self.npes()).at_caller()?;
        Ok(DistArray {
            vector: self.alloc_for("array", layout.padded(0).iter().product()).at_caller()?,
            layout,
        })
    }
}

impl<T: Pod, const N: usize> DistArray<'_, T, N>
where
    Axes<N>: Dimension,
{
    /// Its length along each axis. Local.
    pub fn shape(&self) -> [usize; N] {
        self.layout.shape
    }

    /// The number of PEs along each axis. They are numbered with the last axis fastest. Local.
    pub fn grid(&self) -> [usize; N] {
        self.layout.grid
    }

    /// Its layout, with which another array gets the same blocks. Local.
    pub fn layout(&self) -> ArrayLayout<N> {
        self.layout
    }

    /// The indices of the block of `pe` along each axis, which are empty if there is no such PE. Local.
    pub fn block_of(&self, pe: usize) -> [Range<usize>; N] {
        if pe < crate::npes() { self.layout.block(pe) } else { from_fn(|_| 0..0) }
    }

    /// The indices of this PE's block along each axis. Local.
    pub fn local_block(&self) -> [Range<usize>; N] {
        self.layout.block(crate::pe())
    }

    /// The PE that has the element `index`. Local.
    #[track_caller]
    pub fn owner(&self, index: [usize; N]) -> Result<usize> {
        Ok(self.layout.locate(index).at_caller()?.0)
    }

    /// The element `index`. Local, and complete on return.
    #[track_caller]
    pub fn read(&self, index: [usize; N]) -> Result<T> {
        let (pe, at) = self.layout.locate(index).at_caller()?;
        self.vector.read(pe, at)
    }

    /// Sets the element `index`. Local: it is there after the next quiet or barrier.
    #[track_caller]
    pub fn write(&self, index: [usize; N], value: T) -> Result<()> {
        let (pe, at) = self.layout.locate(index).at_caller()?;
        self.vector.write(pe, at, value)
    }

    /// The element `index`, for atomic operations. Local.
    #[track_caller]
    pub fn atomic(&self, index: [usize; N]) -> Result<Atomic<'_, T>>
    where
        T: Word,
    {
        self.layout.locate(index).map(|(pe, at)| self.vector.atomic(pe, at)).at_caller()
    }

    /// A copy of the rectangle with these indices, from all its PEs at once. Local, and a quiet.
    #[track_caller]
    pub fn get(&self, rectangle: [Range<usize>; N]) -> Result<Array<T, Axes<N>>> {
        self.layout.get(&self.vector, rectangle).at_caller()
    }

    /// Fills `dest`, which may have any strides, with the rectangle of its shape from `start`. Local, and a quiet.
    #[track_caller]
    pub fn get_into(&self, start: [usize; N], dest: ArrayViewMut<'_, T, Axes<N>>) -> Result<()> {
        self.layout.get_into(&self.vector, start, dest).at_caller()
    }

    /// Copies `source`, which may have any strides, to the rectangle of its shape from `start`, or nothing if that
    /// does not fit. Local: it is there after the next quiet or barrier.
    #[track_caller]
    pub fn put<'a>(&self, start: [usize; N], source: impl AsArray<'a, T, Axes<N>>) -> Result<()> {
        let (source, layout) = (source.into(), &self.layout);
        at_caller(|| {
            let rectangle = layout.select(start, from_fn(|axis| source.shape()[axis]))?;
            layout.pieces(&rectangle).into_iter().try_for_each(|(pe, piece)| {
                let view = cut(source.view(), start, &piece);
                let packed = view.as_standard_layout();
                let elements = packed.as_slice().expect("it is in row-major order");
                layout.store(&self.vector, pe, layout.in_part(pe, starts(&piece)), lens(&piece), elements)
            })
        })
    }

    /// Fills every PE's halo with the elements that it stands for, corners included. Beyond an edge of the array that
    /// is not periodic, it is left alone. Collective, with a barrier at each end.
    #[track_caller]
    pub fn exchange_halo(&self, world: &World) {
        const CALL: &str = "exchange_halo";
        let Self { vector, layout } = self;
        let _about = hooks::about(|| format!("allocation {}", vector.number));
        world.agree(CALL, (vector.number, "start"));
        let sources = layout.halo_sources(world.pe());
        let exchange = || {
            let mut fetched = layout.fetch(vector, sources.iter().map(|source| &source.1))?.into_iter();
            fetched.try_for_each(|FetchedPiece { nth, piece, elements, .. }| {
                let (at, source) = &sources[nth];
                let start = from_fn(|axis| at[axis] + piece[axis].start - source[axis].start);
                layout.store(vector, world.pe(), start, lens(&piece), &elements)
            })
        };
        or_end_at_caller(CALL, hooks::during(|| CALL, exchange));
        world.agree(CALL, (vector.number, "end"));
    }

    /// Lends `body` a view of this PE's block, as [`World::exclusive`] does a slice. Its first element has the indices
    /// that [`DistArray::local_block`] starts with. Collective, with a barrier at each end.
    #[track_caller]
    pub fn exclusive<R>(
        &mut self,
        world: &World,
        body: impl FnOnce(&World, ArrayViewMut<'_, T, Axes<N>>) -> R,
    ) -> R {
        let layout = self.layout;
        self.exclusive_with_halo(world, |world, padded| body(world, layout.inside(padded)))
    }

    /// As [`DistArray::exclusive`], with the halo around the block.
    #[track_caller]
    pub fn exclusive_with_halo<R>(
        &mut self,
        world: &World,
        body: impl FnOnce(&World, ArrayViewMut<'_, T, Axes<N>>) -> R,
    ) -> R {
        let shape = axes(self.layout.padded(world.pe()));
        world.exclusive(&mut self.vector, |world, part| {
            body(world, ArrayViewMut::from_shape(shape, part).expect("no block is larger than a part"))
        })
    }

    /// Lends `body` a view of this PE's block and a reader of the rest, as [`World::frozen`] does. Collective, with a
    /// barrier at each end.
    #[track_caller]
    pub fn frozen<R>(
        &mut self,
        world: &World,
        body: impl FnOnce(&World, ArrayView<'_, T, Axes<N>>, ArrayReader<'_, T, N>) -> R,
    ) -> R {
        let layout = &self.layout;
        world.frozen(&mut self.vector, |world, part, reader| {
            let reader = ArrayReader { vector: reader.0, layout, part };
            body(world, layout.inside(reader.with_halo()), reader)
        })
    }
}

#[cfg(feature = "npy")]
impl<T: NpyElement, const N: usize> DistArray<'_, T, N>
where
    Axes<N>: Dimension,
{
    /// As [`Global::save`](crate::Global::save), in row-major order and without halos. Collective, with a barrier at
    /// each end.
    #[track_caller]
    pub fn save(&self, world: &World, path: impl AsRef<Path>) -> Result<()> {
        let get = |first, mut elements: &mut [T]| {
            rectangles(self.shape(), first..first + elements.len()).iter().try_for_each(|rectangle| {
                let shape = axes(lens(rectangle));
                let run = elements.split_off_mut(..shape.size()).expect("they add up to the run");
                self.get_into(starts(rectangle), ArrayViewMut::from_shape(shape, run).expect("it is as long"))
            })
        };
        FileCall::begin::<T>(world, "save", path.as_ref(), &self.shape(), self.vector.number)
            .save(get)
            .at_caller()
    }

    /// As [`Global::load`](crate::Global::load), from a file of this shape in either order. Halos are left alone.
    /// Collective, with a barrier at each end.
    #[track_caller]
    pub fn load(&self, world: &World, path: impl AsRef<Path>) -> Result<()> {
        let put = |first, mut elements: &[T], is_fortran| {
            let in_file = |axis: usize| if is_fortran { N - 1 - axis } else { axis };
            let shape = from_fn::<_, N, _>(|axis| self.shape()[in_file(axis)]);
            rectangles(shape, first..first + elements.len()).iter().try_for_each(|stored| {
                let rectangle = from_fn(|axis| stored[in_file(axis)].clone());
                let shape = axes(lens(&rectangle));
                let run = elements.split_off(..shape.size()).expect("they add up to the run");
                self.put(
                    starts(&rectangle),
                    ArrayView::from_shape(shape.set_f(is_fortran), run).expect("it is as long"),
                )
            })
        };
        FileCall::begin::<T>(world, "load", path.as_ref(), &self.shape(), self.vector.number)
            .load(put)
            .at_caller()
    }
}

impl<'epoch, T: Pod, const N: usize> ArrayReader<'epoch, T, N>
where
    Axes<N>: Dimension,
{
    /// This PE's block with its halo, as the last [`DistArray::exchange_halo`] left that. Local.
    pub fn with_halo(&self) -> ArrayView<'epoch, T, Axes<N>> {
        ArrayView::from_shape(axes(self.layout.padded(crate::pe())), self.part)
            .expect("no block is larger than a part")
    }

    /// As [`DistArray::read`]. Local, and complete on return.
    #[track_caller]
    pub fn read(&self, index: [usize; N]) -> Result<T> {
        let (pe, at) = self.layout.locate(index).at_caller()?;
        self.vector.read(pe, at)
    }

    /// As [`DistArray::get`]. Local, and a quiet.
    #[track_caller]
    pub fn get(&self, rectangle: [Range<usize>; N]) -> Result<Array<T, Axes<N>>> {
        self.layout.get(self.vector, rectangle).at_caller()
    }

    /// As [`DistArray::get_into`]. Local, and a quiet.
    #[track_caller]
    pub fn get_into(&self, start: [usize; N], dest: ArrayViewMut<'_, T, Axes<N>>) -> Result<()> {
        self.layout.get_into(self.vector, start, dest).at_caller()
    }
}
