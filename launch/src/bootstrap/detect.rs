//! Tells from the environment which launcher started this process.
//!
//! Launchers nest, and the inner one inherits the outer one's variables. So a channel that is open
//! counts for more than any variable, and no sign of several tasks is ever taken for "no launcher".

use super::Error;
use crate::descriptor::Inherited;

pub(super) enum Launcher {
    None,
    Pmi1(Inherited),
    Pmix,
    Unusable(Error),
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

/// Variables of launchers that do not say how many tasks there are.
const SIGNS: [(&str, &str); 3] = [
    ("PMI_PORT", "run mpiexec without -pmi-port, so that it passes PMI_FD"),
    ("PALS_RANKID", "run mpiexec with --pmi=pmix"),
    ("ALPS_APP_PE", USE_ANOTHER),
];

pub(super) fn launcher() -> Launcher {
    let pmi_fd: Option<String> = variable("PMI_FD");
    if let Some(socket) = pmi_fd.as_ref().and_then(|fd: &String| Inherited::find(fd.parse().ok()?)) {
        return Launcher::Pmi1(socket);
    }
    if variable("PMIX_RANK").is_some() && variable("PMIX_NAMESPACE").is_some() {
        return Launcher::Pmix;
    }
    if let Some(fd) = pmi_fd {
        return Launcher::Unusable(Error(format!(
            "PMI_FD={fd} is not an open socket; have wrapper programs pass it on and call shmem_init before \
             MPI_Finalize, or unset the PMI_ variables to run as one PE"
        )));
    }
    let refusal = |name: &str, value: String, way_out: &str| -> Launcher {
        Launcher::Unusable(Error(format!(
            "{name}={value} shows a launcher, but it offers neither PMI_FD nor PMIx, so the PEs cannot find each other; {way_out}"
        )))
    };
    let several = |(name, way_out): (&str, &str)| -> Option<Launcher> {
        Some(refusal(name, variable(name).filter(|size: &String| size != "1")?, way_out))
    };
    let present = |(name, way_out): (&str, &str)| Some(refusal(name, variable(name)?, way_out));
    SIGNS
        .into_iter()
        .find_map(present)
        .or_else(|| SIZES.into_iter().find_map(several))
        .unwrap_or(Launcher::None)
}

/// The value of a variable that is set and not empty.
pub(super) fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned()).filter(|value: &String| !value.is_empty())
}
