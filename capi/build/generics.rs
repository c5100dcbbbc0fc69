//! Writes the C11 generics and the C++ overloads.
//!
//! Both rest on one inline wrapper for each generic and distinct type, which accepts pointers to `volatile`.
//! In C++ the wrappers bear the generic's name. In C a macro selects among them.

use std::collections::BTreeMap;

use crate::function::Function;
use crate::types::{COMPLEX, Type};

/// Generics that share their name with a function. The template defines their macros around a selector.
const ALSO_FUNCTIONS: &[&str] = &["shmem_wait_until"];

pub fn source(functions: &[&Function]) -> String {
    let mut generics: BTreeMap<&str, Vec<&Function>> = BTreeMap::new();
    for &function in functions {
        let Some(name) = &function.generic else { continue };
        let members = generics.entry(name).or_default();
        if !members.iter().any(|member| overload(member) == overload(function)) {
            members.push(function);
        }
    }

    let (mut shared, mut c, mut cxx): (String, String, String) = Default::default();
    for (name, members) in &generics {
        // `_Generic` mentions every member, so one deprecated type must not make the others warn.
        let deprecated = members.iter().all(|member| member.deprecated);
        for member in members {
            shared += &wrapper(member, &format!("ONESIDE_NAME({name}, {})", member.name), deprecated);
        }
        c += &selector(name, members);
    }
    let is_complex =
        |function: &Function| function.element.is_some_and(|element| element.tables & COMPLEX != 0);
    for function in functions.iter().filter(|function| is_complex(function)) {
        cxx.extend(
            [&function.name].into_iter().chain(&function.generic).map(|name| std_complex(function, name)),
        );
    }
    for function in functions.iter().filter(|function| function.takes_volatile) {
        cxx += &wrapper(function, &function.name, function.deprecated);
    }
    format!(
        "ONESIDE_BEGIN_WRAPPERS\n{shared}\n#ifdef __cplusplus\n{cxx}#else\n{c}#endif\nONESIDE_END_WRAPPERS\n"
    )
}

fn element(member: &Function) -> &'static Type {
    member.element.expect("only typed functions belong to a generic")
}

/// What tells the members of a generic apart, as a compiler sees them.
fn overload(member: &Function) -> (bool, &'static str) {
    (member.ctx_form, element(member).underlying)
}

fn wrapper(function: &Function, name: &str, deprecated: bool) -> String {
    let (mut params, mut args): (Vec<String>, Vec<String>) = Default::default();
    for param in &function.params {
        let (kind, name): (String, &str) = (function.c_type(param), &param.name);
        if param.pointer && (param.base == "T" || matches!(name, "sig_addr" | "ivar" | "lock")) {
            params.push(format!("volatile {kind}{name}"));
            args.push(format!("ONESIDE_PLAIN({kind}, {name})"));
        } else {
            params.push(format!("{kind}{name}"));
            args.push(name.to_owned());
        }
    }
    format!(
        "{}ONESIDE_INLINE {}{name}({})\n{{ {}{}({}); }}\n",
        if deprecated { "ONESIDE_DEPRECATED " } else { "" },
        function.c_type(&function.result),
        params.join(", "),
        if function.result.is_void() { "" } else { "return " },
        function.name,
        args.join(", "),
    )
}

/// An overload for `std::complex`, which it knows by its shape so as not to include `<complex>`.
fn std_complex(function: &Function, name: &str) -> String {
    let part = if element(function).name == "complexf" { "float" } else { "double" };
    let (mut params, mut args): (Vec<String>, Vec<String>) = Default::default();
    for param in &function.params {
        let (kind, name) = (function.c_type(param), &param.name);
        // Nothing reads it, and programs pass whatever they have, or NULL.
        let given = if name == "pWrk" { "void".to_owned() } else { format!("Complex<{part}>") };
        params.push(kind.replace(element(function).c, &given) + name);
        args.push(if param.base == "T" {
            format!("reinterpret_cast<{kind}>({name})")
        } else {
            name.to_owned()
        });
    }
    let result = &function.result.base;
    format!(
        "template <template <class> class Complex>\n\
         inline typename oneside_if_complex<{result}, Complex<{part}>, sizeof(Complex<{part}>().imag())>::result\n\
         {name}({})\n{{ return {}({}); }}\n",
        params.join(", "),
        function.name,
        args.join(", "),
    )
}

/// The macro that picks a wrapper by the first pointer among the arguments.
fn selector(name: &str, members: &[&Function]) -> String {
    let choices = |ctx_form| {
        (members.iter().filter(|member| member.ctx_form == ctx_form))
            .map(|member| format!(", \\\n    {}: oneside_as_{}", element(member).c, member.name))
            .collect()
    };
    let (plain, with_ctx): (String, String) = (choices(false), choices(true));
    let selection = if !with_ctx.is_empty() {
        format!(
            "_Generic(ONESIDE_FIRST(__VA_ARGS__, ~), \\\n  \
             shmem_ctx_t: _Generic(*ONESIDE_AFTER_CTX(__VA_ARGS__){with_ctx}), \\\n  \
             default: _Generic(*ONESIDE_AFTER_CTX(__VA_ARGS__){plain}))"
        )
    } else if members[0].params.first().is_some_and(|first| first.pointer) {
        format!("_Generic(*ONESIDE_FIRST(__VA_ARGS__, ~){plain})")
    } else {
        format!("_Generic(*ONESIDE_SECOND(__VA_ARGS__, ~){plain})")
    };
    let prefix = if ALSO_FUNCTIONS.contains(&name) { "ONESIDE_GENERIC_" } else { "" };
    format!("#define {prefix}{name}(...) {selection}(__VA_ARGS__)\n")
}
