//! Writes the Rust definition of each function, as an `export!` of `src/symbols.rs`.

use crate::function::{Declarator, Function, Language};
use crate::types;

pub fn source(functions: &[Function]) -> String {
    functions.iter().filter(|function| function.alias_of.is_none()).map(definition).collect()
}

fn definition(function: &Function) -> String {
    let name = &function.name;
    let result = &function.result;
    let mut body = body(function);
    let mut params = Vec::new();
    let mut returns = String::new();
    let mut shimmed = false;

    // Rust cannot pass `long double` by value, so the shim owns those names and hands us pointers.
    for param in &function.params {
        let (param_name, kind) = (param.name.to_lowercase(), rust_type(function, param));
        if function.language == Language::Fortran && !param.pointer && param.base != "hidden_length" {
            let (passed, value) = by_reference(function, param);
            body = format!("let {param_name}: {kind} = {value}; {body}");
            params.push(format!("{param_name}: *const {passed}"));
        } else if kind == "LongDouble" {
            shimmed = true;
            body = format!("let {param_name}: {kind} = {param_name}.read(); {body}");
            params.push(format!("{param_name}: *const {kind}"));
        } else {
            params.push(format!("{param_name}: {kind}"));
        }
    }
    if result.is_void() {
        body += ";";
    } else if rust_type(function, result) == "LongDouble" {
        shimmed = true;
        params.push("result: *mut LongDouble".to_owned());
        body = format!("result.write({body});");
    } else {
        returns = format!(" -> {}", rust_type(function, result));
    }

    let names = match function.language {
        Language::C if shimmed => format!("oneside_{name}"),
        Language::C => format!("p{name} as {name}"),
        Language::Fortran => format!("p{name}_ as {name}_"),
    };
    // A thread that is cancelled in a wait is unwound through it.
    let abi = if function.body.contains("wait_until") { "C-unwind" } else { "C" };
    format!("export! {{ {abi:?} {names}({}){returns} {{ {body} }} }}\n", params.join(", "))
}

/// The type that Fortran passes a reference to where C passes `param` itself, and how C's value comes of that.
fn by_reference(function: &Function, param: &Declarator) -> (String, String) {
    let value = format!("{}.read_unaligned()", param.name.to_lowercase());
    match param.base.as_str() {
        "size_t" => {
            let count =
                format!("calls::fortran::count(Call::new(c{:?}), {:?}, {value})", function.name, param.name);
            ("c_int".into(), count)
        }
        "ptrdiff_t" => ("c_int".into(), format!("{value} as isize")),
        _ => (rust_type(function, param), value),
    }
}

fn rust_type(function: &Function, of: &Declarator) -> String {
    let base = match function.element {
        Some(element) if of.base == "T" => element.rust,
        _ => types::rust_of(&of.base),
    };
    match (of.pointer, of.constant) {
        (false, _) => base.to_owned(),
        (true, true) => format!("*const {base}"),
        (true, false) => format!("*mut {base}"),
    }
}

/// The table's call with its placeholders replaced.
fn body(function: &Function) -> String {
    let element = function.element.map_or("", |element| element.rust);
    let names: Vec<String> = function.params.iter().map(|param| param.name.to_lowercase()).collect();
    let is_separator = |letter: char| -> bool { !letter.is_alphanumeric() && letter != '_' };

    let mut text = "calls::".to_owned();
    for piece in function.body.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        text += &match word {
            "call" => format!("Call::new(c\"{}\")", function.name),
            "ctx" if !function.ctx_form => "CtxHandle::DEFAULT".to_owned(),
            "ARGS" => names[usize::from(function.ctx_form)..].join(", "),
            "T" => element.to_owned(),
            "ZERO" => format!("0_{element}"),
            "ONE" => format!("1_{element}"),
            other => other.to_owned(),
        };
        text += &piece[word.len()..];
    }
    if may_wait(function) {
        format!("Call::new(c\"{}\").observed(|| {text})", function.name)
    } else if is_plain(function) {
        text
    } else {
        format!("Overlooked::synchronising(|| {text})")
    }
}

/// Whether it is only a query, or an operation of a context. ThreadSanitizer is told of all other calls.
fn is_plain(function: &Function) -> bool {
    const CALLS: [&str; 22] = [
        "p",
        "g",
        "put",
        "get",
        "iput",
        "iget",
        "ibput",
        "ibget",
        "put_signal",
        "signal_update",
        "atomic",
        "atomic_nbi",
        "atomic_update",
        "fence",
        "my_pe",
        "n_pes",
        "ptr",
        "team_my_pe",
        "team_n_pes",
        "nothing",
        "global_exit",
        "x::wtime",
    ];
    let callee = function.body.split(['(', '<']).next().unwrap_or_default();
    CALLS.contains(&callee.trim_end_matches("::"))
}

/// Whether it can wait for another PE on one node, and so is shown to the checker and the profiler. Puts,
/// gets and atomics are left as they are: the tools see those in the context's operations.
fn may_wait(function: &Function) -> bool {
    const MARKS: [&str; 19] = [
        "fortran::shp",
        "_wait(",
        "x::send(",
        "x::recv(",
        "am_request(",
        "mailbox_create(",
        "Over::",
        "wait_until",
        "_all(",
        "_lock(",
        "alloc",
        "align(",
        "free(",
        "split",
        "quiet(",
        "destroy(",
        "finalize(",
        "sync(",
        "barrier(",
    ];
    MARKS.iter().any(|mark| function.body.contains(mark))
}
