//! Opus in Ogg. It is always decoded at 48 kHz, which is the rate that the format counts in.

use std::ops::Range;

use opus_pure::{ChannelLayout, MAX_PACKET_SAMPLES, OggOpusReader, OggPacket, OpusMSDecoder, Trim};

use super::sink::Sink;
use super::{Container, Header, refused};
use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;

const RATE: u32 = 48_000;
/// A decoder that starts midway has come close to one that did not, after this many samples.
const RUN_UP: i64 = 48_000;

/// For each channel in the order of WAV, its place in the order of Vorbis, from three channels up.
const ORDERS: [&[usize]; 6] = [
    &[0, 2, 1],
    &[0, 1, 2, 3],
    &[0, 2, 1, 3, 4],
    &[0, 2, 1, 5, 3, 4],
    &[0, 2, 1, 6, 5, 3, 4],
    &[0, 2, 1, 7, 5, 6, 3, 4],
];

fn damaged(why: impl std::fmt::Display) -> Error {
    Container::Opus.damaged(why)
}

/// From the positions of the first page and the last. A stream need not start at 0.
fn stated_samples(packets: &[(OggPacket, Range<usize>)], pre_skip: u16) -> Option<u64> {
    let (first, last) = (packets.first()?.0.page_granule, packets.last()?.0.page_granule);
    let on_first_page = packets.iter().take_while(|(packet, _)| packet.page_granule == first);
    let held: usize = on_first_page.filter_map(|(packet, _)| opus_pure::packet::samples_48k(&packet.data).ok()).sum();
    last.checked_sub(first.checked_sub(held as i64)?.max(0))?.checked_sub(pre_skip.into())?.try_into().ok()
}

pub(super) fn read(bytes: &[u8], sink: Option<&mut Sink>) -> Result<Header> {
    let mut reader = OggOpusReader::new(bytes).map_err(damaged)?;
    let (head, channels) = (reader.head().clone(), usize::from(reader.head().channel_count));
    let (mut trim, mut packets, mut samples) = (Trim::new(&head, RATE as i32, 1).map_err(damaged)?, Vec::new(), 0);
    for packet in reader.packets() {
        let mut packet = packet.map_err(damaged)?;
        // Any page that states a low position would be cut, so it is hidden. `stated_samples` trims the end.
        let stated = std::mem::replace(&mut packet.page_granule, -1);
        let kept = trim.keep_range(&packet, opus_pure::packet::samples_48k(&packet.data).map_err(damaged)?);
        packet.page_granule = stated;
        samples += kept.len() as u64;
        packets.push((packet, kept));
    }
    if reader.get_ref().starts_with(b"OggS") {
        return Err(refused("a chain of several Ogg streams"));
    }
    let samples = stated_samples(&packets, head.pre_skip).map_or(samples, |stated| stated.min(samples));
    let header = Header { format: "opus", rate: RATE, channels, samples };
    let Some(sink) = sink else { return Ok(header) };
    let is_usual = |layout: ChannelLayout| {
        let streams = (usize::from(head.stream_count), usize::from(head.coupled_count), &head.channel_mapping);
        head.mapping_family == 0 || streams == (layout.nb_streams, layout.nb_coupled_streams, &layout.mapping)
    };
    if !ChannelLayout::surround(channels, head.mapping_family).is_ok_and(is_usual) {
        return Err(refused("Opus with ambisonic or freely mapped channels"));
    }
    let mut decoder = OpusMSDecoder::new(RATE as i32, channels, head.mapping_family).map_err(damaged)?;
    decoder.streams_mut().iter_mut().for_each(|stream| stream.gain_q8 = head.output_gain_q8.into());
    let window = sink.begin(&header)?;
    let mut values = vec![0.0; MAX_PACKET_SAMPLES * channels];
    let mut position = 0;
    for (packet, kept) in &packets {
        let start = position;
        position += kept.len() as i64;
        if start >= window.end || position + RUN_UP <= window.start {
            continue;
        }
        check_cancelled()?;
        decoder.decode(&packet.data, MAX_PACKET_SAMPLES, &mut values).map_err(damaged)?;
        let kept = &mut values[kept.start * channels..kept.end * channels];
        if let Some(order) = channels.checked_sub(3).map(|nth| ORDERS[nth]) {
            for frame in kept.chunks_exact_mut(channels) {
                let ordered: [f32; 8] = std::array::from_fn(|nth| order.get(nth).map_or(0.0, |&place| frame[place]));
                frame.copy_from_slice(&ordered[..channels]);
            }
        }
        sink.push(start, kept);
    }
    Ok(header)
}
