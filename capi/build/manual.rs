//! Writes section 3 of the manual: the text of `man/pages.txt`, under the prototypes of the table.
//!
//! Every row of the table is on exactly one page, and every name leads to its page.

use std::collections::BTreeMap;

use crate::function::{Family, Function, Language};
use crate::headers;
use crate::types::Type;

/// A page of `man/pages.txt`, which explains the format.
pub struct Page {
    pub name: &'static str,
    summary: &'static str,
    patterns: Vec<&'static str>,
    see: &'static str,
    text: &'static str,
    /// The functions of each of its prototypes.
    prototypes: Vec<Vec<Function>>,
}

pub fn pages(families: &[Family]) -> Vec<Page> {
    let mut pages: Vec<_> =
        include_str!("../man/pages.txt").split("\n== ").skip(1).map(Page::parse).collect();
    for family in families {
        let page =
            pages.iter_mut().find(|page| page.patterns.iter().any(|glob| matches(glob, family.name())));
        let page = page.unwrap_or_else(|| panic!("man/pages.txt has no page for {}", family.name()));
        page.prototypes.extend(family.prototypes());
    }
    pages
}

/// The page of each name that is not itself one.
pub fn links(pages: &[Page]) -> BTreeMap<String, &'static str> {
    let mut links = BTreeMap::new();
    for page in pages {
        for function in page.prototypes.iter().flatten() {
            links.extend(
                [&function.name].into_iter().chain(&function.generic).map(|name| (name.clone(), page.name)),
            );
        }
    }
    links.retain(|name, _| pages.iter().all(|page| page.name != name));
    links
}

/// A `*` at one place in `glob` stands for any text.
fn matches(glob: &str, name: &str) -> bool {
    let around = |(head, tail)| name.strip_prefix(head).is_some_and(|rest: &str| rest.ends_with(tail));
    glob.split_once('*').map_or(glob == name, around)
}

impl Page {
    fn parse(source: &'static str) -> Self {
        let [title, rows, see, text] = source.splitn(4, '\n').collect::<Vec<_>>()[..] else {
            panic!("a page has a title, `rows:`, `see:` and a text: {source}")
        };
        let (name, summary) = title.split_once(": ").expect("a name, then a summary");
        let patterns = rows.strip_prefix("rows: ").expect("the rows").split(' ').collect();
        let see = see.strip_prefix("see: ").expect("other pages");
        Self { name, summary, patterns, see, text, prototypes: Vec::new() }
    }

    pub fn roff(&self) -> String {
        assert!(!self.prototypes.is_empty(), "the page {} has no routine", self.name);
        let see: Vec<_> =
            self.see.split(' ').map(|page| format!(".BR {}", page.replace('(', " ("))).collect();
        let paragraphs: Vec<_> = self.text.trim().split("\n\n").map(markup).collect();
        format!(
            ".TH {} 3 \"\" \"Oneside\" \"Oneside Manual\"\n.nh\n.ad l\n.SH NAME\n{} \\- {}\n.SH SYNOPSIS\n{}{}\
             .SH DESCRIPTION\n{}\n.SH SEE ALSO\n{}\n",
            self.name.to_uppercase(),
            self.name,
            self.summary,
            self.synopsis(Language::C),
            self.synopsis(Language::Fortran),
            paragraphs.join("\n.PP\n"),
            see.join(",\n"),
        )
    }

    /// Each prototype once, and after each run of them the types that they are stamped for.
    fn synopsis(&self, language: Language) -> String {
        let prototypes: Vec<_> = self.prototypes.iter().filter(|all| all[0].language == language).collect();
        let types = |all: &[Function]| -> Vec<_> {
            all.iter().filter_map(|function| Some(function.element?.name)).collect()
        };
        let mut lists: Vec<Vec<&str>> = Vec::new();
        for list in prototypes.iter().map(|all| types(all)) {
            if !lists.contains(&list) {
                lists.push(list);
            }
        }
        let mut text = match language {
            _ if prototypes.is_empty() => String::new(),
            Language::C => ".SS C and C++\n".to_owned(),
            Language::Fortran => ".SS Fortran\n".to_owned(),
        };
        for list in lists {
            for all in prototypes.iter().filter(|all| types(all) == list) {
                text += &format!(".in +4n\n.ti -4n\n{}\n.in\n", line(&all[0]));
            }
            if !list.is_empty() {
                text += &format!(".IP\nwhere \\fIX\\fP is {}.\n", list.join(", "));
            }
            text += ".PP\n";
        }
        text
    }
}

/// The prototype of `function` and its like, with X for the name of the type.
fn line(function: &Function) -> String {
    const ANY: Type = Type { name: "X", c: "TYPE", rust: "", underlying: "", tables: 0 };
    let name = format!("\\fB{}\\fP", function.pattern.replace('#', "\\fP\\fIX\\fP\\fB"));
    if function.language == Language::Fortran {
        let visible = function.params.iter().filter(|param| param.base != "hidden_length");
        let params: Vec<_> = visible.map(|param| param.name.as_str()).collect();
        let head = if function.result.is_void() { "call" } else { "result =" };
        return format!("{head} {name}({})", params.join(", "));
    }
    let element = function.element.map(|element| if element.c == "void" { element } else { &ANY });
    let declaration = headers::declaration(&Function { element, ..function.clone() }, &name);
    let notes = [(function.is_extension, "shmemx.h"), (function.deprecated, "deprecated")];
    let notes: Vec<_> = notes.into_iter().filter(|note| note.0).map(|note| note.1).collect();
    if notes.is_empty() { declaration } else { format!("{declaration} /* {} */", notes.join(", ")) }
}

/// What is between backquotes becomes bold.
fn markup(paragraph: &str) -> String {
    let part = |(index, part): (usize, &str)| {
        if index % 2 == 1 { format!("\\fB{}\\fP", part.replace('-', "\\-")) } else { part.to_owned() }
    };
    paragraph.split('`').enumerate().map(part).collect()
}
