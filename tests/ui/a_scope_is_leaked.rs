fn main() {
    oneside::run(|world| {
        let mut kept = None;
        world.scope(|scope| Ok(kept = Some(scope))).unwrap();
    });
}
