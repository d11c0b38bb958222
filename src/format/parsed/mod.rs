//! CSV and JSON, parsed once when they are opened.
//!
//! Files are cut into pieces of whole rows. A first parallel pass finds the types from all rows, so that no later
//! row can contradict them. A second one builds the arrays, which go to the cache unless they are few.

pub(super) mod csv;
pub(super) mod json;
mod source;
mod texts;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use self::source::Parsed;
use super::files::Files;
use super::plain::{self, Copies};
use super::{MemorySource, OpenOptions, Source, stored};
use crate::base::error::{Error, InFile, Result};
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::cache::{Cache, Claim, Entry, Fingerprinter};
use crate::order::{Starts, cut};

const PIECE_BYTES: usize = 4 << 20;
/// Less than this is parsed into memory, and leaves nothing in the cache.
const SMALL_BYTES: usize = 4_000_000;
const LONGEST_ROW: usize = 256 << 20;
const MOST_COLUMNS: usize = 10_000;
/// Beside the arrays in the cache: how many rows came from each file.
const ROW_COUNTS: &str = "rows.json";

/// Whole rows of one file.
#[derive(Clone)]
struct Piece {
    file: usize,
    bytes: Range<usize>,
}

/// A byte of a file.
#[derive(Clone, Copy, Debug, Default)]
struct Place {
    file: usize,
    at: usize,
}

impl Place {
    fn line(self, files: &Files) -> usize {
        files.bytes(self.file).map_or(0, |bytes| plain::line_of(&bytes, self.at))
    }
}

/// What is wrong at a byte. Lines are counted only once something is.
#[derive(Clone)]
struct Fault {
    at: usize,
    message: String,
    column: Option<String>,
}

type Parse<T> = Result<T, Box<Fault>>;

#[cold]
fn fault<T>(at: usize, message: impl Into<String>) -> Parse<T> {
    Err(Box::new(Fault { at, message: message.into(), column: None }))
}

impl Fault {
    /// Says that this happened in, or somewhere inside, the column `name`.
    fn within(mut self: Box<Self>, name: &str) -> Box<Self> {
        self.column = Some(self.column.map_or_else(|| name.to_owned(), |inner| format!("{name}.{inner}")));
        self
    }

    fn located(&self, files: &Files, file: usize) -> Error {
        let error = Error::data(format!("line {}: {}", Place { file, at: self.at }.line(files), self.message));
        self.column.iter().fold(error, |error, name| error.in_column(name)).in_file(files.path(file))
    }
}

type ReadPiece = dyn Fn(&Piece, &[u8]) -> Parse<Vec<RecordBatch>> + Send + Sync;

/// What the first pass found.
pub(super) struct Survey {
    schema: SchemaRef,
    /// Each with its number of rows.
    pieces: Vec<(Piece, u64)>,
    read: Box<ReadPiece>,
}

/// Runs `work` on all pieces in parallel, and yields in order.
fn each_piece<T: Send + 'static, F>(
    files: &Arc<Files>,
    pieces: Vec<Piece>,
    work: F,
) -> Result<impl Iterator<Item = Result<(Piece, T)>> + use<T, F>>
where
    F: Fn(&Piece, &[u8]) -> Parse<T> + Send + Sync + 'static,
{
    let (files, progress) = (Arc::clone(files), Progress::new("Finding the types", pieces.len() as u64));
    Ok(Workers::new(None)?.map(pieces.into_iter(), move |piece: Piece| {
        let found = work(&piece, &files.bytes(piece.file)?).map_err(|fault| fault.located(&files, piece.file))?;
        progress.advance(1);
        Ok((piece, found))
    }))
}

type Surveyor = fn(&Arc<Files>, &OpenOptions) -> Result<Survey>;

fn open(files: Files, options: &OpenOptions, name: &'static str, survey: Surveyor) -> Result<Arc<dyn Source>> {
    let files = Arc::new(files);
    let parsed = parse(Arc::clone(&files), options, name, survey);
    // The rows are a copy, so only a change while they were parsed matters.
    files.watch().map(|watch| watch.check_all()).transpose().and(parsed)
}

fn parse(
    originals: Arc<Files>,
    options: &OpenOptions,
    name: &'static str,
    survey: Surveyor,
) -> Result<Arc<dyn Source>> {
    let cache = Cache::from_env()?;
    let key = Fingerprinter::new(name).part(originals.fingerprint()).debug(options).finish();
    let wrap = |(table, counts): (Arc<dyn Source>, Vec<u64>)| {
        Arc::new(Parsed {
            table,
            rows: Starts::from_lengths(counts),
            files: Arc::clone(&originals),
            name,
            key,
            options: options.clone(),
        }) as _
    };
    let claim = (originals.total_bytes() >= SMALL_BYTES as u64).then(|| cache.claim(key)).transpose()?;
    let draft = match claim.or_else(|| cache.find(key).ok().flatten().map(Claim::Ready)) {
        Some(Claim::Ready(entry)) => return from_cache(entry).map(wrap),
        Some(Claim::Build(draft)) => Some(draft),
        None => None,
    };
    let files = plain::as_utf8(Arc::clone(&originals), options.encoding.as_deref(), Copies::Temporary)?;
    let Survey { schema, pieces, read } = survey(&files, options)?;
    let (mut counts, count) = (vec![0; files.len()], pieces.len() as u64);
    pieces.iter().for_each(|(piece, rows)| counts[piece.file] += rows);
    let is_small = pieces.iter().map(|(piece, _)| piece.bytes.len()).sum::<usize>() < SMALL_BYTES;
    let parse = move |index: u64| {
        let piece = &pieces[index as usize].0;
        crate::base::interrupt::check_cancelled()?;
        read(piece, &files.bytes(piece.file)?).map_err(|fault| fault.located(&files, piece.file))
    };
    let draft = match draft {
        Some(draft) => draft,
        None if is_small => {
            let batches = Workers::new(None)?.map(0..count, parse).collect::<Result<Vec<_>>>()?.concat();
            return Ok(wrap((Arc::new(MemorySource::new(schema, batches)?), counts)));
        }
        None => match cache.claim(key)? {
            Claim::Ready(entry) => return from_cache(entry).map(wrap),
            Claim::Build(draft) => draft,
        },
    };
    let mut counts_file = draft.create(ROW_COUNTS)?;
    counts_file.append(&serde_json::to_vec(&counts).map_err(Error::internal)?)?;
    counts_file.finish()?;
    let task =
        stored::Task { label: format!("Parsing {name}"), schema, parts: cut(0..count, count.div_ceil(64)).collect() };
    let entry = stored::build(task, &draft, move |mut indices, sink| {
        indices.try_for_each(|index| {
            (0..).zip(parse(index)?).try_for_each(|(nth, batch)| sink(batch, u64::from(nth == 0)))
        })
    })?;
    from_cache(entry).map(wrap)
}

fn from_cache(entry: Entry) -> Result<(Arc<dyn Source>, Vec<u64>)> {
    let path = entry.folder().join(ROW_COUNTS);
    let counts = serde_json::from_slice(&std::fs::read(&path).in_file(&path)?);
    Ok((stored::open(entry)?, counts.map_err(|_| Error::data("this is damaged; clear the cache").in_file(&path))?))
}
