//! A PE under each real launcher, and under none.

#![cfg(feature = "cli")]

mod common;

use common::*;
use oneside_test_kit::{have_program, skip};

/// Runs a script of `tests/cluster`, unless its tools are missing.
fn cluster(script: &str, words: &str) -> Option<Ran> {
    cluster_with(script, words, &[])
}

fn cluster_with(script: &str, words: &str, more: &[&str]) -> Option<Ran> {
    let ran =
        run(command(format!("{}/tests/cluster/{script}", env!("CARGO_MANIFEST_DIR")), words).args(more));
    if ran.status == 77 {
        skip(ran.stderr.trim());
        return None;
    }
    Some(ran)
}

/// Checks an exchange, and an abort, on two nodes.
fn two_nodes(script: &str, protocol: &str, abort_statuses: &[i32]) {
    let Some(ran) = cluster(script, "2 2 PROBE active exchange fork fence inactive") else { return };
    assert_eq!(ran.status, 0, "{ran:?}");
    assert_eq!(
        ran.lines(),
        (0..4).map(|pe| format!("{protocol} {pe}/4 leader {}", pe / 2 * 2)).collect::<Vec<_>>()
    );

    let ran = cluster(script, "2 2 PROBE fence 3:abort=7 3:exit=7 sleep=100").unwrap();
    assert!(abort_statuses.contains(&ran.status) && ran.stderr.contains("probe: PE 3 gives up\n"), "{ran:?}");
}

#[test]
fn hydra() {
    two_nodes("hydra", "PMI-1", &[7]);
}

#[test]
fn prterun() {
    two_nodes("prterun", "PMIx", &[7]);
}

#[test]
fn mpirun() {
    two_nodes("mpirun", "PMIx", &[7]);
}

// srun may report the status of the tasks that it killed.
#[test]
fn slurm_pmi2() {
    two_nodes("slurm-pmi2", "PMI-1", &[7, 137]);
}

#[test]
fn slurm_pmix() {
    two_nodes("slurm-pmix", "PMIx", &[7, 137]);
}

#[test]
fn pmix_finalize_does_not_wait_for_a_pe_that_has_gone() {
    let Some(ran) = cluster("slurm-pmix", "2 1 PROBE fence 1:exit=0 finalize say=left") else { return };
    assert_eq!(ran.stdout, "left\n", "{ran:?}");
}

#[test]
fn slurm_without_pmi_is_refused() {
    let Some(ran) = cluster("slurm-none", "2 1 PROBE exchange") else { return };
    assert!(
        ran.status != 0 && ran.stdout.is_empty() && ran.stderr.contains("--mpi=pmix or --mpi=pmi2"),
        "{ran:?}"
    );
}

#[test]
fn a_batch_script_is_one_pe_and_may_use_oshrun() {
    let script = "cd /run/cluster; unset ${!SLURM_STEP@} ${!SLURM_JOB@} ${!SLURM_NTASKS@}
        sbatch --quiet -n 2 -o out --wrap 'echo $SLURM_NTASKS; $PROBE exchange; $OSHRUN -n 2 $PROBE exchange; touch end'
        until [ -e end ]; do sleep 0.05; done; cat out";
    let Some(ran) = cluster_with("slurm-none", "1 1 bash -ec", &[script]) else { return };
    assert_eq!(
        ran.lines(),
        ["2", "PMI-1 0/2 leader 0", "PMI-1 1/2 leader 0", "none 0/1 leader 0"],
        "{ran:?}"
    );
}

/// Has `oshrun`, after `setup`, hand jobs to a launcher on two nodes, and checks where each PE ran.
fn hands_off(script: &str, setup: &str, launcher: &str, protocol: &str, more: &[(&str, &str)]) {
    let wrapped = format!("{protocol} 0/3 leader 0|{protocol} 1/3 leader 0|{protocol} 2/3 leader 2");
    let jobs = [
        ("--dry-run -H node1 true | grep -o 'srun\\|mpiexec\\|prterun'", launcher),
        ("-H node0:2,node1 show", "0 node0|1 node0|2 node1"),
        ("-H node1,localhost -n 4 --map-by node show", "0 node1|1 node0|2 node1|3 node0"),
        (
            "-f nodes -N 1 -n 2 --check --races --profile p -genv A 'x, $y' show",
            "0 node0 x, $y 1 1 p|1 node1 x, $y 1 1 p",
        ),
        ("-H node1 -wdir d -- show : 'a b'", "0 node1 : a b /d"),
        (
            "-f nodes -env A 1 show a : -n 2 -wdir d show b : -H node0 show c",
            "0 node0 a 1|1 node0 b /d|2 node1 b /d|3 node0 c",
        ),
        ("-H node0:2,node1 bash -c \"$CLOSING\" - $PROBE exchange", &wrapped),
        ("-H node1 sh -c 'exit 7' 2>/dev/null; echo $?", "7"),
    ];
    let jobs: Vec<_> = jobs.iter().chain(more).collect();
    let mut lines = format!(
        "{setup}; export CLOSING='{CLOSING}'; cd /run/cluster; mkdir d; printf 'node0 slots=2\\nnode1:2\\n' >nodes
        echo '#!/bin/sh\n echo ${{PMI_RANK:-$PMIX_RANK}} $(uname -n) $* $A $SHMEM_CHECK $SHMEM_RACES $SHMEM_PROFILE \
            $(pwd -P | cut -c13-)' >show; chmod +x show\n"
    );
    for (options, _) in &jobs {
        lines += &format!("{{ $OSHRUN --allow-run-as-root {options}; }} | sort | paste -sd '|'\n");
    }
    let Some(ran) = cluster_with(script, "2 2 bash -c", &[&lines]) else { return };
    let expected: Vec<_> = jobs.iter().map(|(_, output)| *output).collect();
    assert_eq!(ran.stdout.lines().collect::<Vec<_>>(), expected, "{}", ran.stderr);
}

#[test]
fn oshrun_hands_off_to_hydra() {
    if have_program("mpiexec.hydra") {
        let more = [("-H node1 --timeout 0.5 sleep 100 >/dev/null; echo $?", "124")];
        hands_off("login", "export SHMEM_LAUNCHER=mpiexec.hydra", "mpiexec", "PMI-1", &more);
    }
}

#[test]
fn oshrun_hands_off_to_prterun() {
    let Some(prterun) = oneside_test_kit::conda("bin/prterun") else { return };
    let more = [("-H node1 --bind-to socket --tag-output show 2>&1 | grep -c 'Deprecated'", "0")];
    let setup = format!(
        "mkdir /run/cluster/bin; ln -s {prterun} /run/cluster/bin
        ln -s /bin/false /run/cluster/bin/mpiexec; PATH=/run/cluster/bin:$PATH"
    );
    hands_off("login", &setup, "prterun", "PMIx", &more);
}

#[test]
fn oshrun_hands_off_to_srun_in_an_allocation() {
    let more = [
        ("show", "0 node0|1 node0|2 node1|3 node1"),
        ("-N 2 -n 2 show", "0 node0|1 node1"),
        ("-N 1 --ntasks-per-node=2 -l show", "0: 0 node0|1: 1 node0"),
        ("-H localhost -n 1 sh -c 'echo $ONESIDE_LAUNCHER'", "1"),
        // Each task of a step runs a job of its own.
        ("-ppn 1 $OSHRUN -n 2 show", "0 node0|0 node1|1 node0|1 node1"),
    ];
    hands_off("salloc", ":", "srun", "PMI-1", &more);
}

/// Runs its arguments with only the standard descriptors, as Python's `subprocess` does.
const CLOSING: &str =
    r#"(for fd in $(ls /proc/$BASHPID/fd); do ((fd < 3)) || eval "exec $fd>&-"; done; exec "$@"); exit"#;

#[test]
fn a_pe_joins_although_its_wrapper_closed_its_descriptors() {
    let wrapped = |script: &str, steps: &str| {
        run(command(OSHRUN, "-n 3 bash -c").args([script, "-", probe()]).args(steps.split(' ')))
    };
    // The second keeps no copy in any process, and the third only the PMI socket.
    let closing_for_good = CLOSING.replacen("(for", "{ for", 1).replace("); exit", "; }");
    let keeping_pmi = closing_for_good.replace("fd < 3", "fd < 3 || fd == PMI_FD");
    for script in [CLOSING, &closing_for_good, &keeping_pmi] {
        assert_eq!(wrapped(script, "active exchange inactive").ends(0, "").lines().len(), 3);
        wrapped(script, "active fence 1:exit=0 sleep=100")
            .says(1, "PE 1 exited with status 0 without calling");
        wrapped(script, "fence 2:abort=6 sleep=100").ends(6, "probe: PE 2 gives up\n");
    }
    let in_turn = format!("closing() ({CLOSING}); closing \"$@\" && \"$@\" && closing \"$@\"");
    assert_eq!(wrapped(&in_turn, "active exchange inactive").ends(0, "").lines().len(), 9);
}

#[test]
fn a_program_that_a_pe_starts_is_not_that_pe() {
    oshrun("-n 1 PROBE active start inactive").says(1, "another process is PE 0 already");
    if have_program("mpiexec.hydra") {
        bash("mpiexec.hydra -n 1 $PROBE start").says(1, "is not an open socket");
    }
}

#[test]
fn pmix_without_its_library_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("libpmix.so.2"), "").unwrap();
    let path = format!("LD_LIBRARY_PATH={}", directory.path().display());
    let Some(ran) = cluster_with("mpirun", "1 2 env", &[&path, probe(), "exchange"]) else { return };
    assert!(ran.status != 0 && ran.stdout.is_empty() && ran.stderr.contains("cannot be loaded"), "{ran:?}");
}

#[test]
fn no_launcher_is_one_pe() {
    assert_eq!(bash("$PROBE launched; $PROBE exchange").ends(0, "").stdout, "false\nnone 0/1 leader 0\n");
    bash("$PROBE abort=3 exit=3").ends(3, "probe: PE 0 gives up\n");
}

#[test]
fn a_launcher_without_a_channel_is_refused() {
    for sign in
        ["PMI_FD=99", "PMI_FD=1", "PMI_FD=x", "PMI_PORT=localhost:1", "OMPI_COMM_WORLD_SIZE=2", "PMI_SIZE=4"]
    {
        let ran = bash(&format!("export {sign}; $PROBE launched; $PROBE exchange")).says(1, sign);
        assert_eq!(ran.stdout, "true\n");
    }
    oshrun("-n 1 env PMI_RANK=1 PROBE").says(1, "do not name a PE");
}

#[test]
fn a_missing_key_is_an_error() {
    bash("$PROBE get=absent").says(1, "PE 0 published nothing under \"absent\"");
    oshrun("-n 2 PROBE fence 1:get=absent").says(1, "PE 0 published nothing under \"absent\"");
}

#[test]
fn requests_that_are_sent_ahead_never_fill_the_socket() {
    oshrun("-n 3 PROBE flood").ends(0, "");
}

#[test]
fn a_script_may_run_two_programs_in_turn() {
    let ran = oshrun_sh("-n 3", "for i in 1 2; do $PROBE active exchange inactive; done").ends(0, "");
    assert_eq!(ran.lines().len(), 6);
}

#[test]
fn the_inner_launcher_wins() {
    if !have_program("mpiexec.hydra") {
        return;
    }
    let ran = bash("mpiexec.hydra -n 1 $OSHRUN -n 2 $PROBE exchange").ends(0, "");
    assert_eq!(ran.lines(), ["PMI-1 0/2 leader 0", "PMI-1 1/2 leader 0"]);
    // The outer oshrun must not take this for one of its own PEs.
    oshrun("-n 1 mpiexec.hydra -n 2 PROBE active fence").ends(0, "");
}

#[test]
fn mpich_may_share_the_connection() {
    if !have_program("mpiexec.hydra") {
        return;
    }
    for steps in
        ["mpi-init active exchange mpi-finalize inactive", "active exchange mpi-init inactive mpi-finalize"]
    {
        assert_eq!(oshrun(&format!("-n 2 PROBE {steps}")).ends(0, "").lines().len(), 2);
        assert_eq!(bash(&format!("mpiexec.hydra -n 2 $PROBE {steps}")).ends(0, "").lines().len(), 2);
    }
    oshrun("-n 2 PROBE mpi-init mpi-finalize 1:abort=6 sleep=100").ends(6, "probe: PE 1 gives up\n");
    oshrun("-n 1 PROBE mpi-init mpi-finalize fence").says(1, "before MPI_Finalize");
    if let Some(ran) = cluster("slurm-pmi2", "1 2 PROBE mpi-init exchange mpi-finalize") {
        assert_eq!((ran.status, ran.lines().len()), (0, 2), "{ran:?}");
    }
}

#[test]
fn an_mpich_program_runs_under_oshrun() {
    if !have_program("mpicc.mpich") {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("sum").display().to_string();
    bash(&format!("mpicc.mpich -o {program} {}/tests/mpi_sum.c", env!("CARGO_MANIFEST_DIR"))).ends(0, "");
    assert_eq!(oshrun(&format!("-n 3 {program}")).ends(0, "").stdout, "3\n3\n3\n");
    oshrun(&format!("-n 3 {program} abort")).says(5, "MPI_Abort");
}

/// A directory with the stand-in for Cray's PMI library.
fn cray_stand_in() -> Option<tempfile::TempDir> {
    let directory = tempfile::tempdir().unwrap();
    if bash("cc -print-file-name=libpmi2.so.0").stdout.trim() == "libpmi2.so.0" {
        skip("Cray's PMI on a stand-in: install libpmi2-0");
        return None;
    }
    let mut cc = command("cc", "-Wall -Wextra -Werror -shared -fPIC");
    cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cray_pmi.c")).args(["-l:libpmi2.so.0", "-ldl"]);
    run(cc.arg("-o").arg(directory.path().join("libpmi.so.0"))).ends(0, "");
    Some(directory)
}

#[test]
fn cray_pmi_on_a_stand_in() {
    let Some(directory) = cray_stand_in() else { return };
    let aprun = |steps: &str| {
        let script = format!(
            "[ $PMI_RANK = 0 ] || export STARTED_BY_MPI=1
             [ $PMI_RANK != 3 ] || unset PMI_SIZE
             LD_LIBRARY_PATH={} HIDDEN_PMI_FD=$PMI_FD ALPS_APP_PE=$PMI_RANK exec env -u PMI_FD $PROBE {steps}",
            directory.path().display()
        );
        cluster_with("slurm-pmi2", "2 2 bash -c", &[&script])
    };
    let Some(ran) = aprun("exchange fork fence") else { return };
    assert_eq!(ran.status, 0, "{ran:?}");
    let expected: Vec<_> = (0..4).map(|pe| format!("Cray PMI {pe}/4 leader {}", pe / 2 * 2)).collect();
    assert_eq!(ran.lines(), expected);

    for status in [7, 0] {
        let ran = aprun(&format!("fence 3:abort={status} 3:exit={status} sleep=100")).unwrap();
        let call = format!("PMI2_Abort(1, ended by OpenSHMEM with status {status})");
        assert!(ran.stderr.contains("probe: PE 3 gives up\n") && ran.stderr.contains(&call), "{ran:?}");
        assert!([status, 137].contains(&ran.status), "{ran:?}");
    }
}

#[test]
fn a_cray_launcher_without_its_library_is_refused() {
    let empty = tempfile::tempdir().unwrap();
    for name in ["libpmi.so.0", "libpmi.so", "libpmi2.so.0"] {
        std::fs::write(empty.path().join(name), "").unwrap();
    }
    let with = |directory: &tempfile::TempDir, sign: &str| {
        bash(&format!("LD_LIBRARY_PATH={} {sign} $PROBE exchange", directory.path().display()))
    };
    for sign in ["ALPS_APP_PE=0", "PALS_RANKID=3", "PMI_CONTROL_PORT=1"] {
        with(&empty, sign).says(1, sign).says(1, "cannot be loaded").says(1, "cray-pmi");
    }
    // With no server, Slurm's library makes a job of one.
    let Some(foreign) = cray_stand_in() else { return };
    with(&foreign, "ALPS_APP_PE=1").says(1, "rank 0 and size 1");
}
