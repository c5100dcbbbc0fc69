//! What `make install` gives a C programmer: names, headers, compiler wrappers, packages and profiling.

mod generics;
mod headers;
mod manual;
mod names;
mod packages;
mod profiling;
mod support;
mod wrappers;
