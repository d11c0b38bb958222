//! Files cut into pieces of whole rows, which are worked on in parallel, with or without their bad lines.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::fault::{Parse, check_cancelled, check_utf8};
use crate::base::error::Result;
use crate::base::notice::Progress;
use crate::base::workers::Workers;
use crate::format::files::Files;
use crate::format::files::plain::BadLines;

/// A piece parses in milliseconds, which dwarfs the cost of its task, and its arrays stay in the processor's cache.
pub(super) const PIECE_BYTES: usize = 1 << 20;

/// Whole rows of one file. Between its runs lie lines that are skipped.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) file: usize,
    pub(super) runs: Vec<Range<usize>>,
}

impl Piece {
    pub(super) fn len(&self) -> usize {
        self.runs.iter().map(Range::len).sum()
    }
}

/// How the rows of one file are laid out.
pub(super) trait RowLayout: Send + Sync + 'static {
    /// The stretches of the file that hold its rows, each of whole rows.
    fn stretches(&self) -> &[Range<usize>];

    /// Shows `found` the bytes of each row of a stretch, or what is wrong with it. Fails if the next cannot be found.
    fn split_rows(&self, bytes: &[u8], stretch: Range<usize>, found: FoundRow) -> Parse<()>;
}

pub(super) type FoundRow<'a> = &'a mut dyn FnMut(Parse<Range<usize>>) -> Parse<()>;

/// The UTF-8 text to parse.
#[derive(Clone)]
pub(super) struct Input {
    pub(super) files: Arc<Files>,
    /// How many of the files are read.
    pub(super) count: usize,
    /// Whether the last of those is only the start of its file.
    pub(super) is_cut: bool,
    /// `None` if a bad line is an error.
    pub(super) bad_lines: Option<Arc<BadLines>>,
}

impl Input {
    /// `find` is told whether the bytes are only the start of the file.
    pub(super) fn layouts<L: RowLayout>(
        &self,
        find: impl Fn(&[u8], &Path, bool) -> Parse<L> + Send + Sync + 'static,
    ) -> Result<Arc<[L]>> {
        let input = self.clone();
        let of_file = move |file| {
            let (bytes, is_cut) = (input.files.bytes(file)?, input.is_cut && file + 1 == input.count);
            let layout = find(&bytes, input.files.path(file), is_cut).map_err(|fault| {
                // Text in another encoding often breaks the syntax too.
                check_utf8(&bytes, 0..bytes.len()).err().filter(|_| input.bad_lines.is_none()).unwrap_or(fault)
            });
            layout.map_err(|fault| fault.located(&input.files, file))
        };
        Workers::current()?.map(0..self.count, of_file).collect()
    }

    pub(super) fn pieces<L: RowLayout>(&self, layouts: &Arc<[L]>) -> Result<Vec<Piece>> {
        let of_file =
            |file: usize| layouts[file].stretches().iter().map(move |run| Piece { file, runs: vec![run.clone()] });
        let whole: Vec<_> = (0..layouts.len()).flat_map(of_file).collect();
        let Some(bad_lines) = self.bad_lines.clone() else { return Ok(whole) };
        let layouts = Arc::clone(layouts);
        let screen =
            move |piece: &Piece, bytes: &[u8]| without_bad_lines(&layouts[piece.file], piece, bytes, &bad_lines);
        Ok(self.map("Finding bad lines", whole, screen)?.collect::<Result<Vec<_>>>()?.concat())
    }

    /// Checks that the pieces are UTF-8 and runs `observe` on them in parallel. Yields in order.
    pub(super) fn observe<T: Send + 'static>(
        &self,
        pieces: &[Piece],
        observe: impl Fn(&Piece, &[u8]) -> Parse<T> + Send + Sync + 'static,
    ) -> Result<impl Iterator<Item = Result<T>>> {
        self.map("Finding the types", pieces.to_vec(), move |piece, bytes| {
            piece.runs.iter().try_for_each(|run| check_utf8(bytes, run.clone())).and_then(|()| observe(piece, bytes))
        })
    }

    fn map<T: Send + 'static>(
        &self,
        label: &str,
        pieces: Vec<Piece>,
        work: impl Fn(&Piece, &[u8]) -> Parse<T> + Send + Sync + 'static,
    ) -> Result<impl Iterator<Item = Result<T>>> {
        let (files, progress) = (Arc::clone(&self.files), Progress::new(label, pieces.len() as u64));
        Ok(Workers::current()?.map(pieces.into_iter(), move |piece: Piece| {
            let found = work(&piece, &files.bytes(piece.file)?).map_err(|fault| fault.located(&files, piece.file));
            progress.advance(1);
            found
        }))
    }
}

fn without_bad_lines(layout: &impl RowLayout, piece: &Piece, bytes: &[u8], bad_lines: &BadLines) -> Parse<Vec<Piece>> {
    let (file, mut pieces, mut follows_good_row) = (piece.file, Vec::<Piece>::new(), false);
    layout.split_rows(bytes, piece.runs[0].clone(), &mut |row| {
        let row = row.and_then(|row| check_utf8(bytes, row.clone()).map(|()| row));
        let extends_run = std::mem::replace(&mut follows_good_row, row.is_ok());
        match (row, pieces.last_mut()) {
            (Err(fault), _) => bad_lines.add(file, fault.at, fault.reason()),
            (Ok(row), Some(Piece { runs, .. })) if row.start - runs[0].start < PIECE_BYTES => match runs.last_mut() {
                Some(run) if extends_run => run.end = row.end,
                _ => runs.push(row),
            },
            (Ok(row), _) => {
                check_cancelled(row.start)?;
                pieces.push(Piece { file, runs: vec![row] });
            }
        }
        Ok(())
    })?;
    Ok(pieces)
}

type ReadPiece = dyn Fn(&Piece, &[u8]) -> Parse<Vec<RecordBatch>> + Send + Sync;

/// What the first pass found.
pub(super) struct Survey {
    pub(super) schema: SchemaRef,
    pub(super) pieces: Vec<Piece>,
    pub(super) read: Box<ReadPiece>,
}

impl Survey {
    /// `read` fails on a value that does not fit its stated type. If bad lines are skipped, so is its row.
    pub(super) fn new<L: RowLayout>(
        input: &Input,
        layouts: Arc<[L]>,
        pieces: Vec<Piece>,
        schema: SchemaRef,
        read: impl Fn(&L, &Piece, &[u8]) -> Parse<Vec<RecordBatch>> + Send + Sync + 'static,
    ) -> Self {
        let bad_lines = input.bad_lines.clone();
        let read_good = move |piece: &Piece, bytes: &[u8]| {
            let (file, layout) = (piece.file, &layouts[piece.file]);
            let (outcome, mut rows) = (read(layout, piece, bytes), Vec::new());
            let (Err(_), Some(bad_lines)) = (&outcome, &bad_lines) else { return outcome };
            for run in &piece.runs {
                layout.split_rows(bytes, run.clone(), &mut |row| row.map(|row| rows.push(row)))?;
            }
            // Halving closes in on the bad rows.
            let (mut batches, mut untried) = (Vec::new(), vec![&rows[..]]);
            while let Some(some) = untried.pop() {
                match read(layout, &Piece { file, runs: some.to_vec() }, bytes) {
                    Ok(good) => batches.extend(good),
                    Err(fault) if some.len() <= 1 => bad_lines.add(file, fault.at, fault.reason()),
                    Err(_) => untried.extend([&some[some.len() / 2..], &some[..some.len() / 2]]),
                }
            }
            Ok(batches)
        };
        Self { schema, pieces, read: Box::new(read_good) }
    }
}
