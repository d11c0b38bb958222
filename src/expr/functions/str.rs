//! Functions of text. Positions count characters, and patterns are those of the `regex` crate.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;
use datafusion::functions::expr_fn as sql;
use datafusion::functions_nested::expr_fn::{array_element, make_array};
use datafusion::functions_nested::string::string_to_array_udf;
use datafusion::logical_expr::{Expr, cast, lit, try_cast};

use super::deferred::type_of;
use super::kernels::{choose, unless_null};
use super::parameters::text_literal;
use super::patterns::{as_regex, for_search, replacement, with_one_group};
use crate::base::error::Result;

const PREFIX: &str = "str_";

/// Unicode's white space. DataFusion would strip only the space.
const WHITESPACE: &str = "\t\n\u{b}\u{c}\r \u{85}\u{a0}\u{1680}\u{2028}\u{2029}\u{202f}\u{205f}\u{3000}\
    \u{2000}\u{2001}\u{2002}\u{2003}\u{2004}\u{2005}\u{2006}\u{2007}\u{2008}\u{2009}\u{200a}";

deferred!(
    /// The number of code points.
    pub fn len_chars(text: Expr) -> Result<Expr> {
        Ok(cast(sql::character_length(text), DataType::Int64))
    }

    /// The number of bytes in UTF-8.
    pub fn len_bytes(text: Expr) -> Result<Expr> {
        Ok(cast(sql::octet_length(text), DataType::Int64))
    }

    /// The text in lower case.
    pub fn to_lowercase(text: Expr) -> Result<Expr> {
        Ok(sql::lower(text))
    }

    /// The text in upper case.
    pub fn to_uppercase(text: Expr) -> Result<Expr> {
        Ok(sql::upper(text))
    }

    /// Whether a regular expression matches anywhere, or with `literal`, whether the text occurs.
    pub fn contains(text: Expr, pattern: Expr, literal: bool) -> Result<Expr> {
        Ok(match text_literal(&pattern) {
            _ if literal => sql::contains(text, pattern),
            Some(constant) => sql::regexp_like(text, lit(for_search(constant)), None),
            None => sql::regexp_like(text, pattern, None),
        })
    }

    /// Whether any of these texts occurs. They are not regular expressions.
    pub fn contains_any(text: Expr, patterns: Vec<&str>) -> Result<Expr> {
        let choices: Vec<_> = patterns.into_iter().map(regex::escape).collect();
        Ok(if choices.is_empty() {
            unless_null(text, lit(false))
        } else {
            contains(text, lit(choices.join("|")), false)
        })
    }

    /// Whether the text starts so.
    pub fn starts_with(text: Expr, prefix: Expr) -> Result<Expr> {
        Ok(sql::starts_with(text, prefix))
    }

    /// Whether the text ends so.
    pub fn ends_with(text: Expr, suffix: Expr) -> Result<Expr> {
        Ok(sql::ends_with(text, suffix))
    }

    /// The number of matches that do not overlap.
    pub fn count_matches(text: Expr, pattern: &str, literal: bool) -> Result<Expr> {
        Ok(sql::regexp_count(text, lit(as_regex(pattern, literal)), None, None))
    }

    /// A group of the first match, or null. Group 0 is the whole match.
    pub fn extract(text: Expr, pattern: &str, group_index: u32) -> Result<Expr> {
        Ok(array_element(sql::regexp_match(text, lit(with_one_group(pattern, group_index)?), None), lit(1_i64)))
    }

    /// Replaces the first match. Unless `literal`, `$1` and `${name}` in `value` are groups, and `$$` is `$`.
    pub fn replace(text: Expr, pattern: &str, value: &str, literal: bool) -> Result<Expr> {
        Ok(sql::regexp_replace(text, lit(as_regex(pattern, literal)), lit(replacement(value, literal)), None))
    }

    /// Replaces every match, as [`replace`] does the first.
    pub fn replace_all(text: Expr, pattern: &str, value: &str, literal: bool) -> Result<Expr> {
        Ok(sql::regexp_replace(text, lit(as_regex(pattern, literal)), lit(replacement(value, literal)), Some(lit("g"))))
    }

    /// Removes any of these characters, or else white space, from both ends.
    pub fn strip_chars(text: Expr, characters: Option<&str>) -> Result<Expr> {
        Ok(sql::btrim(vec![text, lit(characters.unwrap_or(WHITESPACE))]))
    }

    /// Removes any of these characters, or else white space, from the start.
    pub fn strip_chars_start(text: Expr, characters: Option<&str>) -> Result<Expr> {
        Ok(sql::ltrim(vec![text, lit(characters.unwrap_or(WHITESPACE))]))
    }

    /// Removes any of these characters, or else white space, from the end.
    pub fn strip_chars_end(text: Expr, characters: Option<&str>) -> Result<Expr> {
        Ok(sql::rtrim(vec![text, lit(characters.unwrap_or(WHITESPACE))]))
    }

    /// Removes this text from the start, if it is there.
    pub fn strip_prefix(text: Expr, prefix: &str) -> Result<Expr> {
        Ok(replace(text, &format!("^{}", regex::escape(prefix)), "", false))
    }

    /// Removes this text from the end, if it is there.
    pub fn strip_suffix(text: Expr, suffix: &str) -> Result<Expr> {
        Ok(replace(text, &format!("{}$", regex::escape(suffix)), "", false))
    }

    /// `length` characters, or else the rest, from `offset`, which counts from the end if it is negative.
    pub fn slice(text: Expr, offset: i32, length: Option<u32>) -> Result<Expr> {
        let from_one = lit(i64::from(offset) + 1);
        let first = if offset >= 0 { from_one } else { len_chars(text.clone()) + from_one };
        Ok(match length {
            Some(length) => sql::substring(text, first, lit(i64::from(length))),
            None => sql::substr(text, first),
        })
    }

    /// The first `n` characters, or all but the last `-n`.
    pub fn head(text: Expr, n: i32) -> Result<Expr> {
        Ok(sql::left(text, lit(i64::from(n))))
    }

    /// The last `n` characters, or all but the first `-n`.
    pub fn tail(text: Expr, n: i32) -> Result<Expr> {
        Ok(sql::right(text, lit(i64::from(n))))
    }

    /// Fills a shorter text up to `length` characters, at the start.
    pub fn pad_start(text: Expr, length: u32, fill_char: char) -> Result<Expr> {
        Ok(sql::lpad(padding(text, length, fill_char)))
    }

    /// Fills a shorter text up to `length` characters, at the end.
    pub fn pad_end(text: Expr, length: u32, fill_char: char) -> Result<Expr> {
        Ok(sql::rpad(padding(text, length, fill_char)))
    }

    /// The list of the parts between the occurrences of `by`, which is not a pattern. "" splits into characters.
    pub fn split(text: Expr, by: &str) -> Result<Expr> {
        if by.is_empty() {
            return Ok(string_to_array_udf().call(vec![text, lit(ScalarValue::Utf8(None))]));
        }
        let parts = string_to_array_udf().call(vec![text.clone(), lit(by)]);
        // DataFusion finds no part in an empty text.
        let one_empty_part = cast(make_array(vec![lit("")]), type_of(&parts));
        Ok(choose(text.eq(lit("")), one_empty_part, Some(parts)))
    }

    /// The decimal number as int64. Other text is an error if `strict`, and else null.
    pub fn to_integer(text: Expr, strict: bool) -> Result<Expr> {
        Ok(if strict { cast(text, DataType::Int64) } else { try_cast(text, DataType::Int64) })
    }

    /// The date, written in this `strftime` format. Other text is an error.
    pub fn to_date(text: Expr, format: &str) -> Result<Expr> {
        Ok(sql::to_date(parsing(text, format)))
    }

    /// The timestamp in microseconds, written in this `strftime` format. With `%z` or a final `%Z` it is in UTC.
    pub fn to_datetime(text: Expr, format: &str) -> Result<Expr> {
        let zone = has_zone(format).then(|| "UTC".into());
        Ok(cast(sql::to_timestamp_micros(parsing(text, format)), DataType::Timestamp(TimeUnit::Microsecond, zone)))
    }
);

/// The arguments of `lpad` and `rpad`, which would cut a text that is longer than `length`.
fn padding(text: Expr, length: u32, fill_char: char) -> Vec<Expr> {
    let length = sql::greatest(vec![len_chars(text.clone()), lit(i64::from(length))]);
    vec![text, length, lit(fill_char.to_string())]
}

/// The arguments of the functions that parse dates and times, which do not read dictionaries.
fn parsing(text: Expr, format: &str) -> Vec<Expr> {
    vec![cast(text, DataType::Utf8), lit(format)]
}

/// Whether a `strftime` format reads a time zone.
fn has_zone(format: &str) -> bool {
    let format = format.replace("%%", "");
    let is_zone = |field: &str| field.starts_with('+') || field.trim_start_matches([':', '#']).starts_with('z');
    format.ends_with("%Z") || format.split('%').skip(1).any(is_zone)
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::super::testing::{shown, x};
    use super::*;

    fn texts() -> StringArray {
        StringArray::from(vec![Some("naïve"), Some("a"), Some(""), None])
    }

    #[test]
    fn positions_count_characters() {
        assert_eq!(shown(slice(x(), 2, Some(2)), texts()), ["ïv", "", "", "null"]);
        assert_eq!(shown(slice(x(), -3, None), texts()), ["ïve", "a", "", "null"]);
        assert_eq!(shown(pad_start(x(), 3, '·'), texts()), ["naïve", "··a", "···", "null"]);
    }

    #[test]
    fn an_empty_text_has_one_part() {
        assert_eq!(shown(super::super::list::len(split(x(), "a")), texts()), ["2", "2", "1", "null"]);
    }

    #[test]
    fn white_space_is_that_of_unicode() {
        let mut listed: Vec<_> = WHITESPACE.chars().collect();
        listed.sort_unstable();
        assert_eq!(listed, ('\0'..=char::MAX).filter(|character| character.is_whitespace()).collect::<Vec<_>>());
    }

    #[test]
    fn only_a_field_of_a_format_is_a_zone() {
        assert!(["%H %z", "%:z %H", "%+", "%H %Z"].into_iter().all(has_zone));
        assert!(!["%H z", "%%z", "%Z %H"].into_iter().any(has_zone));
    }
}
