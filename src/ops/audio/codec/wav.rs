//! WAV in RIFF, RIFX or RF64. The chunks are found here, and Symphonia decodes the samples.
//!
//! Symphonia's own reader refuses RF64, RIFX, samples of 12 or 20 bits, µ-law with a format chunk of 16 bytes and more
//! than 26 channels. It finds no samples in a file whose writer was stopped before it could state their size.

use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters, AudioDecoder, well_known as codecs};
use symphonia::core::packet::PacketRef;
use symphonia::core::units::{Duration, Timestamp};
use symphonia::default::codecs::PcmDecoder;

use super::sink::Sink;
use super::{Container, Header, ima, mp3, packets, refused};
use crate::base::error::{Error, Result};

const EXTENSIBLE: u64 = 0xfffe;
/// Some writers count the header as data, or forget a byte of padding.
const SLACK: u64 = 8;
const SAMPLES_AT_ONCE: usize = 4096;

fn damaged(why: impl std::fmt::Display) -> Error {
    Container::Wav.damaged(why)
}

#[derive(Clone, Copy)]
struct Fields<'a> {
    bytes: &'a [u8],
    is_big_endian: bool,
}

impl Fields<'_> {
    fn number(&self, at: usize, width: usize) -> Result<u64> {
        let bytes = self.bytes.get(at..at + width).ok_or_else(|| damaged("its header is incomplete"))?;
        let add = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        Ok(if self.is_big_endian { bytes.iter().fold(0, add) } else { bytes.iter().rev().fold(0, add) })
    }
}

/// The chunks of the format and of the samples.
fn chunks(bytes: &[u8]) -> Result<(Fields<'_>, &[u8])> {
    let file = Fields { bytes, is_big_endian: bytes.starts_with(b"RIFX") };
    let is_name =
        |at: usize| bytes.get(at..at + 4).is_some_and(|name| name.iter().all(|byte| (32..127).contains(byte)));
    let (mut at, mut format, mut data, mut long_size) = (12, None, None, None);
    while at + 8 <= bytes.len() && (format.is_none() || data.is_none()) {
        let mut size = file.number(at + 4, 4)?;
        let body = at + 8;
        let left = (bytes.len() - body) as u64;
        match &bytes[at..at + 4] {
            b"ds64" => long_size = Some(file.number(body + 8, 8)?),
            b"fmt " => format = Some(Fields { bytes: &bytes[body..][..size.min(left) as usize], ..file }),
            b"data" => {
                size = long_size.filter(|_| size == u64::from(u32::MAX)).unwrap_or(size);
                // What a writer to a pipe, or one that was stopped, leaves in the field.
                let is_unknown = match size {
                    0 => !(is_name(body) && file.number(body + 4, 4).is_ok_and(|next| next + 8 <= left)),
                    _ => size > left && matches!(size, 0x7fff_0000..=0x8000_0000 | 0xffff_0000..=0xffff_ffff),
                };
                if !is_unknown && size > left + body as u64 + SLACK {
                    return Err(damaged(format!("it states {size} bytes of samples, but has {left}")));
                }
                size = if is_unknown { left } else { size.min(left) };
                data = Some(&bytes[body..][..size as usize]);
            }
            _ => {}
        }
        at = body + size as usize;
        // Not every writer pads a chunk of odd size.
        at += usize::from(size % 2 == 1 && (bytes.get(at) == Some(&0) || !is_name(at)));
    }
    format.zip(data).ok_or_else(|| damaged("it lacks its format or its samples"))
}

/// `None` stands for integers of more than 32 bits.
fn codec(tag: u64, width: usize, is_big_endian: bool) -> Result<Option<AudioCodecId>> {
    let orders = match (tag, width) {
        (1, 1) => [codecs::CODEC_ID_PCM_U8; 2],
        (1, 2) => [codecs::CODEC_ID_PCM_S16LE, codecs::CODEC_ID_PCM_S16BE],
        (1, 3) => [codecs::CODEC_ID_PCM_S24LE, codecs::CODEC_ID_PCM_S24BE],
        (1, 4) => [codecs::CODEC_ID_PCM_S32LE, codecs::CODEC_ID_PCM_S32BE],
        (1, 5..=8) => return Ok(None),
        (3, 4) => [codecs::CODEC_ID_PCM_F32LE, codecs::CODEC_ID_PCM_F32BE],
        (3, 8) => [codecs::CODEC_ID_PCM_F64LE, codecs::CODEC_ID_PCM_F64BE],
        (6, 1) => [codecs::CODEC_ID_PCM_ALAW; 2],
        (7, 1) => [codecs::CODEC_ID_PCM_MULAW; 2],
        (1 | 3 | 6 | 7, _) => return Err(damaged(format!("it states {width} bytes for a sample"))),
        (0x31, _) => return Err(refused("GSM 6.10 in a WAV file")),
        (0x40 | 0x45 | 0x64, _) => return Err(refused("G.721 or G.726 ADPCM in a WAV file")),
        _ => return Err(refused(format!("the codec {tag:#06x} in a WAV file"))),
    };
    Ok(Some(orders[usize::from(is_big_endian)]))
}

/// Fills the empty `out` with interleaved samples. Bits that do not fill their `width` of bytes lie at its top.
fn convert(codec: Option<AudioCodecId>, width: usize, header: &Header, part: Fields, out: &mut Vec<f32>) -> Result<()> {
    match codec {
        // The usual kinds take 17 to 23 µs for a second at 16 kHz this way, and 51 to 58 µs through Symphonia.
        Some(codecs::CODEC_ID_PCM_S16LE) => each(part, out, |bytes| f32::from(i16::from_le_bytes(bytes)) / 32_768.0),
        Some(codecs::CODEC_ID_PCM_S24LE) => {
            each(part, out, |[low, middle, high]| i32::from_le_bytes([0, low, middle, high]) as f32 / 2_f32.powi(31));
        }
        Some(codecs::CODEC_ID_PCM_F32LE) => each(part, out, f32::from_le_bytes),
        Some(codec) => {
            let mut parameters = AudioCodecParameters::new();
            let channels = Channels::Discrete(header.channels as u16);
            parameters.for_codec(codec).with_sample_rate(header.rate).with_channels(channels);
            let mut decoder = PcmDecoder::try_new(&parameters, &Default::default()).map_err(damaged)?;
            let packet = PacketRef::new(0, Timestamp::ZERO, Duration::ZERO, part.bytes);
            decoder.decode_ref(&packet).map_err(damaged)?.copy_to_vec_interleaved(out);
        }
        // Symphonia has no integers of more than 32 bits, which SciPy writes for an array of int64.
        None => {
            for at in (0..part.bytes.len()).step_by(width) {
                out.push((part.number(at, width)? << (64 - 8 * width)) as i64 as f32 / 2_f32.powi(63));
            }
        }
    }
    Ok(())
}

fn each<const N: usize>(part: Fields, out: &mut Vec<f32>, value: impl Fn([u8; N]) -> f32) {
    out.extend(part.bytes.as_chunks().0.iter().copied().map(value));
}

fn read_ima(format: Fields, data: &[u8], sink: Option<&mut Sink>) -> Result<Header> {
    let (channels, block) = (format.number(2, 2)? as usize, format.number(12, 2)? as usize);
    if format.number(14, 2)? != 4 || format.is_big_endian {
        return Err(refused("IMA ADPCM that is big-endian or not of 4 bits"));
    }
    if channels == 0 || block < 4 * channels {
        return Err(damaged(format!("it states {channels} channels in blocks of {block} bytes")));
    }
    let each = ima::samples_in(block, channels);
    let samples = (data.len() / block * each + ima::samples_in(data.len() % block, channels)) as u64;
    let header = Header { format: "wav", rate: format.number(4, 4)? as u32, channels, samples };
    if let Some(sink) = sink {
        let window = sink.begin(&header)?;
        let blocks = (0..window.end).step_by(each).zip(data.chunks(block));
        for (position, block) in blocks.skip(window.start as usize / each) {
            sink.push(position, &ima::decode(block, channels).ok_or_else(|| damaged("a block has no valid step"))?);
        }
    }
    Ok(header)
}

pub(super) fn read(bytes: &[u8], sink: Option<&mut Sink>) -> Result<Header> {
    let (format, data) = chunks(bytes)?;
    let tag = match format.number(0, 2)? {
        EXTENSIBLE => format.number(24, 4)?,
        tag => tag,
    };
    match tag {
        2 => return packets::read(bytes, Container::Wav, sink),
        0x11 => return read_ima(format, data, sink),
        0x55 => return packets::read(&mp3::frames(data), Container::Mp3, sink),
        _ => {}
    }
    let channels = format.number(2, 2)? as usize;
    let block = format.number(12, 2)? as usize;
    let bits = format.number(14, 2)?;
    let least = bits.div_ceil(8) as usize;
    let of_block = block.checked_div(channels).ok_or_else(|| damaged("it has no channels"))?;
    // A sample may lie in a wider slot, but some writers get the size of a block wrong.
    let width = if least > 2 && (least..least * 2).contains(&of_block) { of_block } else { least };
    if width > least && format.number(0, 2)? != EXTENSIBLE {
        return Err(refused(format!(
            "a WAV file of {bits} bits in {width} bytes that does not say where in them they lie"
        )));
    }
    let (codec, frame) = (codec(tag, width, format.is_big_endian)?, width * channels);
    let header =
        Header { format: "wav", rate: format.number(4, 4)? as u32, channels, samples: (data.len() / frame) as u64 };
    if let Some(sink) = sink {
        let window = sink.begin(&header)?;
        let mut values = Vec::new();
        let parts = data[window.start as usize * frame..window.end as usize * frame].chunks(SAMPLES_AT_ONCE * frame);
        for (position, part) in window.step_by(SAMPLES_AT_ONCE).zip(parts) {
            values.clear();
            convert(codec, width, &header, Fields { bytes: part, ..format }, &mut values)?;
            sink.push(position, &values);
        }
    }
    Ok(header)
}
