//! The file of races that are meant. Users store it, so its format only ever grows: see `docs/races.md`.

use std::io::Read;
use std::path::Path;

use oneside_runtime::{Error, Result};

const LARGEST: u64 = 1 << 20;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Suppressions(Vec<String>);

impl Suppressions {
    pub fn read(path: &Path) -> Result<Self> {
        let refuse = |why: String, way_out: &str| {
            Error::bad_argument("SHMEM_RACES_SUPPRESS", format!("{}, {why}", path.display()), way_out)
        };
        let mut bytes = Vec::new();
        std::fs::File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes)).map_err(
            |why| refuse(format!("which cannot be read: {why}"), "name a file that PE 0 can read"),
        )?;
        if bytes.len() as u64 > LARGEST {
            return Err(refuse("which is larger than 1 MiB".into(), "name a file of suppressions"));
        }
        Self::parse(&decode(&bytes)).map_err(|(number, line)| {
            refuse(
                format!("whose line {number} is {line:?}"),
                "write race: and then a variable, a function, a file or file:line",
            )
        })
    }

    /// The error is the first line that is none of ours, with its number.
    fn parse(text: &str) -> std::result::Result<Self, (usize, String)> {
        let mut patterns = Vec::new();
        for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
            let line = line.trim_start_matches('\u{feff}').trim();
            let comment =
                line.match_indices('#').find(|&(at, _)| at == 0 || line[..at].ends_with(char::is_whitespace));
            let rule = comment.map_or(line, |(at, _)| &line[..at]);
            match rule.split_once(':').map(|(kind, pattern)| (kind.trim(), pattern.trim())) {
                Some((kind, pattern)) if kind.eq_ignore_ascii_case("race") && !pattern.is_empty() => {
                    patterns.push(pattern.trim_start_matches("./").to_owned());
                }
                _ if rule.is_empty() => {}
                _ => return Err((number, line.chars().take(80).collect())),
            }
        }
        Ok(Self(patterns))
    }

    /// Whether a pattern matches one of `names`, or its end from a `/` or a `::` on.
    pub fn cover(&self, names: &[&str]) -> bool {
        let mut ends = names.iter().flat_map(|&name| {
            let starts =
                name.match_indices(['/', ':']).filter(|&(at, mark)| mark == "/" || name[..at].ends_with(':'));
            starts.map(|(at, _)| &name[at + 1..]).chain([name])
        });
        ends.any(|end| self.0.iter().any(|pattern| matches(pattern, end)))
    }
}

/// Some editors on Windows save UTF-16.
fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

/// Whether all of `text` is `pattern`, in which `*` stands for anything.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |text, part| Some(text.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = Suppressions::parse("race:hits\nrace:a.c:12\n").unwrap();
        let typed = "\u{feff}# meant\r\n\r\n  Race : hits  # a statistic\r\nrace:\t./a.c:12";
        let wide: Vec<u8> = typed.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [typed.as_bytes(), &wide] {
            assert_eq!(Suppressions::parse(&decode(bytes)).unwrap(), clean);
        }
        assert_eq!(Suppressions::parse("race:x\n\na.c:12"), Err((3, "a.c:12".into())));
        assert_eq!(Suppressions::parse("race: # all"), Err((1, "race: # all".into())));
    }

    #[test]
    fn a_pattern_matches_whole_names() {
        let names = ["/src/solver.c:120", "/src/solver.c", "grid::exchange", "halo_left"];
        let covers = |pattern| Suppressions::parse(&format!("race:{pattern}")).unwrap().cover(&names);
        for pattern in ["solver.c:120", "src/solver.c", "/src/*", "exchange", "halo_*", "*o_l*t", "*"] {
            assert!(covers(pattern), "{pattern}");
        }
        for pattern in ["solver.c:12", "olver.c", "120", "halo", "halo_left*t", "*right*"] {
            assert!(!covers(pattern), "{pattern}");
        }
    }
}
