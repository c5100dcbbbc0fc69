//! The rows of the extensions, whose types and constants are in `include/shmemx.h.in`.

use crate::function::Family;

const SEND: &str = "const void *source, size_t size, uint64_t tag, int pe";
const REQUEST: &str = "shmemx_request_t *request";
const STATUS: &str = "shmemx_status_t *status";

pub fn all() -> Vec<Family> {
    let on_ctx = [
        "void shmemx_putmem_counted(void *dest, const void *source, size_t size, shmemx_counter_t *counter, int pe)".into(),
        "void shmemx_getmem_counted(void *dest, const void *source, size_t size, shmemx_counter_t *counter, int pe)".into(),
        format!(
            "void shmemx_putmem_triggered(void *dest, const void *source, size_t size, shmemx_counter_t *counter, \
             int pe, const shmemx_counter_t *trigger, uint64_t threshold, {REQUEST})"
        ),
        format!("int shmemx_send({SEND})"),
        format!("void shmemx_send_nbi({SEND}, {REQUEST})"),
        format!("int shmemx_recv(void *dest, size_t size, uint64_t tag, int pe, {STATUS})"),
        format!("void shmemx_recv_nbi(void *dest, size_t size, uint64_t tag, int pe, {REQUEST})"),
        format!("void shmemx_recv_multi(void *dest, size_t size, size_t min_free, uint64_t tag, int pe, {REQUEST})"),
    ];
    let others = [
        "shmemx_counter_t *shmemx_ctx_counter(shmem_ctx_t context, int operation)",
        "uint64_t shmemx_counter_read(const shmemx_counter_t *counter)",
        "uint64_t shmemx_counter_failures(const shmemx_counter_t *counter)",
        "void shmemx_counter_reset(shmemx_counter_t *counter)",
        "int shmemx_counter_wait(const shmemx_counter_t *counter, uint64_t threshold)",
        &format!("int shmemx_request_wait({REQUEST}, {STATUS})"),
        &format!("int shmemx_request_test({REQUEST}, {STATUS})"),
        "void shmemx_request_cancel(shmemx_request_t request)",
        "void shmemx_am_register(int id, shmemx_am_handler_t handler, void *arg)",
        "void shmemx_am_request(int id, const void *payload, size_t size, int pe)",
        "void shmemx_am_reply(shmemx_am_token_t token, int id, const void *payload, size_t size)",
        "void shmemx_am_quiet(void)",
        "void shmemx_mailbox_create(shmem_team_t team, size_t item_size, shmemx_mailbox_handler_t handler, \
         void *arg, shmemx_mailbox_t *mailbox)",
        "void shmemx_mailbox_send(shmemx_mailbox_t mailbox, const void *item, int pe)",
        "void shmemx_mailbox_finish(shmemx_mailbox_t mailbox)",
        "void shmemx_mailbox_destroy(shmemx_mailbox_t mailbox)",
    ];
    let with_ctx = |prototype: &String| {
        let name = prototype.split([' ', '(']).nth(1).expect("a type, then a name");
        Family::new(prototype).calls(&format!("{}(call, ctx, ARGS)", name.replace("shmemx_", "x::"))).ctx()
    };
    on_ctx.iter().map(with_ctx).chain(others.map(Family::new)).collect()
}

/// The Rust spelling of one of their types.
pub fn rust_of(c: &str) -> Option<&'static str> {
    Some(match c {
        "shmemx_counter_t" => "oneside_runtime::RawCounter",
        "shmemx_gettid_t" => "*const c_void",
        "shmemx_status_t" => "calls::x::CStatus",
        "shmemx_request_t" => "calls::x::RequestHandle",
        "shmemx_am_handler_t" => "Option<calls::x::CActiveHandler>",
        "shmemx_am_token_t" => "calls::x::Token",
        "shmemx_mailbox_handler_t" => "Option<calls::x::MailboxHandler>",
        "shmemx_mailbox_t" => "calls::x::MailboxHandle",
        _ => return None,
    })
}
