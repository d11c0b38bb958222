//! The syntax of JSON. Unlike a general parser, this keeps the digits of every number and builds no tree.

use std::borrow::Cow;

use crate::format::parsed::texts::excerpt;
use crate::format::parsed::{LONGEST_ROW, Parse, fault};

/// Arrow's readers refuse types that nest much deeper.
const DEEPEST: usize = 48;

pub(super) struct Cursor<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) at: usize,
    depth: usize,
}

/// A value that is neither a string nor holds other values.
pub(super) enum Word<'a> {
    Null,
    Boolean(bool),
    Whole(&'a str),
    Real(&'a str),
}

impl<'a> Cursor<'a> {
    pub(super) fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at, depth: 0 }
    }

    /// The next byte that is not white space.
    #[inline]
    pub(super) fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\n' | b'\r' | b'\t') = self.bytes.get(self.at) {
            self.at += 1;
        }
        self.bytes.get(self.at).copied()
    }

    #[inline]
    pub(super) fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[cold]
    pub(super) fn expected<T>(&self, what: &str) -> Parse<T> {
        let rest = &self.bytes[self.at.min(self.bytes.len())..];
        let line = rest[..rest.len().min(100)].split(|&byte| byte == b'\n').next().unwrap_or_default();
        let found = if rest.is_empty() { "the end".to_owned() } else { excerpt(line) };
        let line_start = memchr::memrchr(b'\n', &self.bytes[..self.at.min(self.bytes.len())]).map_or(0, |at| at + 1);
        let byte = self.at - line_start + 1;
        fault(
            self.at,
            format!(
                "this is not valid JSON: expected {what} at byte {byte} of the line, but found {found}; repair or remove the row"
            ),
        )
    }

    /// Runs `read` on one row, which may not pass the limit.
    pub(super) fn row(&mut self, read: impl FnOnce(&mut Self) -> Parse<()>) -> Parse<()> {
        let (all, start) = (self.bytes, self.at);
        self.bytes = &all[..all.len().min(start + LONGEST_ROW)];
        let outcome = read(self);
        let is_cut = self.bytes.len() < all.len() && self.at + 8 >= self.bytes.len();
        self.bytes = all;
        match is_cut {
            true => fault(
                start,
                "this row is longer than the limit of 256 MiB; if it holds the rows, name their key with field=",
            ),
            false => outcome,
        }
    }

    /// Calls `item` at each item of the array that starts here.
    pub(super) fn array(&mut self, item: impl FnMut(&mut Self) -> Parse<()>) -> Parse<()> {
        self.sequence(b']', item)
    }

    /// Calls `member` with each key of the object that starts here, at the key's value.
    pub(super) fn object(&mut self, mut member: impl FnMut(&mut Self, &[u8]) -> Parse<()>) -> Parse<()> {
        self.sequence(b'}', |cursor| {
            let key = cursor.key()?;
            member(cursor, &key)
        })
    }

    fn sequence(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Parse<()>) -> Parse<()> {
        if self.depth == DEEPEST {
            return fault(self.at, format!("values nest deeper than the limit of {DEEPEST} levels; flatten them"));
        }
        (self.at, self.depth) = (self.at + 1, self.depth + 1);
        if !self.eat(close) {
            item(self)?;
            while self.eat(b',') {
                item(self)?;
            }
            if !self.eat(close) {
                return self.expected(&format!("\",\" or \"{}\"", char::from(close)));
            }
        }
        self.depth -= 1;
        Ok(())
    }

    fn key(&mut self) -> Parse<Cow<'a, [u8]>> {
        if self.peek() != Some(b'"') {
            return self.expected("a key in double quotes");
        }
        let (start, end) = (self.at + 1, self.plain_end(self.at + 1));
        let mut key = Cow::Borrowed(&self.bytes[start..end]);
        if self.bytes.get(end) == Some(&b'"') {
            self.at = end + 1;
        } else {
            key = Cow::Owned(Vec::new());
            self.string(|part| key.to_mut().extend_from_slice(part))?;
        }
        if self.eat(b':') { Ok(key) } else { self.expected("\":\"") }
    }

    /// The first quote, backslash or newline from `at` on. A newline there means that the string was cut.
    #[inline]
    fn plain_end(&self, at: usize) -> usize {
        let rest = &self.bytes[at..];
        let near = rest.iter().take(12).position(|byte| matches!(byte, b'"' | b'\\' | b'\n'));
        at + near.or_else(|| memchr::memchr3(b'"', b'\\', b'\n', rest)).unwrap_or(rest.len())
    }

    /// Gives `out` the text of the string that starts here, in parts.
    pub(super) fn string(&mut self, mut out: impl FnMut(&[u8])) -> Parse<()> {
        self.at += 1;
        loop {
            let end = self.plain_end(self.at);
            out(&self.bytes[self.at..end]);
            self.at = end;
            let escaped = match self.bytes[end..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Ok(());
                }
                [b'\\', b'u', ..] => {
                    out(self.unicode_escape()?.encode_utf8(&mut [0; 4]).as_bytes());
                    continue;
                }
                [b'\\', same @ (b'"' | b'\\' | b'/'), ..] => same,
                [b'\\', b'n', ..] => b'\n',
                [b'\\', b't', ..] => b'\t',
                [b'\\', b'r', ..] => b'\r',
                [b'\\', b'b', ..] => 8,
                [b'\\', b'f', ..] => 12,
                [b'\\', ..] => return self.expected("an escape such as \\n or \\\\"),
                _ => return self.expected("a closing quote"),
            };
            out(&[escaped]);
            self.at += 2;
        }
    }

    fn unicode_escape(&mut self) -> Parse<char> {
        let unit = |at: usize| {
            let digits = self.bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
            digits.iter().try_fold(0, |value, &digit| Some(16 * value + char::from(digit).to_digit(16)? as u16))
        };
        let Some(first) = unit(self.at) else { return self.expected("four hexadecimal digits") };
        let second = std::iter::once_with(|| unit(self.at + 6)).flatten();
        let Some(Ok(decoded)) = char::decode_utf16(std::iter::once(first).chain(second)).next() else {
            return fault(
                self.at,
                format!("\\u{first:04x} is a lone surrogate, which UTF-8 cannot hold; repair or remove the row"),
            );
        };
        self.at += 6 * decoded.len_utf16();
        Ok(decoded)
    }

    pub(super) fn word(&mut self) -> Parse<Word<'a>> {
        let rest = &self.bytes[self.at..];
        let len =
            rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.')).count();
        let word = match str::from_utf8(&rest[..len]).unwrap_or_default() {
            "null" => Word::Null,
            "true" => Word::Boolean(true),
            "false" => Word::Boolean(false),
            // Python writes these.
            real @ ("NaN" | "Infinity" | "-Infinity") => Word::Real(real),
            text => match is_whole(text.as_bytes()) {
                Some(true) => Word::Whole(text),
                Some(false) => Word::Real(text),
                None => return self.expected("a value"),
            },
        };
        self.at += len;
        Ok(word)
    }

    /// Checks the next value and moves past it.
    pub(super) fn skip(&mut self) -> Parse<()> {
        match self.peek() {
            Some(b'"') => self.string(|_| ()),
            Some(b'[') => self.array(Self::skip),
            Some(b'{') => self.object(|cursor, _| cursor.skip()),
            _ => self.word().map(drop),
        }
    }
}

/// `None` if `text` is not a number.
fn is_whole(text: &[u8]) -> Option<bool> {
    fn after_digits(text: &[u8]) -> Option<&[u8]> {
        let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then(|| &text[count..])
    }
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let after_whole = unsigned.strip_prefix(b"0").or_else(|| after_digits(unsigned))?;
    let rest = match after_whole.strip_prefix(b".").map_or(Some(after_whole), after_digits)? {
        [b'e' | b'E', b'+' | b'-', power @ ..] | [b'e' | b'E', power @ ..] => after_digits(power)?,
        other => other,
    };
    rest.is_empty().then_some(after_whole.is_empty())
}
