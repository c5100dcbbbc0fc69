//! Call sites: a small number for each place from which the program calls the library, and its name on demand.
//!
//! Unwinding takes microseconds. So a thread remembers where on its stack each site's return addresses were, and
//! knows the site again by finding them there.

use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

use oneside_process::objects;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::check::line::caller_in;

/// The frames that tell sites apart, where the library's cannot be told from the program's by their address.
const MOST_FRAMES: usize = if cfg!(debug_assertions) { 32 } else { 12 };
/// Otherwise, how many of the program's count. A Rust library in a C program has frames of ours among those.
const PROGRAM_FRAMES: usize = 3;
/// Past this many, sites are 0, which is unknown.
const MOST_SITES: usize = 1 << 16;
const REMEMBERED: usize = 128;
const WORD: usize = size_of::<usize>();

/// A site in words. What is not known is empty, except the place.
#[derive(Clone, Debug, Default)]
pub struct SiteName {
    /// The library's routine.
    pub call: String,
    /// The program's function that called it.
    pub function: String,
    /// `file:line`, or without debug information `object+0xoffset`.
    pub place: String,
}

impl SiteName {
    pub fn file(&self) -> &str {
        self.place.rsplit_once(':').map_or("", |(file, _)| file)
    }
}

struct Site {
    trace: Backtrace,
    /// The return address in the program, as far as it can be told.
    address: usize,
    name: OnceLock<SiteName>,
}

#[derive(Default)]
struct SiteTable {
    numbers: FxHashMap<Vec<usize>, u32>,
    sites: Vec<Arc<Site>>,
}

static TABLE: LazyLock<Mutex<SiteTable>> = LazyLock::new(Mutex::default);

/// The library's code, if that is a shared object of its own.
static OWN_CODE: LazyLock<Range<usize>> = LazyLock::new(|| {
    let mut code = 0..0;
    objects::for_each(|object| {
        if object.is_ours() && object.name().starts_with("libshmem") {
            let (bias, headers) = object.headers();
            code = bias..bias
                + headers.iter().map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0) as usize;
        }
    });
    code
});

/// The return addresses of a site, outermost first, each with its distance from a local of [`here`].
struct KnownStack {
    /// In fours, which are compared without a branch. The last is filled with repeats.
    slots: Vec<[(usize, usize); 4]>,
    furthest: usize,
    site: u32,
}

struct KnownSites {
    stack: Range<usize>,
    /// The latest first.
    sites: Vec<KnownStack>,
}

thread_local! {
    static KNOWN: RefCell<KnownSites> = const { RefCell::new(KnownSites { stack: 0..0, sites: Vec::new() }) };
    static STACK: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

unsafe extern "C" {
    fn _Unwind_Backtrace(step: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void)
    -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
    fn _Unwind_GetCFA(context: *mut c_void) -> usize;
}

/// The calling thread's stack, or nothing if that is not known.
pub fn stack() -> Range<usize> {
    let (start, len) = STACK.get().unwrap_or_else(|| {
        let (mut attributes, mut start, mut len) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
        // SAFETY: the first call fills the attributes if it succeeds, and they are destroyed after their use.
        unsafe {
            if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0 {
                libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut len);
                libc::pthread_attr_destroy(attributes.as_mut_ptr());
            }
        }
        STACK.set(Some((start as usize, len)));
        (start as usize, len)
    });
    start..start + len
}

/// # Safety
/// `address` is aligned, and in the part of this thread's stack that is in use.
unsafe fn stack_word(address: usize) -> usize {
    // SAFETY: it is mapped, and any bits will do. Another thread that writes it can only make it differ.
    unsafe { (address as *const usize).read_volatile() }
}

/// The return address and the stack pointer of each frame that counts, innermost first.
fn unwind() -> Vec<(usize, usize)> {
    extern "C" fn step(context: *mut c_void, frames: *mut c_void) -> c_int {
        const END_OF_STACK: c_int = 5;
        // SAFETY: the unwinder passes its context, and the vector below.
        let (frames, frame) = unsafe {
            (&mut *frames.cast::<Vec<(usize, usize)>>(), (_Unwind_GetIP(context), _Unwind_GetCFA(context)))
        };
        frames.extend((frame.0 != 0).then_some(frame));
        let foreign = frames.iter().filter(|(address, _)| !OWN_CODE.contains(address)).count();
        if foreign < if OWN_CODE.is_empty() { MOST_FRAMES } else { PROGRAM_FRAMES } {
            0
        } else {
            END_OF_STACK
        }
    }
    let mut frames: Vec<(usize, usize)> = Vec::new();
    LazyLock::force(&OWN_CODE);
    // SAFETY: `step` has the callback's type, and the vector outlives the call.
    unsafe { _Unwind_Backtrace(step, (&raw mut frames).cast()) };
    frames
}

fn number(addresses: Vec<usize>) -> u32 {
    let mut table = TABLE.lock();
    if let Some(&number) = table.numbers.get(&addresses) {
        return number;
    } else if table.sites.len() == MOST_SITES {
        return 0;
    }
    let in_program = addresses.iter().find(|address| !OWN_CODE.is_empty() && !OWN_CODE.contains(address));
    let address = in_program.copied().unwrap_or(0);
    table.sites.push(Arc::new(Site { trace: Backtrace::force_capture(), address, name: OnceLock::new() }));
    let number = table.sites.len() as u32;
    table.numbers.insert(addresses, number);
    number
}

/// The site of the program's instruction that returns to `pc`, and that this thread is in.
pub fn at(pc: usize) -> u32 {
    number(vec![pc])
}

/// The site of the call that this thread is in.
#[inline(never)]
pub fn here() -> u32 {
    let marker = 0usize;
    let anchor = std::hint::black_box(&raw const marker) as usize;
    let recall = |known: &RefCell<KnownSites>| {
        let KnownSites { stack, sites } = &mut *known.try_borrow_mut().ok()?;
        let room = room(stack, anchor);
        'sites: for (index, known) in sites.iter().enumerate() {
            if known.furthest >= room {
                continue;
            }
            for four in &known.slots {
                let mut difference = 0;
                for &(distance, address) in four {
                    // SAFETY: the furthest slot lies between this frame and the end of the stack.
                    difference |= unsafe { stack_word(anchor + distance) } ^ address;
                }
                if difference != 0 {
                    continue 'sites;
                }
            }
            let site = known.site;
            if index > 0 {
                sites[..=index].rotate_right(1);
            }
            return Some(site);
        }
        None
    };
    KNOWN.try_with(recall).ok().flatten().unwrap_or_else(|| learn(anchor))
}

/// The bytes from `anchor` to the end of `stack`. A coroutine's stack has no known end.
#[inline]
fn room(stack: &Range<usize>, anchor: usize) -> usize {
    if stack.start <= anchor { stack.end.saturating_sub(anchor) } else { 0 }
}

#[cold]
fn learn(anchor: usize) -> u32 {
    let room = room(&stack(), anchor);
    let frames: Vec<_> = unwind().into_iter().filter(|&(_, stack_pointer)| stack_pointer > anchor).collect();
    let site = number(frames.iter().map(|&(address, _)| address).collect());
    // The callee keeps its return address somewhere in its frame, which ends at the caller's stack pointer.
    let slot = |&(address, stack_pointer): &(usize, usize)| {
        let mut distances = (0..(stack_pointer - anchor) / WORD).rev().map(|word| word * WORD);
        // SAFETY: the word lies between the caller's frame and the end of the stack.
        let holds = |&distance: &usize| unsafe { stack_word(anchor + distance) } == address;
        (stack_pointer - anchor <= room).then(|| distances.find(holds))?.map(|distance| (distance, address))
    };
    if let Some(slots) =
        frames.iter().rev().map(slot).collect::<Option<Vec<_>>>().filter(|slots| !slots.is_empty())
    {
        let furthest = slots.iter().map(|&(distance, _)| distance).max().unwrap_or(0);
        let slots = slots.chunks(4).map(|few| std::array::from_fn(|index| few[index % few.len()])).collect();
        let _ = KNOWN.try_with(|known| {
            if let Ok(mut known) = known.try_borrow_mut() {
                known.stack = stack();
                known.sites.truncate(REMEMBERED - 1);
                known.sites.insert(0, KnownStack { slots, furthest, site });
            }
        });
    }
    site
}

/// `address` as `addr2line` takes it: the object's name, and the offset of the instruction before it.
fn object_and_offset(address: usize) -> Option<String> {
    let mut found = None;
    objects::for_each(|object| {
        if object.holds(address) {
            found = Some((object.name().to_owned(), address - 1 - object.headers().0));
        }
    });
    let (name, offset) = found?;
    let executable = || Some(std::env::current_exe().ok()?.file_name()?.to_string_lossy().into_owned());
    Some(format!("{}+{offset:#x}", if name.is_empty() { executable()? } else { name }))
}

/// Names a site. The first use reads the program's debug information.
pub fn name(number: u32) -> SiteName {
    let site = TABLE.lock().sites.get((number as usize).wrapping_sub(1)).cloned();
    let Some(site) = site else {
        return SiteName { place: "an unknown place".into(), ..SiteName::default() };
    };
    let resolve = || {
        let caller = caller_in(&site.trace);
        let place = caller
            .line
            .or_else(|| object_and_offset(if caller.address == 0 { site.address } else { caller.address }));
        SiteName {
            call: caller.call,
            function: caller.function,
            place: place.unwrap_or_else(|| "an unknown place".into()),
        }
    };
    site.name.get_or_init(resolve).clone()
}
