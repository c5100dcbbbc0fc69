fn main() {
    oneside::run(|world| {
        let mut vector = world.alloc::<u64>(1).unwrap();
        world.context().unwrap().scope(|scope| {
            scope.write(&vector, 0, 0, 1).unwrap();
            world.exclusive(&mut vector, |_, _| ());
            Ok(())
        })
        .unwrap();
    });
}
