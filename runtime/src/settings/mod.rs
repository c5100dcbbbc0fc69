//! The settings, which come from the environment and are read once in a process.

mod parse;
mod table;
mod typed;

use std::fmt::Write;
use std::time::Duration;

use self::parse::SettingValue;
use self::table::names::*;
use self::table::{Setting, SettingKind, SettingScope, TABLE};
pub use self::typed::{OfiSettings, Settings, TransportChoice};
use crate::error::{ErrorKind, Result};

/// What the environment gives for each row of [`TABLE`].
#[derive(Clone, Debug)]
struct Given(Vec<Option<SettingValue>>);

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

impl Given {
    fn read(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let read_row = |row: &Setting| {
            let mut given = row.spellings().filter_map(|name| Some((variable(name)?, name.to_owned())));
            let Some((text, name)) = given.find(|(text, _)| !row.kind.unsets(text)) else { return Ok(None) };
            let refusal =
                || ErrorKind::BadSetting { name, value: text.clone(), valid: row.kind.describe() }.into();
            row.kind.parse(&text).map(Some).ok_or_else(refusal)
        };
        Ok(Self(TABLE.iter().map(read_row).collect::<Result<_>>()?))
    }

    fn value(&self, row: usize) -> Option<SettingValue> {
        self.0[row].clone().or_else(|| TABLE[row].kind.parse(TABLE[row].default?))
    }

    fn is_given(&self, row: usize) -> bool {
        self.0[row].is_some()
    }

    fn number(&self, row: usize) -> Option<u64> {
        match self.value(row)? {
            SettingValue::Number(number) | SettingValue::Bytes(number) => Some(number),
            _ => unreachable!("{} is not a number", TABLE[row].name),
        }
    }

    fn text(&self, row: usize) -> Option<String> {
        self.value(row).map(|value| value.to_string())
    }

    /// Whether `word` is among those given.
    fn lists(&self, row: usize, word: &str) -> bool {
        self.text(row).is_some_and(|list| list.split(',').any(|each| each == word))
    }

    /// The one of `values` that stands where the given word does among the row's.
    fn word<T: Copy>(&self, row: usize, values: &[T]) -> T {
        let SettingKind::Word(words) = TABLE[row].kind else {
            unreachable!("{} is not a word", TABLE[row].name)
        };
        assert_eq!(words.len(), values.len());
        values[words.iter().position(|&word| word == self.shown(row)).expect("parsed, or the default")]
    }

    fn is_on(&self, row: usize) -> bool {
        debug_assert_eq!(TABLE[row].kind, SettingKind::Switch);
        self.text(row).is_some_and(|text| text == "on")
    }

    /// `None` for no limit.
    fn duration(&self, row: usize) -> Option<Duration> {
        match self.value(row)? {
            SettingValue::Time(time) => Some(time).filter(|time| !time.is_zero()),
            _ => unreachable!("{} is not a time", TABLE[row].name),
        }
    }

    fn shown(&self, row: usize) -> String {
        self.text(row).unwrap_or_else(|| "unset".into())
    }

    /// `NAME=value` for each setting that all PEs must agree on.
    fn common(&self) -> Vec<String> {
        let rows = (0..TABLE.len()).filter(|&row| TABLE[row].scope == SettingScope::Job);
        rows.map(|row| format!("{}={}", TABLE[row].name, self.shown(row))).collect()
    }

    /// Every setting with its value and its meaning, for people.
    fn report(&self) -> String {
        let mut text = String::new();
        for (index, row) in TABLE.iter().enumerate() {
            let origin = if self.is_given(index) || row.default.is_none() { "" } else { " (default)" };
            let _ = writeln!(
                text,
                "{} = {}{origin}\n    {} Takes {}.",
                row.name,
                self.shown(index),
                row.help,
                row.kind.describe()
            );
        }
        text
    }
}

/// Whether `entry` of the environment switches `SHMEM_SHARE_STATICS` off. It is for a constructor, and allocates nothing.
pub(crate) fn keeps_statics_private(entry: &[u8]) -> bool {
    let value =
        entry.strip_prefix(TABLE[SHARE_STATICS].name.as_bytes()).and_then(|rest| rest.strip_prefix(b"="));
    value.and_then(|value| parse::switch(str::from_utf8(value).ok()?)) == Some(false)
}

/// A warning for each variable in the environment that looks like a setting and is not one.
pub fn misspellings() -> Vec<String> {
    let mut names: Vec<String> =
        std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect();
    names.sort();
    names.iter().filter_map(|name| misspelling(name)).collect()
}

fn misspelling(name: &str) -> Option<String> {
    let upper = name.to_ascii_uppercase();
    if !upper.starts_with("SHMEM_") || TABLE.iter().flat_map(Setting::spellings).any(|known| known == name) {
        return None;
    }
    let hint = nearest(&upper).map(|row| format!("; the nearest is {}", row.name));
    let hint = hint.as_deref().unwrap_or("; `oshinfo` lists the settings");
    Some(format!("{name} is not a setting, and is ignored{hint}"))
}

/// The setting that `name` is a slip of the hand for, or that it names with a word too few or too many.
fn nearest(name: &str) -> Option<&'static Setting> {
    const LEAST_LIKENESS: f64 = 0.7;
    // The prefixes that many names share would make any two of them look alike.
    let stem = |name: &str| name.trim_start_matches("SHMEM_").trim_start_matches("OFI_").to_owned();
    let likeness = |row: &Setting| strsim::normalized_damerau_levenshtein(&stem(row.name), &stem(name));
    let best = TABLE.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.filter(|row| likeness(row) >= LEAST_LIKENESS)
}

/// The table of settings in the manual, in Markdown.
pub fn manual() -> String {
    let mut text: String =
        "| Variable | Takes | Default | Same on all PEs | Meaning |\n|---|---|---|---|---|\n".into();
    for row in TABLE {
        let old: String = row.spellings().skip(1).map(|old| format!(", `{old}`")).collect();
        let default = row.default.map(|value| format!("`{value}`")).unwrap_or_default();
        let same = if row.scope == SettingScope::Job { "yes" } else { "" };
        let _ = writeln!(
            text,
            "| `{}`{old} | {} | {default} | {same} | {} |",
            row.name,
            row.kind.describe(),
            row.help
        );
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> Result<Given> {
        Given::read(|name| pairs.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned()))
    }

    #[test]
    fn every_default_is_valid() {
        for row in TABLE {
            assert!(row.default.is_none_or(|default| row.kind.parse(default).is_some()), "{}", row.name);
        }
    }

    #[test]
    fn the_old_spelling_loses_and_an_empty_value_unsets() {
        let size = |pairs| read(pairs).unwrap().number(SYMMETRIC_SIZE);
        assert_eq!(size(&[("SMA_SYMMETRIC_SIZE", "1k")]), Some(1024));
        assert_eq!(size(&[("SMA_SYMMETRIC_SIZE", "1k"), ("SHMEM_SYMMETRIC_SIZE", "2k")]), Some(2048));
        assert_eq!(size(&[("SMA_SYMMETRIC_SIZE", "1k"), ("SHMEM_SYMMETRIC_SIZE", " ")]), Some(1024));
        assert!(read(&[("SHMEM_INFO", "")]).unwrap().is_given(INFO));
    }

    #[test]
    fn the_names_of_other_libraries_count_and_lose_to_ours() {
        for &(alias, row) in table::ALIASES {
            let text = |pairs: &[_]| read(pairs).unwrap().text(row);
            let ours = (TABLE[row].name, "2k");
            assert_eq!(text(&[(alias, "1k")]), text(&[(ours.0, "1k")]), "{alias}");
            assert_eq!(text(&[(alias, "1k"), ours]), text(&[ours]), "{alias}");
            assert_eq!(misspelling(alias), None);
        }
        assert!(read(&[("XT_SYMMETRIC_HEAP_SIZE", "big")]).unwrap_err().to_string().starts_with("XT_"));
    }

    #[test]
    fn a_list_of_words_is_taken_as_people_type_it() {
        let avoided = |text| read(&[("SHMEM_OFI_AVOID", text)]).map(|settings| settings.text(OFI_AVOID));
        assert_eq!(avoided("Inject, CQ-data,inject,").unwrap().unwrap(), "cq_data,inject");
        assert!(avoided("inject,order").unwrap_err().to_string().contains("write_order"));
    }

    #[test]
    fn a_bad_word_is_refused_with_the_valid_ones() {
        let message = read(&[("SHMEM_TRANSPORT", "carrier pigeon")]).unwrap_err().to_string();
        for part in ["SHMEM_TRANSPORT", "carrier pigeon", "auto", "shm", "ofi"] {
            assert!(message.contains(part), "{message}");
        }
    }

    #[test]
    fn a_misspelling_names_the_nearest_setting() {
        for typed in ["SHMEM_SYMETRIC_SIZE", "SHMEM_SYMMETRICAL_SIZE", "shmem_symmetric_size"] {
            assert!(misspelling(typed).unwrap().ends_with("SHMEM_SYMMETRIC_SIZE"), "{typed}");
        }
        assert!(misspelling("SHMEM_PROVIDER").unwrap().ends_with("SHMEM_OFI_PROVIDER"));
        for unlike in ["SHMEM_HOME", "SHMEM_DIR", "SHMEM_OFI_FABRIC", "SHMEM_OFI_STX_AUTO", "SHMEM_CFLAGS"] {
            assert!(!misspelling(unlike).unwrap().contains("nearest"), "{unlike}");
        }
        assert_eq!(misspelling("SHMEM_DEBUG"), None);
        assert_eq!(misspelling("PATH"), None);
    }
}
