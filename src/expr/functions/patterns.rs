//! Rewrites of regular expressions and their replacements, where DataFusion reads them otherwise than Polars.

use std::sync::LazyLock;

use regex::Regex;

use crate::base::error::{Error, Result};

/// `pattern` as a regular expression. With `literal`, that matches just this text.
pub(super) fn as_regex(pattern: &str, literal: bool) -> String {
    if literal { regex::escape(pattern) } else { pattern.to_owned() }
}

/// `pattern` for `regexp_like`, which turns a plain one into a `LIKE` and there forgets to escape a backslash.
pub(super) fn for_search(pattern: &str) -> String {
    if pattern.contains('\\') { format!("(){pattern}") } else { pattern.to_owned() }
}

/// `value` for `regexp_replace`, in which `$1` is a group unless `literal`, and a backslash is only itself.
pub(super) fn replacement(value: &str, literal: bool) -> String {
    let mut escaped = String::new();
    for character in value.chars() {
        // DataFusion takes a backslash and a digit for a group. One that does not exist is empty, and parts the two.
        if character.is_numeric() && escaped.ends_with('\\') {
            escaped.push_str("${no such group}");
        }
        if character == '$' && literal {
            escaped.push('$');
        }
        escaped.push(character);
    }
    escaped
}

/// The pattern in which only group `index` captures, or none for 0.
///
/// `regexp_match` leaves out the groups that took no part in a match, so the place of one among several is unknown.
pub(super) fn with_one_group(pattern: &str, index: u32) -> Result<String> {
    // A `]` that comes first in a class is a member of it.
    static TOKEN: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(?s)\\.|\[\^?\]?|\(\?P?<[^>=!]+>|\(\??|.").ok());
    let sets_verbose = |rest: &str| rest.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'x');
    if pattern.contains('#') && pattern.split("(?").skip(1).any(sets_verbose) {
        return Err(Error::invalid("a pattern to extract with cannot hold (?x) comments; leave them out"));
    }
    let mut rewritten = String::new();
    let mut groups = 0;
    let mut open_classes = 0_usize;
    for found in TOKEN.iter().flat_map(|token| token.find_iter(pattern)) {
        let mut token = found.as_str();
        if token.starts_with('[') {
            open_classes += 1;
        } else if open_classes > 0 {
            open_classes -= usize::from(token == "]");
        } else if token == "(" || (token.starts_with('(') && token.ends_with('>')) {
            groups += 1;
            token = if groups == index { "(" } else { "(?:" };
        }
        rewritten.push_str(token);
    }
    if index > groups {
        return Err(Error::invalid(format!(
            "the pattern '{pattern}' has no group {index}; put the part to extract in parentheses, \
             or give group_index=0 for the whole match"
        )));
    }
    Ok(rewritten)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_chosen_group_captures() {
        assert_eq!(with_one_group(r"(a)\((?P<name>b)[(](?:c)", 2).unwrap(), r"(?:a)\((b)[(](?:c)");
        assert_eq!(with_one_group("[](](a)", 0).unwrap(), "[](](?:a)");
        assert!(with_one_group("(?:a)", 1).is_err());
    }

    #[test]
    fn a_replacement_keeps_its_backslashes() {
        assert_eq!(replacement(r"\1$2", true), r"\${no such group}1$$2");
        assert_eq!(replacement(r"\a$2", false), r"\a$2");
    }
}
