//! One context's operations. On this copy's own runtime each is the raw call, inlined; otherwise a request.
//! Requests are built inline too: a stream that a call could see would be stored on the near path as well.
//!
//! # Safety
//! Each unsafe function asks what the raw call of its name asks.

use bytemuck::Pod;

use super::Engine;
use super::request::{Handle, Request};
use crate::error::Result;
use crate::job::exit::survivable;
use crate::raw::{AmoOp, Context, Mode, SignalOp, Strides, Word};

/// Whoever holds one keeps its context open.
#[derive(Clone, Copy)]
pub struct Stream {
    pub(in crate::safe) engine: Engine,
    pub(in crate::safe) context: Handle,
}

impl Engine {
    /// The default context.
    #[inline(always)]
    pub(in crate::safe) fn stream(self) -> Stream {
        let context = match self {
            Self::Own(runtime) => std::ptr::from_ref(runtime.context()).cast(),
            Self::Hosted(_) => std::ptr::null(),
        };
        Stream { engine: self, context }
    }
}

/// `count` elements with no gaps.
#[inline(always)]
fn run(count: usize) -> Strides {
    Strides { dest: 0, source: 0, block: count, count: 1 }
}

/// The same in bytes. Nothing overflows, as the blocks were found to lie in a vector and a slice.
fn in_bytes<T>(Strides { dest, source, block, count }: Strides) -> Strides {
    let size = size_of::<T>();
    Strides { dest: dest * size as isize, source: source * size as isize, block: block * size, count }
}

impl Stream {
    #[inline(always)]
    fn own(&self) -> Option<&Context> {
        #[cold]
        fn hosted<T>() -> Option<T> {
            None
        }
        match self.engine {
            // SAFETY: an own engine's handle points to a context, which the holder of `self` keeps open.
            Engine::Own(_) => Some(unsafe { &*self.context.cast::<Context>() }),
            Engine::Hosted(_) => hosted(),
        }
    }

    #[inline(always)]
    pub unsafe fn put<T>(self, dest: *mut T, source: &[T], pe: usize, mode: Mode) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(own) = self.own() else {
                return self.put_strided(dest, source, run(source.len()), pe, mode);
            };
            own.put(dest, source.as_ptr(), source.len(), pe, mode).map_err(|error| survivable("put", error))
        }
    }

    #[inline(always)]
    pub unsafe fn get<T>(self, dest: &mut [T], source: *const T, pe: usize, mode: Mode) -> Result<()> {
        let count = dest.len();
        // SAFETY: the caller's promise.
        unsafe {
            let Some(own) = self.own() else { return self.get_strided(dest, source, run(count), pe, mode) };
            own.get(dest.as_mut_ptr(), source, count, pe, mode).map_err(|error| survivable("get", error))
        }
    }

    #[inline(always)]
    pub unsafe fn put_one<T: Pod>(self, dest: *mut T, value: T, pe: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(own) = self.own() else {
                return self.put_strided(dest, &[value], run(1), pe, Mode::Blocking);
            };
            own.put_one(dest, value, pe).map_err(|error| survivable("write", error))
        }
    }

    #[inline(always)]
    pub unsafe fn get_one<T: Pod>(self, source: *const T, pe: usize) -> Result<T> {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(own) = self.own() else {
                let mut value: [T; 1] = [T::zeroed()];
                return self.get_strided(&mut value, source, run(1), pe, Mode::Blocking).map(|()| value[0]);
            };
            own.get_one(source, pe).map_err(|error| survivable("read", error))
        }
    }

    #[inline(always)]
    pub unsafe fn put_strided<T>(
        self,
        dest: *mut T,
        source: &[T],
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let request = Request::Put {
            context: self.context,
            dest: dest.cast(),
            source: source.as_ptr().cast(),
            strides: in_bytes::<T>(strides),
            pe,
            nbi: mode == Mode::Nbi,
        };
        // SAFETY: the caller's promise.
        unsafe { self.engine.ask("put", &request) }.map(drop)
    }

    #[inline(always)]
    pub unsafe fn get_strided<T>(
        self,
        dest: &mut [T],
        source: *const T,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let request = Request::Get {
            context: self.context,
            dest: dest.as_mut_ptr().cast(),
            source: source.cast(),
            strides: in_bytes::<T>(strides),
            pe,
            nbi: mode == Mode::Nbi,
        };
        // SAFETY: the caller's promise.
        unsafe { self.engine.ask("get", &request) }.map(drop)
    }

    #[inline(always)]
    pub unsafe fn put_signal<T>(
        self,
        dest: *mut T,
        source: &[T],
        (signal, op): (*mut u64, SignalOp),
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let (dest, len, source) = (dest.cast(), size_of_val(source), source.as_ptr().cast());
        // SAFETY: the caller's promise.
        unsafe {
            let Some(own) = self.own() else {
                let (context, nbi) = (self.context, mode == Mode::Nbi);
                let request = Request::PutSignal { context, dest, source, len, signal, op, pe, nbi };
                return self.engine.ask("put_signal", &request).map(drop);
            };
            own.put_signal(dest, source, len, (signal, op), pe, mode)
                .map_err(|error| survivable("put_signal", error))
        }
    }

    #[inline(always)]
    pub unsafe fn atomic<T: Word>(self, word: *mut T, op: AmoOp, operands: [T; 2], pe: usize) -> Result<T> {
        // SAFETY: the caller's promise, and `old` is filled before this returns.
        unsafe {
            let Some(own) = self.own() else {
                let mut old: T = T::zeroed();
                return self.ask_atomic(word, op, operands, &raw mut old, pe, Mode::Blocking).map(|()| old);
            };
            own.atomic(word, op, operands[0], operands[1], pe).map_err(|error| survivable("atomic", error))
        }
    }

    #[inline(always)]
    pub unsafe fn atomic_update<T: Word>(self, word: *mut T, op: AmoOp, operand: T, pe: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(own) = self.own() else {
                return self.ask_atomic(word, op, [operand; 2], std::ptr::null_mut(), pe, Mode::Blocking);
            };
            own.atomic_update(word, op, operand, pe).map_err(|error| survivable("atomic", error))
        }
    }

    /// Any atomic: the old value goes to `fetched` when `mode` says, unless that is null.
    #[inline(always)]
    pub unsafe fn ask_atomic<T: Word>(
        self,
        word: *mut T,
        op: AmoOp,
        operands: [T; 2],
        fetched: *mut T,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let request = Request::Atomic {
            context: self.context,
            word: word.cast(),
            wide: size_of::<T>() == 8,
            op,
            operands: operands.map(T::to_word),
            fetched: fetched.cast(),
            pe,
            nbi: mode == Mode::Nbi,
        };
        // SAFETY: the caller's promise.
        unsafe { self.engine.ask("atomic", &request) }.map(drop)
    }

    #[inline(always)]
    pub fn fence(self) -> Result<()> {
        match self.own() {
            Some(own) => own.fence().map_err(|error| survivable("fence", error)),
            // SAFETY: the context is open.
            None => unsafe { self.engine.ask("fence", &Request::Fence { context: self.context }) }.map(drop),
        }
    }

    #[inline]
    pub fn failures(self, earlier: Option<u64>) -> Result<u64> {
        let Some(own) = self.own() else {
            let request = Request::Failures { context: self.context, earlier: earlier.into() };
            // SAFETY: the context is open.
            return Ok(unsafe { self.engine.ask("scope", &request) }?[0] as u64);
        };
        own.failures(earlier)
    }

    #[inline]
    pub fn quiet(self, call: &'static str) -> Result<()> {
        match self.own() {
            Some(own) => {
                crate::observe::during(|| call, || own.quiet()).map_err(|error| survivable(call, error))
            }
            // SAFETY: the context is open.
            None => unsafe { self.engine.ask(call, &Request::Quiet { context: self.context }) }.map(drop),
        }
    }
}
