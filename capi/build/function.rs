//! What a row of the table means: a [`Family`] expands to its [`Function`]s.

use crate::types::{TYPES, Tables, Type};

/// `row!("prototype")` or `row!("prototype" => "call")`. Both may name variables, as in `format!`.
macro_rules! row {
    ($prototype:literal $(=> $body:literal)?) => {
        Family::new(&std::fmt::format(format_args!($prototype)))$(.calls(&std::fmt::format(format_args!($body))))?
    };
}
pub(crate) use row;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    C,
    /// Every argument comes by reference, sizes are default integers, and the symbol ends with an underscore.
    Fortran,
}

/// A C type and a name: a parameter, or a function's result and the function's name.
#[derive(Clone)]
pub struct Declarator {
    pub name: String,
    /// `T` stands for the function's element type.
    pub base: String,
    pub constant: bool,
    pub pointer: bool,
}

impl Declarator {
    fn parse(text: &str) -> Self {
        let (kind, name) = text.trim().rsplit_once(' ').expect("a type, then a name");
        Self {
            name: name.trim_start_matches('*').to_owned(),
            base: kind.trim_start_matches("const ").to_owned(),
            constant: kind.starts_with("const "),
            pointer: name.starts_with('*'),
        }
    }

    pub fn is_void(&self) -> bool {
        self.base == "void" && !self.pointer
    }
}

/// One function of the interface.
#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// The name, with a `#` for the type's.
    pub pattern: String,
    pub language: Language,
    pub result: Declarator,
    pub params: Vec<Declarator>,
    pub variadic: bool,
    pub element: Option<&'static Type>,
    /// The call into `crate::calls`, as the table spells it.
    pub body: String,
    /// Whether this is the `shmem_ctx_` form of another function.
    pub ctx_form: bool,
    /// The C11 generic that selects it.
    pub generic: Option<String>,
    /// If the name is only a macro, the function that it stands for.
    pub alias_of: Option<String>,
    /// Whether it belongs in `shmemx.h`.
    pub is_extension: bool,
    pub deprecated: bool,
    pub noreturn: bool,
    /// Whether C++ gets an overload of the same name for pointers to `volatile`.
    pub takes_volatile: bool,
}

impl Function {
    /// The C type of the result or of a parameter, ready for a name to follow it.
    pub fn c_type(&self, of: &Declarator) -> String {
        let base = match self.element {
            Some(element) if of.base == "T" => element.c,
            _ => &of.base,
        };
        format!("{}{base} {}", if of.constant { "const " } else { "" }, if of.pointer { "*" } else { "" })
    }
}

/// A row of the table.
pub struct Family {
    pattern: Function,
    /// Names with a `#` for the type's name, and the types that each is stamped for.
    names: Vec<(String, Tables)>,
    /// The same for Fortran. Tables of 0 stand for a routine without a type.
    fortran_names: Vec<(String, Tables)>,
    is_in_c: bool,
    has_ctx_form: bool,
    has_generic: bool,
}

impl Family {
    /// A family with this C prototype, in which `T` is the element type and `#` is its name.
    ///
    /// Unless [`Family::calls`] says otherwise, `shmem_x` calls `calls::x(call, ARGS)` and `shmemx_x` calls
    /// `calls::x::x(call, ARGS)`.
    pub fn new(prototype: &str) -> Self {
        let (head, list) = prototype.split_once('(').expect("a parameter list");
        let result = Declarator::parse(head);
        let params: Vec<Declarator> = (list.trim_end_matches(')').split(", "))
            .filter(|param| !matches!(*param, "void" | "..."))
            .map(Declarator::parse)
            .collect();
        let pattern = Function {
            name: result.name.clone(),
            pattern: result.name.clone(),
            language: Language::C,
            is_extension: result.name.starts_with("shmemx_"),
            body: format!("{}(call, ARGS)", result.name.replace("shmem_", "").replace("shmemx_", "x::")),
            result,
            params,
            variadic: list.contains("..."),
            element: None,
            ctx_form: false,
            generic: None,
            alias_of: None,
            deprecated: false,
            noreturn: false,
            takes_volatile: false,
        };
        Self {
            pattern,
            names: Vec::new(),
            fortran_names: Vec::new(),
            is_in_c: true,
            has_ctx_form: false,
            has_generic: true,
        }
    }

    /// The call into `crate::calls`. Parameters go by their names in lower case, and these words are replaced:
    ///
    /// | Word | Becomes |
    /// |---|---|
    /// | `call` | The function's name, as a `Call` |
    /// | `ctx` | The context, or the default one in a form that takes none |
    /// | `ARGS` | The parameters of the prototype as the table has it |
    /// | `T`, `ZERO`, `ONE` | The element type, and these values of it |
    pub fn calls(mut self, body: &str) -> Self {
        self.pattern.body = body.to_owned();
        self
    }

    /// Stamps the prototype for these types, with a generic that is named by leaving the type out.
    pub fn types(self, tables: Tables) -> Self {
        let name = self.pattern.name.clone();
        self.also(&name, tables)
    }

    /// Stamps the prototype under a second name too, as the sized forms need.
    pub fn also(mut self, name: &str, tables: Tables) -> Self {
        self.names.push((name.to_owned(), tables));
        self
    }

    /// Stamps the prototype for Fortran, under this name and for these types.
    pub fn fortran(mut self, name: &str, tables: Tables) -> Self {
        self.fortran_names.push((name.to_owned(), tables));
        self
    }

    /// Fortran has this routine without a type too, under the same name.
    pub fn in_fortran(self) -> Self {
        let name = self.pattern.name.clone();
        self.fortran(&name, 0)
    }

    pub fn only_in_fortran(mut self) -> Self {
        self.is_in_c = false;
        self.in_fortran()
    }

    /// Declares it in `shmemx.h` whatever its name, with no generic.
    pub fn extension(mut self) -> Self {
        self.pattern.is_extension = true;
        self.no_generic()
    }

    /// Makes each of its `shmem_` names in C a macro for the `shmemx_` one.
    pub fn alias_of_extension(self) -> Self {
        self.alias_of("shmemx_@")
    }

    /// Makes each name a macro for this other function. That admits types which the standard lacks and other
    /// libraries accept, without exporting a name in the standard's name space. In `name`, `%` stands for the
    /// basic type behind a typedef, and `@` for the macro's own name after its prefix.
    pub fn alias_of(mut self, name: &str) -> Self {
        self.pattern.alias_of = Some(name.to_owned());
        self
    }

    /// Adds the `shmem_ctx_` form of each function.
    pub fn ctx(mut self) -> Self {
        self.has_ctx_form = true;
        self
    }

    pub fn no_generic(mut self) -> Self {
        self.has_generic = false;
        self
    }

    pub fn deprecated(mut self) -> Self {
        self.pattern.deprecated = true;
        self
    }

    pub fn noreturn(mut self) -> Self {
        self.pattern.noreturn = true;
        self
    }

    /// For routines to which older programs pass pointers to `volatile`, as OpenSHMEM 1.3 had it.
    pub fn takes_volatile(mut self) -> Self {
        self.pattern.takes_volatile = true;
        self
    }

    /// The name in the row's prototype.
    pub fn name(&self) -> &str {
        &self.pattern.name
    }

    /// The functions of each of its names.
    pub fn prototypes(&self) -> Vec<Vec<Function>> {
        let untyped = [(self.pattern.name.clone(), 0)];
        let names = if self.names.is_empty() { &untyped[..usize::from(self.is_in_c)] } else { &self.names };
        let mut all: Vec<_> = names.iter().map(|(name, tables)| self.stamp(name, *tables)).collect();
        if self.has_ctx_form {
            all.extend(
                all.clone().into_iter().map(|functions| functions.into_iter().map(ctx_form).collect()),
            );
        }
        let in_fortran =
            |function| Function { language: Language::Fortran, generic: None, alias_of: None, ..function };
        let fortran = self.fortran_names.iter().map(|(name, tables)| self.stamp(name, *tables));
        all.extend(fortran.map(|functions| functions.into_iter().map(in_fortran).collect()));
        all
    }

    fn stamp(&self, pattern: &str, tables: Tables) -> Vec<Function> {
        let function = |element: Option<&'static Type>| {
            let basic = element.and_then(|element| TYPES.iter().find(|basic| basic.c == element.underlying));
            let [own, basic] = [element, basic].map(|kind| kind.map_or("", |kind| kind.name));
            let name = pattern.replace('#', own);
            let stem = name.trim_start_matches("shmem_");
            let target = |target: &String| target.replace('#', own).replace('%', basic).replace('@', stem);
            let is_generic = self.has_generic && element.is_some_and(|element| element.c != "void");
            Function {
                alias_of: self.pattern.alias_of.as_ref().map(target),
                generic: is_generic.then(|| pattern.replace("#_", "")),
                pattern: pattern.to_owned(),
                name,
                element,
                ..self.pattern.clone()
            }
        };
        match tables {
            0 => vec![function(None)],
            _ => {
                TYPES.iter().filter(|element| element.tables & tables != 0).map(Some).map(function).collect()
            }
        }
    }
}

fn ctx_form(mut function: Function) -> Function {
    for name in [&mut function.name, &mut function.pattern].into_iter().chain(&mut function.alias_of) {
        *name = name.replacen('_', "_ctx_", 1);
    }
    function.params.insert(0, Declarator::parse("shmem_ctx_t ctx"));
    function.ctx_form = true;
    function
}
