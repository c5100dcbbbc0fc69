//! Operations whose outcomes are told one by one, with no call waiting for them.

use std::sync::Arc;

use super::{Backlog, ContextState, Initiator, PeerState, TransportOps};
use crate::ops::outstanding::RmaKind;
use crate::transport::CompletionCounter;
use crate::{Amo, Mode, Remote, Result, Shape, SignalUpdate};

/// An operation, with the arguments of its method in [`ContextOps`](crate::ContextOps).
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "they are that trait's")]
pub enum CountedOp {
    Write { to: Remote, from: *const u8, shape: Shape },
    Read { from: Remote, to: *mut u8, shape: Shape },
    WriteSignal { to: Remote, from: *const u8, len: usize, signal: SignalUpdate },
    Atomic { at: Remote, amo: Amo, fetched: *mut u8 },
}

impl CountedOp {
    /// Its target.
    pub fn remote(&self) -> Remote {
        let (Self::Write { to: remote, .. }
        | Self::Read { from: remote, .. }
        | Self::WriteSignal { to: remote, .. }
        | Self::Atomic { at: remote, .. }) = *self;
        remote
    }

    /// Whether it brings something back.
    pub fn fetches(&self) -> bool {
        matches!(self, Self::Read { .. })
            || matches!(self, Self::Atomic { fetched, .. } if !fetched.is_null())
    }
}

/// Is told of each operation that is over.
pub trait OnCompletion: Send + Sync {
    /// Takes the outcome of one that `fetches` or not, and gives what its call or a quiet is to report. It must not
    /// wait, nor call the context.
    fn completed(&self, fetches: bool, outcome: Result<()>) -> Result<()>;
}

/// An operation that is not over. It holds its generation open until it has been told of.
pub(super) struct Watched {
    own: Arc<CompletionCounter>,
    generation: Arc<CompletionCounter>,
    fetches: bool,
    /// The packet whose acknowledgement shows that it was carried out, once its own counter has settled.
    packet: Option<u64>,
    observer: Arc<dyn OnCompletion>,
}

impl TransportOps {
    /// Starts `op`, and tells `observer` when it is over, which is before any later quiet returns.
    ///
    /// # Safety
    /// As for the method of [`ContextOps`](crate::ContextOps) that `op` stands for. No other thread is in a call of
    /// this context meanwhile.
    pub unsafe fn start_counted(
        &self,
        op: CountedOp,
        mode: Mode,
        observer: &Arc<dyn OnCompletion>,
    ) -> Result<()> {
        let (initiator, pe, fetches) = (&*self.0, op.remote().pe, op.fetches());
        let (own, generation) = (Arc::<CompletionCounter>::default(), {
            // Held from now on, or the peer could be taken for clear while the operation counts only in its own.
            let mut state = initiator.lock();
            let peer = state.outstanding.peer(pe, None);
            let is_read =
                fetches && !(matches!(op, CountedOp::Atomic { .. }) && initiator.policy.nic_atomics);
            let generation = Arc::clone(peer.counter(if is_read { RmaKind::Read } else { RmaKind::Atomic }));
            generation.begin();
            generation
        });
        // SAFETY: the places are inside their segments, and local memory is lent as `mode` says: the generation
        // keeps a quiet from returning before `own` has settled.
        let started = unsafe {
            match op {
                CountedOp::Write { to, from, shape } => initiator.write(to, from, shape, mode, Some(&own)),
                CountedOp::Read { from, to, shape } => initiator.read(from, to, shape, mode, Some(&own)),
                CountedOp::WriteSignal { to, from, len, signal } => {
                    initiator.write_signal(to, from, len, signal, mode, Some(&own))
                }
                CountedOp::Atomic { at, amo, fetched } => {
                    initiator.atomic(at, amo, fetched, mode, Some(&own))
                }
            }
        };
        if started.is_err() || fetches && mode == Mode::Blocking {
            initiator.wait_on(pe, || own.is_settled());
            let outcome = observer.completed(fetches, started.and(own.outcome()));
            generation.end();
            return outcome;
        }
        let mut state = initiator.lock();
        let ContextState { outstanding, backlog } = &mut *state;
        let peer = outstanding.known(pe);
        let packet = fetches.then_some(0);
        peer.extra.watched.push_back(Watched {
            own,
            generation,
            fetches,
            packet,
            observer: Arc::clone(observer),
        });
        initiator.hold(peer, backlog);
        initiator.enlist(state, pe)
    }
}

impl Initiator {
    /// Tells of the peer's operations that are over, in the order of their calls.
    pub(super) fn resume_watched(&self, peer: &mut PeerState, backlog: &mut Backlog) -> Result<()> {
        let pe = peer.pe;
        // One packet confirms all that have settled by now.
        if peer.extra.watched.front().is_some_and(|first| first.packet.is_none() && first.own.is_settled()) {
            self.submit(peer, backlog, true)?;
            let packet = self
                .endpoint
                .ask(self.channel(pe), (peer.signals == peer.applied_signals).then_some(peer.last_command))?;
            for each in peer.extra.watched.iter_mut().take_while(|each| each.own.is_settled()) {
                each.packet.get_or_insert(packet);
            }
        }
        let acked = self.endpoint.acked(self.channel(pe));
        let is_over =
            |first: &Watched| first.packet.is_some_and(|packet| packet <= acked) && first.own.is_settled();
        while peer.extra.watched.front().is_some_and(is_over)
            && let Some(Watched { own, generation, fetches, observer, .. }) = peer.extra.watched.pop_front()
        {
            generation.finish(observer.completed(fetches, own.outcome()));
            backlog.len -= 1;
        }
        Ok(())
    }
}
