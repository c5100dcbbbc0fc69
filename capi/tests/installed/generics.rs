//! Each generic, for each type that the standard gives it, calls the function for that type.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::{C11, CXX11, available, compiler, fail, source, staged, standard, succeed};

/// A typed function's name in parts: `shmem_` or `shmem_ctx_`, the type, and the operation.
fn parts(function: &str) -> Option<(&str, &str, &str)> {
    let prefix = ["shmem_ctx_", "shmem_"].into_iter().find(|prefix| function.starts_with(prefix))?;
    let (kind, operation) = function[prefix.len()..].split_once('_')?;
    let families = ["atomic", "signal", "team", "wait", "test"];
    (!families.contains(&kind) && !kind.starts_with("put")).then_some((prefix, kind, operation))
}

/// The name of the basic type behind a typedef's name.
fn basic(kind: &str) -> &str {
    match kind {
        "int8" => "schar",
        "int16" => "short",
        "int32" => "int",
        "int64" | "ptrdiff" => "long",
        "uint8" => "uchar",
        "uint16" => "ushort",
        "uint32" => "uint",
        "uint64" | "size" => "ulong",
        other => other,
    }
}

#[test]
fn every_generic_selects_by_type() {
    let header = std::fs::read_to_string(staged("include/shmem.h")).unwrap();
    let prototypes: BTreeMap<&str, &str> = (header.lines())
        .filter_map(|line| line.strip_suffix(");")?.split_once('('))
        .map(|(head, params)| (head.rsplit([' ', '*']).next().unwrap(), params))
        .collect();
    let (functions, generics) = (standard("function"), standard("generic"));

    // For each function, a caller of its generic that has the same parameters, and one with volatile data.
    let mut text = "#include <shmem.h>\n#ifdef __cplusplus\nextern \"C\" {\n#endif\n".to_owned();
    let (mut callers, mut used) = (0, BTreeSet::new());
    for function in &functions {
        let Some((_, _, operation)) = parts(function) else { continue };
        let Some(generic) = generics.get(&format!("shmem_{operation}")) else { continue };
        let params: Vec<&str> = prototypes[function.as_str()].split(", ").collect();
        let args: Vec<&str> = params.iter().map(|param| param.rsplit([' ', '*']).next().unwrap()).collect();
        let qualify = |param: &&str| match param.split_once('*') {
            Some((_, "status" | "indices")) | None => param.to_string(),
            Some(_) => format!("volatile {param}"),
        };
        let volatile: Vec<String> = params.iter().map(qualify).collect();
        for (tag, params) in [("plain", params.join(", ")), ("shaky", volatile.join(", "))] {
            text += &format!("void {tag}_{function}({params}) {{ {generic}({}); }}\n", args.join(", "));
            callers += 1;
        }
        used.insert(generic.clone());
    }
    text += "#ifdef __cplusplus\n}\n#endif\n";
    let untyped: Vec<_> = generics.difference(&used).collect();
    assert_eq!(untyped, ["shmem_signal_add", "shmem_signal_set", "shmem_sync"]);

    let file = source(&text);
    for dialect in available(&[C11, CXX11]) {
        let assembly = succeed(compiler(dialect).args(["-Og", "-S", "-o-"]).arg(file.path()));
        let (mut caller, mut checked) = (None, 0);
        for word in assembly.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)) {
            if let Some(label) = word.strip_suffix(':') {
                caller = label.strip_prefix("plain_").or(label.strip_prefix("shaky_")).or(caller);
            } else if word.starts_with("shmem_") {
                let callee = if word == "shmem_wait_until" { "shmem_long_wait_until" } else { word };
                let [wanted, got] = [caller.take().unwrap(), callee].map(|name| {
                    parts(name).map(|(prefix, kind, operation)| (prefix, basic(kind), operation))
                });
                assert_eq!(got, wanted, "{dialect:?}");
                checked += 1;
            }
        }
        assert_eq!(checked, callers, "{dialect:?}");
    }
}

#[test]
fn an_unsupported_type_does_not_compile() {
    for (kind, compiles) in [("int", true), ("float", false), ("void", false), ("struct s", false)] {
        for call in
            ["shmem_atomic_inc(x, 0)", "shmem_atomic_inc(SHMEM_CTX_DEFAULT, x, 0)", "shmem_test(x, 0, 0)"]
        {
            let file = source(&format!(
                "#include <shmem.h>\nstruct s {{ int i; }};\nvoid f({kind} *x) {{ {call}; }}\n"
            ));
            for dialect in available(&[C11, CXX11]) {
                let mut command = compiler(dialect);
                command.args(["-w", "-fsyntax-only"]).arg(file.path());
                if compiles {
                    succeed(&mut command)
                } else {
                    fail(&mut command)
                };
            }
        }
    }
}
