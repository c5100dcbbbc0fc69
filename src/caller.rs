//! Gives each error the line of the program's call.
//!
//! A public function is `#[track_caller]`, and marks what it returns. The last mark stands, so the library's own
//! calls of public functions leave no trace.

use std::panic::Location;

use oneside_runtime::Result;

use crate::backend::or_end;

pub(crate) trait AtCaller {
    /// The same, with the caller's line in an error.
    #[track_caller]
    fn at_caller(self) -> Self;
}

impl<T> AtCaller for Result<T> {
    #[inline(always)]
    fn at_caller(self) -> Self {
        match self {
            Ok(value) => Ok(value),
            Err(error) => Err(error.at(Location::caller())),
        }
    }
}

/// [`AtCaller::at_caller`] for a body that has several ways out.
#[inline(always)]
#[track_caller]
pub(crate) fn at_caller<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    body().at_caller()
}

/// The value, or else the end of the job, with the caller's line.
#[inline]
#[track_caller]
pub(crate) fn or_end_at_caller<T>(call: &str, outcome: Result<T>) -> T {
    or_end(call, outcome.at_caller())
}
