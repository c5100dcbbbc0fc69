fn main() {
    oneside::run(|world| {
        let mut vector = world.alloc::<u8>(1).unwrap();
        world.active_scope(
            |_, _: &[u8]| vector.to_vec(0, ..).ok(),
            |_, _| (),
            |_| world.exclusive(&mut vector, |_, _| ()),
        );
    });
}
