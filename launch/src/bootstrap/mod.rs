//! A PE's talk with whichever launcher started it.

/// Why a PE cannot talk to its launcher. The text names the cause and the way out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// The result of a talk with the launcher.
pub type Result<T> = std::result::Result<T, Error>;

/// What the runtime needs of a launcher.
pub trait Bootstrap: Send {
    /// The launcher's protocol, for people: "PMI-1", "PMIx" or "none".
    fn protocol(&self) -> &'static str;

    /// This PE's number.
    fn rank(&self) -> usize;

    /// The number of PEs.
    fn size(&self) -> usize;

    /// For each PE, the lowest-numbered PE on its node. Collective, and may fence.
    fn node_leaders(&mut self) -> Result<Vec<u32>>;

    /// Publishes any number of bytes under a short alphanumeric `key`, once per key and PE.
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;

    /// Collective. Afterwards, all that was put before it can be got.
    fn fence(&mut self) -> Result<()>;

    /// What `pe` put under `key`.
    fn get(&mut self, pe: usize, key: &str) -> Result<Vec<u8>>;

    /// Tells `oshrun` whether others now depend on this PE: true at each outermost init, false after
    /// the matching finalize. Other launchers are told nothing.
    fn set_active(&mut self, active: bool);

    /// Says goodbye at process exit, unless an MPI library in this process has already done so.
    fn finalize(&mut self);

    /// Has the launcher end the job with `status`, showing the one-line `message` if there is one.
    /// Returns promptly, even if the launcher is gone; the caller then exits.
    fn abort(&mut self, status: i32, message: Option<&str>);
}

/// Connects to the launcher that the environment shows. With none, the job has one PE.
pub fn connect() -> Result<Box<dyn Bootstrap>> {
    Err(Error("no launcher protocol is built in".into()))
}
