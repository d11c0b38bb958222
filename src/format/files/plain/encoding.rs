//! From bytes to UTF-8: by the byte-order mark, else by the stated encoding, else as they are.

use std::io::{self, Write};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

use crate::base::error::{Error, Result};
use crate::format::OpenOptions;

/// Arrow's 32-bit offsets end at 2 GiB.
pub(crate) const MAX_LINE_BYTES: usize = 1 << 30;
pub(crate) const NOT_UTF8: &str =
    "this is not valid UTF-8; name the file's encoding, as in encoding=\"cp1252\", or repair the line";

/// What the options say of the text.
#[derive(Clone, Copy, Debug)]
pub(super) struct Decoding {
    stated: Option<&'static Encoding>,
    keeps_bad_lines: bool,
    /// One JSON document may be a single line of any length.
    is_document: bool,
}

/// Takes the labels of the web, and Python's spellings of them.
fn by_label(label: &str) -> Result<&'static Encoding> {
    let lower = label.to_ascii_lowercase().replace('_', "-");
    let joined = lower.replace('-', "");
    let alias = match &*joined {
        "utf8sig" => "utf-8",
        "utf16le" => "utf-16le",
        "utf16be" => "utf-16be",
        "cp932" => "sjis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "macroman" => "macintosh",
        other => other,
    };
    let found = [&*lower, alias].into_iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| Error::invalid(format!("encoding={label:?} is not known; use a name such as \"cp1251\"")))
}

impl Decoding {
    pub(super) fn new(options: &OpenOptions) -> Result<Self> {
        let stated = options.encoding.as_deref().map(by_label).transpose()?;
        Ok(Self { stated, keeps_bad_lines: options.skips_bad_lines()?, is_document: options.field.is_some() })
    }

    fn default(self) -> &'static Encoding {
        self.stated.unwrap_or(UTF_8)
    }

    pub(super) fn is_utf8(self, bytes: &[u8]) -> bool {
        Encoding::for_bom(bytes).map_or(self.default(), |(marked, _)| marked) == UTF_8
    }

    /// Zero bytes are valid UTF-8, so UTF-16 without a mark would otherwise pass for it.
    pub(super) fn check_first_line(self, text: &[u8]) -> Result<()> {
        let start = &text[..text.len().min(64 << 10)];
        let (line, rest) = start.split_at(memchr::memchr(b'\n', start).unwrap_or(start.len()));
        // In other scripts, the only zero is the other half of the newline.
        match self.stated.is_none() && (line.contains(&0) || matches!(rest, [b'\n', 0] | [b'\n', 0, 1..=u8::MAX, ..])) {
            true => Err(Error::data(
                "line 1 has zero bytes, as binary data, UTF-32 and UTF-16 without a mark do; \
                 save the file as UTF-8, or name its encoding, as in encoding=\"utf-16le\"",
            )),
            false => Ok(()),
        }
    }

    pub(super) fn writer(self, out: &mut dyn Write) -> Transcoder<'_> {
        let decoder = self.default().new_decoder();
        Transcoder { decoding: self, decoder, out, buffer: vec![0; 256 << 10], line: 1, line_bytes: 0 }
    }
}

/// Passes on what is written to it as UTF-8, and stops at the first line that is invalid or too long.
pub(super) struct Transcoder<'a> {
    decoding: Decoding,
    decoder: Decoder,
    out: &'a mut dyn Write,
    buffer: Vec<u8>,
    line: usize,
    line_bytes: usize,
}

impl Transcoder<'_> {
    pub(super) fn decode(&mut self, mut bytes: &[u8], is_last: bool) -> Result<()> {
        loop {
            let (outcome, read, len) =
                self.decoder.decode_to_utf8_without_replacement(bytes, &mut self.buffer, is_last);
            bytes = &bytes[read..];
            self.pass_on(len)?;
            let (line, encoding) = (self.line, self.decoder.encoding());
            match outcome {
                DecoderResult::InputEmpty => return Ok(()),
                DecoderResult::OutputFull => {}
                // A byte that is never UTF-8 marks the line, for the format to skip.
                DecoderResult::Malformed(..) if self.decoding.keeps_bad_lines => self.out.write_all(&[0xff])?,
                DecoderResult::Malformed(..) if encoding == UTF_8 => {
                    return Err(Error::data(format!("line {line}: {NOT_UTF8}")));
                }
                DecoderResult::Malformed(..) => {
                    let name = encoding.name();
                    return Err(Error::data(format!("line {line} is not valid {name}; repair it, or check encoding=")));
                }
            }
        }
    }

    fn pass_on(&mut self, len: usize) -> Result<()> {
        let text = &self.buffer[..len];
        if (self.line, self.line_bytes) == (1, 0) {
            self.decoding.check_first_line(text)?;
            self.decoding.is_document |= text.trim_ascii_start().starts_with(b"[");
        }
        self.line += memchr::memchr_iter(b'\n', text).count();
        self.line_bytes = memchr::memrchr2(b'\n', b'\r', text).map_or(self.line_bytes + len, |end| len - end);
        if self.line_bytes > MAX_LINE_BYTES && !self.decoding.is_document {
            return Err(Error::data(format!("line {} is longer than the limit of 1 GiB; split it", self.line)));
        }
        Ok(self.out.write_all(text)?)
    }
}

impl Write for Transcoder<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.decode(bytes, false).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Where the first byte that is not UTF-8 is.
pub(crate) fn first_invalid(bytes: &[u8]) -> Option<usize> {
    simdutf8::compat::from_utf8(bytes).err().map(|error| error.valid_up_to())
}
