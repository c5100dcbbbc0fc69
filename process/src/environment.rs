//! Variables for the libraries that we load, kept apart from the program's.
//!
//! `setenv` can crash a thread that is in `getenv`, and any program may have threads. So the process's
//! environment is never written. Instead those libraries' own calls on it come here: they read it with our
//! defaults behind it, and what they set only they see.

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::objects::{self, Object};

/// A list that only grows, so that readers take no lock, even in a forked child.
static VARIABLES: OnceLock<&'static Variable> = OnceLock::new();

struct Variable {
    name: Vec<u8>,
    /// `None` hides the variable.
    value: Option<CString>,
    /// It gives way to the process's variable.
    is_default: bool,
    was_read: AtomicBool,
    next: OnceLock<&'static Variable>,
}

fn variables() -> impl Iterator<Item = &'static Variable> {
    std::iter::successors(VARIABLES.get(), |variable| variable.next.get()).copied()
}

fn add(name: &[u8], value: Option<CString>, is_default: bool) {
    if find(name, is_default).is_some_and(|known| known.value == value) {
        return;
    }
    let (was_read, next) = Default::default();
    let new = Box::leak(Box::new(Variable { name: name.into(), value, is_default, was_read, next }));
    while variables().last().map_or(&VARIABLES, |last| &last.next).set(new).is_err() {}
}

fn find(name: &[u8], is_default: bool) -> Option<&'static Variable> {
    variables().filter(|variable| variable.name == name && variable.is_default == is_default).last()
}

/// Gives the libraries a value for `name`, unless the user has.
pub fn set_default(name: &str, value: &str) {
    add(name.as_bytes(), CString::new(value).ok(), true);
}

/// Gives the libraries a value for `name`, in place of the user's.
pub fn replace(name: &str, value: &str) {
    add(name.as_bytes(), CString::new(value).ok(), false);
}

/// Whether a library has taken our default for `name`. One that the program had started may never ask.
pub fn default_was_read(name: &str) -> bool {
    find(name.as_bytes(), true).is_some_and(|variable| variable.was_read.load(Ordering::Relaxed))
}

/// Gives these variables to the loaded libraries whose names are `chosen`, from now on.
pub fn share_with(chosen: impl Fn(&str) -> bool) {
    objects::for_each(|object| {
        if chosen(object.name()) && !object.is_ours() {
            share_with_object(object);
        }
    });
}

pub(crate) fn share_with_object(object: &Object<'_>) {
    for (name, slot) in object.imports() {
        let twin = match name.to_bytes() {
            b"getenv" => getenv as *const (),
            b"setenv" => setenv as *const (),
            b"unsetenv" => unsetenv as *const (),
            b"putenv" => putenv as *const (),
            _ => continue,
        };
        // SAFETY: the twin has the type and the meaning of the function of this name. If the system refuses, the
        // library is as it was.
        let _ = unsafe { object.redirect(slot, twin as usize) };
    }
}

/// # Safety
/// `name` is a C string.
unsafe extern "C" fn getenv(name: *const c_char) -> *const c_char {
    // SAFETY: C's `getenv` takes a string.
    let (key, process) = unsafe { (CStr::from_ptr(name).to_bytes(), libc::getenv(name)) };
    let Some(variable) = find(key, false).or_else(|| find(key, true).filter(|_| process.is_null())) else {
        return process;
    };
    variable.was_read.store(true, Ordering::Relaxed);
    variable.value.as_deref().map_or(ptr::null(), CStr::as_ptr)
}

/// # Safety
/// `name` and `value` are C strings.
unsafe extern "C" fn setenv(name: *const c_char, value: *const c_char, overwrite: c_int) -> c_int {
    // SAFETY: C's `setenv` takes two strings.
    unsafe {
        if overwrite != 0 || getenv(name).is_null() {
            add(CStr::from_ptr(name).to_bytes(), Some(CStr::from_ptr(value).into()), false);
        }
    }
    0
}

/// # Safety
/// `name` is a C string.
unsafe extern "C" fn unsetenv(name: *const c_char) -> c_int {
    // SAFETY: C's `unsetenv` takes a string.
    add(unsafe { CStr::from_ptr(name) }.to_bytes(), None, false);
    0
}

/// # Safety
/// `pair` is a C string.
unsafe extern "C" fn putenv(pair: *const c_char) -> c_int {
    // SAFETY: C's `putenv` takes a string.
    let mut parts = unsafe { CStr::from_ptr(pair) }.to_bytes().splitn(2, |&byte| byte == b'=');
    add(parts.next().unwrap_or_default(), parts.next().and_then(|value| CString::new(value).ok()), false);
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(name: &CStr) -> Option<String> {
        // SAFETY: the name is a string, and so is any result.
        unsafe { getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value).to_str().unwrap().into()) }
    }

    #[test]
    fn a_default_gives_way_to_the_user_and_both_to_the_library() {
        set_default("PATH", "ours");
        set_default("ONESIDE_DEFAULT", "ours");
        assert!(!default_was_read("ONESIDE_DEFAULT"));
        assert_eq!(seen(c"PATH"), std::env::var("PATH").ok());
        assert_eq!(seen(c"ONESIDE_DEFAULT").unwrap(), "ours");
        assert!(default_was_read("ONESIDE_DEFAULT") && !default_was_read("PATH"));
        // SAFETY: all arguments are strings.
        unsafe {
            setenv(c"ONESIDE_DEFAULT".as_ptr(), c"kept out".as_ptr(), 0);
            assert_eq!(seen(c"ONESIDE_DEFAULT").unwrap(), "ours");
            putenv(c"ONESIDE_DEFAULT=a=b".as_ptr());
            unsetenv(c"PATH".as_ptr());
        }
        assert_eq!((seen(c"ONESIDE_DEFAULT").unwrap().as_str(), seen(c"PATH")), ("a=b", None));
        assert!(std::env::var_os("PATH").is_some() && std::env::var_os("ONESIDE_DEFAULT").is_none());
    }
}
