fn main() {
    oneside::run(|world| {
        let (mut vector, blocks) = (world.alloc::<u64>(1).unwrap(), oneside::Distribution::block(1, 1));
        world.frozen(&mut vector, |_, _, reader| reader.global(blocks)?.scatter(&[0], &[1]))
    });
}
