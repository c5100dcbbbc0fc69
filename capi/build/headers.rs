//! Fills the templates of `include/` with constants, prototypes and generics.

use std::collections::BTreeSet;

use crate::function::{Function, Language};
use crate::{constants, generics};

/// What the templates call their fields, parameters and members, where the table does not have the name too.
const OWN_NAMES: &str =
    "Complex Result count imag items lost num_contexts offset opaque part result total_ops";

/// Each header's path under `include/`, and its text.
pub fn all(functions: &[Function]) -> Vec<(String, String)> {
    let in_c = functions.iter().filter(|function| function.language == Language::C);
    let (extensions, standard): (Vec<_>, Vec<_>) = in_c.partition(|function| function.is_extension);
    // A program that uses a macro of <shmem.h> need not have included <shmemx.h>.
    let targets: BTreeSet<_> = standard.iter().filter_map(|function| function.alias_of.as_ref()).collect();
    let (early, late): (Vec<_>, Vec<_>) =
        extensions.iter().partition(|function| targets.contains(&function.name));
    let with_twins = |functions: &[&Function]| {
        let exported: Vec<_> =
            functions.iter().copied().filter(|function| function.alias_of.is_none()).collect();
        prototypes(functions, "") + &prototypes(&exported, "p")
    };

    let shmem = include_str!("../include/shmem.h.in")
        .replace("@CONSTANTS@\n", &constants::c())
        .replace("@PROTOTYPES@\n", &(prototypes(&standard, "") + &with_twins(&early)));
    let generic =
        include_str!("../include/generic.h.in").replace("@GENERICS@\n", &generics::source(&standard));
    let pshmem =
        include_str!("../include/pshmem.h.in").replace("@PROTOTYPES@\n", &prototypes(&standard, "p"));
    let shmemx = include_str!("../include/shmemx.h.in")
        .replace("@PROTOTYPES@\n", &with_twins(&late))
        .replace("@GENERICS@\n", &generics::source(&extensions));

    let params = functions.iter().flat_map(|function| &function.params).map(|param| param.name.as_str());
    let names: BTreeSet<_> = params.chain(OWN_NAMES.split(' ')).collect();
    let hide: String =
        names.iter().map(|name| format!("#pragma push_macro({name:?})\n#undef {name}\n")).collect();
    let restore: String = names.iter().map(|name| format!("#pragma pop_macro({name:?})\n")).collect();

    let mut headers = vec![
        ("oneside/generic.h".to_owned(), generic),
        ("oneside/begin.h".to_owned(), include_str!("../include/begin.h.in").replace("@MACROS@\n", &hide)),
        ("oneside/end.h".to_owned(), include_str!("../include/end.h.in").replace("@MACROS@\n", &restore)),
        ("shmem-compat.h".to_owned(), include_str!("../include/shmem-compat.h").to_owned()),
    ];
    for (name, text) in [("shmem.h", shmem), ("pshmem.h", pshmem), ("shmemx.h", shmemx)] {
        headers.push((name.to_owned(), text));
        headers
            .push((format!("mpp/{name}"), format!("/* The deprecated path. */\n#include \"../{name}\"\n")));
    }
    headers
}

fn prototypes(functions: &[&Function], prefix: &str) -> String {
    functions.iter().map(|function| prototype(function, prefix)).collect()
}

fn prototype(function: &Function, prefix: &str) -> String {
    if let Some(target) = &function.alias_of {
        return format!("#define {prefix}{} {prefix}{target}\n", function.name);
    }
    // A tool has to wrap the deprecated routines too, so their twins never warn.
    let deprecated = if function.deprecated && prefix.is_empty() { "ONESIDE_DEPRECATED " } else { "" };
    let noreturn = if function.noreturn { "ONESIDE_NORETURN " } else { "" };
    format!("{deprecated}{noreturn}{}\n", declaration(function, &format!("{prefix}{}", function.name)))
}

/// Declares `function` under this name.
pub fn declaration(function: &Function, name: &str) -> String {
    let mut params: Vec<_> =
        function.params.iter().map(|param| function.c_type(param) + &param.name).collect();
    if function.variadic {
        params.push("...".to_owned());
    } else if params.is_empty() {
        params.push("void".to_owned());
    }
    format!("{}{name}({});", function.c_type(&function.result), params.join(", "))
}
