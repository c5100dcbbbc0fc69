//! Tells from the environment which launcher started this process.
//!
//! Launchers nest, and the inner one inherits the outer one's variables. So a channel that is open
//! counts for more than any variable, and no sign of several tasks is ever taken for "no launcher".

use super::BootstrapError;
use crate::descriptor::Inherited;
use crate::tether::TetherInfo;

pub(super) enum Launcher {
    None,
    Pmi1(Inherited),
    /// With the value of `PMI_FD`, which is not the launcher's socket any more.
    ClosedPmi1(String),
    Pmix,
    /// With the variable that shows it, as `name=value`.
    Cray(String),
    Unusable(BootstrapError),
}

const USE_ANOTHER: &str =
    "start the program with oshrun, mpiexec, prterun, srun --mpi=pmix or srun --mpi=pmi2";

/// Variables that hold the number of tasks, and the way out if they are all that we have.
/// `SLURM_NTASKS` is not one: a batch script has it too.
const SIZES: [(&str, &str); 5] = [
    ("OMPI_COMM_WORLD_SIZE", "use the mpirun of Open MPI 4 or later, prterun or mpiexec"),
    ("SLURM_STEP_NUM_TASKS", "run srun with --mpi=pmix or --mpi=pmi2 (srun --mpi=list shows which it has)"),
    ("PMI_SIZE", USE_ANOTHER),
    ("MV2_COMM_WORLD_SIZE", USE_ANOTHER),
    ("JSM_NAMESPACE_SIZE", USE_ANOTHER),
];

/// Variables of the launchers that Cray's PMI library talks to: `aprun`, PALS, and Slurm's Cray plugins.
const CRAY_SIGNS: [&str; 3] = ["ALPS_APP_PE", "PALS_RANKID", "PMI_CONTROL_PORT"];

pub(super) fn launcher() -> Launcher {
    let pmi_fd = variable("PMI_FD");
    let is_lost = TetherInfo::from_environment().is_some_and(|oshrun| oshrun.needs_rejoining());
    if let Some(socket) =
        pmi_fd.as_ref().filter(|_| !is_lost).and_then(|fd| Inherited::find(fd.parse().ok()?))
    {
        return Launcher::Pmi1(socket);
    }
    if variable("PMIX_RANK").is_some() && variable("PMIX_NAMESPACE").is_some() {
        return Launcher::Pmix;
    }
    if let Some(fd) = pmi_fd {
        return Launcher::ClosedPmi1(fd);
    }
    if let Some(sign) = CRAY_SIGNS.into_iter().find_map(|name| Some(format!("{name}={}", variable(name)?))) {
        return Launcher::Cray(sign);
    }
    let refusal = |name, value, way_out| {
        Launcher::Unusable(BootstrapError(format!(
            "{name}={value} shows a launcher, but it offers neither PMI_FD nor PMIx, so the PEs cannot find each other; {way_out}"
        )))
    };
    let several = |(name, way_out)| -> Option<Launcher> {
        Some(refusal(name, variable(name).filter(|size| size != "1")?, way_out))
    };
    variable("PMI_PORT")
        .map(|port| refusal("PMI_PORT", port, "run mpiexec without -pmi-port, so that it passes PMI_FD"))
        .or_else(|| SIZES.into_iter().find_map(several))
        .unwrap_or(Launcher::None)
}

/// Whether the environment shows that this process is one of several.
pub(super) fn shows_several() -> bool {
    let differs = |name, alone| variable(name).is_some_and(|value| value != alone);
    SIZES.iter().any(|(name, _)| differs(name, "1"))
        || differs("ALPS_APP_PE", "0")
        || differs("PALS_RANKID", "0")
}

/// The value of a variable that is set and not empty.
pub(super) fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}
