//! A program that runs every case of the safe API and of its extensions.

#[path = "../rust_api/cases/mod.rs"]
mod api;

#[path = "../extensions/cases/mod.rs"]
mod extensions;

fn main() {
    oneside::run(|world| -> Result<(), String> {
        api::run_all(world)?;
        extensions::run_all(world).map_err(|error| error.to_string())?;
        if world.pe() == 0 {
            println!("done");
        }
        Ok(())
    });
}
