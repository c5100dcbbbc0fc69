//! `oshrun`'s options, under the names that Open MPI, Hydra and Slurm have for them.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command};
use oneside_launch::launcher::{Bind, Executable, JobSpec, domain_count};

use crate::hosts::{self, HostSlots};
use crate::shell::Assignment;
use crate::values::{self, Export, Mapping};
use crate::words;

/// A family of launchers that take the same options.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Slurm,
    Hydra,
    /// `prterun`, and the `mpirun` of Open MPI 5.
    Prrte,
    /// The `mpirun` of Open MPI 4.
    Orte,
}

/// Options that only one family has, and whether they take a value. They go to it, and others do without.
const NATIVE_OPTIONS: [(Dialect, &str, bool); 12] = [
    (Dialect::Slurm, "--mpi", true),
    (Dialect::Slurm, "--exact", false),
    (Dialect::Slurm, "--exclusive", false),
    (Dialect::Slurm, "--overlap", false),
    (Dialect::Slurm, "--unbuffered", false),
    (Dialect::Hydra, "-launcher", true),
    (Dialect::Hydra, "-launcher-exec", true),
    (Dialect::Hydra, "-iface", true),
    (Dialect::Hydra, "-localhost", true),
    (Dialect::Prrte, "--allow-run-as-root", false),
    (Dialect::Prrte, "--use-hwthread-cpus", false),
    (Dialect::Prrte, "--prefix", true),
];

/// What was asked for one executable's PEs.
pub struct PeRequest {
    pub count: Option<usize>,
    pub hosts: Vec<HostSlots>,
    /// From `--hostfile`. `hosts` chooses among them, if it has any.
    pub listed: Vec<HostSlots>,
}

/// All that the command line says.
pub struct Invocation {
    /// Its executables have no PEs until they are placed.
    pub job: JobSpec,
    /// One for each executable.
    pub requests: Vec<PeRequest>,
    pub mapping: Mapping,
    pub nodes: Option<usize>,
    /// `-N`: PEs per node to Open MPI, and nodes to Slurm.
    pub big_n: Option<usize>,
    /// The binding, if one was asked for.
    pub bind: Option<Bind>,
    /// Variables that were named without a value.
    pub exported: Vec<OsString>,
    pub native: Vec<(Dialect, OsString)>,
    pub oversubscribe: bool,
    pub dry_run: bool,
}

fn command() -> Command {
    let flag = |name| Arg::new(name).long(name).action(ArgAction::SetTrue);
    let option =
        |name, value| Arg::new(name).long(name).value_name(value).value_parser(OsStringValueParser::new());
    let variable = |name, value| {
        option(name, value)
            .action(ArgAction::Append)
            .value_parser(OsStringValueParser::new().try_map(values::export))
    };
    let native = NATIVE_OPTIONS.map(|(_, name, takes_value)| {
        let name = name.trim_start_matches('-');
        if takes_value { option(name, "VALUE") } else { flag(name) }.hide(true)
    });
    Command::new("oshrun")
        .no_binary_name(true)
        .version(concat!("(Oneside) ", env!("CARGO_PKG_VERSION")))
        .about(
            "Runs an OpenSHMEM job on this node, or hands one on several nodes to srun, mpiexec or prterun.",
        )
        .override_usage("oshrun [OPTIONS] PROGRAM [ARGUMENTS]... [: [OPTIONS] PROGRAM [ARGUMENTS]...]...")
        .after_help("Long options may have one dash. `man oshrun` lists the names that other launchers use.")
        .arg_required_else_help(true)
        .args_override_self(true)
        .args([
            option("np", "N")
                .short('n')
                .alias("ntasks")
                .value_parser(values::pes)
                .help("Number of PEs [default: SHMEM_NPES, or the hosts' slots, or one per available core]"),
            variable("setenv", "VAR[=value]").short('x').help("Set a variable for the PEs"),
            variable("genv", "VAR value").hide(true),
            variable("env", "VAR value").hide(true),
            option("export", "VAR,...")
                .aliases(["genvlist", "envlist"])
                .action(ArgAction::Append)
                .value_parser(OsStringValueParser::new().try_map(values::exports))
                .hide(true),
            option("wdir", "DIR").aliases(["wd", "chdir", "D"]).help("The PEs' working directory"),
            option("bind-to", "core|numa|socket|none")
                .aliases(["cpu-bind", "cpu_bind"])
                .value_parser(values::bind)
                .help(
                    "Give each PE an equal share of the CPUs, a NUMA node, a socket, or all [default: core]",
                ),
            flag("report-bindings").help("Say where each PE may run"),
            flag("tag-output")
                .aliases(["prepend-rank", "label", "l"])
                .help("Start each line of output with [PE]"),
            option("timeout", "SECONDS")
                .value_parser(values::timeout)
                .help("End the job with status 124 after this long: 30, 1.5, 30s, 2m, 1h"),
            flag("check").help("Look for bugs: weak delivery, bounds, collective agreement, deadlock"),
            flag("races").help("Look for data races"),
            option("profile", "DIR").help("Record traffic and waits, and write a report into this folder"),
            flag("dry-run").help("Print the command that would run the job"),
            option("mca", "NAME VALUE")
                .aliases(["gmca", "omca", "prtemca", "pmixmca", "gpmixmca"])
                .action(ArgAction::Append)
                .hide(true),
            flag("oversubscribe").aliases(["overcommit", "O"]).hide(true),
            // What they ask for is so in any case.
            flag("genvall").aliases(["envall", "kill-on-bad-exit", "K"]).hide(true),
            Arg::new("program")
                .value_name("PROGRAM")
                .required(true)
                .num_args(1..)
                .trailing_var_arg(true)
                .value_parser(OsStringValueParser::new())
                .help("The program, and its arguments"),
        ])
        .args(native)
        .next_help_heading("Nodes")
        .args([
            option("host", "A,B:SLOTS")
                .short('H')
                .aliases(["hosts", "nodelist", "w"])
                .action(ArgAction::Append)
                .value_parser(hosts::list)
                .help("The nodes [default: Slurm's allocation, or this one]"),
            option("hostfile", "FILE")
                .aliases(["machinefile", "machine", "nodefile", "f", "F"])
                .help("A file of nodes"),
            option("ppn", "N")
                .aliases(["npernode", "ntasks-per-node", "tasks-per-node", "perhost"])
                .value_parser(values::pes)
                .help("PEs on each node"),
            option("nodes", "N").value_parser(values::count).help("Use this many of the nodes"),
            option("N", "N").value_parser(values::count).hide(true),
            option("map-by", "slot|node|ppr:N:node")
                .aliases(["distribution", "m"])
                .value_parser(values::mapping)
                .help("Fill one node after another, deal PEs to them in turn, or put N on each"),
            flag("pernode").hide(true),
            option("npersocket", "N").alias("ntasks-per-socket").value_parser(values::pes).hide(true),
            option("cpus-per-task", "N")
                .aliases(["cpus-per-proc", "cpus-per-rank"])
                .value_parser(values::count)
                .hide(true),
            option("c", "N").value_parser(values::count).hide(true),
        ])
}

/// The options of each program. One that concerns the whole job may stand before any of them.
struct ProgramOptions(Vec<ArgMatches>);

impl ProgramOptions {
    fn get<T: Clone + Send + Sync + 'static>(&self, name: &str) -> Option<T> {
        self.0.iter().rev().find_map(|part| part.get_one(name)).cloned()
    }

    fn has(&self, flag: &str) -> bool {
        self.0.iter().any(|part| part.get_flag(flag))
    }
}

fn all<'a, T: Clone + Send + Sync + 'static>(
    part: &'a ArgMatches,
    name: &str,
) -> impl Iterator<Item = T> + use<'a, T> {
    part.get_many(name).into_iter().flatten().cloned()
}

impl Invocation {
    pub fn parse(words: Vec<OsString>) -> Result<Self, String> {
        let command = command();
        let parts = words::split(&command, &words).into_iter();
        let options = ProgramOptions(parts.map(|part| command.clone().get_matches_from(part)).collect());
        let mut mapping: Mapping = options.get("map-by").unwrap_or_default();
        let per_socket = options.get("npersocket").map(|pes: usize| pes * domain_count(Bind::Socket));
        let one_each = options.has("pernode").then_some(1);
        mapping.per_node = options.get("ppn").or(per_socket).or(one_each).or(mapping.per_node);
        mapping.cpus_per_pe = options.get("cpus-per-task").or(mapping.cpus_per_pe);
        let mut invocation = Self {
            job: JobSpec {
                bind: options.get("bind-to").unwrap_or_default(),
                report_bindings: options.has("report-bindings"),
                tag_output: options.has("tag-output"),
                timeout: options.get("timeout"),
                forward_signals: true,
                ..JobSpec::default()
            },
            requests: Vec::new(),
            mapping,
            nodes: options.get("nodes"),
            big_n: options.get("N"),
            bind: options.get("bind-to"),
            exported: Vec::new(),
            native: Vec::new(),
            oversubscribe: options.has("oversubscribe"),
            dry_run: options.has("dry-run"),
        };
        for part in &options.0 {
            invocation.add_executable(part, options.0.len() == 1)?;
        }
        invocation.add_tools(&options)?;
        for (dialect, name, takes_value) in NATIVE_OPTIONS {
            let id = name.trim_start_matches('-');
            let value = takes_value.then(|| options.get::<OsString>(id)).flatten();
            if value.is_some() || !takes_value && options.has(id) {
                invocation.native.extend([name.into()].into_iter().chain(value).map(|word| (dialect, word)));
            }
        }
        let parameters: Vec<_> = options.0.iter().flat_map(|part| all::<OsString>(part, "mca")).collect();
        if !parameters.is_empty() {
            let parameters = parameters.join(" ".as_ref());
            crate::message::say(&format!(
                "note: --mca is ignored ({}): those are Open MPI's settings, and `oshinfo` lists ours",
                parameters.display()
            ));
        }
        Ok(invocation)
    }

    fn add_executable(&mut self, part: &ArgMatches, is_alone: bool) -> Result<(), String> {
        let first = self.job.executables.first();
        let mut words = all(part, "program");
        let mut executable = Executable {
            program: words.next().expect("clap requires it"),
            args: words.collect(),
            directory: part
                .get_one::<OsString>("wdir")
                .map(PathBuf::from)
                .or_else(|| first?.directory.clone()),
            ..Executable::default()
        };
        let is_first = first.is_none();
        let lists = all::<Vec<Export>>(part, "export").flatten();
        let for_all = lists.chain(all(part, "genv")).map(|export| (export, true));
        let variables = for_all
            .chain(all(part, "setenv").map(|export| (export, is_first)))
            .chain(all(part, "env").map(|export| (export, is_alone)));
        for ((name, value), is_for_all) in variables {
            match value {
                Some(value) if is_for_all => self.job.env.push((name, value)),
                Some(value) => executable.env.push((name, value)),
                None => self.exported.push(name),
            }
        }
        self.job.executables.push(executable);

        // `-c` is Slurm's CPUs for each task where the tasks are counted otherwise, or else Open MPI's count.
        let mut count = part.get_one("np").copied();
        if let Some(&number) = part.get_one("c") {
            let is_counted = count.or(self.mapping.per_node).or(self.big_n).or(self.nodes).is_some();
            *(if is_counted { &mut self.mapping.cpus_per_pe } else { &mut count }) = Some(number);
        }
        let listed =
            part.get_one::<OsString>("hostfile").map(|path| hosts::file(path.as_ref())).transpose()?;
        let hosts = all::<Vec<HostSlots>>(part, "host").flatten().collect();
        self.requests.push(PeRequest { count, hosts, listed: listed.unwrap_or_default() });
        Ok(())
    }

    fn add_tools(&mut self, options: &ProgramOptions) -> Result<(), String> {
        let switch =
            |flag, name: &str| -> Option<Assignment> { options.has(flag).then(|| (name.into(), "1".into())) };
        self.job.env.extend(switch("check", "SHMEM_CHECK").into_iter().chain(switch("races", "SHMEM_RACES")));
        if let Some(mut folder) = options.get::<OsString>("profile") {
            if self.job.executables.iter().any(|executable| executable.directory.is_some()) {
                let absolute = std::path::absolute(&folder);
                folder = absolute.map_err(|error| format!("cannot profile into {folder:?}: {error}"))?.into();
            }
            self.job.env.push(("SHMEM_PROFILE".into(), folder));
        }
        Ok(())
    }
}
