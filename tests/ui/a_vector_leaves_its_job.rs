fn main() {
    oneside::run(|world| {
        let vector = world.alloc::<u64>(1).unwrap();
        std::thread::spawn(move || vector.len());
    });
}
