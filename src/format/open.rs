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

pub(crate) fn open(sources: &[PathBuf], stated: Option<Format>) -> Result<Arc<dyn Source>> {
    let mut chosen: Vec<(PathBuf, Format)> = Vec::new();
    for source in sources {
        let (listed, mut found) = (list(source)?, Vec::new());
        for (index, file) in listed.iter().enumerate() {
            // Content outranks the name, but is read only where needed: there may be very many files.
            let seen = match by_name(&file.path) {
                Some(named) if index > 0 && by_name(&listed[0].path) == Some(named) && !found.is_empty() => {
                    found.first().map(|&(_, _, seen)| seen).unwrap_or(Some(named))
                }
                named => by_content(&file.path)?.or(named),
            };
            found.push((file.path.clone(), file.in_folder, seen));
        }
        // In a folder of tables a text file is a note, and a file of no known format is not data.
        let is_table = |seen: &Option<Format>| seen.is_some_and(|format| format != Format::Text);
        let has_tables = found.iter().any(|(_, _, seen)| is_table(seen));
        let has_stated = found.iter().any(|(_, _, seen)| *seen == stated);
        let before = chosen.len();
        for (path, in_folder, seen) in found {
            let wanted = match stated {
                Some(_) => seen == stated || !has_stated,
                None => is_table(&seen) || (seen.is_some() && !has_tables),
            };
            if wanted || !in_folder {
                let unknown = || Error::invalid(format!("the format is not known; pass format= one of {}", names()));
                let format = stated.or(seen).ok_or_else(unknown).in_file(&path)?;
                chosen.push((path, format));
            }
        }
        if chosen.len() == before {
            let message = format!("no file there has a known format; pass format= one of {}", names());
            return Err(Error::new(ErrorKind::NotFound, message).in_file(source));
        }
    }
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
