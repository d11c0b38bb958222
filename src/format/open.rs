//! The formats, and how a file's format is recognised.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::files::Files;
use super::listing::{Listed, list};
use super::{OpenOptions, Source, ipc, media, numpy, parquet, parsed, partitions, plain, records, text, tokens};
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::base::{notice, size};
use crate::storage::{Storage, shown};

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

type Opened = Result<Arc<dyn Source>>;

enum Opener {
    /// Takes the files that are of the format.
    Files(fn(Files, &OpenOptions) -> Result<Arc<dyn Source>>),
    /// Chooses among all that were found.
    Listing(fn(Vec<Listed>, &OpenOptions) -> Opened),
}

struct Known {
    name: &'static str,
    extensions: &'static [&'static str],
    magic: &'static [&'static [u8]],
    /// In a folder, files of a lower rank are notes beside the data.
    rank: u8,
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
pub(super) const COMPRESSED: [&str; 4] = [".gz", ".gzip", ".zst", ".zstd"];
const BINARY: u8 = 5;
/// In a folder, these are not data although their format may be that of the data.
const NOTES: [&str; 4] = ["README.txt", "LICENSE.txt", "dataset_info.json", "dataset_infos.json"];

impl Format {
    fn known(self) -> Known {
        let listing = |name, open| Known { name, extensions: &[], magic: &[], rank: 0, open: Opener::Listing(open) };
        let records =
            |name, extensions, open| Known { name, extensions, magic: &[], rank: BINARY, open: Opener::Files(open) };
        match self {
            Self::TfRecord => records("tfrecord", &["tfrecord", "tfrecords", "tfrec", "tfr"], records::tfrecord::open),
            // One archive beside a table is what that was unpacked from.
            Self::WebDataset => Known { rank: 2, ..records("webdataset", &["tar", "tgz"], records::webdataset::open) },
            Self::RecordIo => records("recordio", &["rec"], records::recordio::open),
            Self::Lmdb => records("lmdb", &["mdb", "lmdb"], records::lmdb::open),
            Self::MindRecord => records("mindrecord", &["mindrecord"], records::mindrecord::open),
            Self::Mds => listing("mds", records::mds::open),
            Self::Folder => listing("folder", media::folder::open),
            Self::Idx => listing("idx", media::idx::open),
            Self::Coco => listing("coco", media::coco::open),
            Self::Arrow => Known {
                name: "arrow",
                extensions: &["arrow", "arrows", "arrow_file", "feather", "ipc", "stream"],
                magic: &[b"ARROW1", b"\xff\xff\xff\xff"],
                rank: BINARY,
                open: Opener::Files(|files, _| ipc::open(files)),
            },
            Self::Parquet => Known {
                name: "parquet",
                extensions: &["parquet", "parq", "pq"],
                magic: &[b"PAR1\x15"],
                rank: BINARY,
                open: Opener::Files(|files, _| parquet::open(files)),
            },
            Self::Csv => Known {
                name: "csv",
                extensions: &["csv", "tsv", "tab", "psv"],
                magic: &[],
                rank: 3,
                open: Opener::Files(parsed::csv::open),
            },
            Self::Json => Known {
                name: "json",
                extensions: &["jsonl", "json", "ndjson"],
                magic: &[],
                rank: 3,
                open: Opener::Files(parsed::json::open),
            },
            Self::Megatron => Known {
                name: "megatron",
                extensions: &[],
                magic: &[tokens::MEGATRON_MAGIC],
                rank: BINARY,
                open: Opener::Files(tokens::open_megatron),
            },
            Self::Numpy => Known {
                name: "numpy",
                extensions: &["npy", "npz"],
                magic: &[crate::ops::volume::npy::MAGIC],
                // Beside Arrow or Parquet, arrays are mostly their embeddings or statistics.
                rank: BINARY - 1,
                open: Opener::Files(numpy::open),
            },
            Self::Raw => {
                Known { name: "raw", extensions: &["bin"], magic: &[], rank: 0, open: Opener::Files(tokens::open_raw) }
            }
            Self::Text => Known {
                name: "text",
                extensions: &["txt", "text"],
                magic: &[],
                rank: 1,
                open: Opener::Files(text::open),
            },
        }
    }

    /// The format that a file's extension stands for, looking past that of a compression.
    pub(crate) fn by_name(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
        let inner = COMPRESSED.iter().find_map(|suffix| name.strip_suffix(suffix));
        let (_, extension) = inner.unwrap_or(&name).rsplit_once('.')?;
        FORMATS
            .into_iter()
            .find(|format| format.known().extensions.contains(&extension))
            .or_else(|| records::by_name(inner.unwrap_or(&name)))
    }

    pub(super) fn extension(self) -> &'static str {
        self.known().extensions.first().unwrap_or(&"idx")
    }
}

fn names() -> String {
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

fn by_content(file: &Listed, named: Option<Format>) -> Result<Option<Format>> {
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

fn files_of(source: &Path, stated: Option<Format>, storage: &Storage) -> Result<Vec<Listed>> {
    let may_be_megatron = stated.is_none_or(|format| format == Format::Megatron);
    let mut listed = match list(source, storage) {
        // A Megatron corpus goes by the start that the names of its two files share.
        Err(error) if error.kind() == ErrorKind::NotFound && may_be_megatron && shown(source) == source => {
            list(&source.with_added_extension("idx"), storage).map_err(|_| error)?
        }
        listed => listed?,
    };
    // Its index stands for both.
    for file in listed.iter_mut().filter(|file| may_be_megatron && Format::by_name(&file.path) == Some(Format::Raw)) {
        if let Some(index) = tokens::index_of(file) {
            (file.path, file.object) = (index.path, index.object);
        }
    }
    let mut paths = HashSet::new();
    listed.retain(|file| !has_extension(&file.path, "idx") || paths.insert(file.path.clone()));
    listed.dedup_by(|a, b| a.path == b.path);
    paths.extend(listed.iter().map(|file| file.path.clone()));
    listed.retain(|file| paths.len() == 1 || !records::is_sidecar(&file.path, |other| paths.contains(other)));
    Ok(listed)
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own == extension)
}

/// A file's name without its numbers.
fn pattern_of(file: &Listed) -> Vec<u8> {
    file.path
        .file_name()
        .unwrap_or_default()
        .as_encoded_bytes()
        .iter()
        .copied()
        .filter(|byte| !byte.is_ascii_digit())
        .collect()
}

/// The files of one source that are data, each with its format.
fn choose(source: &Path, mut listed: Vec<Listed>, stated: Option<Format>) -> Result<Vec<(Listed, Format)>> {
    listed.retain(|file| !file.in_folder || !NOTES.iter().any(|note| file.path.ends_with(note)));
    let mut seen: Vec<Option<Format>> = Vec::new();
    for (nth, file) in listed.iter().enumerate() {
        // Content outranks the name, but there may be very many files, so those named like an earlier one follow it.
        let named = Format::by_name(&file.path);
        let like_first = seen.first().copied().filter(|_| named.is_some() && named == Format::by_name(&listed[0].path));
        let is_alike = |earlier: &usize| pattern_of(&listed[*earlier]) == pattern_of(file) && seen[*earlier].is_some();
        let alike =
            (nth.saturating_sub(4)..nth).find(is_alike).filter(|_| file.object.is_some()).map(|earlier| seen[earlier]);
        seen.push(like_first.or(alike).map_or_else(|| by_content(file, named), Ok)?);
    }
    // A shard that only its content would show is not skipped because its start is damaged.
    let is_of_records =
        |own: &Format| [Format::TfRecord, Format::WebDataset, Format::RecordIo, Format::MindRecord].contains(own);
    let shards = listed
        .iter()
        .zip(&seen)
        .filter_map(|(file, seen)| seen.filter(is_of_records).map(|own| (pattern_of(file), own)));
    let shards: HashMap<_, _> = shards.collect();
    for (file, seen) in listed.iter().zip(&mut seen) {
        *seen = seen.or_else(|| shards.get(&pattern_of(file)).copied());
    }
    // The tables beside several archives only describe them.
    let has_shards = seen.iter().filter(|&&own| own == Some(Format::WebDataset)).count() > 1;
    let rank = |seen: &Option<Format>| match seen {
        Some(Format::WebDataset) if has_shards => BINARY + 1,
        _ => seen.map_or(0, |format| format.known().rank),
    };
    let (top, has_stated) = (seen.iter().map(rank).max().unwrap_or(0), seen.contains(&stated));
    let is_megatron = stated.is_none_or(|own| own == Format::Megatron) && seen.contains(&Some(Format::Megatron));
    if let Some(file) = listed.iter().find(|file| is_megatron && file.in_folder && has_extension(&file.path, "bin")) {
        let message = "this has no Megatron index beside it; make that again, or open the others by a glob of *.idx";
        return Err(Error::data(message).in_file(&file.path));
    }
    let (mut chosen, mut skipped) = (Vec::new(), Vec::new());
    for (file, seen) in listed.into_iter().zip(seen) {
        let wanted = match stated {
            Some(_) => seen == stated || !has_stated,
            None => seen.is_some() && rank(&seen) == top,
        };
        if wanted || !file.in_folder {
            let unknown = || Error::invalid(format!("the format is not known; pass format= one of {}", names()));
            let format = stated.or(seen).ok_or_else(unknown).in_file(&file.path)?;
            chosen.push((file, format));
        } else if (top < BINARY || (has_shards && rank(&seen) == BINARY)) && !is_a_note(&file.path) {
            skipped.push(file.path);
        }
    }
    let Some((_, format)) = chosen.first() else {
        let message = format!("no file there has a known format; pass format= one of {}", names());
        return Err(Error::new(ErrorKind::NotFound, message).in_file(source));
    };
    if let Some(first) = skipped.first() {
        let (count, first, extension) =
            (size::counted(skipped.len() as u64, "file"), first.display(), format.extension());
        notice::warn_once(format!(
            "skipped {count} not named .{extension}, such as {first}; to read them, open a glob with format=\"{format}\""
        ));
    }
    Ok(chosen)
}

pub(super) fn is_a_note(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| ["README", "LICENSE"].iter().any(|note| stem.eq_ignore_ascii_case(note)))
}

pub(crate) fn open<'a>(sources: &'a [PathBuf], options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let storage = Storage::new(&options.storage)?;
    let list = |source: &PathBuf| files_of(source, options.format, &storage);
    let listings = match sources.iter().any(|source| crate::storage::is_url(source)) {
        true => crate::storage::at_once(sources.iter().collect(), list)?,
        false if !options.storage.0.is_empty() => {
            return Err(Error::invalid("storage_options= applies to URLs, and these are paths; leave it out"));
        }
        false => sources.iter().map(list).collect::<Result<_>>()?,
    };
    let all: Vec<_> = listings.iter().flatten().collect();
    let format = options.format.or_else(|| records::mds::is_among(&all).then_some(Format::Mds));
    let format = format.or_else(|| media::recognise(&all, options));
    match format.map(|format| (format, format.known().open)) {
        Some((format, Opener::Listing(open))) => {
            options.check(format)?;
            open(listings.into_iter().flatten().collect(), options)
        }
        _ => {
            // Both files of a Megatron corpus may be named, and its index stands for both.
            let of_indices = sources.iter().zip(&listings).filter(|(source, _)| has_extension(source, "idx"));
            let indices: HashSet<_> = of_indices.flat_map(|(_, listed)| listed).map(|file| file.path.clone()).collect();
            let without_twins = |(source, mut listed): (&'a PathBuf, Vec<Listed>)| {
                listed.retain(|file| !has_extension(source, "bin") || !indices.contains(&file.path));
                (!listed.is_empty()).then_some((source, listed))
            };
            tables(sources.iter().zip(listings).filter_map(without_twins), options)
        }
    }
}

/// Opens what was found at each source as one table.
pub(super) fn tables<'a>(
    sources: impl Iterator<Item = (&'a PathBuf, Vec<Listed>)>,
    options: &OpenOptions,
) -> Result<Arc<dyn Source>> {
    let mut chosen = Vec::new();
    for (source, listed) in sources {
        chosen.extend(choose(&shown(source), listed, options.format)?);
    }
    let &(ref first, format) = chosen.first().ok_or_else(|| Error::invalid("name at least one file to open"))?;
    if let Some((file, other)) = chosen.iter().find(|(_, other)| *other != format) {
        let message = format!(
            "this is {other:?}, but {} is {format:?}; choose one with format= or a glob, or concat two datasets",
            first.path.display()
        );
        return Err(Error::invalid(message).in_file(&file.path));
    }
    let (keys, files): (Vec<_>, Vec<_>) = chosen.into_iter().map(|(file, _)| (file.keys.clone(), file)).unzip();
    let of_files = options.without(|column| keys.iter().flatten().any(|(name, _)| name == column));
    of_files.check(format)?;
    let Opener::Files(open) = format.known().open else { return Err(Error::invalid("name at least one file to open")) };
    partitions::with_keys(open(Files::listed(files, options)?, &of_files)?, &keys, options)
}
