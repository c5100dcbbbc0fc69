fn main() {
    oneside::run(|world| {
        let mut vector = world.alloc::<u64>(1).unwrap();
        let word = vector.atomic(0, 0);
        world.exclusive(&mut vector, |_, _| ());
        word.add(1).unwrap();
    });
}
