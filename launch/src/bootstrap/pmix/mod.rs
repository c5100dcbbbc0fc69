//! A PE's end of PMIx: `prterun`, Open MPI's `mpirun`, and `srun --mpi=pmix`.
//!
//! libpmix is loaded only here, and never unloaded: it has a thread of its own.

#[rustfmt::skip]
#[allow(dead_code, non_camel_case_types, non_snake_case, clippy::undocumented_unsafe_blocks)]
mod sys;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use oneside_process::loader;

use super::detect::variable;
use super::single::Single;
use super::{Bootstrap, BootstrapError, Result, nodes};
use sys::{pmix_info_t, pmix_proc_t, pmix_status_t, pmix_value_t};

/// The name of every release since PMIx 2.
const LIBRARY: &str = "libpmix.so.2";
const SUCCESS: pmix_status_t = sys::PMIX_SUCCESS as pmix_status_t;
/// How long an exit waits for the other PEs, which may be gone, or for the launcher to take an abort.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
/// A get follows a fence that collected all data, so it has nothing to wait long for.
const GET_TIMEOUT_SECONDS: i32 = 30;

struct Pmix {
    library: &'static sys::PmixLibrary,
    me: pmix_proc_t,
    size: usize,
    /// A forked child has another, and lacks the library's thread.
    pid: u32,
    leaders: Option<Vec<u32>>,
    finalized: bool,
    /// It was finalized early, and an abort has to start it again.
    left_to_mpi: bool,
}

pub(super) fn connect() -> Result<Box<dyn Bootstrap>> {
    match load() {
        Ok(library) => Ok(Box::new(Pmix::init(library)?)),
        Err(_) if variable("OMPI_COMM_WORLD_SIZE").as_deref() == Some("1") => Ok(Box::new(Single::default())),
        Err(error) => Err(BootstrapError(format!(
            "the launcher speaks PMIx, but {LIBRARY} cannot be loaded: {error}; install it or add its directory \
             to LD_LIBRARY_PATH, or use oshrun, MPICH's mpiexec or srun --mpi=pmi2"
        ))),
    }
}

fn load() -> std::result::Result<&'static sys::PmixLibrary, Box<dyn std::error::Error>> {
    let name = CString::new(LIBRARY)?;
    // SAFETY: the library of this name has the interface of the headers that `sys` was made from.
    // Its plugins may look for its symbols in the global scope.
    let library = unsafe {
        sys::PmixLibrary::from_library(Library::from_raw(loader::open(&name, RTLD_NOW | RTLD_GLOBAL)?))?
    };
    Ok(Box::leak(Box::new(library)))
}

fn open_mpi_is_yet_to_start() -> bool {
    let program = Library::this();
    let mut started: c_int = 0;
    // SAFETY: the first symbol is only looked for, and the second has this type and may be called at any time.
    unsafe {
        program.get::<*const c_void>(b"ompi_mpi_comm_world\0").is_ok()
            && program
                .get::<unsafe extern "C" fn(*mut c_int) -> c_int>(b"PMPI_Initialized\0")
                .is_ok_and(|ask| ask(&mut started) == 0 && started == 0)
    }
}

impl Pmix {
    fn init(library: &'static sys::PmixLibrary) -> Result<Self> {
        let mut me = pmix_proc_t::default();
        // SAFETY: `me` is writable, and the list of directives is empty.
        let status = unsafe { (library.PMIx_Init)(&mut me, ptr::null_mut(), 0) };
        if status != SUCCESS {
            return Err(BootstrapError(format!(
                "PMIx_Init failed with {}; put the launcher's own {LIBRARY} in LD_LIBRARY_PATH, or unset \
                 PMIX_RANK if no launcher is running",
                describe(library, status)
            )));
        }
        let mut pmix = Self {
            library,
            me,
            size: 0,
            pid: std::process::id(),
            leaders: None,
            finalized: false,
            left_to_mpi: false,
        };
        let size = pmix.lookup(sys::RANK_WILDCARD, sys::PMIX_JOB_SIZE)?.and_then(PmixValue::number);
        pmix.size = size.filter(|&size| me.rank < size).ok_or_else(|| {
            BootstrapError(format!(
                "PE {}: PMIx gives no job size that includes this PE; use prterun, mpirun or srun",
                me.rank
            ))
        })? as usize;
        Ok(pmix)
    }

    /// The library, while we may call it.
    fn library(&self) -> Result<&'static sys::PmixLibrary> {
        if self.finalized || self.pid != std::process::id() {
            return Err(BootstrapError(format!(
                "PE {}: the connection to the launcher is closed; do not call shmem_init at exit or in a forked child",
                self.me.rank
            )));
        }
        Ok(self.library)
    }

    fn check(&self, call: &str, status: pmix_status_t) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        Err(BootstrapError(format!(
            "PE {}: {call} failed with {}; see the launcher's messages for a PE that has ended",
            self.me.rank,
            describe(self.library, status)
        )))
    }

    fn lookup(&self, rank: u32, key: &CStr) -> Result<Option<PmixValue>> {
        let owner = pmix_proc_t { rank, ..self.me };
        // The server waits for a missing key to appear. PMIX_IMMEDIATE would stop that, but under
        // prterun it also hides what other nodes have put.
        let mut timeout = directive(sys::PMIX_TIMEOUT, sys::PMIX_INT);
        timeout.value.data.integer = GET_TIMEOUT_SECONDS;
        let mut value: *mut pmix_value_t = ptr::null_mut();
        // SAFETY: every pointer is to a live local, and there is one directive.
        let status = unsafe { (self.library()?.PMIx_Get)(&owner, key.as_ptr(), &timeout, 1, &mut value) };
        if status == sys::PMIX_ERR_NOT_FOUND {
            return Ok(None);
        }
        self.check("PMIx_Get", status)?;
        Ok(NonNull::new(value).map(PmixValue))
    }
}

impl Bootstrap for Pmix {
    fn protocol(&self) -> &'static str {
        "PMIx"
    }

    fn rank(&self) -> usize {
        self.me.rank as usize
    }

    fn size(&self) -> usize {
        self.size
    }

    fn node_leaders(&mut self) -> Result<Vec<u32>> {
        if let Some(leaders) = &self.leaders {
            return Ok(leaders.clone());
        }
        // Only a PE's own node is asked for. Whether the others' are known differs from PE to PE,
        // and all must agree on whether to fence.
        let node = self.lookup(self.me.rank, sys::PMIX_NODEID)?.and_then(PmixValue::number);
        let leaders = nodes::exchange(self, node)?;
        Ok(self.leaders.insert(leaders).clone())
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let key = full_key(key)?;
        let mut object: pmix_value_t =
            pmix_value_t { type_: sys::PMIX_BYTE_OBJECT as u16, ..Default::default() };
        object.data.bo = sys::pmix_byte_object { bytes: value.as_ptr().cast_mut().cast(), size: value.len() };
        // SAFETY: the library only reads the key and the bytes, and copies them before it returns.
        self.check("PMIx_Put", unsafe {
            (self.library()?.PMIx_Put)(sys::PMIX_GLOBAL as u8, key.as_ptr(), &mut object)
        })
    }

    fn fence(&mut self) -> Result<()> {
        let library = self.library()?;
        let mut collect = directive(sys::PMIX_COLLECT_DATA, sys::PMIX_BOOL);
        collect.value.data.flag = true;
        // SAFETY: `library` gives it only between PMIx_Init and PMIx_Finalize, and the call takes no argument.
        self.check("PMIx_Commit", unsafe { (library.PMIx_Commit)() })?;
        // SAFETY: no list of processes means the whole job, and there is one directive.
        self.check("PMIx_Fence", unsafe { (library.PMIx_Fence)(ptr::null(), 0, &collect, 1) })
    }

    fn get(&mut self, pe: usize, key: &str) -> Result<Vec<u8>> {
        let value = if pe < self.size { self.lookup(pe as u32, &full_key(key)?)? } else { None };
        value.and_then(PmixValue::bytes).ok_or_else(|| BootstrapError::unpublished(pe, key))
    }

    /// Open MPI 5 fails to start if it finds PMIx running, so PMIx is left to it.
    fn end_exchange(&mut self) {
        if open_mpi_is_yet_to_start() {
            self.finalize();
            self.left_to_mpi = true;
        }
    }

    fn set_active(&mut self, _active: bool) {}

    /// Fences first: a get can hang once the daemon of the PE that it names has gone.
    fn finalize(&mut self) {
        let Ok(library) = self.library() else { return };
        self.finalized = true;
        let (sender, done) = mpsc::channel();
        let sender: *mut Sender<()> = Box::into_raw(Box::new(sender));
        // SAFETY: both lists are empty, and `sender` is the box that `fenced` expects. It leaks if
        // the fence never completes, since the library may call back at any later time.
        if unsafe { (library.PMIx_Fence_nb)(ptr::null(), 0, ptr::null(), 0, Some(fenced), sender.cast()) }
            == SUCCESS
        {
            let _ = done.recv_timeout(GOODBYE_TIMEOUT);
        }
        // SAFETY: this matches our one PMIx_Init, and `finalized` stops all later calls.
        unsafe { (library.PMIx_Finalize)(ptr::null(), 0) };
    }

    fn abort(&mut self, status: i32, message: Option<&str>) {
        super::show(message);
        if self.left_to_mpi
            && self.pid == std::process::id()
            && let Ok(again) = Self::init(self.library)
        {
            *self = again;
        }
        let Ok(library) = self.library() else { return };
        self.finalized = true;
        super::let_output_drain();
        // PMIx_Abort waits for the launcher's answer without limit, so it gets a thread.
        let (sender, done): (Sender<()>, Receiver<()>) = mpsc::channel();
        let _ = oneside_process::thread::spawn("abort", move || {
            // SAFETY: the text is static, and no list of processes means the whole job.
            unsafe { (library.PMIx_Abort)(status, c"OpenSHMEM job ended".as_ptr(), ptr::null_mut(), 0) };
            drop(sender);
        });
        let _ = done.recv_timeout(GOODBYE_TIMEOUT);
    }
}

/// # Safety
///
/// `sender` is a `Box<Sender<()>>`, which this takes over.
unsafe extern "C" fn fenced(_status: pmix_status_t, sender: *mut c_void) {
    // SAFETY: `finalize` made the box, and the library calls back at most once.
    drop(unsafe { Box::from_raw(sender.cast::<Sender<()>>()) });
}

/// A result of `PMIx_Get`, which is ours to free.
struct PmixValue(NonNull<pmix_value_t>);

impl PmixValue {
    fn of_type(&self, kind: u32) -> Option<&sys::pmix_value__bindgen_ty_1> {
        // SAFETY: `PMIx_Get` succeeded, so it made the value, and only `drop` frees it.
        let value = unsafe { self.0.as_ref() };
        (u32::from(value.type_) == kind).then_some(&value.data)
    }

    fn number(self) -> Option<u32> {
        // SAFETY: the union is read only when the value's tag, which PMIx set, names this member.
        Some(unsafe { self.of_type(sys::PMIX_UINT32)?.uint32 })
    }

    fn bytes(self) -> Option<Vec<u8>> {
        // SAFETY: the type says which member is set, and a byte object that is not null holds `size` bytes.
        unsafe {
            let sys::pmix_byte_object { bytes, size } = self.of_type(sys::PMIX_BYTE_OBJECT)?.bo;
            Some(if bytes.is_null() {
                Vec::new()
            } else {
                std::slice::from_raw_parts(bytes.cast(), size).to_vec()
            })
        }
    }
}

impl Drop for PmixValue {
    // PMIx 3 has only a macro for this, which does the same for the two types that we ask for.
    fn drop(&mut self) {
        // SAFETY: the library got the value and its bytes from malloc, and keeps no pointer to them.
        unsafe {
            if let Some(data) = self.of_type(sys::PMIX_BYTE_OBJECT) {
                libc::free(data.bo.bytes.cast());
            }
            libc::free(self.0.as_ptr().cast());
        }
    }
}

/// A directive whose value is a zero of the type `kind`.
fn directive(name: &CStr, kind: u32) -> pmix_info_t {
    let mut info = pmix_info_t::default();
    for (slot, &byte) in info.key.iter_mut().zip(name.to_bytes()) {
        *slot = byte as c_char;
    }
    info.value.type_ = kind as u16;
    info
}

/// Keeps our keys apart from an MPI library's.
fn full_key(key: &str) -> Result<CString> {
    CString::new(format!("oneside.{key}")).map_err(|_| BootstrapError::bad_key(key))
}

fn describe(library: &sys::PmixLibrary, status: pmix_status_t) -> String {
    // SAFETY: the function returns a static C string for any number, before PMIx_Init too.
    let name = unsafe { CStr::from_ptr((library.PMIx_Error_string)(status)) };
    format!("{} ({status})", name.to_string_lossy())
}
