//! Carries out the requests of the extensions, in the copy of the crate that owns the runtime.
//!
//! The handle of counters holds a count of their `Arc`, and that of a pending operation or a mailbox is its `Box`.

use std::ptr::{from_mut, from_ref};
use std::sync::Arc;

use oneside_runtime::extensions::{Filter, Keep, RawMailbox, RawOutbox, RawRequest, ReceiveBuffer, Reply};
use oneside_runtime::{Counters, RawContext, RawCounter, RawTeam, Result, Runtime};

use super::extension::{Bytes, Delivery, Extension};
use super::request::{Answer, Callback, Handle};
use super::serve::{ServedContext, share_of};
use crate::backend::Backend;

fn kept(owner: impl Send + Sync + 'static) -> Keep {
    Some(Arc::new(owner))
}

fn boxed<T>(value: T) -> Result<Answer> {
    Ok([Box::into_raw(Box::new(value)) as usize, 0, 0])
}

/// `handler`, as a mailbox calls it.
///
/// # Safety
/// Its closure is there, and otherwise unused, for as long as the result is.
unsafe fn of_batches(handler: Callback<Delivery, ()>) -> impl FnMut(usize, &[u8], &mut RawOutbox) {
    // SAFETY: the closure outlives this one, and the items and the outbox outlive the call.
    move |pe, items, outbox| unsafe {
        handler.call(Delivery { pe, bytes: Bytes::new(items), sender: from_mut(outbox).cast() })
    }
}

/// # Safety
/// Handles came from here and are open, and pointers are as the runtime's call of that kind asks. A mailbox,
/// outbox or reply is in no other use.
pub unsafe fn serve_extension(runtime: &Runtime, request: Extension) -> Result<Answer> {
    let (one, extensions) = (|word| Ok([word, 0, 0]), runtime.extensions());
    // SAFETY: the handle is an open context's, and a served context starts with the runtime's.
    let on = |context: Handle| unsafe { &*context.cast::<RawContext>() };
    // SAFETY: the handle is an open team's.
    let team_of = |team: Handle| unsafe { share_of::<RawTeam>(team) };
    // SAFETY: the handle is an open request's.
    let of = |pending: Handle| unsafe { &*pending.cast::<RawRequest>() };
    // SAFETY: the handle is an open mailbox's, which is in no other use.
    let open = |mailbox: Handle| unsafe { &mut *mailbox.cast::<RawMailbox>().cast_mut() };
    // SAFETY: the counter is lent with the request.
    let counter_at = |counter: *const RawCounter| unsafe { &*counter };
    // SAFETY: the bytes are lent with the request, or until its operation is spent.
    let lent = |bytes: Bytes| unsafe { bytes.get() };
    match request {
        Extension::OpenEndpoint { team } => {
            return Ok(ServedContext::answer(
                runtime,
                RawContext::counting(team_of(team).group(), false, false)?,
            ));
        }
        Extension::OpenCounters { context, operation } => {
            let counters = Arc::clone(on(context).counters().expect("it is an endpoint"));
            let counter = from_ref(counters.of(operation)) as usize;
            return Ok([Arc::into_raw(counters) as usize, counter, 0]);
        }
        // SAFETY: the handle holds a count, and is not used again.
        Extension::CloseCounters { counters } => drop(unsafe { Arc::from_raw(counters.cast::<Counters>()) }),
        Extension::ReadCounter { counter } => {
            return Ok([
                counter_at(counter).read(extensions) as usize,
                counter_at(counter).failures() as usize,
                0,
            ]);
        }
        Extension::ResetCounter { counter } => counter_at(counter).reset(extensions),
        Extension::AwaitCounter { counter, threshold } => {
            return one(counter_at(counter).wait(extensions, threshold)? as usize);
        }
        Extension::PutCounted { context, dest, source: Bytes(source, len), counter, pe } => {
            // SAFETY: the source is lent, and no reference covers `dest` on `pe`.
            unsafe { on(context).put_counted(dest, source, len, counter, pe) }?
        }
        Extension::GetCounted { context, dest, source: Bytes(source, len), counter, pe } => {
            // SAFETY: `dest` is lent.
            unsafe { on(context).get_counted(dest, source, len, counter, pe) }?
        }
        Extension::PutTriggered { context, put, counters, keep } => {
            // SAFETY: a handle that is not null holds a count.
            let counters = (!counters.is_null()).then(|| unsafe { share_of::<Counters>(counters) });
            // SAFETY: what the put names is pinned, or kept with it.
            return boxed(unsafe { on(context).put_triggered(put, kept((keep, counters))) }?);
        }
        Extension::Pinned { block, cancel } => return one(runtime.is_pinned("alloc", block, cancel)?.into()),
        Extension::Send { context, pe, tag, message } => on(context).send(pe, tag, lent(message))?,
        Extension::StartSend { context, pe, tag, message, keep } => {
            // SAFETY: `keep` owns the message, and nothing writes that.
            return boxed(unsafe { on(context).send_nbi(pe, tag, lent(message), kept(keep)) }?);
        }
        Extension::Receive { context, pe, tag, start, len, unit, min_free, keep } => {
            let filter = Filter { pe: pe.get(), tag: tag.get() };
            let buffer = ReceiveBuffer { start, len, unit, min_free: min_free.get() };
            // SAFETY: the buffer is lent until the operation is spent.
            return boxed(unsafe { on(context).receive(filter, buffer, keep.get().and_then(kept)) }?);
        }
        Extension::Test { pending } => return one(of(pending).is_ready().into()),
        Extension::Await { pending, status } => {
            if let Some(outcome) = of(pending).wait().transpose()? {
                // SAFETY: the status is lent with the request.
                unsafe { status.write(outcome) };
                return one(1);
            }
        }
        Extension::Cancel { pending } => of(pending).cancel(),
        Extension::ClosePending { pending } => {
            // SAFETY: the handle is a box, and is not used again.
            drop(unsafe { Box::from_raw(pending.cast::<RawRequest>().cast_mut()) })
        }
        Extension::Register { team, handler } => {
            let id = extensions.name(&team_of(team));
            let handle = move |pe, payload: &[u8], reply: &mut Reply| {
                // SAFETY: the payload and the reply outlive the call.
                unsafe {
                    handler.call(Delivery { pe, bytes: Bytes::new(payload), sender: from_mut(reply).cast() })
                }
            };
            extensions.register_handler(id, Arc::new(handle));
            return one(id as usize);
        }
        Extension::Unregister { id } => extensions.unregister_handler(id),
        Extension::Call { pe, id, payload } => extensions.request(pe, id, lent(payload))?,
        Extension::Reply { reply, id, payload } => {
            // SAFETY: the handle is that of a delivery which is still going on.
            unsafe { &mut *reply.cast::<Reply>().cast_mut() }.send(id, lent(payload))?
        }
        Extension::AwaitHandlers => extensions.await_handlers()?,
        Extension::OpenMailbox { team, size, kind, cursors } => {
            // SAFETY: the text is lent with the request.
            let mut mailbox = RawMailbox::new(team_of(team), size, unsafe { kind.get() })?;
            // SAFETY: the room for the cursors is lent with the request.
            unsafe { cursors.write(mailbox.outbox().cursors()) };
            return boxed(mailbox);
        }
        Extension::BeginRound { mailbox } => open(mailbox).begin()?,
        Extension::Post { mailbox, pe, item, handler } => {
            if open(mailbox).outbox().push(pe, lent(item))? {
                // SAFETY: the closure is lent with the request.
                open(mailbox).advance(&mut unsafe { of_batches(handler) })?;
            }
        }
        Extension::Forward { outbox, pe, item } => {
            // SAFETY: the handle is that of a delivery which is still going on.
            unsafe { &mut *outbox.cast::<RawOutbox>().cast_mut() }.push(pe, lent(item))?;
        }
        Extension::FinishRound { mailbox, handler } => {
            // SAFETY: the closure is lent with the request.
            open(mailbox).finish(&mut unsafe { of_batches(handler) })?
        }
        Extension::CloseMailbox { mailbox } => {
            // SAFETY: the handle is a box, and is not used again.
            drop(unsafe { Box::from_raw(mailbox.cast::<RawMailbox>().cast_mut()) })
        }
    }
    one(0)
}
