//! Typed mailboxes. The handler runs only inside a round, on its caller's thread, so it may borrow.

use std::any::type_name;
use std::marker::PhantomData;

use bytemuck::Pod;

use crate::error::Result;
use crate::observe::during;
use crate::raw;
use crate::safe::Team;
use crate::safe::world::{EndOnUnwind, or_end};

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
    raw: raw::Mailbox,
    marker: PhantomData<(&'world (), T)>,
}

type Handle<'a> = dyn FnMut(usize, &[u8], &mut raw::Outbox) + 'a;

/// How the body of a [round](Mailbox::round) sends.
pub struct Sender<'round, T> {
    mailbox: &'round mut raw::Mailbox,
    handle: &'round mut Handle<'round>,
    item: PhantomData<T>,
}

/// How the handler of a [round](Mailbox::round) sends.
pub struct Outbox<'round, T>(&'round mut raw::Outbox, PhantomData<T>);

impl Team<'_> {
    /// A mailbox for items of up to 1 MiB. Collective; completes no puts.
    pub fn mailbox<T: Pod>(&self) -> Result<Mailbox<'_, T>> {
        match during(|| "mailbox", || raw::Mailbox::new(self.raw(), size_of::<T>(), type_name::<T>())) {
            Err(error) if matches!(error.kind(), crate::ErrorKind::BadArgument { .. }) => Err(error),
            made => Ok(Mailbox { raw: or_end("mailbox", made), marker: PhantomData }),
        }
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
        let mut handled: Result<()> = Ok(());
        let mut handle = |pe: usize, items: &[u8], outbox: &mut raw::Outbox| {
            let mut outbox: Outbox<'_, T> = Outbox(outbox, PhantomData);
            for item in items.chunks_exact(size_of::<T>()) {
                if let Err(error) = handler(bytemuck::pod_read_unaligned(item), pe, &mut outbox)
                    && handled.is_ok()
                {
                    handled = Err(error);
                }
            }
        };
        let guard: EndOnUnwind<'_> = EndOnUnwind("round");
        let output: Result<R> =
            body(&mut Sender { mailbox: &mut self.raw, handle: &mut handle, item: PhantomData });
        or_end("round", during(|| "Mailbox::round", || self.raw.finish(&mut handle)));
        std::mem::forget(guard);
        handled.and(output)
    }
}

impl<T: Pod> Sender<'_, T> {
    /// Sends `item` to `pe`, which may be this one. Local, but it may run the handler, and wait for a PE that
    /// has fallen behind. The item is handled by the end of the round.
    #[inline(always)]
    pub fn send(&mut self, pe: usize, item: T) -> Result<()> {
        if self.mailbox.outbox().push(pe, bytemuck::bytes_of(&item))? {
            during(|| "Sender::send", || self.mailbox.advance(self.handle))?;
        }
        Ok(())
    }
}

impl<T: Pod> Outbox<'_, T> {
    /// Sends `item` to `pe`, which may be this one. Local, and never waits for that PE's handler. The item is
    /// handled by the end of the round.
    #[inline(always)]
    pub fn send(&mut self, pe: usize, item: T) -> Result<()> {
        self.0.push(pe, bytemuck::bytes_of(&item)).map(drop)
    }
}
