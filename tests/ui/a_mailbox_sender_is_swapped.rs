fn main() {
    oneside::run(|world| {
        let (mut first, mut second) = (world.mailbox::<u8>()?, world.mailbox::<u8>()?);
        first.round(|outer| second.round(|inner| Ok(std::mem::swap(outer, inner)), |_, _, _| Ok(())), |_, _, _| Ok(()))
    });
}
