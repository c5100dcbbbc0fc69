//! The constants of `shmem.h`.
#![allow(dead_code, reason = "some of them matter only to C programs")]

include!(concat!(env!("OUT_DIR"), "/constants.rs"));
