//! Each rig with each libfabric. CI leaves out the module `full`.

use crate::support::{Rig, stage, suite};
use crate::{check, programs, rails};

#[derive(Clone, Copy, PartialEq)]
enum TestDevice {
    SoftRoce,
    InfiniBand,
    EfaWithoutRdma,
    EfaWithReads,
    EfaWithWrites,
}
use TestDevice::*;

fn rig(device: TestDevice, version: &str) -> Rig {
    let rig = match device {
        SoftRoce => Rig::guest(),
        InfiniBand => Rig::verbs(),
        EfaWithoutRdma => Rig::efa().with("--rdma none"),
        EfaWithReads => Rig::efa().with("--rdma read --part 0xefa1"),
        EfaWithWrites => Rig::efa(),
    };
    rig.with("--libfabric").with(version)
}

fn one_rail(device: TestDevice, version: &str) {
    let is_verbs = matches!(device, SoftRoce | InfiniBand);
    let pes = if device == SoftRoce { 2 } else { 3 };
    let provider = if is_verbs { "verbs;ofi_rxm, domain" } else { "efa, domain" };
    let is_direct = device == EfaWithWrites && version.starts_with('2');
    let c_suite = || programs::c_suite(&stage().join("bin/oshrun"), &suite::program().build(), pes);
    let mut checks = vec![
        programs::choice(version, if is_direct { "efa, fabric efa-direct" } else { provider }),
        c_suite(),
        programs::self_test(),
        // The efa provider of 1.17 does not use the device's writes.
        programs::stopped_target(is_verbs || (device == EfaWithWrites && version != "1.17")),
    ];
    if device != SoftRoce {
        // efa-direct has no atomics, so this is also how a device with writes gets the other fabric.
        let again = [programs::choice(version, provider), c_suite()];
        checks.extend(again.map(|check| check.env("SHMEM_OFI_ATOMICS", "nic")));
    }
    checks.extend(programs::c_programs(pes));
    checks.extend(programs::rust_programs(pes));
    check::run(&rig(device, version), &checks);
}

fn two_rails(device: TestDevice, version: &str) {
    let domains = match device {
        SoftRoce => "",
        InfiniBand => "mlx5_0,mlx5_1",
        _ => "efa_0-rdm,efa_1-rdm",
    };
    check::run(&rig(device, version).with("--rails 2"), &rails::checks(domains));
}

macro_rules! cells {
    ($($name:ident: $device:ident, $version:literal;)*) => {$(
        mod $name {
            use crate::matrix;

            #[test]
            fn one_rail() {
                matrix::one_rail(matrix::$device, $version);
            }

            #[test]
            fn two_rails() {
                matrix::two_rails(matrix::$device, $version);
            }
        }
    )*};
}

cells! {
    guest_1_17: SoftRoce, "1.17";
    verbs_2_6: InfiniBand, "2.6";
    efa_write_2_6: EfaWithWrites, "2.6";
    efa_none_1_22: EfaWithoutRdma, "1.22";
}

mod full {
    cells! {
        guest_1_22: SoftRoce, "1.22";
        guest_2_1: SoftRoce, "2.1";
        guest_2_6: SoftRoce, "2.6";
        verbs_1_17: InfiniBand, "1.17";
        verbs_1_22: InfiniBand, "1.22";
        verbs_2_1: InfiniBand, "2.1";
        efa_write_1_17: EfaWithWrites, "1.17";
        efa_write_1_22: EfaWithWrites, "1.22";
        efa_write_2_1: EfaWithWrites, "2.1";
        efa_read_1_17: EfaWithReads, "1.17";
        efa_read_1_22: EfaWithReads, "1.22";
        efa_read_2_1: EfaWithReads, "2.1";
        efa_read_2_6: EfaWithReads, "2.6";
        efa_none_1_17: EfaWithoutRdma, "1.17";
        efa_none_2_1: EfaWithoutRdma, "2.1";
        efa_none_2_6: EfaWithoutRdma, "2.6";
    }
}
