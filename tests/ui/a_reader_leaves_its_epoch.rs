fn main() {
    oneside::run(|world| {
        let mut vector = world.alloc::<u64>(1).unwrap();
        let mut kept = None;
        world.frozen(&mut vector, |_, _, reader| kept = Some(reader));
    });
}
