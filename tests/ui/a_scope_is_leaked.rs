fn main() {
    oneside::run(|world| {
        let mut kept = None;
        world.scope(|scope| kept = Some(scope));
    });
}
