//! The formats, and how a file's format is recognised.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::Files;
use super::listing::Listed;
use super::{OpenOptions, Source, ipc, media, numpy, parquet, parsed, plain, records, text, tokens};
use crate::base::error::{Error, Result};

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Arrow IPC, in the file or the stream layout.
    Arrow,
    /// Parquet.
    Parquet,
    /// CSV, TSV and the like.
    Csv,
    /// JSON Lines, or a JSON array.
    Json,
    /// Plain text: a row for each line, in the column `text`.
    Text,
    /// Megatron's `.bin` and `.idx`: a row for each document, in the column `input_ids`.
    Megatron,
    /// Token ids and nothing else, which need [`OpenOptions::dtype`].
    Raw,
    /// A picture, sound or video for each row: `path`, `label` from the subfolder, and the file's bytes.
    Folder,
    /// The files of MNIST: `image` and `label`.
    Idx,
    /// A COCO file of objects: a row for each picture, with its `boxes`, `labels` and `segmentation`.
    Coco,
    /// NumPy's `.npy` and `.npz`: a column for each array, with its rows along the first axis.
    Numpy,
    /// TensorFlow's records: a column for each feature of an `Example` or a `SequenceExample`.
    TfRecord,
    /// Tar files of samples: `__key__`, and a column for each ending of the members' names.
    WebDataset,
    /// MXNet's records: `id`, `label` and `image`.
    RecordIo,
    /// An LMDB database: `key`, and `value` or what Caffe or Caffe2 keep in it.
    Lmdb,
    /// MindSpore's records.
    MindRecord,
    /// The folder of a MosaicML streaming dataset.
    Mds,
}

pub(super) type Opened = Result<Arc<dyn Source>>;

pub(super) enum Opener {
    /// Takes the files that are of the format.
    Files(fn(Files, &OpenOptions) -> Result<Arc<dyn Source>>),
    /// Chooses among all that were found.
    Listing(fn(Vec<Listed>, &OpenOptions) -> Opened),
    /// Also needs the files of the other splits, for their classes.
    Media,
}

struct Known {
    name: &'static str,
    extensions: &'static [&'static str],
    magic: &'static [&'static [u8]],
    open: Opener,
}

const FORMATS: [Format; 17] = [
    Format::Arrow,
    Format::Parquet,
    Format::Csv,
    Format::Json,
    Format::Text,
    Format::Megatron,
    Format::Raw,
    Format::Folder,
    Format::Idx,
    Format::Coco,
    Format::Numpy,
    Format::TfRecord,
    Format::WebDataset,
    Format::RecordIo,
    Format::Lmdb,
    Format::MindRecord,
    Format::Mds,
];
pub(super) const COMPRESSED: [&str; 6] = [".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2"];

/// A file's name in lower case, without the ending of a compression.
pub(super) fn plain_name(path: &Path) -> String {
    let mut name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let ending = COMPRESSED.iter().find(|ending| name.ends_with(**ending));
    name.truncate(name.len() - ending.map_or(0, |ending| ending.len()));
    name
}

impl Format {
    fn known(self) -> Known {
        let listing = |name, open| Known { name, extensions: &[], magic: &[], open: Opener::Listing(open) };
        let records = |name, extensions, open| Known { name, extensions, magic: &[], open: Opener::Files(open) };
        match self {
            Self::TfRecord => records("tfrecord", &["tfrecord", "tfrecords", "tfrec", "tfr"], records::tfrecord::open),
            Self::WebDataset => records("webdataset", &["tar", "tgz"], records::webdataset::open),
            Self::RecordIo => records("recordio", &["rec"], records::recordio::open),
            Self::Lmdb => records("lmdb", &["mdb", "lmdb"], records::lmdb::open),
            Self::MindRecord => records("mindrecord", &["mindrecord"], records::mindrecord::open),
            Self::Mds => listing("mds", records::mds::open),
            Self::Folder => Known { name: "folder", extensions: &[], magic: &[], open: Opener::Media },
            Self::Idx => listing("idx", media::idx::open),
            Self::Coco => listing("coco", media::coco::open),
            Self::Arrow => Known {
                name: "arrow",
                extensions: &["arrow", "arrows", "arrow_file", "feather", "ipc", "stream"],
                magic: &[b"ARROW1", b"\xff\xff\xff\xff"],
                open: Opener::Files(|files, _| ipc::open(files)),
            },
            Self::Parquet => Known {
                name: "parquet",
                extensions: &["parquet", "parq", "pq"],
                magic: &[b"PAR1\x15"],
                open: Opener::Files(|files, _| parquet::open(files)),
            },
            Self::Csv => Known {
                name: "csv",
                extensions: &["csv", "tsv", "tab", "psv"],
                magic: &[],
                open: Opener::Files(parsed::csv::open),
            },
            Self::Json => Known {
                name: "json",
                extensions: &["jsonl", "json", "ndjson"],
                magic: &[],
                open: Opener::Files(parsed::json::open),
            },
            Self::Megatron => Known {
                name: "megatron",
                extensions: &[],
                magic: &[tokens::MEGATRON_MAGIC],
                open: Opener::Files(tokens::open_megatron),
            },
            Self::Numpy => Known {
                name: "numpy",
                extensions: &["npy", "npz"],
                magic: &[crate::ops::volume::npy::MAGIC],
                open: Opener::Files(numpy::open),
            },
            Self::Raw => Known { name: "raw", extensions: &["bin"], magic: &[], open: Opener::Files(tokens::open_raw) },
            Self::Text => {
                Known { name: "text", extensions: &["txt", "text"], magic: &[], open: Opener::Files(text::open) }
            }
        }
    }

    /// The format that a file's extension stands for, looking past that of a compression.
    pub(crate) fn by_name(path: &Path) -> Option<Self> {
        let name = plain_name(path);
        let (_, extension) = name.rsplit_once('.')?;
        FORMATS
            .into_iter()
            .find(|format| format.known().extensions.contains(&extension))
            .or_else(|| records::by_name(&name))
    }

    pub(super) fn opener(self) -> Opener {
        self.known().open
    }

    pub(super) fn extension(self) -> &'static str {
        self.known().extensions.first().unwrap_or(&"idx")
    }
}

pub(super) fn names() -> String {
    FORMATS.map(|format| format!("\"{format}\"")).join(", ")
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.known().name)
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known =
            FORMATS.into_iter().find(|format| format.known().name == name || format.known().extensions.contains(&name));
        known.ok_or_else(|| Error::invalid(format!("{name:?} is not a format; the formats are {}", names())))
    }
}

pub(super) fn by_content(file: &Listed, named: Option<Format>) -> Result<Option<Format>> {
    let may_be_json = named.is_none() && !file.in_folder;
    let start = file.start(if may_be_json { 256 << 10 } else { 4 << 10 })?;
    let marked = FORMATS.into_iter().find(|format| format.known().magic.iter().any(|magic| start.starts_with(magic)));
    let (of_records, text) = (records::by_content(&start), plain::head(start));
    let is_json = || {
        let mut marks = text[plain::start_of(&text)..].iter().filter(|byte| !byte.is_ascii_whitespace());
        matches!((marks.next(), marks.next()), (Some(b'{'), Some(b'"')) | (Some(b'['), Some(b'{')))
    };
    Ok(marked
        .or(of_records)
        .or(records::by_content(&text))
        .or(named)
        .or_else(|| (may_be_json && is_json()).then_some(Format::Json)))
}
