// Tags that a program can choose or see let PEs pass different collectives, and so do callbacks that unwind.
fn main() {
    oneside_runtime::key_tags(|| [0, 0]);
    let _ = oneside_runtime::secret_fingerprint("alloc");
    oneside_runtime::observe_errors(|_| panic!());
    oneside_runtime::job::exit::add_to_errors(|| panic!());
}
