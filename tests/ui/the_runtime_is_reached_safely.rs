fn main() {
    let _ = oneside::raw::Runtime::running();
    let _ = oneside::raw::Runtime::init(oneside::raw::Statics::Private);
    oneside::raw::share_statics(false, std::iter::empty());
}
