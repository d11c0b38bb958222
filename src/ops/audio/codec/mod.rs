//! Audio files: the format is told from the content, and each decoder fills a [`Sink`].

mod ima;
mod mp3;
mod ogg;
mod opus;
mod packets;
mod sink;
mod tags;
mod wav;

pub(super) use sink::Wanted;

use super::clip::Clip;
use crate::base::error::{Error, Result, catching};
use sink::Sink;

/// Ultrasonic recorders stay below this rate, so a header that states more is damaged.
const MAX_RATE: u32 = 10_000_000;
const READABLE: &str = "WAV, AIFF, FLAC, MP3, Ogg Vorbis and Opus";

/// Formats that are known but not read, each with where its mark lies.
const REFUSED: [(usize, &[u8], &str); 16] = [
    (4, b"ftyp", "an MP4 or M4A file, which holds AAC or ALAC"),
    (0, b"\xff\xf1", "AAC"),
    (0, b"\xff\xf9", "AAC"),
    (0, b"\xff\xfc", "MP2"),
    (0, b"\xff\xfd", "MP2"),
    (0, b"\x1a\x45\xdf\xa3", "a WebM or Matroska file"),
    (0, b"\x30\x26\xb2\x75", "WMA"),
    (0, b"#!AMR", "AMR"),
    (0, b"NIST_1A", "a NIST SPHERE file"),
    (0, b"caff", "a CAF file"),
    (0, b".snd", "a Sun AU file"),
    (0, b"riff", "a Wave64 file"),
    (0, b"wvpk", "WavPack"),
    (0, b"MAC ", "Monkey's Audio"),
    (8, b"AVI ", "an AVI file"),
    (0, b"\x0b\x77", "AC-3"),
];

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) format: &'static str,
    pub(super) rate: u32,
    pub(super) channels: usize,
    /// The number of samples in each channel.
    pub(super) samples: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Wav,
    Aiff,
    Flac,
    Ogg,
    Opus,
    Mp3,
}

impl Container {
    fn name(self) -> &'static str {
        ["WAV", "AIFF", "FLAC", "Ogg", "Opus", "MP3"][self as usize]
    }

    fn damaged(self, why: impl std::fmt::Display) -> Error {
        Error::data(format!("this {} file is damaged or cut short ({why}); restore it, or leave it out", self.name()))
    }
}

fn refused(what: impl std::fmt::Display) -> Error {
    Error::data(format!("this is {what}, and only {READABLE} are read; convert it, as with ffmpeg -i FILE out.flac"))
}

pub(super) fn check_rate(rate: u32) -> Result<()> {
    match rate {
        1..=MAX_RATE => Ok(()),
        _ => Err(Error::data(format!("{rate} is no sample rate; restore this clip, or leave it out"))),
    }
}

/// The container, and the bytes from its start.
fn recognise(file: &[u8]) -> Result<(Container, &[u8])> {
    let bytes = tags::after_leading(file);
    let has = |at: usize, mark: &[u8]| bytes.get(at..).is_some_and(|rest| rest.starts_with(mark));
    if let Some((.., what)) = REFUSED.iter().find(|(at, mark, _)| has(*at, mark)) {
        return Err(refused(what));
    }
    let first_data = bytes.iter().position(|&byte| byte != 0).unwrap_or(0);
    let container = match bytes.first_chunk() {
        _ if file.is_empty() => return Err(Error::data("this audio file is empty; restore it, or leave it out")),
        Some(b"RIFF" | b"RIFX" | b"RF64" | b"BW64") if has(8, b"WAVE") || bytes.len() < 12 => Container::Wav,
        Some(b"FORM") if has(8, b"AIF") => Container::Aiff,
        Some(b"fLaC") => Container::Flac,
        Some(b"OggS") if has(28, b"OpusHead") => Container::Opus,
        Some(b"OggS") => Container::Ogg,
        _ if bytes.len() < file.len() || mp3::is_near_start(&bytes[first_data..]) => Container::Mp3,
        _ => {
            let start = crate::ops::files::quote_start(bytes);
            return Err(Error::data(format!("this is none of {READABLE}: {start}; check the file")));
        }
    };
    Ok((container, bytes))
}

pub(super) fn is_audio(file: &[u8]) -> bool {
    recognise(file).is_ok()
}

/// Without a sink, it reads no more than the header needs.
fn read(file: &[u8], sink: Option<&mut Sink>) -> Result<Header> {
    let (container, bytes) = recognise(file)?;
    let read = || match container {
        Container::Wav => wav::read(bytes, sink),
        Container::Aiff => packets::read(bytes, container, sink),
        Container::Flac => packets::read(tags::before_trailing(bytes), container, sink),
        Container::Mp3 => packets::read(&mp3::frames(tags::before_trailing(bytes)), container, sink),
        Container::Ogg | Container::Opus => match ogg::check_pages(bytes) {
            Err(why) => Err(container.damaged(why)),
            Ok(()) if container == Container::Opus => opus::read(bytes, sink),
            Ok(()) => packets::read(bytes, container, sink),
        },
    };
    catching(|_| container.damaged("the decoder cannot make sense of it"), read)
}

pub(super) fn header(file: &[u8]) -> Result<Header> {
    read(file, None).and_then(|header| check_rate(header.rate).map(|()| header))
}

pub(super) fn decode<'a>(file: &[u8], wanted: Wanted) -> Result<Clip<'a>> {
    let mut sink = Sink::new(wanted);
    let header = read(file, Some(&mut sink))?;
    sink.finish(&header)?.ok_or_else(|| {
        let format = header.format;
        Error::data(format!("this {format} file has fewer samples than it states; restore it, or leave it out"))
    })
}
