//! Any frames of a video file, by their numbers.
//!
//! Decoding starts at the key frame before each. Whenever the decoder does not bear out the order that the container
//! states, the frames are counted from the beginning instead, which is slower but cannot be wrong.

use std::collections::HashSet;

use super::container::cut_from;
use super::ffmpeg::{Decoder, Packet, Stream};
use super::order::Order;
use crate::base::error::{Error, Result};
use crate::ops::image::frames::Frame;

const PROBED: usize = 3;

/// From the number of frames in the video, the numbers of those that are wanted.
type Choose<'a> = &'a mut dyn FnMut(usize) -> Result<Vec<usize>>;
/// Takes a frame, with its place among the wanted ones. It may be given a place again.
type Take<'a> = &'a mut dyn FnMut(usize, Frame) -> Result<()>;

pub(super) struct Reader {
    stream: Stream,
    order: Order,
    decoder: Decoder,
}

/// Pairs of a frame's number and its place, sorted.
fn places(frames: Vec<usize>) -> Vec<(usize, usize)> {
    let mut places: Vec<_> = frames.into_iter().zip(0..).collect();
    places.sort_unstable();
    places
}

/// Hands the decoder's frame to the first of `left`, for as long as they want `frame`.
fn deliver(decoder: &mut Decoder, frame: usize, left: &mut &[(usize, usize)], take: Take) -> Result<()> {
    let (now, later) = left.split_at(left.iter().take_while(|(wanted, _)| *wanted == frame).count());
    *left = later;
    if now.is_empty() {
        return Ok(());
    }
    let pixels = decoder.rgb()?;
    now.iter().try_for_each(|&(_, place)| take(place, pixels))
}

fn no_frames(codec: &str) -> Error {
    Error::data(format!("this {codec} video has no frame that can be decoded; restore it, or leave it out"))
}

impl Reader {
    pub(super) fn open(bytes: &[u8], max_pixels: u64) -> Result<Self> {
        let stream = Stream::read(bytes);
        if let Some(whole) = cut_from(bytes).filter(|_| stream.as_ref().map_or_else(Error::is_about_a_row, |_| true)) {
            let (codec, len) = (stream.map_or(String::new(), |stream| stream.codec + " "), bytes.len());
            return Err(Error::data(format!(
                "this {codec}video is cut short, at {len} of at least {whole} bytes; restore it, or leave it out"
            )));
        }
        let stream = stream?;
        let order = Order::new(&stream);
        if order.shown.is_empty() {
            return Err(no_frames(&stream.codec));
        }
        Ok(Self { order, decoder: Decoder::new(&stream, max_pixels)?, stream })
    }

    pub(super) fn codec(&self) -> &str {
        &self.stream.codec
    }

    /// The mean number of frames in a second, if the file has times.
    pub(super) fn rate(&self) -> Option<f64> {
        let timed = |time: fn(&Packet) -> Option<i64>, packets: &[usize]| {
            let times = packets.iter().enumerate();
            let times: Vec<_> =
                times.filter_map(|(nth, &packet)| Some((nth, time(&self.stream.packets[packet])?))).collect();
            let (first, last) = (times.first()?, times.last()?);
            let seconds = (last.1 as f64 - first.1 as f64) * self.stream.seconds_per_tick;
            Some((last.0 - first.0) as f64 / seconds)
                .filter(|rate| rate.is_normal() && times.is_sorted_by_key(|entry| entry.1))
        };
        let stored = || timed(Packet::decoding_time, &(0..self.stream.packets.len()).collect::<Vec<_>>());
        timed(Packet::time, &self.order.shown).filter(|_| !self.order.is_guessed).or_else(stored)
    }

    /// Whether the first frames are where the container says. Fields, and frames that a cut has orphaned, show there.
    fn starts_as_stated(&mut self) -> bool {
        let first = self.order.shown[..self.order.shown.len().min(PROBED)].to_vec();
        self.order.is_known && self.by_seeking(&first, &[], &mut |_, _| Ok(())).is_ok()
    }

    fn first_key(&self) -> usize {
        self.stream.packets.iter().position(|packet| packet.is_key()).unwrap_or(0)
    }

    fn count_by_decoding(&mut self) -> Result<usize> {
        self.in_turn(&[(usize::MAX, 0)], &mut |_, _| Ok(()))
    }

    pub(super) fn count(&mut self) -> Result<usize> {
        if self.starts_as_stated() { Ok(self.order.shown.len()) } else { self.count_by_decoding() }
    }

    /// Without `needs_count`, `choose` may be told too many frames, and is asked again if it then wants too late a one.
    pub(super) fn frames(&mut self, choose: Choose, needs_count: bool, take: Take) -> Result<()> {
        let mut wanted = places(choose(self.order.shown.len())?);
        let is_doubtful = self.order.is_guessed || self.decoder.starts_openly(&self.stream, self.first_key());
        if self.order.is_known && (!is_doubtful || self.starts_as_stated()) {
            let packets: Vec<_> = wanted.iter().map(|&(frame, _)| self.order.shown[frame]).collect();
            if self.by_seeking(&packets, &wanted, take).is_ok() {
                return Ok(());
            }
        }
        if needs_count {
            wanted = places(choose(self.count_by_decoding()?)?);
        }
        loop {
            let count = self.in_turn(&wanted, take)?;
            if wanted.last().is_none_or(|&(last, _)| last < count) {
                return Ok(());
            }
            wanted = places(choose(count)?);
        }
    }

    /// Decodes the packets `wanted`, and hands over those of their frames that are in `left`.
    fn by_seeking(&mut self, wanted: &[usize], mut left: &[(usize, usize)], take: Take) -> Result<()> {
        let Self { stream, order, decoder } = self;
        let (is_wanted, is_shown): (HashSet<_>, HashSet<_>) = (wanted.iter().collect(), order.shown.iter().collect());
        // In HEVC, a frame that is marked as no reference may still be one for a higher layer.
        // A probe, which takes no frame, has to see them all.
        let may_skip = order.is_certain && stream.codec == "h264" && !left.is_empty();
        let unconfirmed = || Error::internal("the order of the frames is not as stated");
        for stretch in order.stretches(wanted) {
            // Frames that are shown before their key frame refer to what was left out.
            let packets = stretch.clone().filter(|&nth| order.times[nth] >= order.times[stretch.start]);
            let (mut missing, mut last) = (packets.clone().filter(|nth| is_shown.contains(nth)).count(), i64::MIN);
            let packets = packets.map(|nth| (nth, may_skip && !is_wanted.contains(&nth)));
            decoder.run(stream, packets, &mut |decoder, packet| {
                let time = order.times.get(packet).filter(|&&time| time > last).ok_or_else(unconfirmed)?;
                (missing, last) = (missing.wrapping_sub(1), *time);
                match left.first() {
                    Some(&(frame, _)) if order.shown[frame] == packet => deliver(decoder, frame, &mut left, take)?,
                    _ => {}
                }
                Ok(true)
            })?;
            if missing != 0 && !may_skip {
                return Err(unconfirmed());
            }
        }
        if left.is_empty() { Ok(()) } else { Err(unconfirmed()) }
    }

    /// Decodes from the beginning until no frame is left to find, and says how many frames that took.
    fn in_turn(&mut self, mut left: &[(usize, usize)], take: Take) -> Result<usize> {
        let packets = (self.first_key()..self.stream.packets.len()).map(|nth| (nth, false));
        let mut count = 0;
        self.decoder.run(&mut self.stream, packets, &mut |decoder, _| {
            count += 1;
            deliver(decoder, count - 1, &mut left, take).map(|()| !left.is_empty())
        })?;
        if count == 0 { Err(no_frames(&self.stream.codec)) } else { Ok(count) }
    }
}
