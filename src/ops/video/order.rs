//! Which packet holds which frame, found without decoding, and where decoding must start to reach it.

use std::ops::Range;

use super::ffmpeg::{Packet, Stream};

/// A placeholder of MPEG-4, which gives no frame, is no longer than this. A B-frame of a still scene may be as short.
const EMPTY_MPEG4: usize = 8;
/// The codecs with B-frames, but for MPEG-4, whose order is read from its packets.
const REORDERING: [&str; 7] = ["h264", "hevc", "vvc", "mpeg1video", "mpeg2video", "vc1", "wmv3"];

pub(super) struct Order {
    /// The packet of each frame, in the order of showing.
    pub(super) shown: Vec<usize>,
    /// For each packet, a number that grows in that order.
    pub(super) times: Vec<i64>,
    /// The key frames' packets.
    keys: Vec<usize>,
    /// Whether the container is sure to be right. If not, decoding must confirm the order.
    pub(super) is_certain: bool,
    /// Whether the file has no times, though its codec may show frames in another order than it stores them.
    pub(super) is_guessed: bool,
    /// False if only decoding from the beginning can tell the frames' numbers.
    pub(super) is_known: bool,
}

/// In MPEG-4, a B-frame is shown before the other frame that precedes it. `None` unless each packet has one frame.
fn mpeg4_times(packets: &[Packet]) -> Option<Vec<i64>> {
    let (mut times, mut reference) = (Vec::with_capacity(packets.len()), None);
    for (nth, packet) in packets.iter().enumerate() {
        let mut frames = memchr::memmem::find_iter(packet.data(), b"\0\0\x01\xb6");
        let kind = packet.data().get(frames.next()? + 4)? >> 6;
        (frames.next().is_none() && (kind == 2 || packet.data().len() > EMPTY_MPEG4)).then_some(())?;
        times.push(2 * nth as i64);
        match kind {
            2 => times[reference?] = 2 * nth as i64 + 1,
            _ => reference = Some(nth),
        }
    }
    Some(times)
}

impl Order {
    pub(super) fn new(stream: &Stream) -> Self {
        let Stream { packets, codec, container, .. } = stream;
        let has_index = ["mov", "matroska"].iter().any(|name| container.starts_with(name));
        let stamps: Option<Vec<_>> = packets.iter().map(Packet::time).collect();
        // Where recordings were joined, the clock starts again.
        let is_one_clock = || packets.iter().filter_map(Packet::decoding_time).is_sorted();
        let stamps =
            stamps.filter(|_| has_index || (["mpegts", "flv"].contains(&container.as_str()) && is_one_clock()));
        let parsed = (codec == "mpeg4").then(|| mpeg4_times(packets));
        let (is_known, is_stamped) = (!matches!(parsed, Some(None)), parsed.is_none() && stamps.is_some());
        let is_guessed = !is_stamped && REORDERING.contains(&codec.as_str());
        let times = parsed.flatten().or(stamps).unwrap_or_else(|| (0..packets.len() as i64).collect());
        let keys: Vec<_> = (0..packets.len()).filter(|&nth| packets[nth].is_key()).collect();
        let is_shown = |&nth: &usize| {
            let is_hidden = packets[nth].is_discarded() || (codec == "vp8" && packets[nth].data()[0] & 0x10 == 0);
            // What comes before the first key frame lacks the frames that it refers to.
            !is_hidden && keys.first().is_none_or(|&key| nth >= key && times[nth] >= times[key])
        };
        let mut shown: Vec<_> = (0..packets.len()).filter(is_shown).collect();
        // Times that only rise may be those of a writer that knew nothing of B-frames.
        let is_certain = has_index && is_stamped && !times.is_sorted();
        shown.sort_by_key(|&nth| times[nth]);
        let are_distinct = shown.windows(2).all(|pair| times[pair[0]] < times[pair[1]]);
        Self { is_known: is_known && are_distinct && !keys.is_empty(), shown, times, keys, is_certain, is_guessed }
    }

    /// The stretches of packets to decode for these ones, each from a key frame. `wanted` is in the order of showing.
    pub(super) fn stretches(&self, wanted: &[usize]) -> Vec<Range<usize>> {
        let mut stretches = Vec::<Range<usize>>::new();
        for &packet in wanted {
            let mut earlier = self.keys[..self.keys.partition_point(|&key| key <= packet)].iter();
            let key = earlier.rfind(|&&key| self.times[key] <= self.times[packet]).copied().unwrap_or(0);
            // One more packet shows whether the order was right.
            let end = (packet + 1 + usize::from(!self.is_certain)).min(self.times.len());
            match stretches.last_mut() {
                Some(last) if key < last.end => last.end = last.end.max(end),
                _ => stretches.push(key..end),
            }
        }
        stretches
    }
}
