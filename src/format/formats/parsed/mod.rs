//! CSV and JSON, parsed once.
//!
//! Files are cut into pieces of whole rows. A first parallel pass finds the types from all rows, so that no later
//! row can contradict them. A second one builds the arrays, which go to the cache unless they are few.

pub(crate) mod csv;
mod fault;
pub(crate) mod json;
mod pieces;
mod source;
mod texts;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use self::fault::{Fault, Parse, TextPosition, fault};
use self::pieces::{Input, PIECE_BYTES, Piece, Survey};
use self::source::Parsed;
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::notice;
use crate::base::workers::Workers;
use crate::cache::{Cache, Claim, Draft, Entry, Fingerprint, Fingerprinter};
use crate::format::files::Files;
use crate::format::files::plain::{self, Copies};
use crate::format::read::deferred::Deferred;
use crate::format::{MemorySource, OpenOptions, Source, stored};
use crate::order::Starts;

/// Less than this is parsed into memory, and leaves nothing in the cache.
const MIN_CACHED_BYTES: usize = 4_000_000;
/// A longer row is taken for a quote or a bracket that was never closed.
const MAX_ROW_BYTES: usize = 256 << 20;
/// More columns than this are values that were taken for names.
const MAX_COLUMNS: usize = 10_000;
/// How much text is tried, in turn, for the first rows. Beyond that, all of it is parsed.
const SAMPLE_BYTES: [usize; 4] = [64 << 10, 1 << 20, 8 << 20, 64 << 20];
const NOTES: &str = "notes.json";

/// What is stored beside the arrays.
#[derive(Serialize, Deserialize)]
struct Notes {
    rows_by_file: Vec<u64>,
    /// About the lines that were skipped. It is shown whenever the files are opened.
    warning: Option<String>,
}

type ParsedTable = (Arc<dyn Source>, Notes);

#[derive(Clone)]
struct Parser {
    name: &'static str,
    survey: fn(&Input, &OpenOptions) -> Result<Survey>,
    files: Arc<Files>,
    options: OpenOptions,
}

impl Parser {
    fn open(mut self) -> Result<Arc<dyn Source>> {
        let is_stated = |name: &String| self.options.field_of(name).is_some();
        if self.options.columns.is_none() || !self.options.required_columns().all(is_stated) {
            return self.load(None);
        }
        let required: Vec<_> = self.options.required_columns().cloned().collect();
        // Only a pass can find the type of a partition key that the files hold too.
        if self.options.columns.as_ref() != Some(&required)
            && self.parse_start(0)?.is_none_or(|(start, _)| start.schema().fields().len() > required.len())
        {
            return self.load(None);
        }
        self.options = self.options.columns(required);
        Deferred::source(move |first_rows| self.load(first_rows))
    }

    fn key(&self) -> Fingerprint {
        Fingerprinter::new(self.name).part(self.files.fingerprint()).debug(&self.options).finish()
    }

    fn load(&self, first_rows: Option<u64>) -> Result<Arc<dyn Source>> {
        let sample = first_rows.map(|rows| self.parse_start(rows)).transpose()?.flatten();
        let is_whole = sample.is_none();
        let parsed = sample.map_or_else(|| self.parse_all(), Ok);
        // The rows are a copy, so only a change until they were parsed matters.
        let (table, notes) = self.files.watch().map(|watch| watch.check_all()).transpose().and(parsed)?;
        if let Some(warning) = notes.warning.filter(|_| is_whole || first_rows != Some(0)) {
            notice::warn(&warning);
        }
        Ok(Arc::new(Parsed { table, rows: Starts::from_lengths(notes.rows_by_file), parser: self.clone() }))
    }

    fn input(&self, files: Arc<Files>) -> Result<Input> {
        let bad_lines = self.options.skips_bad_lines()?.then(Arc::default);
        Ok(Input { count: files.len(), files, is_cut: false, bad_lines })
    }

    /// At least the first `rows` rows. `None` if the start of the text does not settle them.
    fn parse_start(&self, rows: u64) -> Result<Option<ParsedTable>> {
        for limit in SAMPLE_BYTES {
            match self.sample(limit).and_then(|input| Ok((self.in_memory(&input, None)?, input))) {
                Ok((table, input))
                    if table.0.len() >= rows || (input.count, input.is_cut) == (self.files.len(), false) =>
                {
                    return Ok(Some(table));
                }
                Err(error) if !matches!(error.kind(), ErrorKind::Data | ErrorKind::Invalid | ErrorKind::Column) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// The first `limit` bytes of the files' text.
    fn sample(&self, mut limit: usize) -> Result<Input> {
        let (mut texts, mut is_cut) = (Vec::new(), false);
        while texts.len() < self.files.len() && limit > 0 && !is_cut {
            let (text, is_whole) = plain::first_text(&self.files, texts.len(), limit, &self.options)?;
            // A file costs a request, however small it is.
            limit = limit.saturating_sub(text.len().max(SAMPLE_BYTES[0] / 4));
            is_cut = !is_whole;
            texts.push((texts.len(), text.into()));
        }
        let count = texts.len();
        Ok(Input { count, is_cut, ..self.input(Arc::new(self.files.with_contents(texts, Fingerprint::unique())?))? })
    }

    fn parse_all(&self) -> Result<ParsedTable> {
        let (cache, key) = (Cache::from_env()?, self.key());
        let claim = (self.files.total_bytes() >= MIN_CACHED_BYTES as u64).then(|| cache.claim(key)).transpose()?;
        let draft = match claim.or_else(|| cache.find(key).ok().flatten().map(Claim::Ready)) {
            Some(Claim::Ready(entry)) => return from_cache(entry),
            Some(Claim::Build(draft)) => Some(draft),
            None => None,
        };
        let input = self.input(plain::as_utf8(Arc::clone(&self.files), &self.options, Copies::Temporary)?)?;
        let survey = (self.survey)(&input, &self.options)?;
        let draft = match draft {
            Some(draft) => draft,
            None if survey.pieces.iter().map(Piece::len).sum::<usize>() < MIN_CACHED_BYTES => {
                return self.in_memory(&input, Some(survey));
            }
            None => match cache.claim(key)? {
                Claim::Ready(entry) => return from_cache(entry),
                Claim::Build(draft) => draft,
            },
        };
        from_cache(self.in_cache(&input, survey, draft.without_waiting())?)
    }

    fn in_memory(&self, input: &Input, survey: Option<Survey>) -> Result<ParsedTable> {
        let pass = SecondPass::new(input, survey.map_or_else(|| (self.survey)(input, &self.options), Ok)?);
        let shared = Arc::clone(&pass);
        let batches = Workers::current()?.map(0..pass.survey.pieces.len(), move |piece| shared.read(piece));
        let batches = batches.collect::<Result<Vec<_>>>()?.concat();
        Ok((Arc::new(MemorySource::new(Arc::clone(&pass.survey.schema), batches)?), pass.notes()?))
    }

    fn in_cache(&self, input: &Input, survey: Survey, draft: Draft) -> Result<Entry> {
        let (schema, count) = (Arc::clone(&survey.schema), survey.pieces.len() as u64);
        let parts = stored::parts(0..count, PIECE_BYTES as f64);
        let pass = SecondPass::new(input, survey);
        let shared = Arc::clone(&pass);
        let task = stored::Task { label: format!("Parsing {}", self.name), schema, parts };
        stored::write(task, &draft, move |mut pieces, sink| {
            pieces.try_for_each(|piece| {
                (0..).zip(shared.read(piece as usize)?).try_for_each(|(nth, batch)| sink(batch, u64::from(nth == 0)))
            })
        })?;
        let mut notes = draft.create(NOTES)?;
        notes.append(&serde_json::to_vec(&pass.notes()?).map_err(Error::internal)?)?;
        notes.finish().and_then(|()| draft.publish())
    }
}

struct SecondPass {
    input: Input,
    survey: Survey,
    rows_by_file: Vec<AtomicU64>,
}

impl SecondPass {
    fn new(input: &Input, survey: Survey) -> Arc<Self> {
        Arc::new(Self {
            input: input.clone(),
            survey,
            rows_by_file: (0..input.files.len()).map(|_| 0.into()).collect(),
        })
    }

    fn read(&self, piece: usize) -> Result<Vec<RecordBatch>> {
        crate::base::interrupt::check_cancelled()?;
        let (piece, files) = (&self.survey.pieces[piece], &self.input.files);
        let batches = (self.survey.read)(piece, &files.bytes(piece.file)?);
        let batches = batches.map_err(|fault| fault.located(files, piece.file))?;
        self.rows_by_file[piece.file]
            .fetch_add(batches.iter().map(|batch| batch.num_rows() as u64).sum(), Ordering::Relaxed);
        Ok(batches)
    }

    fn notes(&self) -> Result<Notes> {
        let rows_by_file: Vec<_> = self.rows_by_file.iter().map(|rows| rows.load(Ordering::Relaxed)).collect();
        let report = self.input.bad_lines.as_ref().map(|bad| bad.report(&self.input.files, rows_by_file.iter().sum()));
        Ok(Notes { warning: report.transpose()?.flatten(), rows_by_file })
    }
}

fn from_cache(entry: Entry) -> Result<ParsedTable> {
    let path = entry.folder().join(NOTES);
    let notes = serde_json::from_slice(&std::fs::read(&path).in_file(&path)?);
    Ok((stored::open(entry)?, notes.map_err(|_| Error::data("this is damaged; clear the cache").in_file(&path))?))
}
