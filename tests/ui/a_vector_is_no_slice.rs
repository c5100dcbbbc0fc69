fn main() {
    oneside::run(|world| {
        let vector = world.alloc::<u64>(1).unwrap();
        let _ = vector[0];
    });
}
