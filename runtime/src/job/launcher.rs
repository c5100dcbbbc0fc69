//! This process's one connection to its launcher. PMI can be finalized only once, so it stays open from
//! the first init until the process exits.

use std::time::Duration;

use oneside_launch::bootstrap::{self, Bootstrap};
use parking_lot::Mutex;

use crate::error::{ErrorKind, Result};

static CONNECTION: Mutex<Option<bootstrap::Result<Box<dyn Bootstrap>>>> = Mutex::new(None);

/// Calls `talk` with the launcher, connecting first if need be.
pub(crate) fn with<T>(talk: impl FnOnce(&mut dyn Bootstrap) -> Result<T>) -> Result<T> {
    // A thread that ends the job must not wait for ever on one that is in the launcher's barrier.
    let mut connection = CONNECTION.try_lock_for(Duration::from_secs(1)).ok_or_else(|| {
        ErrorKind::Launcher("another thread is still in shmem_init; wait for it to return".into())
    })?;
    match connection.get_or_insert_with(bootstrap::connect) {
        Ok(launcher) => talk(&mut **launcher),
        Err(error) => Err(error.clone().into()),
    }
}

/// Tells the launcher something, if it can be reached.
pub(crate) fn tell(news: impl FnOnce(&mut dyn Bootstrap)) {
    let _ = with(|launcher| {
        news(launcher);
        Ok(())
    });
}

/// The name of the protocol that the launcher speaks, if it can be reached.
pub fn protocol() -> Option<String> {
    with(|launcher| Ok(launcher.protocol().to_owned())).ok()
}
