use oneside_runtime::{Runtime, Statics};

fn main() {
    let _ = Runtime::running();
    let _ = Runtime::init(Statics::Private, oneside_tools::ALL);
    oneside_runtime::share_statics(false, std::iter::empty());
    let _ = oneside_tools::selftest::run(std::ptr::null_mut());
}

fn serve(call: &mut oneside::HostCall) {
    call.serve();
}
