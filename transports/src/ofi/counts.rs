//! Counts of the calls that the provider accepted. A call that it answered with "busy" counts only there.

use std::fmt;

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// How often a [`Fabric`](super::Fabric) has used each verb. Prints as `name=value` pairs.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct VerbCounts {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl VerbCounts {
            pub(super) fn plus(self, other: Self) -> Self {
                Self { $($name: self.$name + other.$name,)* }
            }
        }

        impl fmt::Display for VerbCounts {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str(&[$(format!("{}={}", stringify!($name), self.$name)),*].join(" "))
            }
        }
    };
}

counts! {
    /// Segments registered.
    registrations,
    /// Local buffers registered, for a provider that demands it.
    local_registrations,
    /// Reads and writes that were copied through the bounce buffers in parts, each of which counts too.
    bounced,
    /// Writes that were not injected and had no data word.
    write,
    /// Injected writes without a data word.
    inject_write,
    /// Writes with a data word, injected or not.
    writedata,
    /// Reads.
    read,
    /// Atomics.
    atomic,
    /// Packets that were not injected.
    send,
    /// Injected packets.
    inject,
    /// Calls that the provider had no room for.
    busy,
    /// Operations that failed.
    failed,
    /// Shared transmit contexts opened.
    stx_opened,
    /// Endpoints opened.
    endpoints_opened,
    /// RMA endpoints opened.
    ports_opened,
    /// Bytes sent, written or read.
    bytes,
}
