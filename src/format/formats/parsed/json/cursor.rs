//! A walk through JSON by jiter's tokeniser, with places in the file, our limits, and the digits of every number.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use crate::format::formats::parsed::texts::excerpt;
use crate::format::formats::parsed::{Fault, MAX_ROW_BYTES, Parse, fault};

/// Arrow's readers refuse types that nest much deeper.
const MAX_DEPTH: usize = 48;
const TOO_DEEP: &str = "values nest deeper than the limit of 48 levels; flatten them";
pub(super) const TOO_LONG: &str =
    "this row is longer than the limit of 256 MiB; if it holds the rows, name their key with field=";

pub(super) struct Cursor<'a> {
    pub(super) bytes: &'a [u8],
    /// Where the tokeniser's input starts in `bytes`.
    start: usize,
    tokens: Jiter<'a>,
    depth: usize,
}

/// A value that is neither a string nor holds other values.
pub(super) enum Word<'a> {
    Null,
    /// Python writes this for pandas' missing values, in columns of any type.
    NotANumber,
    Boolean,
    Whole(&'a [u8]),
    Real,
}

#[cold]
fn invalid(bytes: &[u8], start: usize, error: &JiterError) -> Box<Fault> {
    let at = bytes.len().min(start + error.index);
    let message = match &error.error_type {
        JiterErrorType::JsonError(JsonErrorType::RecursionLimitExceeded) => TOO_DEEP.to_owned(),
        JiterErrorType::JsonError(
            JsonErrorType::LoneLeadingSurrogateInHexEscape | JsonErrorType::UnexpectedEndOfHexEscape,
        ) => "an escape is half of a surrogate pair, which UTF-8 cannot hold; repair or remove the row".to_owned(),
        problem => {
            let rest = bytes[at..bytes.len().min(at + 100)].split(|&byte| byte == b'\n').next().unwrap_or_default();
            let found = if rest.trim_ascii().is_empty() { "the end of the line".to_owned() } else { excerpt(rest) };
            format!("this is not valid JSON: {problem}, at {found}; repair the row")
        }
    };
    Box::new(Fault::new(at, message, None))
}

impl<'a> Cursor<'a> {
    pub(super) fn new(bytes: &'a [u8], start: usize) -> Self {
        Self { bytes, start, tokens: Jiter::new(&bytes[start..]).with_allow_inf_nan(), depth: 0 }
    }

    /// Goes to the row that starts at `start`, and reads no further than `end` or the limit of a row.
    pub(super) fn seek(&mut self, start: usize, end: usize) {
        let tape = std::mem::replace(&mut self.tokens, Jiter::new(&[])).into_tape();
        self.tokens =
            Jiter::with_tape(&self.bytes[start..end.min(start + MAX_ROW_BYTES + 1)], tape).with_allow_inf_nan();
        (self.start, self.depth) = (start, 0);
    }

    #[inline]
    pub(super) fn at(&self) -> usize {
        self.start + self.tokens.current_index()
    }

    /// The first byte of the next value.
    #[inline]
    pub(super) fn peek(&mut self) -> Option<u8> {
        self.tokens.peek().ok().map(|_| self.bytes[self.at()])
    }

    #[inline]
    fn take<'s, T>(&'s mut self, token: impl FnOnce(&'s mut Jiter<'a>) -> Result<T, JiterError>) -> Parse<T> {
        token(&mut self.tokens).map_err(|error| invalid(self.bytes, self.start, &error))
    }

    fn descend(&mut self) -> Parse<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH { fault(self.at(), TOO_DEEP) } else { Ok(()) }
    }

    /// Calls `item` at each item of the array that starts here.
    pub(super) fn array(&mut self, mut item: impl FnMut(&mut Self) -> Parse<()>) -> Parse<()> {
        self.descend()?;
        let mut next = self.take(Jiter::known_array)?;
        while next.is_some() {
            item(self)?;
            next = self.take(Jiter::array_step)?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// Calls `member` with each key of the object that starts here, at the key's value.
    pub(super) fn object(&mut self, mut member: impl FnMut(&mut Self, &[u8]) -> Parse<()>) -> Parse<()> {
        self.descend()?;
        let bytes = self.bytes;
        let span = |key: Option<&[u8]>| key.map(|key| (key.as_ptr().addr() - bytes.as_ptr().addr(), key.len()));
        let mut next = self.take(Jiter::next_object_bytes).map(span)?;
        while let Some((start, len)) = next {
            let key = match &bytes[start..start + len] {
                escaped if escaped.contains(&b'\\') => Cow::Owned(Self::new(bytes, start - 1).string()?.into()),
                plain => Cow::Borrowed(plain),
            };
            member(self, &key)?;
            next = self.take(Jiter::next_key_bytes).map(span)?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// The text of the string that starts here.
    #[inline]
    pub(super) fn string(&mut self) -> Parse<&[u8]> {
        self.take(Jiter::next_str).map(str::as_bytes)
    }

    #[inline]
    pub(super) fn word(&mut self) -> Parse<Word<'a>> {
        let (peek, start) = (self.take(Jiter::peek)?, self.at());
        Ok(match peek {
            Peek::Null => self.take(Jiter::known_null).map(|()| Word::Null)?,
            Peek::True | Peek::False => self.take(|tokens| tokens.known_bool(peek)).map(|_| Word::Boolean)?,
            _ => {
                self.take(
                    |tokens| if peek.is_num() { tokens.known_number_bytes(peek).map(drop) } else { tokens.next_skip() },
                )?;
                match &self.bytes[start..self.at()] {
                    b"NaN" => Word::NotANumber,
                    digits if digits.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-')) => Word::Whole(digits),
                    _ => Word::Real,
                }
            }
        })
    }

    /// Checks the next value, moves past it, and gives it as it is written.
    #[inline]
    pub(super) fn skip(&mut self) -> Parse<&'a [u8]> {
        let (peek, start) = (self.take(Jiter::peek)?, self.at());
        match peek {
            Peek::String => self.take(Jiter::known_bytes).map(drop)?,
            _ => self.take(|tokens| tokens.known_skip(peek))?,
        }
        Ok(&self.bytes[start..self.at()])
    }

    /// Like [`skip`](Self::skip), but with the limit on nesting that a typed value has.
    pub(super) fn check(&mut self) -> Parse<()> {
        match self.peek() {
            Some(b'[') => self.array(Self::check),
            Some(b'{') => self.object(|cursor, _| cursor.check()),
            _ => self.skip().map(drop),
        }
    }
}
