//! Says a job in the words of the launcher that will start it: `srun`, Hydra's `mpiexec` or Open MPI's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use oneside_launch::launcher::{Bind, Executable};

use crate::hosts::{Allocation, same_node};
use crate::message::say;
use crate::options::{Dialect, Invocation};
use crate::placement::Placement;
use crate::shell::{self, ShellCommand, assignment};

/// Names the launcher, with any options of its own. The second is Sandia OpenSHMEM's.
const CHOICES: [&str; 2] = ["SHMEM_LAUNCHER", "OSHRUN_LAUNCHER"];
const CANDIDATES: [&str; 4] = ["mpiexec", "prterun", "mpiexec.hydra", "mpirun"];
/// Open MPI's launchers give other nodes only the variables that they are told to. These always go.
const FORWARDED: [&str; 6] = ["SHMEM_", "SMA_", "XT_SYMMETRIC_", "FI_", "OMP_", "LD_LIBRARY_PATH"];

/// The job as `oshrun` runs it itself.
pub fn on_this_node(invocation: &Invocation) -> ShellCommand {
    let job = &invocation.job;
    let mut command = ShellCommand::default();
    command.add(["oshrun", "--host", "localhost"]);
    command.option("--bind-to", invocation.bind.map(binding));
    command.option("--timeout", job.timeout.map(|limit| limit.as_secs_f64()));
    command.add(job.report_bindings.then_some("--report-bindings"));
    command.add(job.tag_output.then_some("--tag-output"));
    command.add(job.env.iter().flat_map(|variable| ["-x".into(), assignment(variable)]));
    for (index, executable) in job.executables.iter().enumerate() {
        command.add((index > 0).then_some(":"));
        command.option("-n", Some(executable.pes));
        command.add(executable.directory.iter().flat_map(|directory| [Path::new("--wdir"), directory]));
        command.add(executable.env.iter().flat_map(|variable| ["--env".into(), assignment(variable)]));
        command.add([&executable.program].into_iter().chain(&executable.args));
    }
    command
}

pub fn to_cluster(
    invocation: &Invocation,
    placement: &Placement,
    allocation: Option<&Allocation>,
) -> Result<ShellCommand, String> {
    let (dialect, launcher) = find_launcher(allocation.is_some())?;
    // prterun would end without a word.
    for directory in invocation.job.executables.iter().flat_map(|executable| &executable.directory) {
        if !directory.is_dir() {
            say(&format!("warning: this node has no directory {directory:?}, and the job's nodes need one"));
        }
    }
    let mut command = ShellCommand::default();
    if let Some(limit) = invocation.job.timeout {
        command.add(["timeout", "--foreground", "-k", "10", &limit.as_secs_f64().to_string()]);
    }
    command.add(launcher);
    command.add(
        invocation
            .native
            .iter()
            .filter(|(own, _)| *own == dialect || (*own, dialect) == (Dialect::Prrte, Dialect::Orte))
            .map(|(_, word)| word),
    );
    match dialect {
        Dialect::Slurm => srun(&mut command, invocation, placement, allocation),
        Dialect::Hydra => hydra(&mut command, invocation, placement),
        Dialect::Prrte | Dialect::Orte => open_mpi(&mut command, invocation, placement, dialect),
    }
    Ok(command)
}

fn find_launcher(in_allocation: bool) -> Result<(Dialect, Vec<OsString>), String> {
    let given = |name| {
        Some((name, std::env::var_os(name).filter(|choice| !choice.as_bytes().trim_ascii().is_empty())?))
    };
    if let Some((variable, choice)) = CHOICES.into_iter().find_map(given) {
        let words = shlex::bytes::split(choice.as_bytes()).unwrap_or_default();
        let words: Vec<_> = words.into_iter().map(OsString::from_vec).collect();
        let dialect = words.first().and_then(|program| dialect(program)).ok_or_else(|| {
            format!(
                "{variable} is {choice:?}, which is not srun, Hydra's mpiexec, prterun or Open MPI's mpirun"
            )
        })?;
        return Ok((dialect, words));
    }
    let mut candidates = in_allocation.then_some("srun").into_iter().chain(CANDIDATES);
    candidates.find_map(|name| Some((dialect(name.as_ref())?, vec![name.into()]))).ok_or_else(|| {
        format!(
            "the job needs other nodes, but PATH has neither Hydra's mpiexec nor Open MPI's prterun or mpirun{}; \
             install one, or give its path in SHMEM_LAUNCHER",
            if in_allocation { ", nor srun" } else { "" }
        )
    })
}

/// What `program` is, if it exists and we know it.
fn dialect(program: &OsStr) -> Option<Dialect> {
    // Even `srun --version` goes looking for its controller.
    if Path::new(program).file_name()? == "srun" {
        return exists(program).then_some(Dialect::Slurm);
    }
    let output = Command::new(program).arg("--version").stdin(Stdio::null()).output().ok()?;
    let version = String::from_utf8_lossy(&output.stdout);
    let signs = [
        ("HYDRA", Dialect::Hydra),
        ("Intel(R) MPI", Dialect::Hydra),
        ("OpenRTE", Dialect::Orte),
        ("(Open MPI) 4.", Dialect::Orte),
        ("Open MPI", Dialect::Prrte),
        ("PRRTE", Dialect::Prrte),
    ];
    signs.into_iter().find(|(sign, _)| version.contains(sign)).map(|(_, dialect)| dialect)
}

/// Whether the system would find `program`.
fn exists(program: &OsStr) -> bool {
    if program.as_bytes().contains(&b'/') {
        return Path::new(program).is_file();
    }
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).is_file())
}

fn binding(bind: Bind) -> &'static str {
    match bind {
        Bind::Core => "core",
        Bind::Numa => "numa",
        Bind::Socket => "socket",
        Bind::None => "none",
    }
}

/// The program and its arguments. The program is the one that `oshrun` would run on this node.
fn program_words(executable: &Executable) -> Vec<OsString> {
    let in_path = !executable.program.as_bytes().contains(&b'/') && exists(&executable.program);
    let file = executable.local_file().filter(|_| !in_path);
    let program =
        file.map_or_else(|| executable.program.clone(), |file| file.components().collect::<PathBuf>().into());
    [program].into_iter().chain(executable.args.iter().cloned()).collect()
}

/// Shell commands that become the program, with its own variables.
fn script(executable: &Executable) -> Vec<u8> {
    let mut script = Vec::new();
    for variable in &executable.env {
        script.extend(shell::join(["export".into(), assignment(variable)]).into_iter().chain(*b" && "));
    }
    script.extend(shell::join(["exec".into()].into_iter().chain(program_words(executable))));
    script
}

/// Adds the program for a launcher that parts programs with colons, and so cannot pass one on.
fn add_program(command: &mut ShellCommand, executable: &Executable) {
    command.option("-n", Some(executable.pes));
    if let Some(directory) = &executable.directory {
        command.add([Path::new("--wdir"), &absolute(directory)]);
    }
    if executable.env.is_empty() && !executable.args.iter().any(|word| word == ":") {
        command.add(program_words(executable));
    } else {
        command.add(["sh".into(), "-c".into(), OsString::from_vec(script(executable))]);
    }
}

fn absolute(directory: &Path) -> PathBuf {
    std::path::absolute(directory).unwrap_or_else(|_| directory.into())
}

fn host_list<'a>(shares: impl IntoIterator<Item = (&'a str, usize)>) -> String {
    shares.into_iter().map(|(node, pes)| format!("{node}:{pes}")).collect::<Vec<_>>().join(",")
}

/// Whether the PEs are dealt to all the nodes in turn, from first to last.
fn is_round_robin(placement: &Placement) -> bool {
    placement.node_of_pe.iter().enumerate().all(|(pe, &node)| node == pe % placement.nodes.len())
}

fn hydra(command: &mut ShellCommand, invocation: &Invocation, placement: &Placement) {
    let job = &invocation.job;
    // Hydra goes round the list until all are placed.
    let length = if is_round_robin(placement) { placement.nodes.len() } else { job.pes() };
    let runs = placement.node_of_pe[..length].chunk_by(|a, b| a == b);
    command.add(["-hosts", &host_list(runs.map(|run| (placement.nodes[run[0]].as_str(), run.len())))]);
    let bind = match (invocation.bind, invocation.mapping.cpus_per_pe) {
        (None | Some(Bind::Core), Some(cpus)) => Some(format!("core:{cpus}")),
        (bind, _) => bind.map(|bind| binding(bind).to_owned()),
    };
    command.option("-bind-to", bind);
    command.env.extend(job.report_bindings.then(|| ("HYDRA_TOPO_DEBUG".into(), "1".into())));
    command.add(job.tag_output.then_some("-prepend-rank"));
    command
        .add(last_values(invocation).flat_map(|(name, value)| ["-genv".as_ref(), name.as_os_str(), value]));
    for (index, executable) in job.executables.iter().enumerate() {
        command.add((index > 0).then_some(":"));
        add_program(command, executable);
    }
}

/// The job's variables, each once.
fn last_values(invocation: &Invocation) -> impl Iterator<Item = &shell::Assignment> {
    let env = &invocation.job.env;
    let is_last = |&(index, (name, _)): &(usize, &shell::Assignment)| {
        env[index + 1..].iter().all(|(later, _)| later != name)
    };
    env.iter().enumerate().filter(is_last).map(|(_, variable)| variable)
}

fn open_mpi(command: &mut ShellCommand, invocation: &Invocation, placement: &Placement, dialect: Dialect) {
    let job = &invocation.job;
    let order = if invocation.mapping.cyclic { "node" } else { "slot" };
    let cpus = invocation.mapping.cpus_per_pe.map(|cpus| format!(":PE={cpus}")).unwrap_or_default();
    command.add(["--map-by", &format!("{order}{cpus}:OVERSUBSCRIBE")]);
    if dialect == Dialect::Orte {
        command.option("--bind-to", invocation.bind.map(binding));
        command.add(job.report_bindings.then_some("--report-bindings"));
        command.add(job.tag_output.then_some("--tag-output"));
    } else {
        command.option("--bind-to", invocation.bind.map(|bind| binding(bind).replace("socket", "package")));
        command.option("--display", job.report_bindings.then_some("bind"));
        command.option("--output", job.tag_output.then_some("tag"));
    }
    let is_wanted = |name: &OsString| {
        let is_ours = FORWARDED.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()));
        (is_ours || invocation.exported.contains(name)) && job.env.iter().all(|(set, _)| set != name)
    };
    let mut variables: Vec<_> = std::env::vars_os().map(|(name, _)| name).filter(is_wanted).collect();
    variables.sort();
    variables.extend(last_values(invocation).map(assignment));
    let mut first = 0;
    for executable in &job.executables {
        command.add((first > 0).then_some(":"));
        command.add(["--host", &host_list(placement.shares(first..first + executable.pes))]);
        command.add(variables.iter().flat_map(|variable| ["-x".as_ref(), variable.as_os_str()]));
        add_program(command, executable);
        first += executable.pes;
    }
}

fn srun(
    command: &mut ShellCommand,
    invocation: &Invocation,
    placement: &Placement,
    allocation: Option<&Allocation>,
) {
    let job = &invocation.job;
    // Every Slurm has this plugin, and it needs no library on our side.
    let names_plugin = command.words.iter().any(|word| word.as_bytes().starts_with(b"--mpi"));
    if !names_plugin && std::env::var_os("SLURM_MPI_TYPE").is_none_or(|plugin| plugin.is_empty()) {
        command.add(["--mpi=pmi2"]);
    }
    // `--export` cannot hold a comma, so the variables go in srun's own environment.
    command.env.extend(last_values(invocation).cloned());
    command.add(["--export=ALL", "--kill-on-bad-exit"]);
    command.add(allocation.is_some_and(|allocation| allocation.in_step).then_some("--overlap"));
    command.add(invocation.oversubscribe.then_some("--overcommit"));
    command.option("--ntasks", Some(job.pes()));
    // It would apply the allocation's count to a job of another shape, and warn.
    let allocated = allocation.map(|allocation| allocation.hosts.iter().filter_map(|host| host.slots).sum());
    if !placement.is_allocation || allocated != Some(job.pes()) {
        command
            .unset
            .extend(["SLURM_NTASKS_PER_NODE"].into_iter().filter(|name| std::env::var_os(name).is_some()));
    }
    srun_nodes(command, invocation, placement, allocation);
    command.option("--cpus-per-task", invocation.mapping.cpus_per_pe);
    let bind = invocation.bind.map(|bind| match bind {
        Bind::Core => "cores",
        Bind::Numa => "ldoms",
        Bind::Socket => "sockets",
        Bind::None => "none",
    });
    let bind: Vec<_> = job.report_bindings.then_some("verbose").into_iter().chain(bind).collect();
    command.option("--cpu-bind", (!bind.is_empty()).then(|| bind.join(",")));
    command.add(job.tag_output.then_some("--label"));

    // srun runs the job in /tmp if it cannot enter a directory, and needs a file for several programs.
    if let [executable] = &job.executables[..]
        && executable.directory.as_deref().is_none_or(Path::is_dir)
        && !executable.args.iter().any(|word| word == ":")
    {
        command
            .add(executable.directory.iter().flat_map(|directory| ["--chdir".into(), absolute(directory)]));
        return command.add(program_words(executable));
    }
    let (mut dispatch, mut end) = (Vec::new(), 0);
    for executable in &job.executables {
        end += executable.pes;
        let is_last = end == job.pes();
        if !is_last {
            dispatch.extend(format!("if [ $SLURM_PROCID -lt {end} ]; then ").bytes());
        }
        if let Some(directory) = &executable.directory {
            dispatch.extend(shell::join([Path::new("cd"), &absolute(directory)]).into_iter().chain(*b" && "));
        }
        dispatch.extend(script(executable));
        if !is_last {
            dispatch.extend(b"; exit; fi; ");
        }
    }
    command.add(["sh".into(), "-c".into(), OsString::from_vec(dispatch)]);
}

fn srun_nodes(
    command: &mut ShellCommand,
    invocation: &Invocation,
    placement: &Placement,
    allocation: Option<&Allocation>,
) {
    let allocated = allocation.map_or(&[][..], |allocation| &allocation.hosts);
    let mapping = invocation.mapping;
    let distribution = Some(if mapping.cyclic { "cyclic" } else { "block" });
    if placement.is_allocation {
        // Slurm knows which nodes are busy with the script's other steps, so it chooses.
        let is_bounded =
            invocation.nodes.or(mapping.per_node).is_some() || invocation.job.pes() < allocated.len();
        command.option("--nodes", is_bounded.then_some(placement.nodes.len()));
        let most = placement.shares(0..invocation.job.pes()).into_iter().map(|(_, pes)| pes).max();
        command.option("--ntasks-per-node", mapping.per_node.and(most));
        return command.option("--distribution", distribution.filter(|_| mapping.cyclic));
    }
    // Slurm numbers tasks in its own order of the nodes, unless it is given a node for each.
    let mut rest = allocated.iter();
    let in_order: Option<Vec<_>> = placement
        .nodes
        .iter()
        .map(|node| Some(rest.find(|host| same_node(&host.name, node))?.name.as_str()))
        .collect();
    let per_node = invocation.job.pes() / placement.nodes.len();
    let is_regular = invocation.job.pes() == per_node * placement.nodes.len()
        && if mapping.cyclic {
            is_round_robin(placement)
        } else {
            placement.node_of_pe.iter().enumerate().all(|(pe, &node)| node == pe / per_node)
        };
    command.option("--nodes", Some(placement.nodes.len()));
    if let Some(nodes) = in_order.filter(|_| is_regular) {
        command.option("--nodelist", Some(nodes.join(",")));
        command.option("--ntasks-per-node", Some(per_node));
        return command.option("--distribution", distribution);
    }
    let slurms_name =
        |node| allocated.iter().map(|host| host.name.as_str()).find(|name| same_node(name, node));
    let names: Vec<_> = placement.nodes.iter().map(|node| slurms_name(node).unwrap_or(node)).collect();
    let each: Vec<_> = placement.node_of_pe.iter().map(|&node| names[node]).collect();
    command.add(["--nodelist", &each.join(","), "--distribution", "arbitrary"]);
}
