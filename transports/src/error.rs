//! What can go wrong in a transport.

/// A transport's failure. The caller adds the PE that met it and the call that it was in.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TransportError {
    /// The transport could not be opened. The text names the cause and the way out.
    #[error("{0}")]
    Setup(String),
    /// An operation failed for good.
    #[error(
        "{operation} to PE {pe} failed: {cause}; check that PE {pe} is running and that its node can be reached"
    )]
    Failed {
        /// The verb, such as "write".
        operation: &'static str,
        /// Its target.
        pe: usize,
        /// The provider's words and code.
        cause: String,
    },
    /// The transport itself broke, with no one peer to blame.
    #[error("the network failed: {0}")]
    Broken(String),
    /// This PE is short of descriptors or of pinned memory, which no other rail or peer can mend.
    #[error("{0}")]
    Starved(String),
    /// A peer stopped answering.
    #[error(
        "PE {pe} has not answered for {seconds} s: it is dead, stopped or unreachable; \
         if it is only slow, or held in a debugger, raise SHMEM_PEER_TIMEOUT"
    )]
    Silent {
        /// The peer.
        pe: usize,
        /// How long it was given.
        seconds: f64,
    },
    /// The program did not leave a buffer alone. Only a checked job notices.
    #[error(
        "the source of a non-blocking put to PE {pe} changed before its quiet: the byte at {address:#x} was \
         {was:#04x} and is {now:#04x}; call quiet before reusing the buffer, or use a blocking put"
    )]
    SourceChanged {
        /// The put's target.
        pe: usize,
        /// The first byte that changed.
        address: usize,
        /// That byte at the put.
        was: u8,
        /// That byte now.
        now: u8,
    },
}

impl TransportError {
    /// Whether only one read, write, atomic or message failed. A blocking call or a quiet that returns such an
    /// error has still waited for all its operations, so their memory is the caller's again.
    pub fn is_contained(&self) -> bool {
        matches!(self, Self::Failed { operation: "read" | "write" | "atomic" | "message", .. })
    }

    #[doc(hidden)]
    pub fn no_thread(cause: std::io::Error) -> Self {
        Self::Setup(format!("cannot start a thread: {cause}; raise `ulimit -u`"))
    }
}

/// The result of a transport's call.
pub type Result<T> = std::result::Result<T, TransportError>;
