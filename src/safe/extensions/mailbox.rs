//! Typed mailboxes. The handler runs only inside a round, on its caller's thread, so it may borrow.

use std::any::type_name;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use bytemuck::Pod;

use crate::error::Result;
use crate::raw::{self, Cursors};
use crate::safe::Team;
use crate::safe::engine::Engine;
use crate::safe::engine::extension::{Bytes, Delivery, Extension};
use crate::safe::engine::request::{Callback, Handle, Text};
use crate::safe::world::EndOnUnwind;

/// Carries small items from any PE to any other, in batches, and finds out when all have been handled.
///
/// ```
/// # oneside::run(|world| -> oneside::Result<()> {
/// let mut total = 0;
/// world.mailbox::<u64>()?.round(
///     |sender| (0..world.npes()).try_for_each(|pe| sender.send(pe, 3)),
///     |item, from, outbox| {
///         total += item;
///         if item > 0 { outbox.send(from, item - 1) } else { Ok(()) }
///     },
/// )?;
/// assert_eq!(total, 6 * world.npes() as u64);
/// # Ok(()) });
/// ```
pub struct Mailbox<'world, T> {
    /// Its rounds are the team's collectives, so its pointers keep it on the team's thread.
    inlet: Inlet,
    marker: PhantomData<(&'world (), T)>,
}

/// Where items go in: the open batches, and the mailbox or outbox that begins new ones.
#[derive(Clone, Copy)]
struct Inlet {
    cursors: Cursors,
    engine: Engine,
    handle: Handle,
}

/// Keeps the senders of two rounds from being swapped, which would let one outlive its round.
type Invariant<'round> = fn(&'round ()) -> &'round ();

/// How the body of a [round](Mailbox::round) sends.
pub struct Sender<'round, T> {
    inlet: Inlet,
    handler: Callback<Delivery, ()>,
    marker: PhantomData<(Invariant<'round>, T)>,
}

/// How the handler of a [round](Mailbox::round) sends.
pub struct Outbox<'round, T>(Inlet, PhantomData<(Invariant<'round>, T)>);

impl Team<'_> {
    /// A mailbox for items of up to 1 MiB. Collective; completes no puts.
    pub fn mailbox<T: Pod>(&self) -> Result<Mailbox<'_, T>> {
        let (size, kind) = (size_of::<T>(), type_name::<T>());
        raw::Mailbox::check_item_size(size).inspect_err(|_| self.sync_tagged("mailbox", kind))?;
        let mut cursors: MaybeUninit<Cursors> = MaybeUninit::uninit();
        let request = Extension::OpenMailbox {
            team: self.handle,
            size,
            kind: Text::new(kind),
            cursors: cursors.as_mut_ptr(),
        };
        // SAFETY: the team is open, and the request sets the cursors.
        let inlet = unsafe {
            let handle = self.engine.insist("mailbox", request)[0] as Handle;
            Inlet { cursors: cursors.assume_init(), engine: self.engine, handle }
        };
        Ok(Mailbox { inlet, marker: PhantomData })
    }
}

impl<T: Pod> Mailbox<'_, T> {
    /// Runs `body`, and gives `handler` each item that comes to this PE, with its sender. Those from one PE
    /// come in order. Collective: on return, all that any body or handler sent has been handled.
    ///
    /// An error from either is returned once the round is over. A panic ends the job.
    pub fn round<R>(
        &mut self,
        body: impl FnOnce(&mut Sender<'_, T>) -> Result<R>,
        mut handler: impl FnMut(T, usize, &mut Outbox<'_, T>) -> Result<()>,
    ) -> Result<R> {
        const CALL: &str = "Mailbox::round";
        let inlet @ Inlet { engine, handle: mailbox, .. } = self.inlet;
        let mut handled = Ok(());
        let mut handle = |Delivery { pe, bytes, sender }| {
            let guard = EndOnUnwind(CALL);
            let mut outbox = Outbox(Inlet { handle: sender, ..inlet }, PhantomData);
            // SAFETY: the bytes are lent to this call.
            for item in unsafe { bytes.get() }.chunks_exact(size_of::<T>()) {
                if let Err(error) = handler(bytemuck::pod_read_unaligned(item), pe, &mut outbox)
                    && handled.is_ok()
                {
                    handled = Err(error);
                }
            }
            std::mem::forget(guard);
        };
        let handler = Callback::new(&mut handle);
        // SAFETY: the mailbox is open, and borrowed.
        unsafe { engine.insist(CALL, Extension::BeginRound { mailbox }) };
        let guard = EndOnUnwind(CALL);
        let output = body(&mut Sender { inlet, handler, marker: PhantomData });
        // SAFETY: as above, and the sender is gone.
        unsafe { engine.insist(CALL, Extension::FinishRound { mailbox, handler }) };
        std::mem::forget(guard);
        handled.and(output)
    }
}

impl<T> Drop for Mailbox<'_, T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again.
        unsafe { self.inlet.engine.insist("drop", Extension::CloseMailbox { mailbox: self.inlet.handle }) };
    }
}

impl Inlet {
    /// Adds `item` to the open batch for `pe`, or else makes the request that `begin` gives.
    ///
    /// # Safety
    /// The mailbox is open, in a round, and for items of `T`. The request is as [`Engine::extend`] asks.
    #[inline(always)]
    unsafe fn send<T: Pod>(&self, pe: usize, item: T, begin: impl FnOnce(Bytes) -> Extension) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.cursors.try_push(pe, bytemuck::bytes_of(&item)) {
                return Ok(());
            }
            // A copy, so that the item need have no address on the path above.
            let copy = item;
            self.engine.extend("Sender::send", begin(Bytes::new(bytemuck::bytes_of(&copy)))).map(drop)
        }
    }
}

impl<T: Pod> Sender<'_, T> {
    /// Sends `item` to `pe`, which may be this one. Local, but it may run the handler, and wait for a PE that
    /// has fallen behind. The item is handled by the end of the round.
    #[inline(always)]
    pub fn send(&mut self, pe: usize, item: T) -> Result<()> {
        let (mailbox, handler) = (self.inlet.handle, self.handler);
        // SAFETY: the round lends the mailbox and its handler to this sender, which the handler cannot reach.
        unsafe { self.inlet.send(pe, item, |item| Extension::Post { mailbox, pe, item, handler }) }
    }
}

impl<T: Pod> Outbox<'_, T> {
    /// Sends `item` to `pe`, which may be this one. Local, and never waits for that PE's handler. The item is
    /// handled by the end of the round.
    #[inline(always)]
    pub fn send(&mut self, pe: usize, item: T) -> Result<()> {
        let outbox = self.0.handle;
        // SAFETY: the outbox is lent to the handler.
        unsafe { self.0.send(pe, item, |item| Extension::Forward { outbox, pe, item }) }
    }
}
