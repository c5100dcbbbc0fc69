//! All that the lock of one transmit context covers: its objects, and its operations in flight.
//!
//! The number of operations and the memory that they hold are fixed. An operation that is not accepted
//! leaves no trace, and one that fails ends its counter with the error.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::{mem, ptr};

use oneside_symheap::{Segment, Segments};
use rustc_hash::FxHashSet;

use super::bounce::Bounced;
use super::config::{EndpointKind, Identity};
use super::contexts::Contexts;
use super::counts::VerbCounts;
use super::domain::Domain;
use super::memory::{self, Registrations};
use super::operation::{self, MAX_PIECES, PostedOperation, RmaRequest, Verb};
use super::peers::{PeerTable, Window};
use super::provider_info::ProviderInfo;
use super::quirks::PrivateMemory;
use super::tickets::Tickets;
use super::tx_context::TxContext;

use super::staging::{BouncePool, MAX_COPY};
use super::starvation::{self, Starvation};
use super::{pinning, sys, variables};
use crate::transport::{CompletionCounter, Piece, Post};
use crate::{Result, TransportError};

/// How many completions one poll takes.
pub const BATCH: usize = 32;
/// Copying a smaller buffer is cheaper than registering it.
const LEAST_REGISTERED: usize = 256 << 10;

/// Where an operation's local bytes are.
#[derive(Clone, Copy)]
pub enum Local<'a> {
    /// In the pieces, until completion.
    Lent,
    /// In a bounce buffer. A write's pieces are copied to it during the call, and a read's from it at completion.
    Copied,
    /// An atomic's three words.
    Words(&'a [u8]),
}

/// Fields close in order: regions, endpoints, the domain, and last the memory that the provider used.
pub struct FabricState {
    pub(super) records: Vec<Option<PostedOperation>>,
    pub memory: Registrations,
    pub tx: TxContext,
    pub domain: Arc<Domain>,
    pub tickets: Tickets,
    pub is_main: bool,
    /// How often a failed read is posted again.
    pub read_retries: u32,
    /// Whether a write from a ticket's bytes is injected.
    pub(super) injects_words: bool,
    /// The longest packet that a software provider copies by itself.
    max_small_packet: usize,
    pub(super) contexts: Contexts,
    pub(super) staging: BouncePool,
    free: Vec<usize>,
    pub(super) bounced: Vec<Bounced>,
    /// Their later parts are being posted, which no other endpoint can take over.
    pub(super) is_mid_transfer: bool,
    pub(super) starvation: Starvation,
    /// The peers to which this endpoint got no connection, so that its context uses the main one.
    pub(super) detours: FxHashSet<usize>,
    /// Those on which only a later packet of this endpoint can confirm a write or its data word. They get no detour.
    pub(super) unconfirmed: FxHashSet<usize>,
    pub peers: Arc<PeerTable>,
    pub counts: VerbCounts,
    /// The last thing done was a poll that found nothing, so only the network can bring more.
    pub drained: bool,
}

impl FabricState {
    /// Call it under an `EnvSignalGuard`.
    ///
    /// # Safety
    /// The segments stay mapped while the result lives, and peers may write all of them.
    pub unsafe fn open(
        mut provider_info: ProviderInfo,
        identity: &Identity,
        segments: Segments,
    ) -> Result<Self> {
        if provider_info.quirks.job_key {
            provider_info.info.set_auth_key(&identity.job);
        }
        if provider_info.selection.pins_memory {
            pinning::raise_limit();
        }
        let mut counts = VerbCounts::default();
        let domain = Arc::new(Domain::open(provider_info)?);
        // SAFETY: it is dropped before the domain, here and in the result.
        let tx = unsafe { TxContext::open(&domain, true, &mut counts) }?;
        if domain.provider_info.selection.atomics
            // SAFETY: the endpoint is open, and the hints asked for atomics.
            && let Some((op, width)) = unsafe { operation::missing_atomic(tx.endpoint.get()) }
        {
            return Err(TransportError::Setup(format!(
                "provider {} lacks the {}-byte atomic {op:?}, which SHMEM_OFI_ATOMICS=nic needs; unset that",
                domain.provider_info.selection.provider, width as u8
            )));
        }
        // SAFETY: the caller keeps the segments mapped, and the regions are dropped before the endpoint.
        let memory = unsafe {
            Registrations::register(&domain, &tx.endpoint, segments, identity.key_seed, &mut counts)
        }?;
        Self::assemble(domain, tx, memory, Arc::default(), counts, true)
    }

    /// Opens another transmit context of the domain, which is to be closed before this one. Call it under an
    /// `EnvSignalGuard`.
    pub fn open_beside(&self) -> Result<Self> {
        let mut counts = VerbCounts::default();
        // SAFETY: it is dropped before the domain, here and in the result.
        let tx = unsafe { TxContext::open(&self.domain, false, &mut counts) }?;
        Self::assemble(
            Arc::clone(&self.domain),
            tx,
            self.memory.alongside(),
            Arc::clone(&self.peers),
            counts,
            false,
        )
    }

    fn assemble(
        domain: Arc<Domain>,
        tx: TxContext,
        memory: Registrations,
        peers: Arc<PeerTable>,
        counts: VerbCounts,
        is_main: bool,
    ) -> Result<Self> {
        let provider_info = &domain.provider_info;
        let is_ours =
            provider_info.selection.endpoint == EndpointKind::Rdm && !provider_info.quirks.retransmits;
        let mut state = Self {
            records: Vec::new(),
            memory,
            tx,
            tickets: Tickets::none(),
            is_main,
            read_retries: if is_ours { provider_info.config.retransmits } else { 0 },
            injects_words: provider_info.injects_words(),
            max_small_packet: if provider_info.quirks.software && !provider_info.demands(sys::FI_MR_LOCAL) {
                provider_info.inject_size()
            } else {
                0
            },
            contexts: Contexts::new(provider_info.quirks.max_in_flight),
            staging: BouncePool::new(provider_info, is_main)?,
            domain,
            free: Vec::new(),
            bounced: Vec::new(),
            is_mid_transfer: false,
            starvation: Starvation::new(),
            detours: FxHashSet::default(),
            unconfirmed: FxHashSet::default(),
            peers,
            counts,
            drained: false,
        };
        // SAFETY: the staging area is dropped after the regions.
        unsafe {
            state.memory.adopt(&state.domain, &state.tx.endpoint, state.staging.span(), &mut state.counts)
        }?;
        Ok(state)
    }

    /// Starts an operation.
    ///
    /// # Safety
    /// The pieces are within the provider's limits, and valid for the verb for as long as `local` says.
    pub unsafe fn start(
        &mut self,
        request: RmaRequest,
        pieces: &[Piece],
        local: Local<'_>,
        completions: Option<&Arc<CompletionCounter>>,
    ) -> Result<Post> {
        if request.verb != Verb::Send && self.is_bouncing_to(request.pe) {
            return Ok(Post::Busy);
        }
        // SAFETY: the pieces are within the provider's limits, and valid for as long as `local` says.
        unsafe { self.issue(request, pieces, local, completions) }
    }

    /// # Safety
    /// As for `start`.
    pub(super) unsafe fn issue(
        &mut self,
        request: RmaRequest,
        pieces: &[Piece],
        local: Local<'_>,
        completions: Option<&Arc<CompletionCounter>>,
    ) -> Result<Post> {
        let Some((address, window)) = self.peers.find(request.pe, request.segment, pieces[0].offset) else {
            return Err(failed(&request, "its address is not known".into()));
        };

        if !self.has_room(&request) {
            return Ok(Post::Busy);
        }
        let mut operation = self.record(request, address, window, pieces.len());
        operation.completions = completions.cloned();
        operation.pieces[..pieces.len()].copy_from_slice(pieces);
        // SAFETY: the pieces are valid during this call, and until completion if they are lent.
        unsafe {
            let is_direct = matches!(local, Local::Lent) && self.describe(&mut operation);
            if let (false, Some(completions)) = (is_direct, completions)
                && operation::total(pieces) > MAX_COPY
                && !(matches!(local, Local::Copied) && self.staging.can_spare(operation::total(pieces)))
            {
                drop(operation);
                if matches!(local, Local::Copied) {
                    return Ok(Post::Busy);
                }

                return self.bounce(request, pieces, completions);
            }
            if !is_direct && self.stage(&mut operation, local) == Post::Busy {
                return Ok(Post::Busy);
            }
        }

        let index = self.free.pop().unwrap_or_else(|| {
            self.records.push(None);
            self.records.len() - 1
        });
        self.drained = false;
        let operation = self.records[index].insert(operation);
        // SAFETY: `&mut self` is the lock. The stage and the context are held until `retire`.
        let code = unsafe { operation.post(self.tx.endpoint.get(), self.contexts.get(index)) };
        if code == 0 {
            // Completions are read under this lock too, so none can come before this.
            completions.inspect(|completions| completions.begin());
            *operation.counter(&mut self.counts) += 1;
            self.counts.bytes += super::operation::total(operation.pieces()) as u64;
            self.starvation.accepted(request.pe);
            return Ok(Post::Accepted);
        }
        // A provider that registers memory by itself may find that it cannot.
        let may_bounce = self.domain.provider_info.selection.pins_memory
            && operation.stage.is_none()
            && operation.descriptors[..pieces.len()].contains(&ptr::null_mut());
        let stall = (code == -sys::FI_EAGAIN as isize).then(|| self.starvation.busy(request.pe));
        self.retire(index);
        match (stall, completions) {
            // SAFETY: with no stage, the pieces are lent until completion.
            (None, Some(completions)) if may_bounce => unsafe { self.bounce(request, pieces, completions) },
            _ => self.refused(&request, code as c_int, stall),
        }
    }

    /// Sends a packet, and only then makes its record, which nothing waits for. `None` if it has to go as any other
    /// operation.
    #[inline]
    pub fn send_first(&mut self, mut request: RmaRequest, packet: &[u8]) -> Option<Post> {
        let (&index, (address, window)) = (self.free.last()?, self.peers.find(request.pe, 0, 0)?);
        if !self.has_room(&request) {
            return None;
        }
        let (info, len) = (&self.domain.provider_info, packet.len());
        let (mut from, mut descriptor, mut stage) = (packet.as_ptr().cast_mut(), ptr::null_mut(), None);
        if len > self.max_small_packet {
            from = stage.insert(self.staging.lend(len)?).bytes();
            // SAFETY: the stage is ours, and was sized for the packet.
            unsafe { from.copy_from_nonoverlapping(packet.as_ptr(), len) };
            descriptor = self.memory.descriptor(info, from, len).unwrap_or(descriptor);
        }
        let is_injected = stage.is_none() || len <= info.inject_size();
        request.flags |= if is_injected { sys::FI_INJECT } else { 0 };
        let bytes = libc::iovec { iov_base: from.cast(), iov_len: len };
        let (endpoint, context, desc) = (self.tx.endpoint.get(), self.contexts.get(index), &mut descriptor);
        let message = sys::fi_msg { msg_iov: &bytes, desc, iov_count: 1, addr: address, context, data: 0 };
        self.drained = false;
        // SAFETY: `&mut self` is the lock, and the context is free. The provider copies the packet during the call,
        // or the record holds its stage until `retire`.
        if 0 != unsafe { call!(endpoint, msg.sendmsg(endpoint, &message, request.flags)) } {
            // SAFETY: it has just been lent, and the provider has refused it.
            stage.into_iter().for_each(|stage| unsafe { self.staging.take_back(stage) });
            return None;
        }
        self.free.pop();
        self.records[index] = Some(PostedOperation { stage, ..self.record(request, address, window, 0) });
        *if is_injected { &mut self.counts.inject } else { &mut self.counts.send } += 1;
        self.counts.bytes += packet.len() as u64;
        self.starvation.accepted(request.pe);
        Some(Post::Accepted)
    }

    /// A record with `count` empty pieces, and no counter.
    #[inline(always)]
    fn record(
        &self,
        request: RmaRequest,
        address: sys::fi_addr_t,
        window: Window,
        count: usize,
    ) -> PostedOperation {
        PostedOperation {
            request,
            address,
            window,
            pieces: [Piece { local: ptr::null_mut(), offset: 0, len: 0 }; MAX_PIECES],
            count,
            stage: None,
            descriptors: [ptr::null_mut(); MAX_PIECES],
            borrowed: Vec::new(),
            completions: None,
            retransmits: 0,
            plain_updates: self.domain.provider_info.quirks.plain_updates,
        }
    }

    /// Sends a packet with no record and no completion. False if the provider did not take it.
    #[inline]
    pub fn inject(&mut self, pe: usize, packet: &[u8]) -> bool {
        let Some((address, _)) = self.peers.find(pe, 0, 0) else { return false };
        let endpoint = self.tx.endpoint.get();
        // SAFETY: `&mut self` is the lock, and the provider copies the packet during the call.
        if 0 != unsafe {
            call!(endpoint, msg.inject(endpoint, packet.as_ptr().cast(), packet.len(), address))
        } {
            return false;
        }
        self.counts.inject += 1;
        self.counts.bytes += packet.len() as u64;
        self.starvation.accepted(pe);
        true
    }

    /// What every poll does after its completions.
    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        if !self.bounced.is_empty() {
            self.advance_bounced();
        }
        if self.starvation.lacks_descriptors() {
            return Err(starvation::error(&self.domain.provider_info, libc::EMFILE));
        }
        Ok(())
    }

    /// A quarter of the records is kept for packets, and half of that for peers to which none is on its way. So
    /// traffic that queues for some peers cannot silence this PE towards the others.
    fn has_room(&self, request: &RmaRequest) -> bool {
        let limit = self.domain.provider_info.quirks.max_in_flight;
        let room = limit - (self.records.len() - self.free.len());
        let is_alike =
            |other: &PostedOperation| other.request.verb == Verb::Send && other.request.pe == request.pe;
        room > limit / 4
            || request.verb == Verb::Send
                && (room > limit / 8 || room > 0 && !self.records.iter().flatten().any(is_alike))
    }

    /// Gives the operation a bounce buffer, with a copy of what is to be sent.
    ///
    /// # Safety
    /// As for `start`.
    unsafe fn stage(&mut self, operation: &mut PostedOperation, local: Local<'_>) -> Post {
        let provider_info = &self.domain.provider_info;
        let len =
            if let Local::Words(words) = local { words.len() } else { operation::total(operation.pieces()) };
        let Some(stage) = self.staging.lend(len) else { return Post::Busy };
        if let Local::Words(words) = local {
            // SAFETY: the stage is ours, and was sized for the words.
            unsafe { ptr::copy_nonoverlapping(words.as_ptr(), stage.bytes(), len) };
        } else if operation.request.verb != Verb::Read {
            let mut at = 0;
            for piece in operation.pieces() {
                // SAFETY: the stage is ours and was sized for the pieces, which the caller says are readable.
                unsafe { ptr::copy_nonoverlapping(piece.local, stage.bytes().add(at), piece.len) };
                at += piece.len;
            }
            if len <= provider_info.inject_size() {
                operation.request.flags |= sys::FI_INJECT;
            }
        }
        operation.descriptors[0] =
            self.memory.descriptor(provider_info, stage.bytes(), len).unwrap_or(ptr::null_mut());
        operation.stage = Some(stage);
        Post::Accepted
    }

    /// Finds each piece's descriptor, registering the piece if that pays. False if they have to be copied.
    ///
    /// # Safety
    /// The pieces are valid for the verb until completion.
    unsafe fn describe(&mut self, operation: &mut PostedOperation) -> bool {
        let Self { memory, domain, tx, counts, .. } = self;
        let access = if operation.request.verb == Verb::Read { sys::FI_READ } else { sys::FI_WRITE };
        for (piece, descriptor) in operation.pieces[..operation.count].iter().zip(&mut operation.descriptors)
        {
            if let Some(known) = memory.descriptor(&domain.provider_info, piece.local, piece.len) {
                *descriptor = known;
                continue;
            }
            if !domain.provider_info.registers_private || piece.len < LEAST_REGISTERED {
                return false;
            }
            let span = Segment { base: piece.local as usize, len: piece.len };
            // SAFETY: the piece is lent, and the region is closed before the operation counts as complete.
            let Ok(region) = (unsafe { memory.borrow(domain, &tx.endpoint, span, access, counts) }) else {
                return false;
            };
            *descriptor = memory::descriptor(&region);
            operation.borrowed.push(region);
        }
        true
    }

    pub(super) fn has_in_flight(&self, pe: usize) -> bool {
        self.records.iter().flatten().any(|each| each.request.pe == pe)
            || self.tickets.in_flight().any(|(each, _)| each == pe)
    }

    pub fn is_idle(&self) -> bool {
        self.records.len() == self.free.len()
            && self.bounced.is_empty()
            && self.tickets.in_flight().next().is_none()
    }

    /// Closes it. Endpoints that could crash in closing stay open and are never polled again; with the regions
    /// gone, they reach no memory but the provider's own.
    ///
    /// Where libfabric's cache keeps the regions alive, that is enough only if the process `is_exiting`.
    pub fn close(self, is_exiting: bool) {
        let quirks = self.domain.provider_info.quirks;
        let is_safe = quirks.closes_under_traffic || self.peers.is_empty();
        let is_cached = quirks.private == PrivateMemory::Registered && !variables::cache_is_off();
        if !is_safe && (is_exiting || !is_cached) {
            let Self { records, memory, tx, domain, contexts, tickets, .. } = self;
            drop((records, memory));
            mem::forget((tx, domain, contexts, tickets));
        }
    }

    pub(super) fn find(&self, context: *mut c_void) -> Option<(usize, &PostedOperation)> {
        let index = self.contexts.index_of(context)?;
        Some((index, self.records.get(index)?.as_ref()?))
    }

    pub(super) fn retire(&mut self, index: usize) -> Option<Arc<CompletionCounter>> {
        let operation = self.records[index].take()?;
        self.free.push(index);
        if let Some(stage) = operation.stage {
            // SAFETY: `stage` borrowed it, and the provider has refused or finished the operation.
            unsafe { self.staging.take_back(stage) };
        }
        operation.completions
    }
}

pub fn failed(request: &RmaRequest, cause: String) -> TransportError {
    TransportError::Failed { operation: request.verb.name(), pe: request.pe, cause }
}
