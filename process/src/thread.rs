//! The library's threads. They take none of the program's signals, have their stack however large its
//! thread-locals are, and do not keep the process alive.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::num::NonZeroU64;
use std::sync::{Once, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::{BlockedSignals, memcheck, objects, tasks, tsan};

/// How the names of the library's threads start.
pub(crate) const PREFIX: &str = "oneside-";
/// Threads inherit their creator's name, so this marks those that other libraries start for us.
const INHERITED: &CStr = c"oneside-helper";
/// What a thread has left once the C library has taken the thread-locals out of its stack.
const STACK: usize = 2 << 20;
/// How soon the process ends after the program's last thread.
const LAST_THREAD_POLL: Duration = Duration::from_millis(100);

thread_local!(static IS_OURS: Cell<bool> = const { Cell::new(false) });

unsafe extern "C" {
    fn pthread_getattr_default_np(attributes: *mut libc::pthread_attr_t) -> c_int;
    fn pthread_setattr_default_np(attributes: *const libc::pthread_attr_t) -> c_int;
}

/// Starts a thread of the library's, called `role`. The kernel keeps its first seven letters.
pub fn spawn(role: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let _inherited = BlockedSignals::new();
    let builder = std::thread::Builder::new().name(format!("{PREFIX}{role}"));
    builder.stack_size(STACK + objects::thread_local_bytes()).spawn(|| {
        IS_OURS.set(true);
        let _inside = tsan::Overlooked::begin();
        memcheck::remember_this_thread();
        work();
    })
}

/// Whether [`spawn`] started the calling thread.
pub fn is_ours() -> bool {
    IS_OURS.get()
}

/// Replaces the stack size of threads that ask for none with what `change` makes of it. Gives the old one.
fn change_default_stack(change: impl FnOnce(usize) -> usize) -> Option<usize> {
    let (mut attributes, mut old) = (MaybeUninit::uninit(), 0);
    // SAFETY: the first call fills the attributes if it succeeds, and they are destroyed once, after their use.
    unsafe {
        (pthread_getattr_default_np(attributes.as_mut_ptr()) == 0).then_some(())?;
        libc::pthread_attr_getstacksize(attributes.as_ptr(), &mut old);
        let new = change(old);
        let changed = new != old
            && libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), new) == 0
            && pthread_setattr_default_np(attributes.as_ptr()) == 0;
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        changed.then_some(old)
    }
}

/// While it lives, the threads that other libraries start on this one count as the library's, and have room.
pub struct OwnThreads {
    /// This thread, if it is the program's.
    task: Option<u32>,
    name: Option<CString>,
    default_stack: Option<usize>,
}

impl OwnThreads {
    /// For calls into a provider or a launcher's library.
    pub fn mark() -> Self {
        let locals = objects::thread_local_bytes();
        let is_tight = |stack| stack < 2 * locals;
        let task = (!is_ours()).then(tasks::current);
        tasks::renamed().extend(task);
        Self {
            task,
            name: rustix::thread::name().ok().filter(|_| rustix::thread::set_name(INHERITED).is_ok()),
            default_stack: change_default_stack(|stack| if is_tight(stack) { stack + locals } else { stack }),
        }
    }
}

impl Drop for OwnThreads {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = rustix::thread::set_name(name);
        }
        let mut renamed = tasks::renamed();
        if let Some(at) = renamed.iter().position(|&task| Some(task) == self.task) {
            renamed.swap_remove(at);
        }
        if let Some(stack) = self.default_stack {
            change_default_stack(|_| stack);
        }
    }
}

/// Has the process exit when the program's last thread ends, as it would without the library's threads.
///
/// Those cannot be ended instead: some are a provider's or a launcher's, and must serve a later init. Nothing
/// is watched until the calling thread has ended.
pub fn exit_with_the_program() {
    extern "C" fn on_thread_end(_: *mut c_void) {
        static WATCHER: Once = Once::new();
        WATCHER.call_once(|| {
            let mask = BlockedSignals::new();
            drop(spawn("reaper", || exit_when_alone(mask)));
        });
    }
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let create = || {
        let mut key = 0;
        // SAFETY: `key` is writable, and the destructor stays loaded for as long as the library's threads do.
        (unsafe { libc::pthread_key_create(&mut key, Some(on_thread_end)) } == 0).then_some(key)
    };
    if let Some(key) = *KEY.get_or_init(create) {
        // SAFETY: the key exists, and its destructor ignores the value, which only has to be other than null.
        unsafe { libc::pthread_setspecific(key, std::ptr::dangling::<u8>().cast()) };
    }
}

/// `mask` restores the signal mask of a thread of the program's.
fn exit_when_alone(mask: BlockedSignals) {
    // A thread that ends while the list is read can hide the one that it has just started.
    let is_alone = || tasks::list().is_some_and(|tasks| tasks.iter().all(|task| task.role.is_some()));
    while !(is_alone() && is_alone()) {
        std::thread::sleep(LAST_THREAD_POLL);
    }
    // It runs the exit handlers in place of the program's last thread, and takes its signals.
    IS_OURS.set(false);
    drop(mask);
    tsan::leave_for_exit();
    // SAFETY: no thread of the program is left to be exiting too.
    unsafe { libc::exit(0) }
}

/// Has the calling thread, which works in short spells, woken on time and let in ahead of one that computes.
pub fn wake_promptly() {
    const SLACK: Option<NonZeroU64> = NonZeroU64::new(1000);
    /// The least that the kernel takes. One before 6.12 ignores it.
    const SLICE_NANOS: u64 = 100_000;
    const SIZE: u32 = size_of::<libc::sched_attr>() as u32;
    // A refusal only leaves the thread as it was.
    let _ = rustix::thread::set_current_timer_slack(SLACK);
    // SAFETY: zeros are valid attributes, and both calls are given their size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, SIZE, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = SLICE_NANOS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
