//! Fills the templates of `include/` with constants, prototypes and generics.

use crate::function::Function;
use crate::{constants, generics};

/// Each header's path under `include/`, and its text.
pub fn all(functions: &[Function]) -> Vec<(String, String)> {
    let (extensions, standard): (Vec<&Function>, Vec<&Function>) =
        functions.iter().partition(|function| function.is_extension());

    let shmem = include_str!("../include/shmem.h.in")
        .replace("@CONSTANTS@\n", &constants::c())
        .replace("@PROTOTYPES@\n", &prototypes(&standard, ""));
    let generic =
        include_str!("../include/generic.h.in").replace("@GENERICS@\n", &generics::source(&standard));
    let pshmem =
        include_str!("../include/pshmem.h.in").replace("@PROTOTYPES@\n", &prototypes(&standard, "p"));
    let shmemx = include_str!("../include/shmemx.h.in")
        .replace("@PROTOTYPES@\n", &(prototypes(&extensions, "") + &prototypes(&extensions, "p")))
        .replace("@GENERICS@\n", &generics::source(&extensions));

    let mut headers = vec![("oneside/generic.h".to_owned(), generic)];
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
        let mut text = format!("#define {prefix}{} {prefix}{target}\n", function.name);
        let target = Function { name: target.clone(), alias_of: None, ..function.clone() };
        // The program need not have included <shmemx.h>.
        if target.is_extension() {
            text += &prototype(&target, prefix);
        }
        return text;
    }
    let mut params: Vec<String> =
        function.params.iter().map(|param| function.c_type(param) + &param.name).collect();
    if function.variadic {
        params.push("...".to_owned());
    } else if params.is_empty() {
        params.push("void".to_owned());
    }
    // A tool has to wrap the deprecated routines too, so their twins never warn.
    let deprecated = if function.deprecated && prefix.is_empty() { "ONESIDE_DEPRECATED " } else { "" };
    let noreturn = if function.noreturn { "ONESIDE_NORETURN " } else { "" };
    let result = function.c_type(&function.result);
    format!("{deprecated}{noreturn}{result}{prefix}{}({});\n", function.name, params.join(", "))
}
