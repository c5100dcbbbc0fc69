//! One context's operations, with the near path inlined.

use bytemuck::Pod;
use oneside_runtime::job::exit::survivable;
use oneside_runtime::{AmoOp, Mode, RawContext, Result, SignalOp, Strides, Word};
use oneside_transports::Amo;

use super::ContextBackend;
use super::hosted::HostedContext;

/// A context that the program has opened.
pub enum OwnedContext {
    Native(Box<RawContext>),
    Hosted(Box<HostedContext>),
}

impl OwnedContext {
    pub fn borrow(&self) -> ContextRef<'_> {
        match self {
            Self::Native(context) => ContextRef::Native(context),
            Self::Hosted(context) => ContextRef::Hosted(context),
        }
    }
}

/// An enum, so that the near path makes no dynamic call.
#[derive(Clone, Copy)]
pub enum ContextRef<'a> {
    Native(&'a RawContext),
    Hosted(&'a HostedContext),
}

/// The same in bytes. Nothing overflows, as the blocks were found to lie in a vector and a slice.
fn in_bytes<T>(Strides { dest, source, block, count }: Strides) -> Strides {
    let size = size_of::<T>();
    Strides { dest: dest * size as isize, source: source * size as isize, block: block * size, count }
}

#[inline]
fn amo<T: Word>(op: AmoOp, operand: T, compare: T) -> Amo {
    Amo { op, width: T::WIDTH, operand: operand.to_word(), compare: compare.to_word() }
}

/// What `op` leaves in a word that holds `old`.
pub fn outcome<T: Word>(op: AmoOp, old: T, operand: T) -> T {
    T::from_word(amo(op, operand, operand).outcome(old.to_word()))
}

impl<'a> ContextRef<'a> {
    /// All but the near path.
    #[inline]
    pub fn backend(self) -> &'a dyn ContextBackend {
        match self {
            Self::Native(context) => context,
            Self::Hosted(context) => context,
        }
    }

    /// # Safety
    /// `source` is lent for as long as `mode` says, and `dest` is in no slice on `pe` until the put is
    /// complete.
    #[inline(always)]
    pub unsafe fn put<T>(self, dest: *mut T, source: &[T], pe: usize, mode: Mode) -> Result<()> {
        match self {
            // SAFETY: `source` is lent for as long as `mode` says, and `dest` is no slice on `pe`.
            Self::Native(own) => unsafe { own.put(dest, source.as_ptr(), source.len(), pe, mode) }
                .map_err(|error| survivable("put", error)),
            // SAFETY: `source` is lent for as long as `mode` says, and `dest` is no slice on `pe`.
            Self::Hosted(hosted) => unsafe {
                hosted.put(dest.cast(), source.as_ptr().cast(), size_of_val(source), pe, mode)
            },
        }
    }

    /// # Safety
    /// `dest` is lent for as long as `mode` says, and `source` is in no mutable slice on `pe` meanwhile.
    #[inline(always)]
    pub unsafe fn get<T>(self, dest: &mut [T], source: *const T, pe: usize, mode: Mode) -> Result<()> {
        let (count, len, dest) = (dest.len(), size_of_val(dest), dest.as_mut_ptr());
        match self {
            Self::Native(own) => {
                // SAFETY: `dest` is lent for as long as `mode` says.
                unsafe { own.get(dest, source, count, pe, mode) }.map_err(|error| survivable("get", error))
            }
            // SAFETY: `dest` is lent for as long as `mode` says.
            Self::Hosted(hosted) => unsafe { hosted.get(dest.cast(), source.cast(), len, pe, mode) },
        }
    }

    /// # Safety
    /// `dest` is in no slice on `pe` until the put is complete.
    #[inline(always)]
    pub unsafe fn put_one<T: Pod>(self, dest: *mut T, value: T, pe: usize) -> Result<()> {
        match self {
            Self::Native(own) => {
                // SAFETY: `dest` is no slice on `pe`.
                unsafe { own.put_one(dest, value, pe) }.map_err(|error| survivable("write", error))
            }
            // SAFETY: `dest` is no slice on `pe`.
            Self::Hosted(hosted) => unsafe { hosted.put_one(dest, value, pe) },
        }
    }

    /// # Safety
    /// `source` is in no mutable slice on `pe`.
    #[inline(always)]
    pub unsafe fn get_one<T: Pod>(self, source: *const T, pe: usize) -> Result<T> {
        match self {
            Self::Native(own) => {
                // SAFETY: any bits are a valid `T`.
                unsafe { own.get_one(source, pe) }.map_err(|error| survivable("read", error))
            }
            // SAFETY: `source` is no mutable slice on `pe`.
            Self::Hosted(hosted) => unsafe { hosted.get_one(source, pe) },
        }
    }

    /// # Safety
    /// `source` is lent for as long as `mode` says, and `dest` is in no slice on `pe` until the put is
    /// complete.
    pub unsafe fn put_strided<T>(
        self,
        dest: *mut T,
        source: &[T],
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: `source` is lent for as long as `mode` says, and `dest` is no slice on `pe`.
        unsafe {
            self.backend().put_blocks(dest.cast(), source.as_ptr().cast(), in_bytes::<T>(strides), pe, mode)
        }
    }

    /// # Safety
    /// `dest` is lent for as long as `mode` says, and `source` is in no mutable slice on `pe` meanwhile.
    pub unsafe fn get_strided<T>(
        self,
        dest: *mut T,
        source: *const T,
        strides: Strides,
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: `dest` is lent for as long as `mode` says.
        unsafe { self.backend().get_blocks(dest.cast(), source.cast(), in_bytes::<T>(strides), pe, mode) }
    }

    /// # Safety
    /// `source` is lent for as long as `mode` says, and neither `dest` nor the signal is in a slice on `pe`
    /// until the put is complete.
    #[inline]
    pub unsafe fn put_signal<T>(
        self,
        dest: *mut T,
        source: &[T],
        signal: (*mut u64, SignalOp),
        pe: usize,
        mode: Mode,
    ) -> Result<()> {
        let (dest, len, source) = (dest.cast(), size_of_val(source), source.as_ptr().cast());
        match self {
            // SAFETY: `source` is lent for as long as `mode` says, and neither `dest` nor the signal is a slice on `pe`.
            Self::Native(own) => unsafe { own.put_signal(dest, source, len, signal, pe, mode) }
                .map_err(|error| survivable("put_signal", error)),
            // SAFETY: `source` is lent for as long as `mode` says, and neither `dest` nor the signal is a slice on `pe`.
            Self::Hosted(hosted) => unsafe { hosted.put_signal(dest, source, len, signal, pe, mode) },
        }
    }

    /// Whether `op` is one call. A provider's atomics, and a C program's runtime, have only the standard's.
    #[inline(always)]
    pub fn has_atomic(self, op: AmoOp) -> bool {
        op.is_standard() || matches!(self, Self::Native(own) if own.has_all_atomics())
    }

    /// Makes any atomic of compare-and-swaps, and gives the old value.
    ///
    /// # Safety
    /// The word is in no slice on `pe` until the operation is complete.
    #[cold]
    #[inline(never)]
    unsafe fn by_compare_swap<T: Word>(self, word: *mut T, op: AmoOp, operand: T, pe: usize) -> Result<T> {
        // SAFETY: the word is in no slice on `pe`.
        let mut old = unsafe { self.atomic(word, AmoOp::Fetch, operand, operand, pe) }?;
        loop {
            let new = outcome(op, old, operand);
            // SAFETY: the word is in no slice on `pe`.
            let seen = unsafe { self.atomic(word, AmoOp::CompareSwap, new, old, pe) }?;
            if seen.to_word() == old.to_word() {
                return Ok(old);
            }
            old = seen;
        }
    }

    /// # Safety
    /// The word is in no slice on `pe` until the operation is complete.
    #[inline(always)]
    pub unsafe fn atomic<T: Word>(
        self,
        word: *mut T,
        op: AmoOp,
        operand: T,
        compare: T,
        pe: usize,
    ) -> Result<T> {
        match self {
            // SAFETY: the word is in no slice on `pe`.
            _ if !self.has_atomic(op) => unsafe { self.by_compare_swap(word, op, operand, pe) },
            // SAFETY: the word is in no slice on `pe`.
            Self::Native(own) => unsafe { own.atomic(word, op, operand, compare, pe) }
                .map_err(|error| survivable("atomic", error)),
            Self::Hosted(hosted) => {
                let mut old = T::zeroed();
                // SAFETY: the word is in no slice on `pe`, and `old` is filled before this returns.
                unsafe {
                    hosted.any_atomic(
                        word.cast(),
                        amo(op, operand, compare),
                        (&raw mut old).cast(),
                        pe,
                        Mode::Blocking,
                    )
                }?;
                Ok(old)
            }
        }
    }

    /// # Safety
    /// The word is in no slice on `pe` until the operation is complete.
    #[inline(always)]
    pub unsafe fn atomic_update<T: Word>(self, word: *mut T, op: AmoOp, operand: T, pe: usize) -> Result<()> {
        match self {
            // SAFETY: the word is in no slice on `pe`.
            _ if !self.has_atomic(op) => unsafe { self.by_compare_swap(word, op, operand, pe) }.map(drop),
            // SAFETY: the word is in no slice on `pe`.
            Self::Native(own) => unsafe { own.atomic_update(word, op, operand, pe) }
                .map_err(|error| survivable("atomic", error)),
            // SAFETY: the word is in no slice on `pe`, and nothing is fetched.
            Self::Hosted(hosted) => unsafe {
                hosted.any_atomic(
                    word.cast(),
                    amo(op, operand, operand),
                    std::ptr::null_mut(),
                    pe,
                    Mode::Blocking,
                )
            },
        }
    }

    /// The old value is in `fetched` after the next quiet.
    ///
    /// # Safety
    /// Until then the word is in no slice on `pe`, and `fetched` is lent.
    pub unsafe fn atomic_nbi<T: Word>(
        self,
        word: *mut T,
        op: AmoOp,
        [operand, compare]: [T; 2],
        fetched: *mut T,
        pe: usize,
    ) -> Result<()> {
        match self {
            // SAFETY: the word is in no slice on `pe`, and `fetched` is lent.
            _ if !self.has_atomic(op) => unsafe {
                self.by_compare_swap(word, op, operand, pe).map(|old| fetched.write(old))
            },
            // SAFETY: the word is in no slice on `pe`, and `fetched` is lent until the quiet.
            Self::Native(own) => unsafe { own.atomic_nbi(fetched, word, op, operand, compare, pe) }
                .map_err(|error| survivable("atomic", error)),
            // SAFETY: the word is in no slice on `pe`, and `fetched` is lent until the quiet.
            Self::Hosted(hosted) => unsafe {
                hosted.any_atomic(word.cast(), amo(op, operand, compare), fetched.cast(), pe, Mode::Nbi)
            },
        }
    }

    #[inline]
    pub fn fence(self) -> Result<()> {
        match self {
            Self::Native(own) => own.fence().map_err(|error| survivable("fence", error)),
            Self::Hosted(hosted) => hosted.fence(),
        }
    }

    #[inline]
    pub fn quiet(self, call: &'static str) -> Result<()> {
        match self {
            Self::Native(own) => ContextBackend::complete(own, call),
            Self::Hosted(hosted) => hosted.complete(call),
        }
    }
}
