//! The formats, and how a file's format is recognised.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use super::files::Files;
use super::listing::list;
use super::{Source, ipc, parquet, text};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::{notice, size};

/// A kind of file that can be opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Arrow IPC, in the file or the stream layout.
    Arrow,
    /// Parquet.
    Parquet,
    /// Plain text: a row for each line, in the column `text`.
    Text,
}

struct Known {
    format: Format,
    name: &'static str,
    extensions: &'static [&'static str],
    magic: &'static [&'static [u8]],
    open: fn(Files) -> Result<Arc<dyn Source>>,
}

const KNOWN: [Known; 3] = [
    Known {
        format: Format::Arrow,
        name: "arrow",
        extensions: &["arrow", "arrows", "arrow_file", "feather", "ipc", "stream"],
        magic: &[b"ARROW1", b"\xff\xff\xff\xff"],
        open: ipc::open,
    },
    Known {
        format: Format::Parquet,
        name: "parquet",
        extensions: &["parquet", "parq", "pq"],
        magic: &[b"PAR1\x15"],
        open: parquet::open,
    },
    Known { format: Format::Text, name: "text", extensions: &["txt", "text"], magic: &[], open: text::open },
];

fn names() -> String {
    KNOWN.map(|known| format!("{:?}", known.name)).join(", ")
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = KNOWN.iter().find(|known| known.name == name).map(|known| known.format);
        known.ok_or_else(|| Error::invalid(format!("{name:?} is not a format; the formats are {}", names())))
    }
}

fn by_name(path: &Path) -> Option<Format> {
    let extension = path.extension()?.to_str()?.to_ascii_lowercase();
    KNOWN.iter().find(|known| known.extensions.contains(&&*extension)).map(|known| known.format)
}

fn by_content(path: &Path) -> Result<Option<Format>> {
    let mut start = Vec::new();
    // Opening a pipe would wait for its writer.
    if path.is_file() {
        File::open(path).and_then(|file| file.take(8).read_to_end(&mut start)).in_file(path)?;
    }
    Ok(KNOWN.iter().find(|known| known.magic.iter().any(|magic| start.starts_with(magic))).map(|known| known.format))
}

/// The files of one source that are data, each with its format.
fn choose(source: &Path, stated: Option<Format>) -> Result<Vec<(PathBuf, Format)>> {
    let listed = list(source)?;
    let mut seen: Vec<Option<Format>> = Vec::new();
    for file in &listed {
        // Content outranks the name, but there may be very many files, so those named like the first follow it.
        let named = by_name(&file.path);
        let like_first = seen.first().copied().filter(|_| named.is_some() && named == by_name(&listed[0].path));
        seen.push(like_first.map_or_else(|| by_content(&file.path).map(|found| found.or(named)), Ok)?);
    }
    // In a folder of tables a text file is a note, and a file of no known format is not data.
    let is_table = |seen: &Option<Format>| seen.is_some_and(|format| format != Format::Text);
    let (has_tables, has_stated) = (seen.iter().any(is_table), seen.contains(&stated));
    let (mut chosen, mut skipped) = (Vec::new(), Vec::new());
    for (file, seen) in listed.into_iter().zip(seen) {
        let wanted = match stated {
            Some(_) => seen == stated || !has_stated,
            None => is_table(&seen) || (seen.is_some() && !has_tables),
        };
        if wanted || !file.in_folder {
            let unknown = || Error::invalid(format!("the format is not known; pass format= one of {}", names()));
            chosen.push((file.path.clone(), stated.or(seen).ok_or_else(unknown).in_file(&file.path)?));
        } else if !has_tables {
            skipped.push(file.path);
        }
    }
    if chosen.is_empty() {
        let message = format!("no file there has a known format; pass format= one of {}", names());
        return Err(Error::new(ErrorKind::NotFound, message).in_file(source));
    }
    if let Some(first) = skipped.first() {
        let (count, first) = (size::counted(skipped.len() as u64, "file"), first.display());
        notice::warn_once(format!(
            "skipped {count} not named .txt, such as {first}; to read them, open a glob with format=\"text\""
        ));
    }
    Ok(chosen)
}

pub(crate) fn open(sources: &[PathBuf], stated: Option<Format>) -> Result<Arc<dyn Source>> {
    let chosen = sources.iter().map(|source| choose(source, stated)).collect::<Result<Vec<_>>>()?.concat();
    let (first, format) = chosen.first().cloned().ok_or_else(|| Error::invalid("name at least one file to open"))?;
    if let Some((path, other)) = chosen.iter().find(|(_, other)| *other != format) {
        let message = format!(
            "this is {other:?}, but {} is {format:?}; choose one with format= or a glob, or concat two datasets",
            first.display()
        );
        return Err(Error::invalid(message).in_file(path));
    }
    let known = KNOWN.iter().find(|known| known.format == format).ok_or_else(|| Error::internal("no reader"))?;
    (known.open)(Files::new(chosen.into_iter().map(|(path, _)| path).collect(), None)?)
}
