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
}

#[test]
fn a_colon_parts_programs_if_one_follows_it() {
    let show = "sh -c 'echo $PMI_RANK/$PMI_SIZE $0 $A $B'";
    let ran = bash(&format!("$OSHRUN -n 2 -x A=1 -env B 2 {show} a : {show} b : -np 1 -x A=3 {show} c"));
    assert_eq!(ran.ends(0, "").lines(), ["0/4 a 1 2", "1/4 a 1 2", "2/4 b 1", "3/4 c 3"]);
    oshrun("-n 1 true : -n 2 ./absent").says(127, "\"./absent\"");
    oshrun("-n 1 true : -n 2 --chekc true").says(2, "'--check'");
    oshrun("-n 1000 true : -n 25 true").says(2, "'1025'");
    for arguments in [": misspelt", "-d : -f 1", ": -n file", "a :"] {
        let ran = oshrun(&format!("-n 1 echo {arguments}")).says(0, "warning: `:`");
        assert_eq!(ran.stdout, format!("{arguments}\n"));
    }
    assert_eq!(oshrun("-n 1 -- echo : true").ends(0, "").stdout, ": true\n");
}

#[test]
fn other_launchers_options_for_this_node_run_the_job_here() {
    for options in [
        "-H localhost:3",
        "--host localhost,127.0.0.1,$(uname -n)",
        "-hosts LOCALHOST -np 3",
        "-H localhost:4,elsewhere:4 -n 3",
        "--hostfile <(printf '\\357\\273\\277# ours\\r\\n localhost  Slots = 3 max_slots=9 \\r\\n\\r\\n')",
        "-f <(echo localhost:2; echo localhost)",
        "-machinefile <(echo localhost:3 | iconv -t UTF-16) -H localhost",
        "-N 3",
        "-N3 -n 3",
        "-N 1 -n 3",
        "-N 1 --ntasks-per-node=3",
        "--nodes=1 --ntasks=3 -c 2 --cpu-bind=cores --mpi=pmix -K",
        "-c 3",
        "-ppn 3 -launcher fork",
        "--map-by ppr:3:node:PE=2 --bind-to core:overload-allowed",
        "-n 3 -map-by :OVERSUBSCRIBE",
        "-n 3 --map-by socket",
    ] {
        let ran = bash(&format!("$OSHRUN {options} sh -c 'echo $ONESIDE_LAUNCHER'"));
        assert_eq!((ran.status, &*ran.stdout, &*ran.stderr), (0, "1\n1\n1\n", ""), "{options}");
    }
    let ran =
        bash("$OSHRUN -n 1 -genv A -1 -genv B=2 -env C '' --export=ALL,D=4 sh -c 'echo $A $B ${C-unset} $D'");
    assert_eq!(ran.ends(0, "").stdout, "-1 2 4\n");
    let ran = oshrun("--mca btl ^openib -mca spml ucx -n 1 echo ran");
    assert_eq!(ran.says(0, "--mca is ignored (btl=^openib spml=ucx)").stdout, "ran\n");
}

#[test]
fn bad_hosts_are_refused_by_name() {
    for (options, part) in [
        ("-H a:many", "\"many\" is no number of slots"),
        ("-H a:0", "\"0\" is no number of slots"),
        ("-H ,", "give the name of a host"),
        ("-H 'a;b'", "\"a;b\" is not the name of a host"),
        ("-H=-oOption", "is not the name of a host"),
        ("-w 'n[4-1]'", "not a range of hosts"),
        ("-w 'n[1-4'", "not a range of hosts"),
        ("-w 'n[1-9999][1-9999]'", "more than 1048576 hosts"),
        ("-H a,b -n 2049", "'1025' PEs are too many for a"),
        ("--hostfile /absent", "cannot read the host file \"/absent\""),
        ("--hostfile /dev/null", "names no host"),
        ("--hostfile /dev/zero", "is no host file"),
        ("--hostfile <(echo a; echo b slot=2)", ":2: \"slot=2\" is not understood"),
        ("-N 2 -n 8", "2 nodes are asked for, but there is only one"),
        ("--nodes 3 -H a,b", "there are only 2"),
        ("--map-by ppr:x:node", "give node, slot"),
        ("--map-by node:nolocal", "give node, slot"),
    ] {
        bash(&format!("$OSHRUN --dry-run {options} true")).says(2, part);
    }
    bash("PATH=/absent $OSHRUN -H a,b true").says(127, "the job needs other nodes");
    bash("OSHRUN_LAUNCHER=cat $OSHRUN -H a,b true").says(127, "OSHRUN_LAUNCHER is \"cat\"");
}

#[test]
fn pes_work_in_the_directory_that_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let there = |script: &str| run(command("bash", "-c").arg(script).current_dir(&directory));
    let script =
        "mkdir a b; printf '#!/bin/sh\\necho $PMI_RANK $1 $(basename $(pwd -P))' | tee outer >b/inner
        chmod +x outer b/inner; $OSHRUN -wdir a ./outer x : outer y : --chdir=b ./inner z";
    assert_eq!(there(script).ends(0, "").lines(), ["0 x a", "1 y a", "2 z b"]);
    let ran = there("$OSHRUN -n 1 -wdir a --profile out --races sh -c 'echo $SHMEM_RACES $SHMEM_PROFILE'");
    assert_eq!(ran.stdout, format!("1 {}/out\n", directory.path().canonicalize().unwrap().display()));
    there("$OSHRUN -wdir absent true").says(2, "cannot work in the directory \"absent\"");
}

#[test]
fn a_dry_run_prints_a_command_that_does_the_same() {
    let job = r#"-N 2 --check -x 'A=$(exit) "b' sh -c 'echo "$A$SHMEM_CHECK" "$@"' - "it's" '' '*'"#;
    let ran = bash(&format!("line=$($OSHRUN --dry-run {job}); PATH=${{OSHRUN%/*}}:$PATH; eval \"$line\""));
    assert_eq!(ran.ends(0, "").stdout, "$(exit) \"b1 it's  *\n".repeat(2));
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
fn a_name_is_looked_for_as_the_pes_shell_would() {
    let folder = tempfile::tempdir().unwrap();
    let setup = format!(
        "cd {}; mkdir barred found; touch barred/job; echo 'echo \"$1\"' >found/job; chmod +x found/job",
        folder.path().display()
    );
    let ran = bash(&format!("{setup}; $OSHRUN -n 2 -x PATH=missing:barred:found job 'a b'")).ends(0, "");
    assert_eq!(ran.stdout, "a b\na b\n");
    let barred = folder.path().join("barred");
    oshrun(&format!("-n 2 -x PATH=/missing:{} job", barred.display())).says(126, "Permission denied");
}

#[test]
fn a_pe_has_the_signals_that_the_launcher_was_given() {
    let signals = "grep -E '^Sig(Blk|Ign)' /proc/self/status";
    let [direct, launched] = ["", "$OSHRUN -n 1"]
        .map(|launcher| bash(&format!("env --default-signal --ignore-signal=HUP {launcher} {signals}")));
    assert_eq!(launched.ends(0, "").stdout, direct.stdout);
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
    // Half of these are watched through a descriptor, and half by a thread.
    for pe in [0, 7] {
        let script = format!("ulimit -n 60; $OSHRUN -n 8 sh -c '[ $PMI_RANK != {pe} ] || exit 3'");
        bash(&script).says(3, &format!("PE {pe} exited with status 3"));
    }
    bash("ulimit -n 64; $OSHRUN -n 40 true").says(1, "the limit is 64; raise `ulimit -Hn`");
}
