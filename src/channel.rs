//! Channels: bounded queues of slices from one PE to another, made of puts with a signal.
//!
//! Messages use the receiver's slots in turn. A slot's signal grows by one more than the length of each
//! message in it, so no order between puts is needed. The sender's own signal counts the slots given back.
//! A failed transfer may or may not have counted, so it ends the job.

use std::sync::Arc;

use bytemuck::Pod;
use oneside_runtime::{Cmp, Error, ErrorKind, Result, SignalOp, hooks};

use super::{Signal, SymVec, World};
use crate::backend::or_end;
use crate::caller::{AtCaller, at_caller};

const SLOTS: usize = 2;
/// Added to a signal by an end that is dropped.
const CLOSED: u64 = 1 << 63;

#[derive(Debug)]
struct ChannelSlots<'world, T> {
    slots: SymVec<'world, T>,
    filled: [Signal<'world>; SLOTS],
    returned: Signal<'world>,
    len: usize,
}

/// The sending end of a channel. See [`World::channel`]. Dropping it is local, and tells the receiver.
#[derive(Debug)]
pub struct Sender<'world, T: Pod> {
    shared: Arc<ChannelSlots<'world, T>>,
    to: usize,
    sent: u64,
}

/// The receiving end of a channel. See [`World::channel`]. Dropping it is local, and tells the sender.
#[derive(Debug)]
pub struct Receiver<'world, T: Pod> {
    shared: Arc<ChannelSlots<'world, T>>,
    own: usize,
    from: usize,
    received: u64,
    /// What each slot's signal was after its last message.
    seen: [u64; SLOTS],
}

impl World {
    /// A channel from this PE to `to`, and the end of the one that comes to this PE, for messages of up to
    /// `len` elements. Every PE names a different `to`, or all get an error. Collective, and a barrier.
    ///
    /// ```
    /// # oneside::run(|world| -> oneside::Result<()> {
    /// let (mut sender, mut receiver) = world.channel::<usize>((world.pe() + 1) % world.npes(), 4)?;
    /// sender.send(&[world.pe()])?;
    /// let mut message = [0; 4];
    /// assert_eq!(receiver.recv(&mut message)?, 1);
    /// assert_eq!(message[0], receiver.pe());
    /// # Ok(()) });
    /// ```
    #[track_caller]
    pub fn channel<T: Pod>(&self, to: usize, len: usize) -> Result<(Sender<'_, T>, Receiver<'_, T>)> {
        let about = hooks::about(|| format!("{len} elements of {}", std::any::type_name::<T>()));
        self.agree("channel", (len, std::any::type_name::<T>()));
        drop(about);
        let mut senders = vec![None; self.npes()];
        for (from, to) in self.all_gather(to).into_iter().enumerate() {
            let no_such_pe = || ErrorKind::NoSuchPe { pe: to as isize, size: self.npes() }.into();
            let sender = senders.get_mut(to).ok_or_else(no_such_pe).at_caller()?;
            if let Some(other) = sender.replace(from) {
                let value = format!("{to} on both PE {other} and PE {from}");
                return Err(Error::bad_argument(
                    "to",
                    value,
                    "have every PE name a different one, as in a ring",
                ))
                .at_caller();
            }
        }
        let shared = Arc::new(ChannelSlots {
            slots: self.alloc(len.saturating_mul(SLOTS))?,
            filled: [self.signal()?, self.signal()?],
            returned: self.signal()?,
            len,
        });
        let from = senders[self.pe()].expect("as many PEs were named as there are");
        Ok((
            Sender { shared: Arc::clone(&shared), to, sent: 0 },
            Receiver { shared, own: self.pe(), from, received: 0, seen: [0; SLOTS] },
        ))
    }
}

impl<T: Pod> Sender<'_, T> {
    /// The PE that it sends to. Local.
    pub fn pe(&self) -> usize {
        self.to
    }

    /// Sends `message`, first waiting if two earlier ones have not been received. Local: on return `message`
    /// may be reused. Gives [`ErrorKind::Disconnected`] once it learns that the receiver was dropped.
    #[track_caller]
    pub fn send(&mut self, message: &[T]) -> Result<()> {
        at_caller(|| {
            let ChannelSlots { slots, filled, returned, len } = &*self.shared;
            if message.len() > *len {
                return Err(ErrorKind::OutOfBounds { at: 0, count: message.len(), len: *len }.into());
            }
            let needed = (self.sent + 1).saturating_sub(SLOTS as u64);
            if hooks::during(|| "send", || returned.wait_until(Cmp::Ge, needed)) >= CLOSED {
                return Err(ErrorKind::Disconnected { pe: self.to }.into());
            }
            let slot = self.sent as usize % SLOTS;
            let growth = SignalOp::Add(message.len() as u64 + 1);
            or_end("send", slots.put_signal(self.to, slot * len, message, &filled[slot], growth));
            self.sent += 1;
            Ok(())
        })
    }
}

impl<T: Pod> Receiver<'_, T> {
    /// The PE that it receives from. Local.
    pub fn pe(&self) -> usize {
        self.from
    }

    /// Waits for the next message, copies it to the front of `dest`, and gives its length. Local. A message
    /// that does not fit stays in the channel. Gives [`ErrorKind::Disconnected`] after the last message of a
    /// sender that was dropped.
    #[track_caller]
    pub fn recv(&mut self, dest: &mut [T]) -> Result<usize> {
        at_caller(|| {
            let ChannelSlots { slots, filled, returned, len } = &*self.shared;
            let slot = self.received as usize % SLOTS;
            let now =
                hooks::during(|| "recv", || filled[slot].wait_until(Cmp::Gt, self.seen[slot])) & !CLOSED;
            let count = (now - self.seen[slot])
                .checked_sub(1)
                .ok_or(ErrorKind::Disconnected { pe: self.from })? as usize;
            let too_short = ErrorKind::OutOfBounds { at: 0, count, len: dest.len() };
            slots.get(self.own, slot * len, dest.get_mut(..count).ok_or(too_short)?)?;
            self.seen[slot] = now;
            self.received += 1;
            or_end("recv", returned.update(self.from, SignalOp::Add(1)));
            Ok(count)
        })
    }
}

impl<T: Pod> Drop for Sender<'_, T> {
    fn drop(&mut self) {
        or_end("drop", self.shared.slots.context.fence());
        or_end("drop", self.shared.filled[self.sent as usize % SLOTS].update(self.to, SignalOp::Add(CLOSED)));
    }
}

impl<T: Pod> Drop for Receiver<'_, T> {
    fn drop(&mut self) {
        or_end("drop", self.shared.returned.update(self.from, SignalOp::Add(CLOSED)));
    }
}
