//! Copying many short, scattered spans, with the next ones already on their way.

use crate::base::error::Result;
use crate::base::prefetch::prefetch;
use crate::base::workers::share;

const LINE: usize = 64;
/// How many cache lines are requested ahead of the copy.
const LINES_AHEAD: usize = 144;
/// Past this much of a span, the processor's own prefetcher has caught on.
const PREFETCHED_HEAD: usize = 2048;
/// From this length on, `memcpy` writes whole lines without reading them first, which is a tenth faster.
const MIN_MEMCPY_BYTES: usize = 16 << 10;
/// One core copies about 10 GB/s, so a part of this size takes 100 µs, several times what it costs to wake a thread.
const PART_BYTES: usize = 1 << 20;
/// So few batches of this size fit in the default prefetch that most threads would be idle.
const MIN_PARALLEL_BYTES: usize = 8 << 20;
/// An output of this size will have left the processor's caches by the time it is read.
const MIN_STREAMED_BYTES: usize = 32 << 20;

/// Writes `spans` one after another into `out`, which is exactly as long as they are together.
pub(crate) fn concatenate(spans: &[&[u8]], out: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(spans: &[&[u8]], out: &mut [u8]) {
            portable(spans, out);
        }
        // SAFETY: the processor has AVX2.
        return unsafe { wide(spans, out) };
    }
    portable(spans, out);
}

/// Like [`concatenate`], with the help of any idle threads if `out` is large.
pub(super) fn concatenate_in_parallel(mut spans: &[&[u8]], mut out: &mut [u8]) -> Result<()> {
    if out.len() < MIN_PARALLEL_BYTES {
        concatenate(spans, out);
        return Ok(());
    }
    let is_streamed = out.len() >= MIN_STREAMED_BYTES && out.len() >= spans.len() * PREFETCHED_HEAD;
    let mut parts = Vec::new();
    while !spans.is_empty() {
        let (mut count, mut len) = (0, 0);
        while count < spans.len() && len < PART_BYTES {
            len += spans[count].len();
            count += 1;
        }
        parts.extend(spans.split_off(..count).zip(out.split_off_mut(..len)));
    }
    let copy = if is_streamed { stream } else { concatenate };
    let copy_part = |(spans, out)| {
        copy(spans, out);
        Ok(())
    };
    share(parts.into_iter(), copy_part).map(drop)
}

/// Writes past the caches. An ordinary store first reads the line that it writes, which is a third of a copy's traffic.
#[cfg(target_arch = "x86_64")]
fn stream(spans: &[&[u8]], mut out: &mut [u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    for span in spans {
        let target = out.split_off_mut(..span.len()).unwrap_or_default();
        // SAFETY: any bits are a valid vector.
        let (head, lines, tail) = unsafe { target.align_to_mut::<[__m128i; LINE / 16]>() };
        let (from_head, rest) = span.split_at(head.len());
        let (from_lines, from_tail) = rest.split_at(size_of_val(lines));
        head.copy_from_slice(from_head);
        for (from, to) in from_lines.as_chunks::<16>().0.iter().zip(lines.as_flattened_mut()) {
            // SAFETY: both have 16 bytes, `to` is aligned, and the fence below comes before any other use of it.
            unsafe { _mm_stream_si128(to, _mm_loadu_si128(from.as_ptr().cast())) };
        }
        tail.copy_from_slice(from_tail);
    }
    // SAFETY: every x86-64 processor has it.
    unsafe { _mm_sfence() };
}

#[cfg(not(target_arch = "x86_64"))]
use concatenate as stream;

#[inline(always)]
fn portable(spans: &[&[u8]], mut out: &mut [u8]) {
    let lines = |span: &[u8]| (span.as_ptr() as usize % LINE + span.len().min(PREFETCHED_HEAD)).div_ceil(LINE);
    let (mut ahead, mut in_flight) = (spans.iter(), 0);
    for span in spans {
        while in_flight < LINES_AHEAD + lines(span) {
            let Some(next) = ahead.next() else { break };
            (0..lines(next)).for_each(|line| prefetch(next.as_ptr().wrapping_add(line * LINE)));

            in_flight += lines(next);
        }
        in_flight -= lines(span);
        let (target, rest) = std::mem::take(&mut out).split_at_mut(span.len());
        copy(span, target);
        out = rest;
    }
}

#[inline(always)]
fn copy(from: &[u8], to: &mut [u8]) {
    match from.len() {
        4..8 => ends::<4>(from, to),
        8..16 => ends::<8>(from, to),
        16..32 => ends::<16>(from, to),
        32..LINE => ends::<32>(from, to),
        LINE..MIN_MEMCPY_BYTES => {
            for (from, to) in from.as_chunks::<LINE>().0.iter().zip(to.as_chunks_mut::<LINE>().0) {
                *to = *from;
                // Without this, the compiler turns the loop back into a call to `memcpy`.
                std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
            }
            let last = from.len() - LINE;
            to[last..last + LINE].copy_from_slice(&from[last..last + LINE]);
        }
        _ => to.copy_from_slice(from),
    }
}

/// Two fixed-size moves, which overlap in the middle, cover from `N` to `2 * N` bytes.
#[inline(always)]
fn ends<const N: usize>(from: &[u8], to: &mut [u8]) {
    let last = from.len() - N;
    to[..N].copy_from_slice(&from[..N]);
    to[last..last + N].copy_from_slice(&from[last..last + N]);
}

/// Reads a byte of each page, so that the worker takes the page faults and the trainer does not.
pub(super) fn touch(span: &[u8]) {
    std::hint::black_box(span.iter().step_by(4096).fold(0_u8, |sum, byte| sum ^ byte));
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_path_copies_spans_of_every_length() {
        let source: Vec<u8> = (0..50_000_u32).map(|index| (index.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
        let spans: Vec<&[u8]> = (0..300).chain([4096, 40_000]).map(|len| &source[len % 97..][..len]).collect();
        for copy in [super::concatenate, super::portable, super::stream] {
            let mut out = vec![0; spans.concat().len()];
            copy(&spans, &mut out);
            assert_eq!(out, spans.concat());
        }
    }

    #[test]
    fn a_large_output_is_copied_in_parts() {
        let source: Vec<u8> = (0..3_000_000_u32).map(|index| (index % 251) as u8).collect();
        for count in [40, 150] {
            let lens = (0..count).map(|nth| [0, 7, 333_333, 1_100_001][nth % 4]);
            let spans: Vec<&[u8]> = lens.enumerate().map(|(nth, len)| &source[nth * 97..][..len]).collect();
            let mut out = vec![0; spans.concat().len()];
            assert!(super::concatenate_in_parallel(&spans, &mut out).is_ok());
            assert!(out == spans.concat());
        }
    }
}
