//! The rate at which a mailbox delivers 8-byte items, each to a random other PE.
//!
//! `SHMEM_NPES=2 cargo bench --bench mailbox [-- millions of items for each PE]`

use std::error::Error;
use std::time::Instant;

use oneside::extensions::Sender;
use oneside::{World, op};

const ROUNDS: usize = 5;

fn measure(world: &World) -> Result<(), Box<dyn Error>> {
    let millions = std::env::args().skip(1).find(|word| word != "--bench");
    let items = millions
        .map_or(Some(20), |text| text.parse::<u16>().ok().filter(|&millions| millions > 0))
        .map(|millions| u64::from(millions) * 1_000_000)
        .ok_or("usage: mailbox [millions of items for each PE, default 20]")?;
    let (me, npes) = (world.pe(), world.npes());
    let mut mailbox = world.mailbox()?;
    let mut rates = Vec::new();
    for _ in 0..ROUNDS {
        let (mut sent, mut received): (u64, u64) = (0, 0);
        world.barrier();
        let start = Instant::now();
        mailbox.round(
            |sender: &mut Sender<'_, u64>| {
                (1..=items).try_for_each(|number| {
                    let item = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
                    let pe = me + 1 + (((item >> 32) * (npes as u64 - 1)) >> 32) as usize;
                    sent = sent.wrapping_add(item);
                    sender.send(if pe < npes { pe } else { pe - npes }, item)
                })
            },
            |item, _, _| {
                received = received.wrapping_add(item);
                Ok(())
            },
        )?;
        rates.push(items as f64 / world.reduce(start.elapsed().as_secs_f64(), op::Max) * 1e-6);
        if world.reduce(sent.wrapping_sub(received), op::Sum) != 0 {
            return Err("the items received are not those sent".into());
        }
    }
    rates.sort_by(f64::total_cmp);
    if me == 0 {
        println!("mailbox: {npes} PEs, {ROUNDS} rounds of {items} 8-byte items from each");
        println!(
            "million items/s/PE: {:.1} ({:.1} to {:.1})",
            rates[ROUNDS / 2],
            rates[0],
            rates[ROUNDS - 1]
        );
    }
    Ok(())
}

fn main() {
    oneside::run(measure);
}
