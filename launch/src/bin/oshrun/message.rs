//! `oshrun`'s own lines on stderr.

use std::io::Write;

/// Writes one line in one piece. A closed stderr is no reason to stop.
pub fn say(message: &str) {
    let _ = std::io::stderr().write_all(format!("oshrun: {message}\n").as_bytes());
}
