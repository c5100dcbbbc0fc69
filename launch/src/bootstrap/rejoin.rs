//! Finds the launcher again after a wrapper has closed `PMI_FD`, as Python's `subprocess` does.

use std::fs;
use std::os::fd::RawFd;

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::detect::variable;
use super::{BootstrapError, Result};
use crate::descriptor::Inherited;
use crate::tether::{Tether, TetherInfo};

/// A PMI socket in place of the closed `fd`, and the tether if the launcher is `oshrun`.
pub(super) fn rejoin(fd: &str) -> Result<(Inherited, Option<Tether>)> {
    let oshrun = TetherInfo::from_environment().filter(TetherInfo::needs_rejoining);
    let pe = variable("PMI_RANK").and_then(|pe| pe.parse().ok());
    if let (Some(oshrun), Some(pe)) = (&oshrun, pe) {
        match oshrun.rejoin(pe) {
            Ok(Some((socket, tether))) => return Ok((socket, Some(tether))),
            Ok(None) => {
                return Err(BootstrapError(format!(
                    "another process is PE {pe} already, and a program that it starts is no PE; \
                     unset the PMI_ variables to run as a job of one PE"
                )));
            }
            // Its names do not reach into another network namespace.
            Err(_) => {}
        }
    }
    let socket = fd.parse().ok().and_then(from_wrapper).ok_or_else(|| {
        BootstrapError(format!(
            "PMI_FD={fd} is not an open socket; have wrapper programs pass it on or use a launcher with PMIx, \
             and call shmem_init before MPI_Finalize, or unset the PMI_ variables to run as one PE"
        ))
    })?;
    let tether = oshrun.and_then(|oshrun| oshrun.attach(&socket));
    Ok((socket, tether))
}

/// A copy of the socket from the nearest ancestor that was started as this PE and still has it. The kernel
/// gives one where it would let this process debug that one.
fn from_wrapper(fd: RawFd) -> Option<Inherited> {
    let identity = [format!("PMI_FD={fd}"), format!("PMI_RANK={}", variable("PMI_RANK")?)];
    let mut ancestor = rustix::process::getppid()?;
    loop {
        let folder = format!("/proc/{}", ancestor.as_raw_pid());
        let environment = fs::read(format!("{folder}/environ")).ok()?;
        let has = |entry: &String| environment.split(|&byte| byte == 0).any(|own| own == entry.as_bytes());
        if !identity.iter().all(has) {
            return None;
        }
        let is_socket = fs::read_link(format!("{folder}/fd/{fd}"))
            .is_ok_and(|target| target.to_string_lossy().starts_with("socket:"));
        if is_socket {
            // A PE marks its socket so, since the programs that it starts are not PEs.
            let flags =
                i32::from_str_radix(&proc_field(&format!("{folder}/fdinfo/{fd}"), "flags:")?, 8).ok()?;
            if flags & libc::O_CLOEXEC != 0 {
                return None;
            }
            let process = rustix::process::pidfd_open(ancestor, PidfdFlags::empty()).ok()?;
            let copy = rustix::process::pidfd_getfd(process, fd, PidfdGetfdFlags::empty()).ok()?;
            return Inherited::adopt(copy).ok();
        }
        ancestor = Pid::from_raw(proc_field(&format!("{folder}/status"), "PPid:")?.parse().ok()?)?;
    }
}

fn proc_field(path: &str, name: &str) -> Option<String> {
    let text = fs::read(path).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}
