//! Finding a file's encoding, and converting from it.

use std::io::Write;

use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::line_of;
use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;

const AS_IS: u8 = 0;
const STATED: u8 = 1;
const LITTLE_ENDIAN: u8 = 2;
const BIG_ENDIAN: u8 = 3;
pub(super) const GUESSED: u8 = 4;

/// Takes the labels of the web, and Python's spellings of them.
pub(super) fn by_label(label: &str) -> Result<&'static Encoding> {
    let lower = label.to_ascii_lowercase().replace('_', "-");
    let alias = match lower.replace('-', "").as_str() {
        "utf8sig" => "utf-8".to_owned(),
        "utf16le" => "utf-16le".to_owned(),
        "utf16be" => "utf-16be".to_owned(),
        "cp932" => "sjis".to_owned(),
        "cp936" => "gbk".to_owned(),
        "cp949" => "euc-kr".to_owned(),
        "macroman" => "macintosh".to_owned(),
        joined => joined.to_owned(),
    };
    let found = [lower, alias].iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| Error::invalid(format!("encoding={label:?} is not known; use a name such as \"cp1251\"")))
}

pub(super) fn detect(bytes: &[u8], stated: Option<&'static Encoding>) -> Result<u8> {
    if matches!(bytes, [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..]) {
        return Err(Error::data("this file is UTF-32; save it as UTF-8"));
    }
    let marked = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
    let known = marked
        .map_or_else(|| stated.map_or_else(|| by_zeros(bytes), |stated| Ok(Some(stated))), |own| Ok(Some(own)))?;
    match known {
        Some(encoding) if encoding == UTF_16LE => return Ok(LITTLE_ENDIAN),
        Some(encoding) if encoding == UTF_16BE => return Ok(BIG_ENDIAN),
        Some(encoding) if encoding != UTF_8 => return Ok(STATED),
        _ => {}
    }
    let Some(invalid) = first_invalid(bytes)? else { return Ok(AS_IS) };
    let problem = match known {
        Some(_) => "repair the file",
        None => match doubt_about_1252(bytes) {
            Some(doubt) => doubt,
            None => return Ok(GUESSED),
        },
    };
    let line = line_of(bytes, invalid);
    Err(Error::data(format!("line {line} is not valid UTF-8; {problem}, or name its encoding with encoding="))
        .in_row(line as u64 - 1))
}

/// Without a mark, UTF-16 shows in the zero halves of its ASCII characters.
fn by_zeros(bytes: &[u8]) -> Result<Option<&'static Encoding>> {
    let units = bytes[..bytes.len().min(64 << 10)].as_chunks::<2>().0;
    let [even, odd] = [0, 1].map(|half| units.iter().filter(|unit| unit[half] == 0).count());
    // Text in other scripts has few zeros, but those of its newlines all lie on one side.
    let ends_lines = |newline: &[u8; 2]| {
        let newlines = units.as_flattened().iter().filter(|&&byte| byte == b'\n').count();
        2 * units.iter().filter(|&unit| unit == newline).count() > newlines
    };
    match () {
        () if odd > 4 * even && (odd > 1 + units.len() / 4 || ends_lines(b"\n\0")) => Ok(Some(UTF_16LE)),
        () if even > 4 * odd && (even > 1 + units.len() / 4 || ends_lines(b"\0\n")) => Ok(Some(UTF_16BE)),
        () if even + odd > 1 + units.len() / 2 => Err(Error::data("this is binary data, not text; check format=")),
        () => Ok(None),
    }
}

fn first_invalid(bytes: &[u8]) -> Result<Option<usize>> {
    let mut start = 0;
    while start < bytes.len() {
        check_cancelled()?;
        let end = bytes.len().min(start + (4 << 20));
        match simdutf8::compat::from_utf8(&bytes[start..end]) {
            Ok(_) => start = end,
            Err(cut) if cut.error_len().is_none() && end < bytes.len() => start += cut.valid_up_to(),
            Err(error) => return Ok(Some(start + error.valid_up_to())),
        }
    }
    Ok(None)
}

/// Any bytes decode as Windows-1252, so it is only assumed where they look like Western text.
fn doubt_about_1252(bytes: &[u8]) -> Option<&'static str> {
    if 50 * bytes.iter().filter(|&&byte| byte < 9 || (14..27).contains(&byte)).count() > bytes.len().max(100) {
        return Some("it looks like binary data, so check format=");
    }
    let runs = || bytes.split(u8::is_ascii).filter(|run| !run.is_empty());
    let (valid, long) = (runs().filter(|run| str::from_utf8(run).is_ok()).count(), runs().filter(|run| run.len() > 2));
    if 10 * valid > runs().count() {
        return Some("other parts of the file are, so repair it");
    }
    let is_other_script = 2 * long.map(<[u8]>::len).sum::<usize>() > runs().map(<[u8]>::len).sum();
    is_other_script.then_some("it does not look like Windows-1252 either, so save the file as UTF-8")
}

pub(super) fn transcode(
    mut bytes: &[u8],
    verdict: u8,
    stated: Option<&'static Encoding>,
    out: &mut dyn Write,
) -> Result<()> {
    let encoding = match verdict {
        LITTLE_ENDIAN => UTF_16LE,
        BIG_ENDIAN => UTF_16BE,
        _ => stated.unwrap_or(WINDOWS_1252),
    };
    let (mut decoder, mut buffer, mut line) = (encoding.new_decoder_with_bom_removal(), vec![0; 256 << 10], 1);
    loop {
        check_cancelled()?;
        let (outcome, read, written) = decoder.decode_to_utf8_without_replacement(bytes, &mut buffer, true);
        out.write_all(&buffer[..written])?;
        (bytes, line) = (&bytes[read..], line + memchr::memchr_iter(b'\n', &buffer[..written]).count());
        match outcome {
            DecoderResult::InputEmpty => return Ok(()),
            DecoderResult::OutputFull => {}
            DecoderResult::Malformed(..) => {
                let name = encoding.name();
                return Err(Error::data(format!("line {line} is not valid {name}; repair it, or check encoding=")));
            }
        }
    }
}
