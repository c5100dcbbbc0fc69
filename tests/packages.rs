//! Getting Oneside as a user would, outside the checkout: from the tarball, from git and as crates.

mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

use support::{TestJob, root, stage, tools};

#[track_caller]
fn shell(folder: &Path, script: &str) -> String {
    let mut command = Command::new("timeout");
    command.args(["-k", "5", "1200", "sh", "-ec", script]).current_dir(folder).env("ROOT", root());
    let output = command.env_remove("LD_LIBRARY_PATH").output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{script}:\n{stdout}\n{}", String::from_utf8_lossy(&output.stderr));
    stdout
}

fn runs_gups_in_c(folder: &Path, prefix: &str) {
    shell(folder, &format!("'{prefix}/bin/oshcc' \"$ROOT/examples/gups/gups.c\" -o gups"));
    let oshrun = folder.join(prefix).join("bin/oshrun");
    let outcome = TestJob::new(folder.join("gups"))
        .launcher([oshrun.to_str().unwrap(), "-n", "3"])
        .args(["10"])
        .run()
        .succeeded();
    assert!(outcome.stdout.contains("on 3 PEs") && outcome.stdout.contains("errors: 0"), "{outcome}");
    assert!(shell(folder, "ldd gups").contains(&format!("{prefix}/lib/libshmem.so.1")));
}

#[test]
fn the_tarball_runs_from_wherever_it_is_unpacked() {
    stage();
    let tarball = root().join(shell(root(), "make -s dist").trim());
    let folder = tempfile::tempdir().unwrap();
    shell(folder.path(), &format!("tar xf '{}' && mv oneside-* 'some where'", tarball.display()));
    runs_gups_in_c(folder.path(), "some where");
    for command in ["oshcc", "oshc++", "oshrun", "oshinfo"] {
        assert!(folder.path().join(format!("some where/share/man/man1/{command}.1")).exists());
    }
}

#[test]
fn the_man_page_has_every_option_of_oshrun() {
    let page = fs::read_to_string(root().join("docs/man/oshrun.1")).unwrap().replace("\\-", "-");
    let help = TestJob::new(stage().join("bin/oshrun")).args(["--help"]).run().succeeded().stdout;
    let options =
        help.lines().flat_map(|line| line.split_whitespace().take(2)).filter(|word| word.starts_with("--"));
    let missing: Vec<_> =
        options.map(|word| word.trim_end_matches(',')).filter(|word| !page.contains(word)).collect();
    assert!(help.contains("--timeout") && missing.is_empty(), "{missing:?}");
}

/// What is committed, whatever the working tree holds.
#[test]
fn c_builds_from_the_source_tarball_and_rust_from_a_git_url() {
    if !tools::have("a git checkout", &format!("git -C '{}' rev-parse HEAD", root().display())) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
        git clone -q "file://$ROOT" source
        export CARGO_TARGET_DIR="$PWD/target" CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_LTO=off
        tar xf "$(make -s -C source dist-source)"
        # With no registry and no cache of one, cargo can use only what the tarball has.
        export CARGO_HOME="$PWD/home"
        CARGO_NET_OFFLINE=true make -s -C oneside-* install PREFIX="$PWD/prefix" >&2
        cargo new -q --vcs none app
        cp source/examples/gups/main.rs app/src
        cp -R source/examples/arguments app
        cp source/Cargo.lock app
        echo "oneside = { git = \"file://$PWD/source\" }" >>app/Cargo.toml
        (cd app && cargo build -q --release --config "$OLDPWD"/oneside-*/.cargo/config.toml)
        SHMEM_NPES=3 timeout -k 2 60 target/release/app 10 >rust.log 2>&1
        rm -rf source target oneside-*
        cat rust.log"#;
    let printed = shell(folder.path(), script);
    assert!(printed.contains("on 3 PEs") && printed.contains("errors: 0"), "{printed}");
    runs_gups_in_c(folder.path(), "prefix");
}

#[test]
fn the_modulefile_finds_its_installation_through_a_link() {
    if !tools::have("environment modules", "command -v modulecmd") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let prefix = stage().canonicalize().unwrap();
    let script = format!(
        r#"mkdir oneside; ln -s '{}'/share/modulefiles/oneside/* oneside
        export MODULEPATH="$PWD"; unset MANPATH; before=$PATH
        eval "$(modulecmd sh load oneside)"
        command -v oshrun; echo "$MANPATH"; echo "$ONESIDE_ROOT"
        eval "$(modulecmd sh unload oneside)"
        [ "$PATH" = "$before" ]"#,
        prefix.display()
    );
    assert_eq!(
        shell(folder.path(), &script),
        format!("{0}/bin/oshrun\n{0}/share/man:\n{0}\n", prefix.display())
    );
}

#[test]
fn the_recipes_have_this_version() {
    let version = env!("CARGO_PKG_VERSION");
    let recipe = |path: &str| fs::read_to_string(root().join("packaging").join(path)).unwrap();
    assert!(recipe("conda/recipe.yaml").contains(&format!("  version: {version}\n")));
    let spack = recipe("spack_repo/oneside/packages/oneside/package.py");
    assert!(
        spack.contains(&format!("version(\"{version}\""))
            && spack.contains(&format!("oneside-{version}.tar.gz"))
    );
}
