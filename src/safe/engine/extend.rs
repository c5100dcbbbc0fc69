//! Carries out the requests of the extensions, in the copy of the crate that owns the runtime.

use std::ptr::from_mut;
use std::sync::Arc;

use super::extension::{Bytes, Delivery, Extension};
use super::perform::{share_of, to_handle};
use super::request::{Answer, Callback, Handle};
use crate::error::Result;
use crate::raw::{
    Buffer, Context, Counters, Filter, Keep, Mailbox, Outbox, Reply, Request as Pending, Runtime, Team,
};

fn kept(owner: impl Send + Sync + 'static) -> Keep {
    Some(Arc::new(owner))
}

/// `handler`, as a mailbox calls it.
///
/// # Safety
/// Its closure is there, and otherwise unused, for as long as the result is.
unsafe fn of_batches(handler: Callback<Delivery, ()>) -> impl FnMut(usize, &[u8], &mut Outbox) {
    // SAFETY: the caller's promise.
    move |pe, items, outbox| unsafe {
        handler.call(Delivery { pe, bytes: Bytes::new(items), sender: from_mut(outbox).cast() })
    }
}

/// # Safety
/// Handles came from `runtime` and are open, and pointers are as the raw call of the same kind asks. A mailbox,
/// outbox or reply is in no other use.
pub unsafe fn extend(runtime: &Runtime, request: Extension) -> Result<Answer> {
    let one = |word| Ok([word, 0, 0]);
    // SAFETY: the caller's promise. The handle of a team or of counters holds a count of its `Arc`, and that of
    // a context, pending or mailbox is its `Box`.
    unsafe {
        let on = |context: Handle| &*context.cast::<Context>();
        let of = |pending: Handle| &*pending.cast::<Pending>();
        let open = |mailbox: Handle| &mut *mailbox.cast::<Mailbox>().cast_mut();
        match request {
            Extension::OpenEndpoint { team } => {
                return one(to_handle(Context::counting(share_of(team), false, false)?));
            }
            Extension::OpenCounters { context, operation } => {
                let counters = Arc::clone(on(context).counters().expect("it is an endpoint"));
                let counter = std::ptr::from_ref(counters.of(operation)) as usize;
                return Ok([Arc::into_raw(counters) as usize, counter, 0]);
            }
            Extension::CloseCounters { counters } => drop(Arc::from_raw(counters.cast::<Counters>())),
            Extension::ReadCounter { counter } => {
                return Ok([(*counter).read(runtime) as usize, (*counter).failures() as usize, 0]);
            }
            Extension::ResetCounter { counter } => (*counter).reset(runtime),
            Extension::AwaitCounter { counter, threshold } => {
                return one((*counter).wait(runtime, threshold)? as usize);
            }
            Extension::PutCounted { context, dest, source: Bytes(source, len), counter, pe } => {
                on(context).put_counted(dest, source, len, counter, pe)?
            }
            Extension::GetCounted { context, dest, source: Bytes(source, len), counter, pe } => {
                on(context).get_counted(dest, source, len, counter, pe)?
            }
            Extension::PutTriggered { context, put, counters, keep } => {
                let counters: Option<Arc<Counters>> = (!counters.is_null()).then(|| share_of(counters));
                return one(to_handle(on(context).put_triggered(put, kept((keep, counters)))?));
            }
            Extension::Pinned { block, cancel } => {
                let pins = runtime.pins(block);
                if cancel {
                    pins.iter().for_each(Pending::cancel);
                }
                return one((!pins.is_empty()).into());
            }
            Extension::Send { context, pe, tag, message } => on(context).send(pe, tag, message.get())?,
            Extension::StartSend { context, pe, tag, message, keep } => {
                return one(to_handle(on(context).send_nbi(pe, tag, message.get(), kept(keep))?));
            }
            Extension::Receive { context, pe, tag, start, len, unit, min_free, keep } => {
                let filter = Filter { pe: pe.get(), tag: tag.get() };
                let buffer = Buffer { start, len, unit, min_free: min_free.get() };
                let keep = keep.get().and_then(|keep| kept(keep));
                return one(to_handle(on(context).receive(filter, buffer, keep)?));
            }
            Extension::Test { pending } => return one(of(pending).is_ready().into()),
            Extension::Await { pending, status } => {
                if let Some(outcome) = of(pending).wait() {
                    status.write(outcome?);
                    return one(1);
                }
            }
            Extension::Cancel { pending } => of(pending).cancel(),
            Extension::ClosePending { pending } => drop(Box::from_raw(pending.cast::<Pending>().cast_mut())),
            Extension::Register { team, handler } => {
                let id = runtime.job.extensions().name(&*team.cast::<Team>());
                let handle = move |pe: usize, payload: &[u8], reply: &mut Reply| {
                    handler.call(Delivery { pe, bytes: Bytes::new(payload), sender: from_mut(reply).cast() })
                };
                runtime.register_handler(id, Arc::new(handle));
                return one(id as usize);
            }
            Extension::Unregister { id } => runtime.unregister_handler(id),
            Extension::Call { pe, id, payload } => runtime.request(pe, id, payload.get())?,
            Extension::Reply { reply, id, payload } => {
                (*reply.cast::<Reply>().cast_mut()).send(id, payload.get())?
            }
            Extension::AwaitHandlers => runtime.await_handlers()?,
            Extension::OpenMailbox { team, size, kind, cursors } => {
                let mut mailbox = Mailbox::new(share_of(team), size, kind.get())?;
                cursors.write(mailbox.outbox().cursors());
                return one(to_handle(mailbox));
            }
            Extension::BeginRound { mailbox } => open(mailbox).begin()?,
            Extension::Post { mailbox, pe, item, handler } => {
                if open(mailbox).outbox().push(pe, item.get())? {
                    open(mailbox).advance(&mut of_batches(handler))?;
                }
            }
            Extension::Forward { outbox, pe, item } => {
                (*outbox.cast::<Outbox>().cast_mut()).push(pe, item.get())?;
            }
            Extension::FinishRound { mailbox, handler } => open(mailbox).finish(&mut of_batches(handler))?,
            Extension::CloseMailbox { mailbox } => drop(Box::from_raw(mailbox.cast::<Mailbox>().cast_mut())),
        }
    }
    one(0)
}
