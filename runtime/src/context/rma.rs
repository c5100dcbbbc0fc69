//! Puts and gets.

use std::mem::MaybeUninit;
use std::sync::atomic::{Ordering, fence};

use oneside_symheap::Place;
use oneside_transports::{ContextOps, Mode, Remote, Shape, cold_path, copy};

use super::{RawContext, Strides, short};
use crate::error::{Error, ErrorKind, Result};
use crate::hooks::{self, Access, Argument};

pub(crate) fn check_local(name: &'static str, pointer: *const u8) -> Result<()> {
    if pointer.is_null() {
        Err(Error::bad_argument(name, "NULL", "give a buffer, or a count of 0"))
    } else {
        Ok(())
    }
}

impl RawContext {
    /// Writes `value` to `dest` on `pe`.
    ///
    /// # Safety
    /// No plain reference covers `dest` on `pe`.
    #[inline(always)]
    pub unsafe fn put_one<T: Copy>(&self, dest: *mut T, value: T, pe: usize) -> Result<()> {
        match self.reach(&self.near, dest as usize, size_of::<T>(), pe) {
            // SAFETY: `reach` gives a mapped address with room for a `T`, which no reference covers.
            Some((_, near)) => unsafe { copy::store(near.cast(), value) },
            None if const { size_of::<T>() <= 8 } && self.near.get(pe).is_none() => {
                // SAFETY: `pe` is not near, and no reference covers `dest`.
                return unsafe { short::put_word(dest, value, pe, self) };
            }
            // SAFETY: no reference covers `dest`.
            None => return unsafe { short::put_value(dest, value, pe, self) },
        }
        Ok(())
    }

    /// Reads `source` on `pe`.
    ///
    /// # Safety
    /// Any bits are a valid `T`.
    #[inline(always)]
    pub unsafe fn get_one<T: Copy>(&self, source: *const T, pe: usize) -> Result<T> {
        /// # Safety
        /// Any bits are a valid `T`.
        #[inline(never)]
        unsafe fn by_ops<T: Copy>(source: *const T, pe: usize, context: &RawContext) -> Result<T> {
            let mut value = MaybeUninit::<T>::uninit();
            let (to, shape) = (value.as_mut_ptr(), Shape::contiguous(size_of::<T>()));
            match context.far(source.addr(), size_of::<T>(), pe) {
                // SAFETY: the bytes are inside a segment, and the value is this function's until the read has returned.
                Some((ops, from)) => unsafe { ops.read(from, to.cast(), shape, Mode::Blocking) }?,
                None => {
                    // SAFETY: the value is this function's until the read has returned.
                    unsafe { context.get_strided(to, source, Strides::contiguous(1), pe, Mode::Blocking) }?
                }
            }
            // SAFETY: a blocking read has filled it, and any bits will do.
            Ok(unsafe { value.assume_init() })
        }
        let Some((_, near)) = self.reach(&self.near, source as usize, size_of::<T>(), pe) else {
            // SAFETY: any bits are a valid `T`.
            return unsafe { by_ops(source, pe, self) };
        };
        // SAFETY: `reach` gives a mapped address with room for a `T`, and any bits will do.
        let value = unsafe { copy::load(near.cast()) };
        fence(Ordering::Acquire);
        Ok(value)
    }

    /// Writes `count` elements to `dest` on `pe`.
    ///
    /// # Safety
    /// `source` is readable for as long as `mode` says, and no plain reference covers `dest` on `pe`.
    #[inline(always)]
    pub unsafe fn put<T>(
        &self,
        dest: *mut T,
        source: *const T,
        count: usize,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let len = count.saturating_mul(size_of::<T>());
        match self.reach(&self.near, dest as usize, len, pe) {
            // SAFETY: `reach` gives a mapped address with room for the `len` bytes that are readable at `source`.
            Some((_, near)) if !source.is_null() => unsafe { copy::bytes(near, source.cast(), len) },
            // SAFETY: the source is lent until quiet, and no reference covers `dest`.
            _ if mode == Mode::Nbi => return unsafe { short::put::<T, true>(dest, source, count, pe, self) },
            // SAFETY: the source is readable during the call, and no reference covers `dest`.
            _ => return unsafe { short::put::<T, false>(dest, source, count, pe, self) },
        }
        Ok(())
    }

    /// Reads `count` elements from `source` on `pe`.
    ///
    /// # Safety
    /// `dest` is writable, and left alone, for as long as `mode` says.
    #[inline(always)]
    pub unsafe fn get<T>(
        &self,
        dest: *mut T,
        source: *const T,
        count: usize,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        if mode == Mode::Nbi && self.near.get(pe).is_none() {
            cold_path();
            // SAFETY: `pe` is not near, and `dest` is lent until quiet.
            return unsafe { short::get_far_nbi(dest, source, count, pe, self) };
        }
        if const { size_of::<T>() != 4 && size_of::<T>() != 8 } {
            // SAFETY: `dest` is lent as `mode` says.
            return unsafe { self.get_run(dest, source, count, pe, mode) };
        }
        if count == 1
            && let Some((_, near)) = self.reach(&self.near, source.addr(), size_of::<T>(), pe)
            && !dest.is_null()
        {
            // SAFETY: `reach` gives a mapped address with the one element for which `dest` has room.
            unsafe { copy::fetch(dest.cast(), near, size_of::<T>()) };
            fence(Ordering::Acquire);
            return Ok(());
        }
        cold_path();
        // SAFETY: `dest` is lent as `mode` says.
        unsafe { Self::get_words(dest, source, count, pe, self, mode) }
    }

    /// Apart, so that a get of one word pushes no register.
    ///
    /// # Safety
    /// As for [`RawContext::get`].
    #[inline(never)]
    unsafe fn get_words<T>(
        dest: *mut T,
        source: *const T,
        count: usize,
        pe: usize,
        context: &Self,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: `dest` is lent as `mode` says.
        unsafe { context.get_run(dest, source, count, pe, mode) }
    }

    /// # Safety
    /// As for [`RawContext::get`].
    #[inline(always)]
    unsafe fn get_run<T>(
        &self,
        dest: *mut T,
        source: *const T,
        count: usize,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let len = count.saturating_mul(size_of::<T>());
        match self.reach(&self.near, source as usize, len, pe) {
            // SAFETY: `reach` gives a mapped address with the `len` bytes for which `dest` has room.
            Some((_, near)) if !dest.is_null() => unsafe { copy::fetch(dest.cast(), near, len) },
            // SAFETY: `dest` is lent as `mode` says.
            _ => return unsafe { self.get_strided(dest, source, Strides::contiguous(count), pe, mode) },
        }
        fence(Ordering::Acquire);
        Ok(())
    }

    /// Writes strided blocks to `dest` on `pe`.
    ///
    /// # Safety
    /// As for [`RawContext::put`].
    #[inline(always)]
    pub unsafe fn put_strided<T>(
        &self,
        dest: *mut T,
        source: *const T,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the source is lent as `mode` says, and no reference covers the blocks at `dest`.
        unsafe { self.write(dest as usize, source.cast(), &strides, size_of::<T>(), pe, mode) }
    }

    /// Reads strided blocks from `source` on `pe`.
    ///
    /// # Safety
    /// As for [`RawContext::get`].
    #[inline(always)]
    pub unsafe fn get_strided<T>(
        &self,
        dest: *mut T,
        source: *const T,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the blocks at `dest` are lent as `mode` says.
        unsafe { self.read(dest.cast(), source as usize, &strides, size_of::<T>(), pe, mode) }
    }

    /// The place of the first remote block, if all of them are writable symmetric memory.
    #[inline(always)]
    fn locate_blocks(&self, address: usize, shape: Shape, size: usize) -> Result<Place> {
        let (before, len) =
            Shape::extent(shape.block, shape.count, shape.remote_stride).expect("checked with the shape");
        match self.job.segments.locate(address.wrapping_sub(before), len) {
            Some(lowest) => Ok(Place { offset: lowest.offset + before, ..lowest }),
            None if self.job.is_constant(address.wrapping_sub(before), len) => {
                Err(ErrorKind::ReadOnly { address }.into())
            }
            None if shape.count == 1 || !self.job.is_symmetric(address) => {
                Err(self.job.explain(address, shape.block / size, size))
            }
            None => {
                let stride = shape.remote_stride / size as isize;
                Err(ErrorKind::StrideLeavesSegment { address, count: shape.count, stride }.into())
            }
        }
    }

    /// # Safety
    /// As for [`RawContext::put`].
    #[inline(never)]
    unsafe fn write(
        &self,
        dest: usize,
        source: *const u8,
        strides: &Strides,
        size: usize,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let pe = self.group.pe(pe)?;
        let Some(shape) = strides.shape(strides.source, strides.dest, size)? else { return Ok(()) };
        let place = self.locate_blocks(dest, shape, size)?;
        check_local("source", source)?;
        if hooks::is_on() {
            let local = Some(Argument::local("source", source as usize, shape));
            hooks::access(&Access {
                pe,
                remote: Argument::remote("dest", dest, shape),
                local,
                signal: None,
                atomic: None,
            })?;
        }
        // SAFETY: the remote blocks were checked, and the source is lent as `mode` says.
        Ok(unsafe { self.ops_to(pe).write(Remote { pe, place }, source, shape, mode) }?)
    }

    /// # Safety
    /// As for [`RawContext::get`].
    #[inline(never)]
    unsafe fn read(
        &self,
        dest: *mut u8,
        source: usize,
        strides: &Strides,
        size: usize,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let pe = self.group.pe(pe)?;
        let Some(shape) = strides.shape(strides.dest, strides.source, size)? else { return Ok(()) };
        check_local("dest", dest)?;
        if hooks::is_on() {
            let local = Some(Argument::local("dest", dest as usize, shape));
            hooks::access(&Access {
                pe,
                remote: Argument::remote("source", source, shape),
                local,
                signal: None,
                atomic: None,
            })?;
        }
        let Shape { block, count, local_stride, remote_stride } = shape;
        // SAFETY: the remote blocks are checked, or are constants that this PE has too, and `dest` is lent as
        // `mode` says.
        unsafe {
            match self.locate_blocks(source, shape, size) {
                Ok(place) => self.ops_to(pe).read(Remote { pe, place }, dest, shape, mode)?,
                Err(error) if matches!(error.kind(), ErrorKind::ReadOnly { .. }) => match self
                    .job
                    .relocated(source)
                {
                    Some(place) => self.ops_to(pe).read(Remote { pe, place }, dest, shape, mode)?,
                    None => {
                        copy::strided(dest, local_stride, source as *const u8, remote_stride, block, count)
                    }
                },
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
