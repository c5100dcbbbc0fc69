//! A PE's talk with whichever launcher started it.

mod chunks;
mod cray;
mod detect;
mod mpi;
mod nodes;
mod pmi1;
mod pmix;
mod rejoin;
mod single;

use std::io::Write;
use std::time::{Duration, Instant};

/// The name that programs know it by.
pub use self::BootstrapError as Error;
use crate::tether::TetherInfo;
use detect::Launcher;
pub use mpi::mpi_is_running;

/// Why a PE cannot talk to its launcher. The text names the cause and the way out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct BootstrapError(pub String);

impl BootstrapError {
    fn bad_key(key: &str) -> Self {
        Self(format!("the launcher cannot store the key {key:?}; use a short alphanumeric one"))
    }

    fn closed(pe: usize) -> Self {
        Self(format!(
            "PE {pe}: the connection to the launcher is closed; call shmem_init before MPI_Finalize, \
             and not in a forked child"
        ))
    }

    fn unpublished(pe: usize, key: &str) -> Self {
        Self(format!(
            "PE {pe} published nothing under {key:?}; check that all PEs run the same program and library"
        ))
    }
}

/// The result of a talk with the launcher.
pub type Result<T> = std::result::Result<T, BootstrapError>;

/// What the runtime needs of a launcher.
pub trait Bootstrap: Send {
    /// The launcher's protocol, for people: "PMI-1", "PMIx", "Cray PMI" or "none".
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

    /// What each PE put under the key beside it, in as few round trips as the launcher allows.
    fn get_each(&mut self, entries: &[(usize, &str)]) -> Result<Vec<Vec<u8>>> {
        entries.iter().map(|&(pe, key)| self.get(pe, key)).collect()
    }

    /// Nothing more will be put or got. Collective.
    fn end_exchange(&mut self) {}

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
///
/// Call it once in a process, and keep the result until exit.
pub fn connect() -> Result<Box<dyn Bootstrap>> {
    match detect::launcher() {
        Launcher::None => Ok(Box::new(single::Single::default())),
        Launcher::Pmi1(socket) => {
            let tether = TetherInfo::from_environment().and_then(|oshrun| oshrun.attach(&socket));
            Ok(Box::new(pmi1::Pmi1::connect(socket, tether)?))
        }
        Launcher::ClosedPmi1(fd) => {
            let (socket, tether) = rejoin::rejoin(&fd)?;
            Ok(Box::new(pmi1::Pmi1::connect(socket, tether)?))
        }
        Launcher::Pmix => pmix::connect(),
        Launcher::Cray(sign) => Ok(Box::new(cray::Cray::connect(&sign)?)),
        Launcher::Unusable(error) => Err(error),
    }
}

/// Whether the environment shows that a launcher started this process, even one that [`connect`]
/// would refuse. A batch script, or a Slurm step of one task without PMI, is not a launcher.
pub fn launched() -> bool {
    !matches!(detect::launcher(), Launcher::None)
}

/// An abort's message without line breaks, except before indented lines, which are the rows of a table.
fn tidied(message: &str) -> String {
    let parts: Vec<String> =
        message.trim_end_matches('\n').split("\n  ").map(|part| part.replace('\n', " ")).collect();
    parts.join("\n  ")
}

/// Shows an abort's message where the launcher will not. One write keeps it in one piece.
fn show(message: Option<&str>) {
    if let Some(message) = message {
        let _ = std::io::stderr().write_all(format!("{}\n", tidied(message)).as_bytes());
    }
}

/// Gives a launcher a moment to read our output, since some drop what is unread at an abort.
fn let_output_drain() {
    let deadline = Instant::now() + Duration::from_millis(200);
    for fd in [rustix::stdio::stdout(), rustix::stdio::stderr()] {
        let is_pipe = rustix::pipe::fcntl_getpipe_size(fd).is_ok();
        while is_pipe && rustix::io::ioctl_fionread(fd).unwrap_or(0) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Whether a PE that exits while it is active will be noticed, and reported, without its help.
pub fn launcher_watches() -> bool {
    !launched() || detect::variable(crate::tether::LAUNCHER_VARIABLE).is_some()
}
