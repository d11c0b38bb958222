//! Many ranges at once: those that the cache lacks are merged, cut into requests, and fetched side by side.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tokio::task::JoinSet;

use super::object::Object;
use super::runtime::{REQUESTS, aside, wait};
use crate::base::error::{Error, ErrorKind, Result};

/// Shorter ranges are widened to multiples of this, so that neighbours come along.
const GRAIN: u64 = 16 << 10;
/// Ranges this close share a request. More would add much to the blocks of a small window.
const GAP: u64 = 16 << 10;
/// A range is not cut below this, where a request's latency would outweigh its transfer.
const MIN_CUT_BYTES: u64 = 1 << 20;
/// Bounds the memory of the bodies in flight, and what a retry fetches again.
const MAX_REQUEST_BYTES: u64 = 4 << 20;
/// One connection to a store is slower than the link, so a long read is spread over this many.
const PARALLEL_REQUESTS: u64 = 16;
/// Twice the requests in flight, so that the next ones are always ready.
const MAX_TASKS: usize = 256;
/// Another process that has claimed a range for so long may have been stopped.
const MAX_CLAIM_WAIT: Duration = Duration::from_secs(60);

type Request = (Arc<Object>, Range<u64>);
/// Each piece with its object and its place there.
type Fetched = Vec<(Arc<Object>, u64, Bytes)>;

fn merged(mut wanted: Vec<Request>) -> Vec<Request> {
    wanted.retain(|(_, range)| !range.is_empty());
    for (object, range) in &mut wanted {
        let grain = if object.has_ranges { GRAIN } else { object.size };
        if range.end - range.start < grain {
            *range = range.start / grain * grain..range.end.next_multiple_of(grain).min(object.size);
        }
    }
    wanted.sort_unstable_by_key(|(object, range)| (Arc::as_ptr(object), range.start));
    wanted.dedup_by(|(object, next), (same, last)| {
        (Arc::ptr_eq(object, same) && next.start <= last.end + GAP).then(|| last.end = last.end.max(next.end)).is_some()
    });
    wanted
}

fn cut(wanted: Vec<Request>) -> impl Iterator<Item = Request> {
    let total: u64 = wanted.iter().map(|(_, range)| range.end - range.start).sum();
    let longest = (total / PARALLEL_REQUESTS).clamp(MIN_CUT_BYTES, MAX_REQUEST_BYTES);
    wanted.into_iter().flat_map(move |(object, range)| {
        let len = range.end - range.start;
        let each = if object.has_ranges { len.div_ceil(len.div_ceil(longest)).next_multiple_of(GRAIN) } else { len };
        crate::order::cut(range, each).map(move |piece| (Arc::clone(&object), piece))
    })
}

/// Fetches and stores what nobody on this machine has, or is fetching.
async fn fetch_missing((object, range): Request) -> Result<Fetched> {
    // A long request takes two turns, which bounds the memory of all bodies.
    let turns = if range.end - range.start > MAX_REQUEST_BYTES / 2 { 2 } else { 1 };
    let (_turn, began) = (REQUESTS.get().acquire_many(turns).await.map_err(Error::internal)?, Instant::now());
    let (claim, missing) = loop {
        let (object, range) = (Arc::clone(&object), range.clone());
        let insists = began.elapsed() > MAX_CLAIM_WAIT;
        match aside(move || object.blocks.claim(range, insists)).await? {
            Some(claimed) => break claimed,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    };
    let bodies = futures::future::try_join_all(missing.iter().map(|range| object.get(range.clone()))).await?;
    aside(move || {
        let mut fetched = Vec::new();
        for (range, parts) in missing.into_iter().zip(bodies) {
            object.blocks.store(range.start, &parts);
            let starts =
                parts.iter().scan(range.start, |at, part| Some(std::mem::replace(at, *at + part.len() as u64)));
            fetched.extend(starts.zip(&parts).map(|(start, part)| (Arc::clone(&object), start, part.clone())));
        }
        drop(claim);
        fetched
    })
    .await
}

fn fetch(wanted: Vec<Request>, keeps: bool) -> Result<Fetched> {
    let mut requests = cut(merged(wanted));
    wait(async move {
        let (mut tasks, mut all) = (JoinSet::new(), Vec::new());
        loop {
            for request in requests.by_ref().take(MAX_TASKS - tasks.len()) {
                tasks.spawn(async move {
                    fetch_missing(request).await.map(|fetched| if keeps { fetched } else { Vec::new() })
                });
            }
            let Some(fetched) = tasks.join_next().await else { return Ok(all) };
            all.extend(fetched.map_err(Error::internal)??);
        }
    })
}

/// Brings these into the cache, unless it is too small to hold them until they are used.
pub(crate) fn prefetch(wanted: Vec<Request>) -> Result<()> {
    let wanted = merged(wanted);
    let total: u64 = wanted.iter().map(|(_, range)| range.end - range.start).sum();
    match wanted.first() {
        Some((object, _)) if object.store.blocks.could_hold(total) => fetch(wanted, false).map(drop),
        _ => Ok(()),
    }
}

/// Fills each buffer from its object, starting at its offset.
pub(crate) fn fill(jobs: &mut [(&Arc<Object>, u64, &mut [u8])]) -> Result<()> {
    let mut gaps: Vec<_> = jobs.iter().map(|(_, start, out)| *start..start + out.len() as u64).enumerate().collect();
    // What another process had may be evicted before it is read here.
    for _ in 0..8 {
        let mut still = Vec::new();
        for (job, gap) in gaps {
            let (object, start, out) = &mut jobs[job];
            let out = &mut out[(gap.start - *start) as usize..(gap.end - *start) as usize];
            still.extend(object.blocks.read(gap.start, out).into_iter().map(|gap| (job, gap)));
        }
        if still.is_empty() {
            return Ok(());
        }
        let mut fetched =
            fetch(still.iter().map(|(job, gap)| (Arc::clone(jobs[*job].0), gap.clone())).collect(), true)?;
        fetched.sort_unstable_by_key(|(object, start, bytes)| (Arc::as_ptr(object), *start, bytes.len()));
        gaps = Vec::new();
        for (job, mut gap) in still {
            let (object, start, out) = &mut jobs[job];
            let is_before = |(holder, at, bytes): &(_, u64, Bytes)| {
                (Arc::as_ptr(holder), at + bytes.len() as u64) <= (Arc::as_ptr(object), gap.start)
            };
            let later = fetched[fetched.partition_point(is_before)..].iter();
            for (_, at, bytes) in later.take_while(|(holder, at, _)| Arc::ptr_eq(holder, object) && *at < gap.end) {
                let (from, to) = (gap.start.max(*at), gap.end.min(at + bytes.len() as u64));
                out[(from - *start) as usize..(to - *start) as usize]
                    .copy_from_slice(&bytes[(from - at) as usize..(to - at) as usize]);
                gaps.extend((gap.start < from).then_some((job, gap.start..from)));
                gap.start = to;
            }
            gaps.extend((!gap.is_empty()).then_some((job, gap)));
        }
    }
    let message = "what is fetched keeps being evicted before it is read; raise ARROWFEED_CACHE_LIMIT";
    if gaps.is_empty() { Ok(()) } else { Err(Error::new(ErrorKind::Io, message)) }
}

impl Object {
    /// Writes all of it, without keeping its blocks.
    pub(crate) fn download(self: &Arc<Self>, out: &mut dyn Write) -> Result<()> {
        let at_once = if self.has_ranges { PARALLEL_REQUESTS * MAX_REQUEST_BYTES } else { self.size.max(1) };
        for range in crate::order::cut(0..self.size, at_once) {
            let get = |(object, range): Request| async move {
                let _turn = REQUESTS.get().acquire().await.map_err(Error::internal)?;
                object.get(range).await
            };
            let requests: Vec<_> = cut(vec![(Arc::clone(self), range)]).map(get).collect();
            let bodies: Vec<_> = wait(futures::stream::iter(requests).buffered(MAX_TASKS).try_collect())?;
            bodies.iter().flatten().try_for_each(|part| out.write_all(part))?;
        }
        Ok(())
    }

    pub(crate) fn read(self: &Arc<Self>, range: Range<u64>) -> Result<Vec<u8>> {
        let mut out = vec![0; (range.end - range.start) as usize];
        fill(&mut [(self, range.start, &mut out)]).map(|()| out)
    }
}
