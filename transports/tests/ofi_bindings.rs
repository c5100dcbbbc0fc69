//! Checks the committed libfabric bindings against the headers. `ONESIDE_BLESS=1` rewrites them.

use std::{env, fs, panic};

use bindgen::callbacks::{IntKind, ParseCallbacks};

const BINDINGS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/ofi/sys.rs");
const HEADERS: [&str; 8] =
    ["fabric", "fi_atomic", "fi_cm", "fi_domain", "fi_endpoint", "fi_eq", "fi_errno", "fi_rma"];
const TYPES: &str =
    "fi_info|fid_(fabric|domain|av|cq|ep|mr|stx)|fi_(context2|cq_data_entry|mr_modify|wait_pollfd)";
const UNUSED: &str = "fid_(nic|pep|eq|wait|cntr|poll|mc|av_set)|fi_ops_(tagged|collective)\
    |fi_(eq|wait|cntr|poll|av_set|collective|atomic)_attr";
const CONSTANTS: &str = "FI_(MAJOR_VERSION|MINOR_VERSION|MSG|RMA|ATOMIC|READ|WRITE|RECV|SEND|REMOTE_(READ|WRITE|CQ_DATA|COMM)\
    |MULTI_RECV|FENCE|COMPLETION|INJECT|(INJECT|DELIVERY)_COMPLETE|RMA_EVENT|ORDER_(SAW|RMA_WAW)|CONTEXT2?|RX_CQ_DATA\
    |MR_(BASIC|LOCAL|VIRT_ADDR|ALLOCATED|PROV_KEY|MMU_NOTIFY|ENDPOINT)|ADDR_STR|ENABLE|OPT_(ENDPOINT|MIN_MULTI_RECV)\
    |E(AGAIN|AVAIL|CANCELED|NODATA|NOSYS))";

/// Flags are 64 bits wide, whatever their value.
#[derive(Debug)]
struct Wide;

impl ParseCallbacks for Wide {
    fn int_macro(&self, name: &str, _value: i64) -> Option<IntKind> {
        let int = name.starts_with("FI_E") || name.starts_with("FI_MR_");
        Some(if int { IntKind::I32 } else { IntKind::U64 })
    }
}

fn generate() -> Result<String, String> {
    let includes: String = HEADERS.iter().map(|name| format!("#include <rdma/{name}.h>\n")).collect();
    // bindgen panics where there is no libclang.
    let generated = panic::catch_unwind(|| {
        bindgen::builder()
            .header_contents("ofi.h", &includes)
            .allowlist_type(TYPES)
            .allowlist_type("fi_mr_mode")
            .allowlist_var(CONSTANTS)
            .opaque_type(UNUSED)
            .blocklist_type("iovec|pollfd")
            .raw_line("use libc::{iovec, pollfd};")
            .parse_callbacks(Box::new(Wide))
            .formatter(bindgen::Formatter::Prettyplease)
            .use_core()
            .generate_comments(false)
            .disable_header_comment()
            .prepend_enum_name(false)
            .layout_tests(false)
            .derive_debug(false)
            .derive_default(true)
            .generate()
            .map(|bindings| bindings.to_string())
            .map_err(|error| format!("install libfabric-dev: {error}"))
    });
    let text = generated.map_err(|_| "install libclang-dev")??;
    if text.contains("FI_MAJOR_VERSION: u64 = 1;") && text.contains("FI_MINOR_VERSION: u64 = 17;") {
        Ok(text)
    } else {
        Err("the installed headers are not those of libfabric 1.17".into())
    }
}

#[test]
fn the_bindings_match_the_headers() {
    let fresh = match generate() {
        Ok(fresh) => fresh,
        Err(why) => return oneside_test_kit::skip(&why.to_string()),
    };
    if env::var_os("ONESIDE_BLESS").is_some() {
        fs::write(BINDINGS, &fresh).unwrap();
    }
    assert!(
        fs::read_to_string(BINDINGS).unwrap() == fresh,
        "{BINDINGS} is stale: rerun with ONESIDE_BLESS=1"
    );
}
