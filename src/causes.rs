//! An error in words, with its causes.

use std::error::Error;
use std::fmt::Display;

/// `error` as a `T`, if it is one but for its lifetimes.
///
/// # Safety
/// Nothing that is borrowed from the result is used once `error` is no longer borrowed.
unsafe fn as_type<E, T: 'static>(error: &E) -> Option<&T> {
    // SAFETY: the two types differ in lifetimes at most, which the caller does not rely on.
    (typeid::of::<E>() == typeid::of::<T>()).then(|| unsafe { &*std::ptr::from_ref(error).cast() })
}

/// A job's body may return any error that can be displayed, and stable Rust cannot ask whether such a type is
/// an [`Error`] too. So causes come from the alternate form, as `anyhow` and `eyre` give them, and from the
/// standard library's own boxes.
pub(crate) fn with_causes<E: Display>(error: &E) -> String {
    // SAFETY: the causes are only displayed, here.
    let mut cause = unsafe {
        (as_type::<E, Box<dyn Error>>(error).and_then(|error| error.source()))
            .or_else(|| as_type::<E, Box<dyn Error + Send>>(error)?.source())
            .or_else(|| as_type::<E, Box<dyn Error + Send + Sync>>(error)?.source())
            .or_else(|| as_type::<E, std::io::Error>(error)?.source())
    };
    let mut text = format!("{error:#}");
    while let Some(next) = cause {
        // Some errors quote their cause themselves.
        let words = next.to_string();
        if !text.contains(&words) {
            text += &format!(": {words}");
        }
        cause = next.source();
    }
    text
}
