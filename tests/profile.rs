//! `SHMEM_PROFILE`: what is counted, what a failure leaves, and what the page shows.

mod support;

use std::fs;
use std::path::{Path, PathBuf};

use oneside::testing::Launch;
use serde_json::{Value, json};
use support::{Program, TestJob, root, stage, tools};
use tempfile::{TempDir, tempdir};

const PES: u64 = 3;
const DATA: &str = "oneside-profile.json";
const PAGE: &str = "oneside-profile.html";

fn job(folder: &Path, ending: &str) -> TestJob {
    TestJob::new(Program::test("profiled")).pes(PES as usize).env("SHMEM_PROFILE", folder).args([ending])
}

fn read(path: PathBuf) -> Value {
    serde_json::from_slice(&fs::read(&path).unwrap_or_else(|why| panic!("{path:?}: {why}"))).unwrap()
}

fn profile(folder: &TempDir) -> Value {
    read(folder.path().join(DATA))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[track_caller]
fn find<'a>(list: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    items(list).iter().find(|item| item[key] == value).unwrap_or_else(|| panic!("no {value} in {list}"))
}

fn oshinfo(folder: &Path) -> support::Outcome {
    TestJob::new(stage().join("bin/oshinfo")).args(["--report".as_ref(), folder]).run()
}

/// What `traffic` in profiled.c does, `rounds` times over.
#[track_caller]
fn assert_traffic(data: &Value, rounds: u64) {
    assert_eq!(items(&data["pes"]).len() as u64, PES);
    for (me, pe) in (0..).zip(items(&data["pes"])) {
        let row = |peer, counts: [u64; 6]| json!([&[peer], &counts.map(|count| count * rounds)[..]].concat());
        let mut rows = [
            row(me, [1, 8, 0, 0, 0, 0]),
            row((me + 1) % PES, [me + 2, 1000 * me + 1024, 1, 100, 4000, 32000]),
        ];
        rows.sort_by_key(|row| row[0].as_u64());
        assert_eq!(pe["peers"], json!(rows), "PE {me}");
        assert_eq!(find(&pe["calls"], "name", "shmem_barrier_all")["count"], rounds);
        assert_eq!(find(&pe["calls"], "name", "shmem_long_sum_reduce")["bytes"], 8 * rounds);
        assert_eq!((&pe["finished"], &pe["unfinished_calls"]), (&json!(true), &json!([])));
    }
    let size = find(&data["sizes"], "min", 512);
    assert_eq!(
        (&size["max"], &size["put"]),
        (&json!(1023), &json!({"operations": 6 * rounds, "bytes": 6000 * rounds}))
    );
    assert_eq!(find(&data["transports"], "name", "loopback")["bytes"], 8 * PES * rounds);
}

/// Every field of `sample` is in `fresh`, with the same type.
fn assert_covers(sample: &Value, fresh: &Value, path: &str) {
    assert_eq!(std::mem::discriminant(sample), std::mem::discriminant(fresh), "{path}");
    match sample {
        Value::Object(fields) => {
            assert!(
                fields.keys().eq(fresh.as_object().unwrap().keys().filter(|&key| key != "call_sites")),
                "{path}: update the sample and the manual"
            );
            fields
                .iter()
                .for_each(|(key, field)| assert_covers(field, &fresh[key], &format!("{path}.{key}")));
        }
        Value::Array(list) if !list.is_empty() => assert_covers(&list[0], &fresh[0], &format!("{path}[0]")),
        _ => {}
    }
}

#[test]
fn every_operation_is_counted_once_unless_switched_off() {
    let folder = tempdir().unwrap();
    let outcome = job(folder.path(), "finish").run().succeeded();
    let data = profile(&folder);
    assert_traffic(&data, 1);
    assert_eq!(find(&data["transports"], "name", "shared memory")["operations"], 12012);
    assert_eq!(find(&data["transports"], "name", "network")["operations"], 0);
    assert!(outcome.stderr.contains("in 12012 operations") && outcome.stderr.contains(PAGE), "{outcome}");
    assert!(outcome.stderr.lines().count() < 10 && !folder.path().join("oneside-timeline.json").exists());
    // The files tell the same as what was gathered.
    fs::remove_file(folder.path().join(DATA)).unwrap();
    oshinfo(folder.path()).succeeded();
    assert_eq!(profile(&folder), data);
}

#[test]
fn the_network_is_split_out_in_the_format_of_the_stored_sample() {
    if !tools::have_libfabric() {
        return;
    }
    let folder = tempdir().unwrap();
    job(folder.path(), "finish")
        .env("SHMEM_TRANSPORT", "ofi")
        .env("SHMEM_OFI_PROVIDER", "tcp")
        .run()
        .succeeded();
    let (data, sample) = (profile(&folder), read(root().join("tests/data/profile-v1.json")));
    assert_eq!(find(&data["transports"], "name", "network")["operations"], 12012);
    for pe in items(&data["pes"]) {
        assert!(pe["rails"][0]["bytes"].as_u64().unwrap() > 32000, "{pe}");
        assert_eq!(find(&pe["calls"], "name", "get (network)")["count"], 1);
    }
    for stored in [&data, &sample] {
        assert_eq!((&stored["format"], &stored["version"]), (&json!("oneside-profile"), &json!(1)));
        assert_traffic(stored, 1);
    }
    assert_covers(&sample, &data, "");
}

#[test]
fn a_second_init_adds_to_the_profile_in_a_relative_folder() {
    let folder = tempdir().unwrap();
    job("new/er".as_ref(), "again").after_shell(&format!("cd {:?}", folder.path())).run().succeeded();
    assert_traffic(&read(folder.path().join("new/er").join(DATA)), 2);
}

#[test]
fn waits_are_totalled_by_call_site() {
    let (folder, program) = (tempdir().unwrap(), Program::new("tests/c/profile_sites.c").flag("-g").build());
    let outcome = TestJob::new(program).pes(2).env("SHMEM_PROFILE", folder.path()).run().succeeded();
    assert!(outcome.stderr.contains("most at one site: "), "{outcome}");
    for pe in items(&profile(&folder)["pes"]) {
        let barriers = items(&pe["call_sites"]).iter().filter(|site| site["name"] == "shmem_barrier_all");
        let (mut counts, mut time) = (Vec::new(), 0);
        for site in barriers {
            counts.push((
                site["site"].as_str().unwrap().rsplit('/').next().unwrap(),
                site["count"].as_u64().unwrap(),
            ));
            time += site["ns"].as_u64().unwrap();
        }
        assert_eq!(counts, [("profile_sites.c:7", 3), ("profile_sites.c:8", 1)]);
        assert_eq!(find(&pe["calls"], "name", "shmem_barrier_all")["ns"], time);
    }
}

#[test]
fn the_late_pe_is_named() {
    let folder = tempdir().unwrap();
    let outcome = job(folder.path(), "late").run().succeeded();
    assert!(outcome.stderr.contains("PE 1 is latest to barriers"), "{outcome}");
}

#[test]
fn a_job_that_fails_leaves_what_it_had_recorded() {
    for (ending, status) in [("kill", 137), ("exit", 7), ("misuse", 1)] {
        let folder = tempdir().unwrap();
        let outcome = job(folder.path(), ending).run();
        assert!(
            outcome.status.code() == Some(status) && outcome.stderr.contains("did not finish"),
            "{outcome}"
        );
        let data = profile(&folder);
        assert_eq!(find(&data["sizes"], "min", 512)["put"]["bytes"], 6000);
        let stuck = if ending == "misuse" { json!(["shmem_long_wait_until"]) } else { json!([]) };
        assert_eq!(data["pes"][1]["unfinished_calls"], stuck);
        assert!(
            items(&data["pes"]).iter().all(|pe| pe["finished"] == false) && folder.path().join(PAGE).exists()
        );
    }
}

#[test]
fn a_folder_that_cannot_be_written_is_refused_at_init() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("file"), "").unwrap();
    for bad in [folder.path().join("file"), folder.path().join("file/below"), "/proc".into()] {
        let outcome = job(&bad, "finish").run();
        let names_it = |line: &str| line.contains("SHMEM_PROFILE") && line.contains(bad.to_str().unwrap());
        assert!(outcome.failed_cleanly() && outcome.only_error().is_some_and(names_it), "{outcome}");
        assert_eq!(outcome.stdout, "");
    }
    assert!(oshinfo(folder.path()).stderr.contains("no records"));
}

#[test]
fn earlier_runs_are_left_out_and_other_files_alone() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let others = ["index.html", "profile.json", "oneside-pe-1.record.mine", "oneside-pe-x.record"];
    others.iter().for_each(|name| fs::write(path(name), name).unwrap());
    job(folder.path(), "many").pes(4).env("SHMEM_PROFILE_TIMELINE", "100").run().succeeded();
    let stale = fs::read(path("oneside-pe-3.record")).unwrap();
    job(folder.path(), "finish").run().succeeded();
    assert!(!path("oneside-timeline.json").exists() && !path("oneside-pe-3.record").exists());
    // As if it had been on another node's disk.
    fs::write(path("oneside-pe-3.record"), stale).unwrap();
    oshinfo(folder.path()).succeeded();
    assert_traffic(&profile(&folder), 1);
    others.iter().for_each(|name| assert_eq!(&fs::read_to_string(path(name)).unwrap(), name));

    let whole = fs::read(path("oneside-pe-1.record")).unwrap();
    fs::write(path("oneside-pe-1.record"), [&whole[..256], &[0xff; 99]].concat()).unwrap();
    fs::write(path("oneside-pe-2.record"), "damaged").unwrap();
    assert!(oshinfo(folder.path()).succeeded().stdout.contains("2 PEs left a record"));
}

#[test]
fn the_timeline_keeps_the_last_calls() {
    let folder = tempdir().unwrap();
    job(folder.path(), "many").env("SHMEM_PROFILE_TIMELINE", "100").run().succeeded();
    let trace = read(folder.path().join("oneside-timeline.json"));
    for pid in 1..=PES {
        let events: Vec<_> =
            items(&trace["traceEvents"]).iter().filter(|event| event["pid"] == pid).collect();
        assert_eq!(events[0]["args"]["name"], format!("PE {}", pid - 1));
        let names: Vec<_> = events[1..].iter().map(|event| event["name"].as_str().unwrap()).collect();
        assert_eq!(names, [&["shmem_sync_all"; 99][..], &["shmem_finalize"]].concat());
        let time = |event: &Value, key: &str| event[key].as_f64().unwrap();
        assert!(
            events[1..]
                .windows(2)
                .all(|pair| time(pair[0], "ts") + time(pair[0], "dur") <= time(pair[1], "ts") + 1e-3)
        );
    }
}

#[test]
fn nodes_need_not_share_the_folder() {
    let Some(hydra) = tools::cluster("hydra") else { return };
    let folder = tempdir().unwrap();
    // Only the script's `local` differs between nodes, and it ends with them.
    let copy_out = r#""$0" && { cp /run/cluster/local/profile/*.json "$1" 2>/dev/null || true; }"#;
    let outcome = TestJob::new("sh")
        .launcher([&hydra, "3", "1"])
        .args(["-c".as_ref(), copy_out.as_ref(), Program::test("profiled").as_path(), folder.path()])
        .env("SHMEM_PROFILE", "/run/cluster/local/profile")
        .run();
    outcome.succeeded();
    assert_traffic(&profile(&folder), 1);
    assert_eq!(profile(&folder)["pes"][2]["host"], "node2");
}

#[test]
fn a_browser_shows_the_data_and_arguments_stay_text() {
    if !tools::have("chromium", "command -v chromium") {
        return;
    }
    let folder = tempdir().unwrap();
    let words = [
        "</script><script>document.body.remove()</script>",
        "<!--<script>",
        "<img src=x>{data}&amp;\"\u{2028}",
    ];
    job(folder.path(), "finish").args(words).run().succeeded();
    assert_eq!(items(&profile(&folder)["command"])[2..], words);
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --dump-dom";
    let shown = TestJob::new("chromium")
        .args(flags.split(' ').chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")))
        .args([format!("--user-data-dir={}/browser", folder.path().display())])
        .args([folder.path().join(PAGE)])
        .run()
        .succeeded();
    for part in [
        "&lt;/script&gt;&lt;script&gt;document.body",
        "&lt;img src=x&gt;{data}&amp;amp;",
        "<td>PE 2 → PE 0</td>",
        "<td>loopback</td>",
    ] {
        assert!(shown.stdout.contains(part), "no {part}: {shown}");
    }
    assert!(!shown.stdout.contains("<img"));
}

#[test]
fn a_rust_program_is_profiled() {
    // The copies of this test get here too, and must not make folders of their own.
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("rust-profile");
    Launch::new(2).env("SHMEM_PROFILE", &folder).run(|world| -> oneside::Result<()> {
        let numbers = world.alloc::<u32>(10)?;
        for on in [true, false, true] {
            oneside::set_profiling(on);
            numbers.put(1 - world.pe(), 0, &[7; 10])?;
            world.barrier();
        }
        Ok(())
    });
    let data = read(folder.join(DATA));
    fs::remove_dir_all(folder).unwrap();
    assert_eq!(data["pes"][0]["peers"], json!([[1, 2, 80, 0, 0, 0, 0]]));
    assert_eq!(find(&data["pes"][1]["calls"], "name", "barrier")["count"], 2);
}

#[test]
fn the_manuals_bottleneck_builds_and_runs() {
    let folder = tempdir().unwrap();
    TestJob::new(Program::new("docs/uneven.c").build())
        .pes(2)
        .env("SHMEM_PROFILE", folder.path())
        .run()
        .succeeded();
    assert_eq!(find(&profile(&folder)["sizes"], "min", 4096)["put"]["operations"], 80);
}
