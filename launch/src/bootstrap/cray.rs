//! A PE's end of Cray's PMI library: `aprun`, PALS's `mpiexec`, and Slurm's Cray plugins.
//!
//! It uses the library's PMI-2 calls. The library is loaded only here, and never unloaded. If an MPI library
//! in this process has started it, that one also finalizes it.

use std::ffi::{CStr, CString, c_char, c_int};
use std::process;
use std::sync::atomic::{AtomicI32, Ordering};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use oneside_process::{environment, loader, objects};

use super::chunks::Chunks;
use super::{Bootstrap, BootstrapError, Result, detect, nodes};
use crate::pmi_line::PROCESS_MAPPING;

/// Later systems keep the PMI-2 calls in a library of their own.
const LIBRARIES: [&str; 3] = ["libpmi.so.0", "libpmi.so", "libpmi2.so.0"];
/// The launcher has started every PE already, so the library must not fork them as it is loaded.
const LOAD_QUIETLY: [&str; 2] = ["PMI_NO_FORK", "PMI_NO_PREINITIALIZE"];
const WAY_OUT: &str = "load the cray-pmi module and add its directory to LD_LIBRARY_PATH, or use a launcher \
                       with PMIx (mpiexec --pmi=pmix, srun --mpi=pmix)";
/// `PMI2_MAX_VALLEN`, which counts the terminator.
const MAX_TEXT: usize = 1024;
const CHUNKS: Chunks = Chunks { max_key: 63, max_value: MAX_TEXT - 1 };
/// `PMI2_ID_NULL`.
const ANY_SOURCE: c_int = -1;
/// The first argument of `PMI2_Abort` is this flag, and no status.
const ALL_PROCESSES: c_int = 1;

type GetNumber = unsafe extern "C" fn(*mut c_int) -> c_int;

struct Calls {
    initialized: unsafe extern "C" fn() -> c_int,
    init: unsafe extern "C" fn(*mut c_int, *mut c_int, *mut c_int, *mut c_int) -> c_int,
    rank: GetNumber,
    /// PMI-1's call. `PMI2_Info_GetSize` counts only the node's processes.
    size: Option<GetNumber>,
    job_id: unsafe extern "C" fn(*mut c_char, c_int) -> c_int,
    attribute: unsafe extern "C" fn(*const c_char, *mut c_char, c_int, *mut c_int) -> c_int,
    put: unsafe extern "C" fn(*const c_char, *const c_char) -> c_int,
    fence: unsafe extern "C" fn() -> c_int,
    get: unsafe extern "C" fn(*const c_char, c_int, *const c_char, *mut c_char, c_int, *mut c_int) -> c_int,
    finalize: unsafe extern "C" fn() -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char) -> c_int,
}

impl Calls {
    fn load(name: &str) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        // SAFETY: a library of this name has the PMI interface, which fixes the type of each symbol. It is
        // leaked, so they stay valid.
        unsafe {
            let handle = loader::open(&c_string(name), RTLD_NOW | RTLD_GLOBAL)?;
            let library = Box::leak(Box::new(Library::from_raw(handle)));
            Ok(Self {
                initialized: *library.get(b"PMI2_Initialized")?,
                init: *library.get(b"PMI2_Init")?,
                rank: *library.get(b"PMI2_Job_GetRank").or_else(|_| library.get(b"PMI_Get_rank"))?,
                size: library.get(b"PMI_Get_size").ok().map(|symbol| *symbol),
                job_id: *library.get(b"PMI2_Job_GetId")?,
                attribute: *library.get(b"PMI2_Info_GetJobAttr")?,
                put: *library.get(b"PMI2_KVS_Put")?,
                fence: *library.get(b"PMI2_KVS_Fence")?,
                get: *library.get(b"PMI2_KVS_Get")?,
                finalize: *library.get(b"PMI2_Finalize")?,
                abort: *library.get(b"PMI2_Abort")?,
            })
        }
    }

    /// The first library that has them all, or why each one has not.
    fn find() -> std::result::Result<Self, String> {
        LOAD_QUIETLY.into_iter().for_each(|name| environment::set_default(name, "1"));
        // For one that the program has loaded already.
        environment::share_with(is_pmi);
        let mut causes: Vec<String> = Vec::new();
        for name in LIBRARIES {
            match Self::load(name) {
                Ok(calls) => return Ok(calls),
                Err(cause) => causes.push(cause.to_string()),
            }
        }
        Err(causes.join(", "))
    }

    /// The value of one of the job's attributes.
    ///
    /// # Safety
    /// The library is started.
    unsafe fn attribute(&self, name: &str) -> Option<String> {
        let (name, mut found) = (c_string(name), 0);
        // SAFETY: the name is a C string, and `text` gives the room that it names.
        let value = text(|buffer, room| unsafe { (self.attribute)(name.as_ptr(), buffer, room, &mut found) });
        value.filter(|_| found != 0).map(|value| value.to_string_lossy().into_owned())
    }

    /// The number of processes in the job, which `PMI2_Init` has told only to whoever called it.
    ///
    /// # Safety
    /// The library is started.
    unsafe fn job_size(&self) -> Option<c_int> {
        let mut size = -1;
        // SAFETY: `PMI_Get_size` writes one int, and `size` is one.
        if self.size.is_some_and(|call| unsafe { call(&mut size) } == 0) {
            return Some(size);
        }
        // SAFETY: `attribute` needs a started library, as this function does.
        detect::variable("PMI_SIZE").or_else(|| unsafe { self.attribute("universeSize") })?.parse().ok()
    }
}

fn is_pmi(name: &str) -> bool {
    name.starts_with("libpmi.so") || name.starts_with("libpmi2.so")
}

/// Has the library, which may end this process when it aborts, do so with `status` in place of its own.
fn exit_with(status: i32) {
    static STATUS: AtomicI32 = AtomicI32::new(1);
    extern "C" fn exit(_: c_int) -> ! {
        process::exit(STATUS.load(Ordering::Relaxed))
    }
    STATUS.store(status, Ordering::Relaxed);
    objects::for_each(|object| {
        for (_, slot) in object.imports().filter(|&(name, _)| is_pmi(object.name()) && name == c"exit") {
            // SAFETY: the function has the type of `exit`, and exits. If the system refuses, the status is lost.
            let _ = unsafe { object.redirect(slot, exit as *const () as usize) };
        }
    });
}

pub(super) struct Cray {
    calls: Calls,
    rank: usize,
    size: usize,
    job: CString,
    /// A forked child has another, and must not speak for the PE.
    pid: u32,
    started_here: bool,
    finalized: bool,
    leaders: Option<Vec<u32>>,
}

impl Cray {
    /// `sign` is the variable that showed the launcher.
    pub(super) fn connect(sign: &str) -> Result<Self> {
        let refuse = |why| BootstrapError(format!("{sign} shows a Cray launcher, but {why}; {WAY_OUT}"));
        let calls =
            Calls::find().map_err(|why| refuse(format!("its PMI library cannot be loaded: {why}")))?;
        let [mut spawned, mut size, mut rank, mut application]: [c_int; 4] = [-1; 4];
        // SAFETY: `PMI2_Initialized` takes no argument, and is the one call that PMI-2 allows before init.
        let started_here = unsafe { (calls.initialized)() } == 0;
        // SAFETY: every pointer is to a live local, and the library is asked for numbers only once started.
        let code = unsafe {
            if started_here {
                (calls.init)(&mut spawned, &mut size, &mut rank, &mut application)
            } else {
                size = calls.job_size().unwrap_or(-1);
                (calls.rank)(&mut rank)
            }
        };
        // Another launcher's library finds no server, and makes each process a job of its own.
        if code != 0 || !(0..size).contains(&rank) || (size == 1 && detect::shows_several()) {
            return Err(refuse(format!("the PMI library gives status {code}, rank {rank} and size {size}")));
        }
        // SAFETY: `code` shows that the library is started, and `text` gives the room that it names.
        let job = text(|buffer, room| unsafe { (calls.job_id)(buffer, room) })
            .ok_or_else(|| refuse("the PMI library knows no job".into()))?;
        Ok(Self {
            calls,
            rank: rank as usize,
            size: size as usize,
            job,
            pid: process::id(),
            started_here,
            finalized: false,
            leaders: None,
        })
    }

    /// The library, while we may call it.
    fn calls(&self) -> Result<&Calls> {
        // SAFETY: `PMI2_Initialized` takes no argument, and is the one call that PMI-2 allows before init.
        if self.finalized || self.pid != process::id() || unsafe { (self.calls.initialized)() } == 0 {
            return Err(BootstrapError::closed(self.rank));
        }
        Ok(&self.calls)
    }

    fn check(&self, call: &str, code: c_int) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        Err(BootstrapError(format!(
            "PE {}: {call} failed with status {code}; see the launcher's messages for the cause",
            self.rank
        )))
    }
}

impl Bootstrap for Cray {
    fn protocol(&self) -> &'static str {
        "Cray PMI"
    }

    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn node_leaders(&mut self) -> Result<Vec<u32>> {
        if self.leaders.is_none() {
            // SAFETY: `calls` gives only a library that is started.
            let mapping = unsafe { self.calls()?.attribute(PROCESS_MAPPING) }.unwrap_or_default();
            self.leaders = Some(nodes::find(self, &mapping)?);
        }
        Ok(self.leaders.clone().unwrap_or_default())
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let calls = self.calls()?;
        CHUNKS.put(self.rank, key, value, |name, digits| {
            // SAFETY: both are C strings within the library's limits, and live until the call has returned.
            self.check("PMI2_KVS_Put", unsafe {
                (calls.put)(c_string(name).as_ptr(), c_string(digits).as_ptr())
            })
        })
    }

    fn fence(&mut self) -> Result<()> {
        // SAFETY: `calls` gives only a library that is started.
        self.check("PMI2_KVS_Fence", unsafe { (self.calls()?.fence)() })
    }

    fn get(&mut self, pe: usize, key: &str) -> Result<Vec<u8>> {
        let calls = self.calls()?;
        let lookup = |name: &String| {
            // SAFETY: the job and the name are C strings, and `text` gives the room that it names.
            let digits = text(|buffer, room| unsafe {
                (calls.get)(self.job.as_ptr(), ANY_SOURCE, c_string(name).as_ptr(), buffer, room, &mut 0)
            });
            digits.map(|digits| digits.to_string_lossy().into_owned())
        };
        Ok(CHUNKS.get(&[(pe, key)], |names| Ok(names.iter().map(lookup).collect()))?.remove(0))
    }

    fn set_active(&mut self, _: bool) {}

    fn finalize(&mut self) {
        if self.started_here
            && let Ok(calls) = self.calls()
        {
            // SAFETY: `calls` gives only a library that is started, and `finalized` stops all later calls.
            unsafe { (calls.finalize)() };
        }
        self.finalized = true;
    }

    fn abort(&mut self, status: i32, message: Option<&str>) {
        super::show(message);
        if let Ok(calls) = self.calls() {
            super::let_output_drain();
            exit_with(status);
            let reason = c_string(&format!("ended by OpenSHMEM with status {status}"));
            // SAFETY: `calls` gives only a library that is started, and the reason is a C string.
            unsafe { (calls.abort)(ALL_PROCESSES, reason.as_ptr()) };
        }
        self.finalized = true;
    }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("names and digits hold no NUL")
}

/// The text that `call` writes, given a buffer and its size, if it succeeds and writes any.
fn text(call: impl FnOnce(*mut c_char, c_int) -> c_int) -> Option<CString> {
    let mut buffer: [u8; MAX_TEXT + 1] = [0; MAX_TEXT + 1];
    let code = call(buffer.as_mut_ptr().cast(), MAX_TEXT as c_int);
    CStr::from_bytes_until_nul(&buffer).ok().filter(|text| code == 0 && !text.is_empty()).map(CStr::to_owned)
}
