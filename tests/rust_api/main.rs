//! The safe API on real processes. One launch runs every case, so a transport is one more line below.

#![forbid(unsafe_code)]

mod cases;

use oneside::testing::Launch;

fn suite(pes: usize, settings: &[(&str, &str)]) {
    let launch = Launch::new(pes).env("SHMEM_SYMMETRIC_SIZE", "32M");
    settings.iter().fold(launch, |launch, (name, value)| launch.env(name, value)).run(cases::run_all);
}

macro_rules! transports {
    ($($name:ident: $($setting:ident = $value:literal),*;)*) => {$(
        #[test]
        fn $name() {
            for pes in [1, 2, 3, 8] {
                suite(pes, &[$((stringify!($setting), $value)),*]);
            }
        }
    )*};
}

transports! {
    shm: SHMEM_TRANSPORT = "shm";
    chaos: SHMEM_CHAOS = "1";
    checked: SHMEM_CHECK = "1";
    tcp: SHMEM_TRANSPORT = "ofi", SHMEM_OFI_PROVIDER = "tcp", SHMEM_OFI_DOMAIN = "lo";
}
