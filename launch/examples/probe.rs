//! A PE that does what its arguments say, for trying out a launcher: `oshrun -n 4 probe exchange`.
//!
//! Each argument is a step, and `N:step` is for PE N alone. The steps are in [`step`].

use std::error::Error;
use std::ffi::{c_int, c_void};
use std::time::Duration;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use oneside_launch::bootstrap::{self, Bootstrap};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() {
    if let Err(error) = run() {
        // In one write, as other PEs may be failing too.
        let line = format!("probe: {error}\n");
        eprint!("{line}");
        std::process::exit(1);
    }
}

fn run() -> Result<()> {
    let mut steps: Vec<String> = std::env::args().skip(1).collect();
    match steps.first().map(String::as_str) {
        Some("launched") => {
            println!("{}", bootstrap::launched());
            return Ok(());
        }
        // As the first step, it comes before our own greeting.
        Some("mpi-init") => mpi(&steps.remove(0))?,
        _ => {}
    }
    let mut job = bootstrap::connect()?;
    for text in &steps {
        match text.split_once(':') {
            Some((pe, text)) if pe.parse() == Ok(job.rank()) => step(&mut *job, text)?,
            Some(_) => {}
            None => step(&mut *job, text)?,
        }
    }
    job.finalize();
    Ok(())
}

fn step(job: &mut dyn Bootstrap, text: &str) -> Result<()> {
    let (name, value) = text.split_once('=').unwrap_or((text, ""));
    match name {
        "active" => job.set_active(true),
        "inactive" => job.set_active(false),
        "fence" => job.fence()?,
        "finalize" => job.finalize(),
        "exchange" => exchange(job)?,
        "flood" => flood(job)?,
        "get" => _ = job.get(0, value)?,
        "say" => println!("{value}"),
        "pid" => println!("{}", std::process::id()),
        "sleep" => std::thread::sleep(Duration::from_secs_f64(value.parse()?)),
        "exit" => std::process::exit(value.parse()?),
        "raise" => signal_hook::low_level::raise(value.parse()?)?,
        "abort" => job.abort(value.parse()?, Some(&format!("probe: PE {} gives up", job.rank()))),
        "quiet-abort" => job.abort(value.parse()?, None),
        "start" if std::process::Command::new(std::env::current_exe()?).status()?.success() => {}
        "start" => return Err("a second probe failed".into()),
        "fork" => say_goodbye_in_a_child(job),
        "mpi-init" | "mpi-finalize" => mpi(name)?,
        _ => return Err(format!("there is no step {text:?}").into()),
    }
    Ok(())
}

/// Checks values of several sizes from both neighbours, and prints what the launcher said.
fn exchange(job: &mut dyn Bootstrap) -> Result<()> {
    let value = |pe, length| -> Vec<u8> { (0..length).map(|at| (at * 7 + pe) as u8).collect() };
    let (rank, size) = (job.rank(), job.size());
    let leaders = job.node_leaders()?;
    for length in [0, 1, 5000] {
        let key = format!("value{length}");
        job.put(&key, &value(rank, length))?;
        job.fence()?;
        let pes = [rank, (rank + 1) % size, (rank + size - 1) % size];
        let expected = pes.map(|pe| value(pe, length));
        if job.get(pes[1], &key)? != expected[1] || job.get_each(&pes.map(|pe| (pe, &*key)))? != expected {
            return Err(format!("PE {rank} got a wrong {key}").into());
        }
    }
    println!("{} {rank}/{size} leader {}", job.protocol(), leaders[rank]);
    Ok(())
}

/// Exchanges far more than a socket holds, in values of unlike lengths.
fn flood(job: &mut dyn Bootstrap) -> Result<()> {
    let keys: Vec<_> = (0..1000).map(|index| format!("flood{index}")).collect();
    let value = |pe, index| vec![(pe + index) as u8; index];
    let (rank, next) = (job.rank(), (job.rank() + 1) % job.size());
    keys.iter().enumerate().try_for_each(|(index, key)| job.put(key, &value(rank, index)))?;
    job.fence()?;
    let got = job.get_each(&keys.iter().map(|key| (next, &**key)).collect::<Vec<_>>())?;
    let is_right = got.into_iter().eq((0..keys.len()).map(|index| value(next, index)));
    if is_right { Ok(()) } else { Err(format!("PE {rank} got wrong values").into()) }
}

/// Does in a forked child what exit handlers would do there.
fn say_goodbye_in_a_child(job: &mut dyn Bootstrap) {
    // SAFETY: the C library keeps malloc usable in the child, which leaves by `_exit`.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            job.set_active(false);
            job.finalize();
            libc::_exit(0);
        }
        libc::waitpid(child, std::ptr::null_mut(), 0);
    }
}

/// Starts or ends MPICH in this process.
fn mpi(step: &str) -> Result<()> {
    // SAFETY: the MPI standard fixes both signatures, and the library is never unloaded.
    let code = unsafe {
        let library = Box::leak(Box::new(Library::open(Some("libmpich.so.12"), RTLD_NOW | RTLD_GLOBAL)?));
        if step == "mpi-init" {
            let null: *mut c_void = std::ptr::null_mut();
            library.get::<unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int>(b"MPI_Init")?(null, null)
        } else {
            library.get::<unsafe extern "C" fn() -> c_int>(b"MPI_Finalize")?()
        }
    };
    if code == 0 { Ok(()) } else { Err(format!("{step} returned {code}").into()) }
}
