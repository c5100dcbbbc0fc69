//! The headers declare every name, in every dialect, without a warning.

use std::collections::BTreeSet;

use crate::support::{
    C11, C17, C89, C99, CXX11, CXX17, CXX98, available, compiler, fail, program, source, staged, standard,
    succeed,
};

#[test]
fn every_name_is_declared_in_every_dialect() {
    let mut text = "#include <mpp/shmem.h>\n#include <mpp/shmemx.h>\n#include <mpp/pshmem.h>\n".to_owned();
    text += "#if defined(I) || defined(complex)\n#error complex.h leaks\n#endif\n";
    for name in standard("constant") {
        text += &if name.ends_with("VENDOR_STRING") {
            format!("char copy{name}[] = \"by \" {name};\n")
        } else {
            format!("#if !defined({name}) || {name} < 0\n#error {name}\n#endif\n")
        };
    }
    for name in standard("handle") {
        let kind = if name.contains("CTX") { "shmem_ctx_t" } else { "shmem_team_t" };
        text += &format!("{kind} copy_{name} = {name};\n");
    }
    for name in standard("type") {
        text += &format!("{name} a_{name};\n");
    }
    for name in standard("function") {
        // The twin must have the same type, which also picks among C++ overloads.
        text += &format!("int same_{name}(void) {{ __typeof__(&p{name}) f = {name}; return f != 0; }}\n");
    }
    let file = source(&text);
    for dialect in available(&[C99, C11, C17, CXX11, CXX17]) {
        succeed(compiler(dialect).arg("-fsyntax-only").arg(file.path()));
    }
}

#[test]
fn each_header_stands_alone_under_stricter_warnings() {
    for header in ["shmem.h", "shmemx.h", "pshmem.h"] {
        let file = source(&format!("#include <{header}>\n"));
        for dialect in available(&[C11, CXX11]) {
            let own = if dialect[1] == "-xc" { "-Wstrict-prototypes" } else { "-Wold-style-cast" };
            let stricter =
                [own, "-Wcast-qual", "-Wconversion", "-Wshadow", "-Wundef", "-DSHMEM_WARN_DEPRECATED"];
            succeed(compiler(dialect).args(stricter).arg("-fsyntax-only").arg(file.path()));
        }
    }
}

#[test]
fn old_dialects_draw_no_warning_of_any_header() {
    let headers = ["shmem.h", "shmemx.h", "pshmem.h", "shmem-compat.h"];
    let file = source(&headers.map(|header| format!("#include <{header}>\n")).concat());
    for dialect in available(&[C89, CXX98]) {
        succeed(compiler(dialect).args(["-Wredundant-decls", "-fsyntax-only"]).arg(file.path()));
    }
    // The program's own warnings are as they were.
    let file = source("#include <shmemx.h>\nlong long mine;\n");
    assert!(fail(compiler(C89[0]).arg("-fsyntax-only").arg(file.path())).contains("long-long"));
}

#[test]
fn macros_of_the_program_survive_and_do_no_harm() {
    const KEYWORDS: &str = "bool char class const const_cast default defined double extern float inline int long \
        reinterpret_cast return short signed sizeof static struct template true typedef typename unsigned void volatile";
    let includes = "#include <pshmem.h>\n#include <shmemx.h>\n";
    for dialect in available(&[C11, CXX11]) {
        // Each word of our headers that is neither the language's, the system's nor in our name space.
        let file = source(includes);
        let expanded = succeed(compiler(dialect).arg("-E").arg(file.path()));
        let ours = expanded.split("\n# ").filter_map(|part| part.split_once('\n'));
        let ours = ours.filter(|(origin, _)| origin.contains(staged("include").to_str().unwrap()));
        let lines =
            ours.flat_map(|(_, text)| text.lines()).filter(|line| !line.trim_start().starts_with('#'));
        let words =
            lines.flat_map(|line| line.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
        let functions = standard("function");
        let is_free = |word: &&str| {
            word.starts_with(char::is_alphabetic)
                && !["shmem", "oneside_"].iter().any(|part| word.contains(part))
                && !word.ends_with("_t")
                && !KEYWORDS.split_whitespace().chain(["C"]).any(|keyword| keyword == *word)
                && ![*word, &word[1..]].iter().any(|name| functions.contains(*name))
        };
        let words: BTreeSet<_> = words.filter(is_free).collect();
        assert!(["size", "pe", "value"].iter().all(|word| words.contains(word)), "{words:?}");

        let defines: String = words.iter().map(|word| format!("#define {word} 7\n")).collect();
        let checks: String =
            words.iter().map(|word| format!("#if {word} != 7\n#error {word}\n#endif\n")).collect();
        let call = "void call(long *x) { shmem_p(x, value, pe); shmem_put(x, x, size, pe); }\n";
        let file = source(&format!("#include <stdint.h>\n{defines}{includes}{checks}{call}"));
        succeed(compiler(dialect).arg("-fsyntax-only").arg(file.path()));
    }
}

#[test]
fn idioms_of_c_compile() {
    for dialect in available(&[C11]) {
        succeed(compiler(dialect).args(["-c", "-o", "/dev/null"]).arg(program("idioms.c")));
    }
}

#[test]
fn idioms_of_cxx_compile() {
    for dialect in available(&[CXX11, CXX17]) {
        succeed(compiler(dialect).arg("-fsyntax-only").arg(program("idioms.cpp")));
    }
}

#[test]
fn deprecated_names_warn_only_on_request() {
    for call in ["start_pes(0)", "shmem_long_inc(x, 0)", "shmem_inc(x, 0)"] {
        let file = source(&format!("#include <shmem.h>\nvoid f(long *x) {{ (void)x; {call}; }}\n"));
        for dialect in available(&[C11, CXX11]) {
            let mut command = compiler(dialect);
            succeed(command.arg("-fsyntax-only").arg(file.path()));
            assert!(fail(command.arg("-DSHMEM_WARN_DEPRECATED")).contains("deprecated"));
        }
    }
    let file =
        source("#include <shmem.h>\nvoid f(long *x) { shmem_wait_until(x, 0, 0); shmem_test(x, 0, 0); }\n");
    for dialect in available(&[C11, CXX11]) {
        succeed(compiler(dialect).args(["-DSHMEM_WARN_DEPRECATED", "-fsyntax-only"]).arg(file.path()));
    }
}

#[test]
fn generics_can_be_turned_off() {
    let file =
        source("#include <pshmem.h>\nint shmem_put(int x) { return x; }\n__typeof__(&shmem_set_lock) f;\n");
    for dialect in available(&[C11, CXX11]) {
        succeed(compiler(dialect).args(["-DSHMEM_NO_GENERICS", "-fsyntax-only"]).arg(file.path()));
    }
}
