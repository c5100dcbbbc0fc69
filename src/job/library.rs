//! Has every node load the libfabric that PE 0 does.
//!
//! Open MPI's launchers put their own libraries first in `LD_LIBRARY_PATH`, but only on other nodes, and
//! two versions of libfabric need not understand each other.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use oneside_launch::bootstrap::Bootstrap;
use oneside_transports::ofi::{self, Config};

use crate::error::Result;

const KEY: &str = "library";

/// The file from which libfabric was loaded, or nothing.
fn loaded_path() -> Vec<u8> {
    let maps: Vec<u8> = std::fs::read("/proc/self/maps").unwrap_or_default();
    let mut paths = maps
        .split(|&byte: &u8| byte == b'\n')
        .filter_map(|line: &[u8]| Some(&line[line.iter().position(|&byte: &u8| byte == b'/')?..]));
    let is_libfabric = |path: &&[u8]| {
        path.rsplit(|&byte: &u8| byte == b'/')
            .next()
            .is_some_and(|name: &[u8]| name.starts_with(b"libfabric.so"))
    };
    paths.find(is_libfabric).unwrap_or_default().to_vec()
}

/// `config` with PE 0's library, unless it names one or this node lacks that. Collective.
pub(super) fn of_first_pe(mut config: Config, launcher: &mut dyn Bootstrap) -> Result<Config> {
    if config.one_node {
        return Ok(config);
    }
    if launcher.rank() == 0 {
        // Whatever is wrong is reported when the fabric is opened.
        let _ = ofi::choose(&config);
        launcher.put(KEY, &loaded_path())?;
    }
    launcher.fence()?;
    let path: PathBuf = OsString::from_vec(launcher.get(0, KEY)?).into();
    config.library = config.library.or(path.exists().then_some(path));
    Ok(config)
}
