//! Values as people type them.

use std::fmt;
use std::time::Duration;

use super::SettingKind;

const BYTE_UNITS: [char; 4] = ['K', 'M', 'G', 'T'];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum SettingValue {
    Bytes(u64),
    Number(u64),
    Time(Duration),
    Text(String),
}

impl fmt::Display for SettingValue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => match (bytes.trailing_zeros() as usize / 10).min(BYTE_UNITS.len()) {
                power @ 1.. if *bytes != 0 => {
                    write!(out, "{}{}", bytes >> (10 * power), BYTE_UNITS[power - 1])
                }
                _ => write!(out, "{bytes}"),
            },
            Self::Number(number) => write!(out, "{number}"),
            Self::Time(time) if time.is_zero() => out.write_str("off"),
            Self::Time(time) => write!(out, "{}s", time.as_secs_f64()),
            Self::Text(text) => out.write_str(text),
        }
    }
}

impl SettingKind {
    pub(super) fn parse(self, text: &str) -> Option<SettingValue> {
        let text = bare(text);
        match self {
            Self::Present => Some(SettingValue::Text("set".into())),
            Self::Switch => switch(text).map(|on| SettingValue::Text(switch_word(on).into())),
            Self::Seed => text.parse().ok().or(switch(text).map(u64::from)).map(SettingValue::Number),
            Self::Bytes => bytes(text).map(SettingValue::Bytes),
            Self::Number(least, most) => {
                text.parse().ok().filter(|number| (least..=most).contains(number)).map(SettingValue::Number)
            }
            Self::Words(words) => some_of(words, text).map(SettingValue::Text),
            Self::Time => time(text).map(SettingValue::Time),
            Self::Word(words) => {
                let text = switch(text).map_or(text, switch_word);
                words
                    .iter()
                    .find(|word| word.eq_ignore_ascii_case(text))
                    .map(|&word| SettingValue::Text(word.into()))
            }
            Self::Text(_) => Some(SettingValue::Text(text.into())),
        }
    }

    /// Whether `text` is as good as no value. An empty one is, except where being set is all that counts.
    pub(super) fn unsets(self, text: &str) -> bool {
        let text = bare(text);
        match self {
            Self::Present => false,
            Self::Seed if text != "0" && switch(text) == Some(false) => true,
            _ => text.is_empty(),
        }
    }

    /// The valid values, in words.
    pub fn describe(self) -> String {
        match self {
            Self::Present => "any value".into(),
            Self::Switch => "on or off".into(),
            Self::Seed => "a whole number, or on or off".into(),
            Self::Bytes => "a number of bytes, with an optional K, M, G or T, such as 512M or 1.5GiB".into(),
            Self::Number(least, most) => format!("a whole number from {least} to {most}"),
            Self::Time => "a time such as 30, 500ms, 1.5s, 2m or 1h, or off".into(),
            Self::Word(words) => format!("one of {}", words.join(", ")),
            Self::Words(words) => format!("any of {}, with commas", words.join(", ")),
            Self::Text(what) => what.into(),
        }
    }
}

/// Quotes survive in files of variables that no shell reads.
fn bare(text: &str) -> &str {
    text.trim().trim_matches(['"', '\'']).trim()
}

/// Allocates nothing.
pub(super) fn switch(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(bare(text)));
    let is_on = is_among(["1", "on", "true", "yes", "y"]);
    (is_on || is_among(["0", "off", "false", "no", "n"])).then_some(is_on)
}

fn switch_word<'a>(on: bool) -> &'a str {
    if on { "on" } else { "off" }
}

/// The longest number at the start of `text`, and what follows it in lower case.
fn split_number(text: &str) -> Option<(f64, String)> {
    let mut ends = (1..=text.len()).rev().filter(|&end| text.is_char_boundary(end));
    let (number, end) = ends.find_map(|end| Some((text[..end].parse::<f64>().ok()?, end)))?;
    (number.is_finite() && number.is_sign_positive())
        .then(|| (number, text[end..].trim_start().to_ascii_lowercase()))
}

/// The standard has whatever follows the suffix ignored, and the product rounded up.
/// The `words` that `text` lists, in their own order and spelling.
fn some_of(words: &[&str], text: &str) -> Option<String> {
    let text = text.to_ascii_lowercase().replace('-', "_");
    let listed: Vec<&str> = text.split([',', ' ']).filter(|word| !word.is_empty()).collect();
    let known: Vec<&str> = words.iter().copied().filter(|word| listed.contains(word)).collect();
    listed.iter().all(|word| known.contains(word)).then(|| known.join(","))
}

fn bytes(text: &str) -> Option<u64> {
    let (number, unit) = split_number(text)?;
    let power = match unit.as_str() {
        "" | "b" | "byte" | "bytes" => 0,
        _ => 1 + BYTE_UNITS.iter().position(|letter| unit.starts_with(letter.to_ascii_lowercase()))?,
    };
    let bytes = (number * (1u64 << (10 * power)) as f64).ceil();
    (bytes < (1u64 << 62) as f64).then_some(bytes as u64)
}

fn time(text: &str) -> Option<Duration> {
    if switch(text) == Some(false) || ["none", "never"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
        return Some(Duration::ZERO);
    }
    let (number, unit) = split_number(text)?;
    let seconds = match unit.as_str() {
        "ms" => 1e-3,
        "" | "s" | "sec" | "second" | "seconds" => 1.0,
        "m" | "min" | "minute" | "minutes" => 60.0,
        "h" | "hour" | "hours" => 3600.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number * seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        let sizes = [
            ("4G", 4 << 30),
            ("4g", 4 << 30),
            ("1.5GiB", 3 << 29),
            (" 64 M ", 64 << 20),
            (".5m", 1 << 19),
            ("20kk", 20 << 10),
            ("1000", 1000),
            ("1e9", 1_000_000_000),
            ("3.1", 4),
            ("512 bytes", 512),
            ("\"2T\"", 2 << 40),
            ("8MB\r", 8 << 20),
            ("0", 0),
        ];
        for (text, size) in sizes {
            assert_eq!(SettingKind::Bytes.parse(text), Some(SettingValue::Bytes(size)), "{text}");
        }
        for text in [
            "G",
            "-1",
            "-0",
            "4X",
            "1,5G",
            "1 000",
            "inf",
            "nan",
            "0x100",
            "1e30",
            "99999999T",
            "four",
            "４G",
        ] {
            assert_eq!(SettingKind::Bytes.parse(text), None, "{text}");
        }
    }

    #[test]
    fn times_have_units() {
        for (text, millis) in [("30", 30_000), ("500ms", 500), ("1.5 S", 1500), ("2m", 120_000), ("Off", 0)] {
            assert_eq!(
                SettingKind::Time.parse(text),
                Some(SettingValue::Time(Duration::from_millis(millis))),
                "{text}"
            );
        }
        assert_eq!(SettingKind::Time.parse("soon"), None);
    }

    #[test]
    fn every_switch_takes_the_usual_words() {
        let three_way = SettingKind::Word(&["auto", "on", "off"]);
        for (words, meaning) in [("1 on TRUE Yes 'y'", "on"), ("0 Off false NO \"n\"", "off")] {
            for (kind, word) in
                words.split(' ').flat_map(|word| [(SettingKind::Switch, word), (three_way, word)])
            {
                assert_eq!(kind.parse(word), Some(SettingValue::Text(meaning.into())), "{word}");
            }
        }
        assert_eq!([SettingKind::Switch.parse("2"), SettingKind::Word(&["rdm"]).parse("on")], [None, None]);
        assert_eq!(SettingKind::Time.parse("No"), Some(SettingValue::Time(Duration::ZERO)));
        assert_eq!(["off", "0", "yes"].map(|text| SettingKind::Seed.unsets(text)), [true, false, false]);
    }

    #[test]
    fn equal_values_are_shown_alike() {
        let shown = |text| SettingKind::Bytes.parse(text).unwrap().to_string();
        assert_eq!([shown("1024m"), shown("1 GiB"), shown("1025"), shown("0")], ["1G", "1G", "1025", "0"]);
    }
}
