//! The files that lie beside data without being data: licences, checksums, scripts, statistics and figures.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::base::error::Result;
use crate::format::Format;
use crate::format::files::plain;
use crate::format::files::plain::plain_name;
use crate::format::formats::media::folder::kind_of;
use crate::format::formats::media::metadata::is_metadata;
use crate::format::open::listing::Listed;

/// A README has a few figures. More images than this are data.
pub(crate) const MAX_FIGURES: usize = 8;
/// More JSON files than this beside other data are data too, and are not looked into.
const MAX_DOCUMENTS: usize = 16;
/// A larger file is taken for data, whatever its name.
const MAX_DOCUMENT_BYTES: u64 = 1 << 20;

const NOTE_NAMES: &str = "dataset_info.json dataset_infos.json dataset_dict.json dummy_data.zip croissant.json \
    requirements.txt thumbs.db desktop.ini makefile dockerfile";
/// In capitals, these start the name of a note. In small letters, most could name a text of a corpus.
const NOTE_HEADS: [&str; 5] = ["README", "LICENSE", "COPYING", "CC-BY", "CC0"];
/// Files that start with these words are notes too, unless the name has a number, as the texts of a corpus have.
const UNNUMBERED_HEADS: [&str; 4] = ["NOTICE", "CITATION", "CHANGELOG", "AUTHORS"];
const NOTE_STEMS: &str = "readme license licence checksum checksums \
    md5sum md5sums sha1sums sha256sum sha256sums sha512sums";
const NOTE_EXTENSIONS: &str = "md5 sha1 sha256 sha512 crc sig asc py pyc ipynb sh r sql yaml yml toml cfg ini lock log \
    bib cff pbtxt bak orig swp";
/// What a table is called that describes other files.
const DESCRIPTIONS: &str = "metadata meta manifest stats statistics summary schema info index";
/// What a text or a JSON document has in its name, if it describes other files.
const DESCRIBING_WORDS: &str = "config configs params args state features vocab tokenizer merges label labels \
    classes categories notes description version files filelist urls log logs report provenance license";
const FIGURE_WORDS: &str =
    "assets figures figure figs fig plots plot docs doc static banner logo teaser overview thumbnail";

fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

pub(super) fn words(name: &str) -> impl Iterator<Item = &str> {
    name.split(|mark: char| !mark.is_ascii_alphabetic())
}

fn is_telling(word: &str) -> bool {
    is_among(word, DESCRIPTIONS) || is_among(word, DESCRIBING_WORDS)
}

fn has_digit(name: &str) -> bool {
    name.contains(|mark: char| mark.is_ascii_digit())
}

/// A name's stem and extension, in lower case and past any compression.
fn parts(path: &Path) -> (String, String) {
    let name = plain_name(path);
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    (stem.to_owned(), extension.to_owned())
}

/// Whether a file is named like a licence, a checksum, a script, a log or a backup.
pub(crate) fn is_note(path: &Path) -> bool {
    is_about_dataset(path)
        || path.extension().is_some_and(|extension| is_among(&extension.to_string_lossy(), NOTE_EXTENSIONS))
        || path.as_os_str().as_encoded_bytes().ends_with(b"~")
}

/// Whether this is a README, a licence or the like, which is no data even in a corpus of scripts or logs.
pub(super) fn is_about_dataset(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let is_prose = extension.is_empty() || is_among(extension, "txt md rst html pdf");
    let starts = |head: &&str| stem.strip_prefix(*head).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric));
    is_among(&name, NOTE_NAMES)
        || (is_prose && is_among(stem, NOTE_STEMS))
        || (is_prose && (NOTE_HEADS.iter().any(starts) || (UNNUMBERED_HEADS.iter().any(starts) && !has_digit(stem))))
}

/// Whether an image is named or placed like an illustration.
pub(crate) fn is_figure(file: &Listed) -> bool {
    file.folders().any(|(_, name)| is_among(&name.to_string_lossy(), FIGURE_WORDS))
        || words(&file.name()).any(|word| is_among(word, FIGURE_WORDS))
}

/// Whether a file is named like a description of other files. It is data all the same if there are none.
pub(crate) fn may_describe(file: &Listed, format: Format) -> bool {
    let (stem, extension) = parts(&file.path);
    let is_plain = |word: &str| word.is_empty() || is_telling(word) || is_among(word, "dataset data map names");
    let is_named = match format == Format::Text || extension == "json" {
        true => words(&stem).any(is_telling) && words(&stem).all(is_plain) && !has_digit(&stem),
        false => is_among(&stem, DESCRIPTIONS),
    };
    file.in_folder && is_named && file.size() <= MAX_DOCUMENT_BYTES
}

/// The one JSON value in a small file, unless that is an array of records, and whether it is on one line.
fn document(file: &Listed) -> Result<Option<(Value, bool)>> {
    if file.size() > MAX_DOCUMENT_BYTES {
        return Ok(None);
    }
    let bytes = file.read()?;
    let value = serde_json::from_slice::<Value>(&bytes[plain::start_of(&bytes)..]).ok();
    Ok(value.filter(|value| !is_table(value)).map(|value| (value, !bytes.trim_ascii().contains(&b'\n'))))
}

fn is_table(value: &Value) -> bool {
    value.as_array().is_some_and(|all| all.iter().any(Value::is_object))
}

/// Whether a file is one JSON document that describes data. `beside_json` says that the data is JSON too.
fn is_document(file: &Listed, beside_json: bool) -> Result<bool> {
    let Some((value, is_one_line)) = document(file)? else { return Ok(false) };
    let has_no_records = |object: &Map<String, Value>| {
        !object.values().any(is_table) && (object.len() <= MAX_DOCUMENTS || !object.values().all(Value::is_object))
    };
    // An object on one line may be JSON Lines of one row.
    let may_be_row = beside_json && is_one_line;
    Ok(may_describe(file, Format::Json) || (value.as_object().is_some_and(has_no_records) && !may_be_row))
}

/// A file among the data that may be a description of the others, although it has their format.
pub(super) fn doubtful<'a>(files: &[&'a Listed]) -> Result<Option<&'a Listed>> {
    let is_named = |file: &&&Listed| file.format != Some(Format::Text) && is_among(&parts(&file.path).0, DESCRIPTIONS);
    if let Some(&file) = files.iter().find(is_named).filter(|_| !files.iter().all(|file| is_named(&file))) {
        return Ok(Some(file));
    }
    // `run_config.json` of one line, beside JSON Lines.
    let (documents, lines): (Vec<&Listed>, Vec<&Listed>) = files.iter().partition(|file| file.has_extension("json"));
    for file in documents.into_iter().filter(|file| !lines.is_empty() && words(&file.name()).any(is_telling)) {
        if is_document(file, false)? {
            return Ok(Some(file));
        }
    }
    Ok(None)
}

/// img2dataset writes `00000.parquet` and `00000_stats.json` beside each `00000.tar`.
fn drop_companions_of_archives(files: &mut Vec<Listed>) {
    let stem_of = |file: &Listed| file.path.with_file_name(parts(&file.path).0.trim_end_matches("_stats"));
    let archives = files.iter().filter(|file| file.format == Some(Format::WebDataset));
    let is_numbered = |file: &&Listed| parts(&file.path).0.ends_with(|last: char| last.is_ascii_digit());
    let stems: HashSet<PathBuf> = archives.filter(is_numbered).map(stem_of).collect();
    files.retain(|file| {
        stems.is_empty()
            || !file.in_folder
            || file.format == Some(Format::WebDataset)
            || !stems.contains(&stem_of(file))
    });
}

/// Removes the files that only describe the others. The formats must have been recognised.
pub(super) fn drop_descriptions(files: &mut Vec<Listed>, stated: Option<Format>) -> Result<()> {
    files.retain(|file| !file.in_folder || file.format.is_some() || stated.is_some() || kind_of(&file.path).is_none());
    if stated.is_none_or(|format| format == Format::WebDataset) {
        drop_companions_of_archives(files);
    }
    let describes = |file: &Listed| file.format.is_some_and(|format| may_describe(file, format));
    let is_data = |file: &&Listed| {
        file.format.is_some_and(|found| stated.is_none_or(|stated| found == stated)) && !describes(file)
    };
    let extensions: HashSet<_> = files.iter().filter(is_data).map(|file| parts(&file.path).1).collect();
    if extensions.is_empty() {
        return Ok(());
    }
    // Beside nothing but texts or arrays, a `metadata.csv` or a JSON object may well be the data.
    let is_json = |file: &Listed| file.in_folder && file.has_extension("json");
    let has_rows =
        |file: &Listed| !matches!(file.format, Some(Format::Text | Format::Numpy)) && !file.has_extension("json");
    let has_tables = files.iter().filter(is_data).any(has_rows);
    let formats: HashSet<_> = files.iter().filter(is_data).filter_map(|file| Some(file.format?.extension())).collect();
    let may_be_data = |file: &Listed| {
        let (stem, extension) = parts(&file.path);
        let has_format = file.format.is_some_and(|format| formats.contains(format.extension()));
        (!has_tables && is_metadata(&file.path))
            || extensions.contains(&extension)
            || (has_format && stem != "manifest")
    };
    // JSON documents are judged by their content.
    files.retain(|file| !describes(file) || is_json(file) || may_be_data(file));
    let only_json = extensions.len() == 1 && extensions.contains("json");
    let beside_json = files.iter().any(|file| file.format == Some(Format::Json) && !is_json(file));
    // Shards may each have their statistics, which are then too many to read, so the first speaks for all.
    let is_of_shard =
        |file: &Listed| is_json(file) && parts(&file.path).0.strip_suffix("_stats").is_some_and(has_digit);
    if let Some(first) = files.iter().find(|file| !only_json && is_of_shard(file))
        && is_document(first, false)?
    {
        files.retain(|file| !is_of_shard(file));
    }
    let is_candidate = |file: &Listed| is_json(file) && ((has_tables && !only_json) || describes(file));
    if files.iter().filter(|file| is_candidate(file)).count() > MAX_DOCUMENTS {
        return Ok(());
    }
    for file in std::mem::take(files) {
        if !is_candidate(&file) || !is_document(&file, beside_json)? {
            files.push(file);
        }
    }
    Ok(())
}
