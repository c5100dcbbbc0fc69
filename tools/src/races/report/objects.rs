//! The variable or the block that an address belongs to.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;

use bytemuck::{CheckedBitPattern, NoUninit};
use elf::ElfStream;
use elf::endian::AnyEndian;
use oneside_process::descriptors::StdioReserved;
use oneside_process::{NoCancel, objects};
use oneside_runtime::job::Job;
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq, CheckedBitPattern, NoUninit)]
#[repr(u32)]
pub enum ObjectKind {
    Variable,
    Block,
    /// Of these two, only the address is known.
    Symmetric,
    Private,
}

pub struct RacyObject<'a> {
    pub kind: ObjectKind,
    pub offset: usize,
    pub len: usize,
    /// Where a block was allocated.
    pub site: u32,
    symbol: &'a str,
}

impl RacyObject<'_> {
    /// The same for all of a variable, for the blocks of one site, and for all other memory.
    pub fn identity(&self) -> usize {
        if self.kind == ObjectKind::Variable { self.symbol.as_ptr() as usize } else { self.site as usize }
    }

    /// A variable's name as the source has it. A function's static is `name.1` to gcc, and `function.name` to clang.
    pub fn name(&self) -> String {
        let is_name = |part: &&str| !part.bytes().all(|byte| byte.is_ascii_digit());
        let name =
            self.symbol.split('@').next().and_then(|name| name.rsplit('.').find(is_name)).unwrap_or_default();
        demangled(name).unwrap_or_else(|| name.to_owned())
    }
}

/// A function's name as the source has it, without the parameters of one in C++.
pub fn function_name(symbol: &str) -> String {
    let Some(mut name) = demangled(symbol) else { return symbol.to_owned() };
    let mut depth = 0;
    let opens_last_list = |letter| {
        depth += i32::from(letter == ')') - i32::from(letter == '(');
        letter == '(' && depth == 0
    };
    name.truncate(name.rfind(opens_last_list).unwrap_or(name.len()));
    name
}

/// A program that has C++ names has the function that reads them.
fn demangled(symbol: &str) -> Option<String> {
    type Demangle = unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;
    let symbol = CString::new(symbol).ok().filter(|_| symbol.starts_with("_Z"))?;
    // SAFETY: the C++ ABI gives the function this type. It returns null, or a string that is the caller's to free.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"__cxa_demangle".as_ptr());
        let demangle = std::mem::transmute::<*mut libc::c_void, Option<Demangle>>(found)?;
        let text = demangle(symbol.as_ptr(), null_mut(), null_mut(), null_mut());
        let name = (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into_owned());
        libc::free(text.cast());
        name
    }
}

/// The length and the symbol of each variable of the executable, by its address.
fn variables() -> Option<BTreeMap<usize, (usize, String)>> {
    let _guards = (NoCancel::new(), StdioReserved::new());
    let mut bias = None;
    objects::for_each(|object| bias = bias.or(Some(object.headers().0)));
    let mut file =
        ElfStream::<AnyEndian, _>::open_stream(std::fs::File::open("/proc/self/exe").ok()?).ok()?;
    let (symbols, names) = file.symbol_table().ok()??;
    let variables =
        symbols.iter().filter(|symbol| symbol.st_symtype() == elf::abi::STT_OBJECT && symbol.st_size > 0);
    let entry = |symbol: elf::symbol::Symbol| {
        let name = names.get(symbol.st_name as usize).ok()?.to_owned();
        Some((bias? + symbol.st_value as usize, (symbol.st_size as usize, name)))
    };
    Some(variables.filter_map(entry).collect())
}

pub struct Objects {
    job: &'static Job,
    /// The length and the site of each block, by its address.
    blocks: Mutex<BTreeMap<usize, (usize, u32)>>,
    /// Read at the first race outside the heap.
    variables: OnceLock<BTreeMap<usize, (usize, String)>>,
}

impl Objects {
    pub fn new(job: &'static Job) -> Self {
        Self { job, blocks: Mutex::default(), variables: OnceLock::new() }
    }

    pub fn add_block(&self, address: usize, len: usize, site: u32) {
        self.blocks.lock().insert(address, (len, site));
    }

    pub fn remove_block(&self, address: usize) {
        self.blocks.lock().remove(&address);
    }

    pub fn find(&self, address: usize) -> RacyObject<'_> {
        let unknown = |kind| RacyObject { kind, offset: address, len: 0, site: 0, symbol: "" };
        if self.job.segments.locate(address, 1).is_none() {
            return unknown(ObjectKind::Private);
        }
        if let Some((&start, &(len, site))) = self.blocks.lock().range(..=address).next_back()
            && address - start < len
        {
            return RacyObject { kind: ObjectKind::Block, offset: address - start, len, site, symbol: "" };
        }
        match self.variables.get_or_init(|| variables().unwrap_or_default()).range(..=address).next_back() {
            Some((&start, (len, symbol))) if address - start < *len => {
                RacyObject { kind: ObjectKind::Variable, offset: address - start, len: *len, site: 0, symbol }
            }
            _ => unknown(ObjectKind::Symmetric),
        }
    }
}
