fn main() {
    oneside::run(|world| {
        let mut vector = world.alloc::<u64>(1).unwrap();
        let mut kept = None;
        world.exclusive(&mut vector, |_, mine| kept = Some(mine));
    });
}
