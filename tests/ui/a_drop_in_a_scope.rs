fn main() {
    oneside::run(|world| {
        let vector = world.alloc::<u64>(1).unwrap();
        world.scope(|scope| {
            scope.write(&vector, 0, 0, 1).unwrap();
            drop(vector);
            Ok(())
        })
        .unwrap();
    });
}
