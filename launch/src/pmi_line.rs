//! The syntax of PMI-1, for both ends: one line of `name=value` words for each request and reply.

/// The longest line, with its newline, that every PMI-1 implementation reads.
pub(crate) const MAX_LINE: usize = 1023;

/// The key under which a launcher says which node each rank is on.
pub(crate) const PROCESS_MAPPING: &str = "PMI_process_mapping";

/// The value of the word `name=value` in `line`.
pub(crate) fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}
