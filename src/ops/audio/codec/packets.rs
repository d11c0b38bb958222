//! FLAC, Vorbis, MP3, AIFF and Microsoft's ADPCM, through Symphonia.
//!
//! Its readers pass over what is damaged, so the packets are counted against what the file states.

use std::io::Cursor;

use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoderOptions};
use symphonia::core::errors::Error as Failure;
use symphonia::core::formats::{FormatOptions, FormatReader, SeekMode, SeekTo, Track, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;
use symphonia::core::units::{Duration, Timestamp};
use symphonia::default::formats::{AiffReader, FlacReader, MpaReader, OggReader, WavReader};

use super::sink::Sink;
use super::{Container, Header, refused};
use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;

/// A packet of MP3 or Vorbis depends on those before it, but on no more than this many samples of them.
const RUN_UP: i64 = 32_768;
/// A frame of MP3 with fewer bytes is mostly header, and its samples may lie up to 255 frames earlier.
const TINY_FRAME: usize = 48;
/// The samples in a frame, or twice those at the lower rates.
const MP3_FRAME: u64 = 1152;
/// The positions of Vorbis that was copied out of WebM are rounded, and may be off by half a long block.
const VORBIS_SLACK: u64 = 1024;

struct File<'a> {
    container: Container,
    reader: Box<dyn FormatReader + 'a>,
    track: Track,
    codec: AudioCodecParameters,
}

fn failure(container: Container, failure: Failure) -> Error {
    match failure {
        Failure::IoError(_) => container.damaged("it ends too early"),
        Failure::ResetRequired => refused("a chain of several Ogg streams"),
        Failure::Unsupported(what) => refused(format!("a kind of {} that is not supported ({what})", container.name())),
        other => container.damaged(other),
    }
}

fn end_of(packet: &Packet) -> i64 {
    packet.pts.get() + packet.dur.get() as i64
}

/// Symphonia cuts the audio wherever a page states a low position, but only the last page may do that.
fn trim_only_at_end(packets: &mut [Packet]) {
    let last = packets.iter().rposition(|packet| packet.dur.get() > 0).unwrap_or(0);
    for packet in &mut packets[..last] {
        packet.dur = packet.dur.saturating_add(std::mem::replace(&mut packet.trim_end, Duration::ZERO));
    }
}

impl<'a> File<'a> {
    fn open(bytes: &'a [u8], container: Container) -> Result<Self> {
        // If it could seek, the reader would guess the length of an MP3 from its first frames.
        let source: Box<dyn MediaSource> = match container {
            Container::Mp3 => Box::new(ReadOnlySource::new(bytes)),
            _ => Box::new(Cursor::new(bytes)),
        };
        let (stream, options) = (MediaSourceStream::new(source, Default::default()), FormatOptions::default());
        let reader: Result<Box<dyn FormatReader>, _> = match container {
            Container::Wav => WavReader::try_new(stream, options).map(|reader| Box::new(reader) as _),
            Container::Aiff => AiffReader::try_new(stream, options).map(|reader| Box::new(reader) as _),
            Container::Flac => FlacReader::try_new(stream, options).map(|reader| Box::new(reader) as _),
            Container::Mp3 => MpaReader::try_new(stream, options).map(|reader| Box::new(reader) as _),
            Container::Ogg | Container::Opus => OggReader::try_new(stream, options).map(|reader| Box::new(reader) as _),
        };
        let reader = reader.map_err(|error| failure(container, error))?;
        let track = reader.default_track(TrackType::Audio).cloned();
        let codec = track.as_ref().and_then(|track| track.codec_params.as_ref()?.audio().cloned());
        let unknown = || refused(format!("{} with another codec, such as Speex or Theora", container.name()));
        let (track, codec) = track.zip(codec).ok_or_else(unknown)?;
        Ok(Self { container, reader, track, codec })
    }

    fn next(&mut self) -> Result<Option<Packet>> {
        loop {
            match self.reader.next_packet().map_err(|error| failure(self.container, error))? {
                Some(packet) if packet.track_id != self.track.id => {}
                packet => return Ok(packet),
            }
        }
    }

    fn is_vorbis(&self) -> bool {
        self.container == Container::Ogg && self.codec.bits_per_sample.is_none()
    }

    /// The difference of two channels of 32 bits has 33, which Symphonia reads wrongly.
    fn check_depth(&self, packets: &[Packet]) -> Result<()> {
        let is_deep =
            matches!(self.container, Container::Flac | Container::Ogg) && self.codec.bits_per_sample == Some(32);
        let holds_difference = |packet: &Packet| packet.data.get(3).is_some_and(|layout| layout >> 4 >= 8);
        if is_deep && packets.iter().any(holds_difference) {
            return Err(Error::data(
                "FLAC with 32 bits and joint stereo is not read; convert it to WAV, or to 24 bits",
            ));
        }
        Ok(())
    }

    /// A stream in Ogg states where it ends, and need not start at 0.
    fn stated_samples(&self) -> Option<u64> {
        let start = match self.container {
            Container::Ogg => self.track.start_ts.get().saturating_add(self.track.delay.unwrap_or(0).into()),
            _ => 0,
        };
        self.track.num_frames.map(|end| end.saturating_sub(start.max(0) as u64))
    }

    /// Vorbis is trimmed by its decoder, but MP3 here.
    fn length(&self, packet: &Packet) -> u64 {
        match (self.container, packet.data.get(1)) {
            (Container::Mp3, Some(kind)) if kind & 0x18 == 0x18 => MP3_FRAME,
            (Container::Mp3, _) => MP3_FRAME / 2,
            _ => packet.dur.get(),
        }
    }

    fn header(&self, samples: u64) -> Result<Header> {
        let format = match self.container {
            _ if self.is_vorbis() => "vorbis",
            Container::Ogg | Container::Flac => "flac",
            Container::Mp3 => "mp3",
            Container::Aiff => "aiff",
            _ => "wav",
        };
        let channels = self.codec.channels.as_ref().map(|all| all.count()).filter(|&count| count > 0);
        let found = self.codec.sample_rate.zip(channels).ok_or_else(|| self.container.damaged("it has no channels"));
        found.map(|(rate, channels)| Header { format, rate, channels, samples })
    }

    fn check_follows(&self, earlier: &Packet, later: &Packet) -> Result<()> {
        match end_of(earlier) {
            end if end == later.pts.get() => Ok(()),
            end => Err(self.container.damaged(format!("a frame is missing at sample {end}"))),
        }
    }

    /// All packets, the position of the first, and the number of samples.
    fn survey(&mut self) -> Result<(Vec<Packet>, i64, u64)> {
        let mut packets = std::iter::from_fn(|| self.next().transpose()).collect::<Result<Vec<_>>>()?;
        if self.container == Container::Flac {
            packets.windows(2).try_for_each(|pair| self.check_follows(&pair[0], &pair[1]))?;
        }
        if self.is_vorbis() {
            trim_only_at_end(&mut packets);
        }
        let (delay, padding) = match self.container {
            Container::Mp3 => (self.track.delay.unwrap_or(0), self.track.padding.unwrap_or(0)),
            _ => (0, 0),
        };
        let coded: u64 = packets.iter().map(|packet| self.length(packet)).sum();
        let found = coded.saturating_sub(u64::from(delay + padding));
        let slack = match self.container {
            // Encoders disagree on whether the frame that holds the count is counted.
            Container::Mp3 => MP3_FRAME,
            _ if self.is_vorbis() => VORBIS_SLACK,
            _ => 0,
        };
        match self.stated_samples() {
            Some(stated) if found + slack < stated => {
                Err(self.container.damaged(format!("it states {stated} samples, but has {found}")))
            }
            // The count and the padding are those of the first of several files that were joined.
            Some(stated) if found > stated + slack => Ok((packets, -i64::from(delay), found + u64::from(padding))),
            _ => Ok((packets, -i64::from(delay), found)),
        }
    }

    /// The packets of a FLAC file that cover `window`, and the position of the first.
    fn stretch(&mut self, window: &std::ops::Range<i64>) -> Result<(Vec<Packet>, i64)> {
        let container = self.container;
        if window.start > 0 {
            let to = SeekTo::Timestamp { ts: Timestamp::new(window.start), track_id: self.track.id };
            self.reader.seek(SeekMode::Accurate, to).map_err(|error| container.damaged(error))?;
        }
        let mut packets = Vec::new();
        while packets.last().is_none_or(|last| end_of(last) < window.end) {
            let packet = self.next()?.ok_or_else(|| container.damaged("it ends too early"))?;
            packets.last().map_or(Ok(()), |last| self.check_follows(last, &packet))?;
            packets.push(packet);
        }
        let first = packets[0].pts.get();
        Ok((packets, first))
    }
}

pub(super) fn read(bytes: &[u8], container: Container, sink: Option<&mut Sink>) -> Result<Header> {
    let mut file = File::open(bytes, container)?;
    let stated = file.track.num_frames.filter(|&samples| container == Container::Flac && samples > 0);
    let (mut packets, mut position, samples) = stated.map_or_else(|| file.survey(), |all| Ok((Vec::new(), 0, all)))?;
    let header = file.header(samples)?;
    let Some(sink) = sink else { return Ok(header) };
    let window = sink.begin(&header)?;
    if stated.is_some() {
        (packets, position) = file.stretch(&window)?;
    }
    file.check_depth(&packets)?;
    let options = AudioDecoderOptions::default().gapless(container != Container::Mp3);
    let decoder = symphonia::default::get_codecs().make_audio_decoder(&file.codec, &options);
    let (mut decoder, mut values) = (decoder.map_err(|error| failure(container, error))?, Vec::new());
    let is_tiny = container == Container::Mp3 && packets.iter().any(|packet| packet.data.len() < TINY_FRAME);
    let run_up = if is_tiny { 8 * RUN_UP } else { RUN_UP };
    for packet in &packets {
        let start = position;
        position += file.length(packet) as i64;
        if start >= window.end {
            break;
        }
        if position + run_up <= window.start {
            continue;
        }
        check_cancelled()?;
        match decoder.decode(packet) {
            Ok(decoded) if decoded.num_planes() == header.channels && decoded.spec().rate() == header.rate => {
                decoded.copy_to_vec_interleaved(&mut values);
                sink.push(start, &values);
            }
            Ok(_) => return Err(container.damaged("its rate or its channels change midway")),
            // The first of the run-up lack what came before them.
            Err(_) if window.start > 0 && position + RUN_UP / 4 <= window.start => {}
            Err(error) => return Err(container.damaged(error)),
        }
    }
    Ok(header)
}
