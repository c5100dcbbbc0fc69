//! Typed mailboxes. The handler runs only inside a round, on its caller's thread, so it may borrow.

use std::any::type_name;
use std::marker::PhantomData;

use bytemuck::Pod;
use oneside_runtime::Result;
use oneside_runtime::extensions::{Cursors, RawMailbox};

use crate::Team;
use crate::backend::{BatchHandler, EndOnUnwind, MailboxBackend, OutboxBackend};
use crate::caller::{AtCaller, or_end_at_caller};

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
    /// Its rounds are the team's collectives, so it stays on the team's thread.
    inner: Box<dyn MailboxBackend>,
    marker: PhantomData<(&'world (), T)>,
}

/// Keeps the senders of two rounds from being swapped, which would let one outlive its round.
type Invariant<'round> = fn(&'round ()) -> &'round ();

/// How the body of a [round](Mailbox::round) sends.
pub struct MailboxSender<'round, T> {
    cursors: Cursors,
    mailbox: &'round mut dyn MailboxBackend,
    handler: &'round mut BatchHandler<'round>,
    marker: PhantomData<(Invariant<'round>, T)>,
}

/// How the handler of a [round](Mailbox::round) sends.
pub struct Outbox<'round, T>(Cursors, &'round mut dyn OutboxBackend, PhantomData<(Invariant<'round>, T)>);

impl Team<'_> {
    /// A mailbox for items of up to 1 MiB. Collective; completes no puts.
    #[track_caller]
    pub fn mailbox<T: Pod>(&self) -> Result<Mailbox<'_, T>> {
        let (size, kind) = (size_of::<T>(), type_name::<T>());
        if let Err(error) = RawMailbox::check_item_size(size) {
            self.sync_tagged("mailbox", kind);
            return Err(error).at_caller();
        }
        Ok(Mailbox {
            inner: or_end_at_caller("mailbox", self.inner.open_mailbox(size, kind)),
            marker: PhantomData,
        })
    }
}

impl<T: Pod> Mailbox<'_, T> {
    /// Runs `body`, and gives `handler` each item that comes to this PE, with its sender. Those from one PE
    /// come in order. Collective: on return, all that any body or handler sent has been handled.
    ///
    /// An error from either is returned once the round is over. A panic ends the job.
    #[track_caller]
    pub fn round<R>(
        &mut self,
        body: impl FnOnce(&mut MailboxSender<'_, T>) -> Result<R>,
        handler: impl FnMut(T, usize, &mut Outbox<'_, T>) -> Result<()>,
    ) -> Result<R> {
        self.try_round(body, handler)
    }

    /// As [`Mailbox::round`], with any type of error, so that `?` works on the program's own.
    #[track_caller]
    pub fn try_round<R, E>(
        &mut self,
        body: impl FnOnce(&mut MailboxSender<'_, T>) -> std::result::Result<R, E>,
        mut handler: impl FnMut(T, usize, &mut Outbox<'_, T>) -> std::result::Result<(), E>,
    ) -> std::result::Result<R, E> {
        const CALL: &str = "Mailbox::round";
        let cursors = self.inner.cursors();
        let mut handled = Ok(());
        let mut handle = |pe, items: &[u8], outbox: &mut dyn OutboxBackend| {
            let guard = EndOnUnwind(CALL);
            let mut outbox = Outbox(cursors, outbox, PhantomData);
            for item in items.chunks_exact(size_of::<T>()) {
                if let Err(error) = handler(bytemuck::pod_read_unaligned(item), pe, &mut outbox)
                    && handled.is_ok()
                {
                    handled = Err(error);
                }
            }
            std::mem::forget(guard);
        };
        or_end_at_caller(CALL, self.inner.begin_round());
        let guard = EndOnUnwind(CALL);
        let output = body(&mut MailboxSender {
            cursors,
            mailbox: &mut *self.inner,
            handler: &mut handle,
            marker: PhantomData,
        });
        or_end_at_caller(CALL, self.inner.finish_round(&mut handle));
        std::mem::forget(guard);
        handled.and(output)
    }
}

// It borrows its team until it is closed, which the runtime has to outlast.
impl<T> Drop for Mailbox<'_, T> {
    fn drop(&mut self) {}
}

/// Adds `item` to the open batch for `pe`, or else has `begin_batch` take it.
///
/// # Safety
/// The cursors are those of an open mailbox for items of `T`, which only this thread is using.
#[inline(always)]
unsafe fn send<T: Pod>(
    cursors: Cursors,
    pe: usize,
    item: T,
    begin_batch: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    // SAFETY: the mailbox is open, and only this thread is using it.
    if unsafe { cursors.try_push(pe, bytemuck::bytes_of(&item)) } {
        return Ok(());
    }
    // A copy, so that the item need have no address on the path above.
    let copy = item;
    begin_batch(bytemuck::bytes_of(&copy))
}

impl<T: Pod> MailboxSender<'_, T> {
    /// Sends `item` to `pe`, which may be this one. Local, but it may run the handler, and wait for a PE that
    /// has fallen behind. The item is handled by the end of the round.
    #[inline(always)]
    #[track_caller]
    pub fn send(&mut self, pe: usize, item: T) -> Result<()> {
        // SAFETY: the round lends the mailbox and its handler to this sender, which the handler cannot reach.
        unsafe { send(self.cursors, pe, item, |item| self.mailbox.post(pe, item, self.handler)) }.at_caller()
    }
}

impl<T: Pod> Outbox<'_, T> {
    /// Sends `item` to `pe`, which may be this one. Local, and never waits for that PE's handler. The item is
    /// handled by the end of the round.
    #[inline(always)]
    #[track_caller]
    pub fn send(&mut self, pe: usize, item: T) -> Result<()> {
        // SAFETY: the outbox is lent to the handler.
        unsafe { send(self.0, pe, item, |item| self.1.forward(pe, item)) }.at_caller()
    }
}
