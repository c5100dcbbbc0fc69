//! A Rust library for `host.c`. It is built apart from the C library, with another profile.

#[path = "../rust_api/cases/mod.rs"]
mod cases;

#[path = "../extensions/cases/mod.rs"]
mod extension_cases;

#[path = "../rust_api/files/round_trip.rs"]
mod round_trip;

use std::sync::Arc;

use oneside::extensions::Source;
use oneside::{Result, op};

#[unsafe(no_mangle)]
extern "C" fn run_every_case() {
    oneside::run(extension_cases::run_all);
    oneside::run(round_trip::between_distributions);
    oneside::run(cases::run_all);
}

/// Returns with a request in flight, and with a put that is armed on a vector which is then freed.
#[unsafe(no_mangle)]
extern "C" fn leave_work_behind() {
    let handled = Arc::new(std::sync::OnceLock::new());
    oneside::run(|world| -> Result<()> {
        let (vector, trigger, flag) = (world.alloc::<u8>(1)?, world.counter()?, handled.clone());
        drop(world.endpoint()?.put_triggered(&vector, 0, 0, Source::Owned(vec![1]), None, (&trigger, 1))?);
        let active = world.active::<u8, u8>(move |_, _| flag.set(()).err().map(|()| Vec::new()), |_, _| ());
        active.request((world.pe() + 1) % world.npes(), &[])
    });
    assert!(Arc::into_inner(handled).expect("the handler is dropped").get().is_some());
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

/// Puts to the next PE and gets the values back, and gives how much `crossings` grew over those calls.
#[unsafe(no_mangle)]
extern "C" fn crossings_of_transfers(crossings: extern "C" fn() -> u64) -> u64 {
    oneside::run(|world| -> Result<u64> {
        let (vector, context) = (world.alloc::<usize>(5)?, world.context()?);
        let (me, next) = (world.pe(), (world.pe() + 1) % world.npes());
        let (values, mut back) = ([me + 1, me + 2], [0; 4]);
        let mut crossed = 0;
        context.scope(|scope| {
            let before = crossings();
            vector.write(next, 0, me)?;
            vector.put(next, 1, &values)?;
            scope.put(&vector, next, 3, &values)?;
            crossed += crossings() - before;
            Ok(())
        })?;
        world.barrier();
        let before = crossings();
        assert_eq!(vector.read(next, 0)?, me);
        vector.get(next, 1, &mut back)?;
        assert_eq!(back, [values, values].as_flattened());
        Ok(crossed + crossings() - before)
    })
}

/// Meanwhile another thread keeps stdout locked.
#[unsafe(no_mangle)]
extern "C" fn panic_on_pe_1() {
    let (locked, is_locked) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        std::mem::forget(std::io::stdout().lock());
        locked.send(())
    });
    is_locked.recv().unwrap();
    oneside::run(|world| assert_ne!(world.pe(), 1));
}
