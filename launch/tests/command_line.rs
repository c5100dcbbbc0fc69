//! `oshrun`'s options, and what it gives each PE.

#![cfg(feature = "cli")]

mod common;

use common::*;

#[test]
fn every_spelling_of_the_pe_count_works() {
    for count in ["-n 3", "-n3", "-np 3", "--np 3", "--np=3", "--oversubscribe --allow-run-as-root -np 3 --"]
    {
        let ran = oshrun_sh(count, "echo $PMI_RANK/$PMI_SIZE").ends(0, "");
        assert_eq!(ran.lines(), ["0/3", "1/3", "2/3"], "{count}");
    }
}

#[test]
fn the_default_count_is_shmem_npes_or_the_cores() {
    assert_eq!(bash("SHMEM_NPES=5 $OSHRUN echo").stdout.len(), 5);
    assert_eq!(oshrun("echo").stdout.len(), std::thread::available_parallelism().unwrap().get());
    bash("SHMEM_NPES=many $OSHRUN echo").says(2, "SHMEM_NPES is \"many\"");
}

#[test]
fn bad_values_are_refused_by_name() {
    for count in ["0", "-1", "junk", "1025", "99999999999999999999"] {
        oshrun(&format!("-n {count} true")).says(2, &format!("'{count}'")).says(2, "from 1 to 1024");
    }
    for time in ["0", "-1", "soon", "nan", "inf"] {
        oshrun(&format!("--timeout {time} true")).says(2, "such as 30");
    }
    oshrun("--bind-to board true").says(2, "core, numa, socket or none");
    oshrun("-x =1 true").says(2, "VAR=value");
    oshrun("--tag-outpt true").says(2, "'--tag-output'");
    oshrun("-n 2").says(2, "<PROGRAM>");
    for hosts in ["--host a,b", "--hostfile=f", "-N 2", "-N2", "-n 2 -hosts a"] {
        oshrun(&format!("{hosts} true")).says(2, "srun, mpiexec or prterun");
    }
}

#[test]
fn a_colon_is_never_passed_over_in_silence() {
    for second in ["true", "-n 2 ./other", "-np 1 -x A=1 true"] {
        oshrun(&format!("-n 1 echo a : {second}")).says(2, "several programs");
    }
    assert_eq!(oshrun("-n 1 echo : misspelt").says(0, "warning: `:`").stdout, ": misspelt\n");
    assert_eq!(oshrun("-n 1 -- echo : true").ends(0, "").stdout, ": true\n");
}

#[test]
fn bindings_are_reported_as_they_are() {
    for bind in ["core", "numa", "Socket"] {
        let options = format!("-n 2 --report-bindings --bind-to {bind}");
        let ran = oshrun_sh(&options, "echo $PMI_RANK $(grep Cpus_allowed_list /proc/self/status)");
        assert_eq!(ran.lines().len(), 2);
        for line in ran.lines() {
            let [pe, _, cpus] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let is_unbound = std::thread::available_parallelism().unwrap().get() < 2 && bind == "core";
            assert!(
                is_unbound || ran.stderr.contains(&format!("PE {pe} is bound to CPUs {cpus} (")),
                "{}",
                ran.stderr
            );
        }
    }
    oshrun("-n 1 --report-bindings --bind-to none true").ends(0, "oshrun: PE 0 is not bound\n");
}

#[test]
fn help_and_version_succeed() {
    assert!(oshrun("--help").ends(0, "").stdout.contains("--tag-output"));
    assert!(oshrun("--version").ends(0, "").stdout.contains(env!("CARGO_PKG_VERSION")));
}

#[test]
fn all_after_the_program_is_the_programs() {
    assert_eq!(oshrun("-n 1 printf %s, -np 2 --help -- -N").ends(0, "").stdout, "-np,2,--help,--,-N,");
    assert_eq!(oshrun("-n 1 echo -- --timeout").ends(0, "").stdout, "-- --timeout\n");
}

#[test]
fn variables_are_set_and_inherited() {
    let ran = bash("B=kept $OSHRUN -n 1 -x A=1=2 -x B -x C= sh -c 'echo $A $B ${C-unset} $ONESIDE_LAUNCHER'");
    assert_eq!(ran.ends(0, "").stdout, "1=2 kept 1\n");
}

#[test]
fn programs_are_found_or_refused_once() {
    let directory = tempfile::tempdir().unwrap();
    let there = |script: &str| run(command("bash", "-c").arg(script).current_dir(&directory));
    there("$OSHRUN -n 4 absent").says(127, "cannot find the program \"absent\"");
    there("printf '#!/bin/sh\\necho ran' >local; $OSHRUN -n 4 ./local")
        .says(126, "cannot execute \"./local\"");
    assert_eq!(there("chmod +x local; $OSHRUN -n 2 local").ends(0, "").stdout, "ran\nran\n");
    there("echo '#!/absent' >local; $OSHRUN -n 2 ./local").says(126, "interpreter");
}

#[test]
fn cpus_are_shared_out_only_when_there_are_enough() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..1024).filter(|&cpu| allowed.is_set(cpu)).take(2).collect();
    let [a, b] = cpus[..] else { return oneside_test_kit::skip("binding: it needs two CPUs") };
    let masks = |options: &str| {
        let ran =
            bash(&format!("taskset -c {a},{b} $OSHRUN {options} grep Cpus_allowed_list /proc/self/status"));
        let list = |line: &str| line.split('\t').nth(1).unwrap().replace('-', ",");
        ran.stdout.lines().map(list).collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(masks("-n 2"), [a.to_string(), b.to_string()].into());
    for options in ["-n 1", "-n 3", "-n 2 --bind-to NONE"] {
        assert_eq!(masks(options), [format!("{a},{b}")].into(), "{options}");
    }
}

#[test]
fn descriptors_suffice_or_are_reported() {
    let ran = bash("ulimit -n 1024; $OSHRUN -n 256 $PROBE active exchange inactive").ends(0, "");
    assert_eq!(ran.lines().len(), 256);
    let ran = bash("ulimit -Sn 64; $OSHRUN -n 40 sh -c 'ulimit -Sn'").ends(0, "");
    assert_eq!(ran.stdout, "64\n".repeat(40));
    bash("ulimit -n 64; $OSHRUN -n 40 true").says(1, "the limit is 64; raise `ulimit -Hn`");
}
