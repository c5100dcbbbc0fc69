fn main() {
    oneside::run(|world| {
        let (vector, mut copy) = (world.alloc::<u64>(1).unwrap(), [0]);
        world.scope(|scope| {
            scope.get(&vector, 0, 0, &mut copy).unwrap();
            assert!(copy[0] == 0);
            Ok(())
        })
        .unwrap();
    });
}
