//! A Rust library for `host.c`. It is built apart from the C library, with another profile.

#[path = "../rust_api/cases/mod.rs"]
mod cases;

use oneside::{Result, op};

#[unsafe(no_mangle)]
extern "C" fn run_every_case() {
    oneside::run(cases::run_all);
}

/// Calls back into C while a vector is full of ones, and gives the sum over all PEs' parts.
#[unsafe(no_mangle)]
extern "C" fn sum_around(callback: extern "C" fn(*const u64)) -> u64 {
    oneside::run(|world| -> Result<u64> {
        let mut vector = world.alloc::<u64>(1000)?;
        world.exclusive(&mut vector, |_, mine| mine.fill(1));
        let sum = world.frozen(&mut vector, |_, mine, _| {
            callback(mine.as_ptr());
            mine.iter().sum::<u64>()
        });
        std::mem::forget(vector);
        Ok(world.reduce(sum, op::Sum))
    })
}

#[unsafe(no_mangle)]
extern "C" fn panic_on_pe_1() {
    oneside::run(|world| assert_ne!(world.pe(), 1));
}
