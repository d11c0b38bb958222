//! Numbers as people write them.

use std::borrow::Cow;

use crate::format::formats::parsed::texts::small_integer;

#[derive(Clone, Copy)]
pub(super) enum Number {
    Whole(i128),
    Real,
}

/// The cell as Rust writes numbers, if it is a number with this decimal mark.
///
/// A leading zero or plus sign marks a code or a phone number, which a number would not give back.
pub(super) fn normalise(cell: &[u8], decimal: u8) -> Option<Cow<'_, str>> {
    let text = str::from_utf8(cell).ok()?;
    let unsigned = text.strip_prefix(['-', '\u{2212}']).unwrap_or(text);
    let is_group_mark = |mark: char| matches!(mark, '.' | ',' | '\u{a0}' | '\u{202f}') && mark != char::from(decimal);
    let whole_len =
        unsigned.find(|mark: char| !mark.is_ascii_digit() && !is_group_mark(mark)).unwrap_or(unsigned.len());
    let (whole, rest) = unsigned.split_at(whole_len);
    let is_grouped = !whole.bytes().all(|byte| byte.is_ascii_digit());
    if is_grouped {
        let mut groups = whole.split(is_group_mark).map(str::len);
        if !(matches!(groups.next(), Some(1..=3)) && groups.all(|len| len == 3)) {
            return None;
        }
    }
    let fraction = rest.strip_prefix(char::from(decimal));
    let exponent = fraction.map_or(rest, |digits| digits.trim_start_matches(|mark: char| mark.is_ascii_digit()));
    let is_exponent = |text: &str| text.strip_prefix(['e', 'E']).is_some_and(|power| power.parse::<i16>().is_ok());
    let has_digits = !whole.is_empty() || fraction.is_some_and(|digits| digits.len() > exponent.len());
    if !has_digits || (whole.len() > 1 && whole.starts_with('0')) || !(exponent.is_empty() || is_exponent(exponent)) {
        return ["nan", "inf", "infinity"]
            .iter()
            .any(|word| unsigned.eq_ignore_ascii_case(word))
            .then_some(text.into());
    }
    if !is_grouped && (decimal == b'.' || fraction.is_none()) && text.len() <= unsigned.len() + 1 {
        return Some(text.into());
    }
    let sign = if unsigned.len() < text.len() { "-" } else { "" };
    Some(format!("{sign}{}{}", whole.replace(is_group_mark, ""), rest.replace(',', ".")).into())
}

pub(super) fn parse(cell: &[u8], decimal: u8) -> Option<Number> {
    if let Some(whole) = small_integer(cell) {
        return Some(Number::Whole(whole.into()));
    }
    let text = normalise(cell, decimal)?;
    if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
        return text.parse().ok().map(Number::Whole);
    }
    // A hash such as 123e4567 is no number.
    let is_word = !text.ends_with(|last: char| last.is_ascii_digit());
    text.parse().ok().filter(|real: &f64| real.is_finite() || is_word).map(|_| Number::Real)
}

/// Whether the cell is a finite number with a decimal point, as programs write them.
#[inline]
pub(super) fn is_plain_decimal(cell: &[u8]) -> bool {
    let unsigned = cell.strip_prefix(b"-").unwrap_or(cell);
    let point = unsigned.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(0);
    let (blocks, rest) = unsigned.get(point + 1..).unwrap_or_default().as_chunks();
    // A byte is a digit if neither adding 0x46 nor taking 0x30 away sets its highest bit.
    let are_digits = |block: u64| {
        (block.wrapping_add(0x4646_4646_4646_4646) | block.wrapping_sub(0x3030_3030_3030_3030)) & 0x8080_8080_8080_8080
            == 0
    };
    matches!(unsigned, [b'0', b'.', _, ..] | [b'1'..=b'9', ..])
        && (1..300).contains(&point)
        && unsigned[point] == b'.'
        && blocks.iter().all(|&block| are_digits(u64::from_le_bytes(block)))
        && rest.iter().all(u8::is_ascii_digit)
}
