//! The format of each file of a folder, and what becomes of files that have none.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::notes;
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::Format;
use crate::format::files::plain::plain_name;
use crate::format::formats::media::folder::{kind_of, warn_of_skipped};
use crate::format::open::listing::{Listed, MAX_POINTER_BYTES, refuse_pointers};

/// What browsers, aria2, gsutil and the Hub's client add to the name of a file until it is whole.
const UNFINISHED: [&str; 8] = ["part", "partial", "crdownload", "download", "incomplete", "aria2", "gstmp", "tmp"];
const ARCHIVES: [&str; 3] = ["zip", "7z", "rar"];
/// The extensions of files that hold rows, in a format or a compression that cannot be read.
const UNREADABLE: [&str; 11] = ["avro", "orc", "xlsx", "xls", "h5", "hdf5", "lz4", "br", "snappy", "lzma", "sqlite"];
/// Looking into a remote file costs a request, so an extension that showed no format this often is given up.
const MAX_MISSES: usize = 8;

fn has_any(file: &Listed, extensions: &[&str]) -> bool {
    extensions.iter().any(|extension| file.has_extension(extension))
}

/// A name without its numbers, which the shards of one series share.
pub(super) fn series(name: &str) -> String {
    name.replace(|mark: char| mark.is_ascii_digit(), "")
}

/// With a stated format, a folder of logs or scripts is a corpus, unless other files are named like that format.
fn drop_notes(files: &mut Vec<Listed>, stated: Option<Format>) -> Result<()> {
    files.retain(|file| !file.in_folder || !notes::is_about_dataset(&file.path));
    if let Some(format) = stated {
        let named: Vec<_> = files.iter().filter(|file| Format::by_name(&file.path) == stated).collect();
        let Some(first) = named.first() else { return Ok(()) };
        if matches!(format, Format::Text | Format::Json | Format::Csv) {
            let mut logs = files.iter().filter(|file| file.in_folder && file.has_extension("log")).peekable();
            if let Some(log) = logs.peek().filter(|_| named.iter().all(|file| notes::may_describe(file, format))) {
                let message = format!(
                    "this may be the data, or describe files such as {}; open the files that you mean by a glob",
                    log.name()
                );
                return Err(Error::invalid(message).in_file(&first.path));
            }
            warn_of_skipped(logs.map(|file| &file.path), "named .log (to read those, open a glob)");
        }
    }
    files.retain(|file| !file.in_folder || !notes::is_note(&file.path));
    Ok(())
}

/// Gives each file its format, and removes those that are no data or, if a format is stated, of another.
pub(super) fn recognise(files: &mut Vec<Listed>, stated: Option<Format>) -> Result<()> {
    drop_notes(files, stated)?;
    // Content outranks the name, but there may be very many files, so those named like an earlier one follow it.
    let (mut by_extension, mut by_series) = (HashMap::new(), HashMap::new());
    let mut misses = HashMap::<_, usize>::new();
    for file in files.iter_mut() {
        if file.in_folder && (has_any(file, &UNFINISHED) || kind_of(&file.path).is_some()) {
            continue;
        }
        let named = Format::by_name(&file.path);
        let (known, key) = match named {
            Some(format) => (&mut by_extension, format.to_string()),
            None => (&mut by_series, series(&file.name())),
        };
        let extension = file.path.extension().filter(|_| named.is_none() && file.in_folder && file.object.is_some());
        let missed = extension.map(|extension| misses.entry(extension.to_owned()).or_default());
        file.format = match known.get(&key) {
            Some(&format) if named.is_some() || file.object.is_some() => Some(format),
            _ if missed.as_deref().is_some_and(|count| *count >= MAX_MISSES) => None,
            _ => Format::by_content(file, named)?,
        };
        if let Some(count) = missed.filter(|_| file.format.is_none()) {
            *count += 1;
        }
        known.extend(file.format.map(|format| (key, format)));
    }
    // A shard that only its content would show is not skipped because its start is damaged.
    for file in files.iter_mut().filter(|file| file.format.is_none() && !by_series.is_empty()) {
        file.format = by_series.get(&series(&file.name())).copied();
    }
    let is_megatron = files.iter().any(|file| file.format == Some(Format::Megatron));
    let is_orphan = |file: &&Listed| is_megatron && file.in_folder && file.has_extension("bin");
    if let Some(file) = files.iter().find(is_orphan).filter(|_| stated.is_none_or(|format| format == Format::Megatron))
    {
        let message = "this has no Megatron index beside it; make that again, or open the others by a glob of *.idx";
        return Err(Error::data(message).in_file(&file.path));
    }
    let has_stated = stated.is_some() && files.iter().any(|file| file.format == stated);
    notes::drop_descriptions(files, stated)?;
    if stated.is_some() {
        files.retain(|file| !has_stated || !file.in_folder || file.format.is_none() || file.format == stated);
        let is_read = |file: &&mut Listed| !file.in_folder || (!has_stated && !has_any(file, &UNFINISHED));
        files.iter_mut().filter(is_read).for_each(|file| file.format = stated);
    }
    Ok(())
}

/// Why a file of no known format cannot be passed over, if it cannot.
fn fault(file: &Listed, present: &HashSet<PathBuf>, data_series: &HashSet<String>, is_stated: bool) -> Option<String> {
    let name = plain_name(&file.path);
    if has_any(file, &UNFINISHED) && file.in_folder {
        let whole = file.path.with_extension("");
        // aria2 writes to the final name, and keeps its progress beside that.
        let is_unfinished = file.has_extension("aria2") || !present.contains(&whole);
        let is_data = name.split('.').any(|part| Format::by_name(&Path::new("a").with_extension(part)).is_some());
        return (is_unfinished && is_data)
            .then(|| "this download has not finished; complete it, or remove it".to_owned());
    }
    if has_any(file, &ARCHIVES) && !is_stated {
        let is_unpacked = present.contains(&file.path.with_extension(""));
        let remedy = if data_series.is_empty() { "" } else { ", or pass format= to read only the files beside it" };
        return (!is_unpacked).then(|| format!("this is an archive, which cannot be read in place; unpack it{remedy}"));
    }
    if !file.in_folder {
        return Some(format!("the format is not known; pass format= one of {}", Format::names()));
    }
    let stem = name.split('.').next().unwrap_or_default();
    // A file with the stem of a data file is another form of it.
    if is_stated || present.contains(&file.path.with_file_name(stem)) {
        return None;
    }
    if stem.contains(|mark: char| mark.is_ascii_digit()) && data_series.contains(&series(stem)) {
        return Some("this is named like the shards beside it, but its format is not known; rename it, or pass format= to read only the others".to_owned());
    }
    (has_any(file, &UNREADABLE) && !data_series.is_empty()).then(|| {
        "this may hold rows, but its format cannot be read; convert it, or pass format= to read only the others"
            .to_owned()
    })
}

/// The files that have a format. The others give a warning, or an error if rows would be lost with them.
pub(super) fn without_strangers(files: Vec<Listed>, stated: Option<Format>) -> Result<Vec<Listed>> {
    let (data, strangers): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.format.is_some());
    if !strangers.is_empty() {
        if stated.is_none() && data.is_empty() {
            refuse_pointers(strangers.iter().filter(|file| file.size() <= MAX_POINTER_BYTES).collect())?;
        }
        let stem = |file: &Listed| plain_name(&file.path).split('.').next().unwrap_or_default().to_owned();
        let data_series: HashSet<_> = data.iter().map(|file| series(&stem(file))).collect();
        // The data files, their names without extensions, and their folders.
        let mut present: HashSet<_> = data.iter().flat_map(|file| file.path.ancestors()).map(Path::to_owned).collect();
        present
            .extend(data.iter().flat_map(|file| [file.path.with_extension(""), file.path.with_file_name(stem(file))]));
        for file in &strangers {
            if let Some(message) = fault(file, &present, &data_series, stated.is_some()) {
                refuse_pointers(vec![file])?;
                return Err(Error::invalid(message).in_file(&file.path));
            }
        }
    }
    let Some(format) = data.first().and_then(|file| file.format) else {
        let message = format!("no file there has a known format; pass format= one of {}", Format::names());
        return Err(Error::new(ErrorKind::NotFound, message));
    };
    let is_explained =
        |file: &Listed| has_any(file, &ARCHIVES) || has_any(file, &UNFINISHED) || kind_of(&file.path).is_some();
    let skipped = strangers.iter().filter(|file| !is_explained(file));
    let why = format!("not named .{} (to read those, open a glob with format=\"{format}\")", format.extension());
    warn_of_skipped(skipped.map(|file| &file.path), &why);
    Ok(data)
}

/// The one format that all of these files have, if there are any.
pub(crate) fn common_format(files: &[Listed]) -> Result<Option<Format>> {
    let mut formats = files.iter().filter_map(|file| Some((file, file.format?)));
    let Some((first, format)) = formats.next() else { return Ok(None) };
    let Some((file, other)) = formats.find(|(_, other)| *other != format) else { return Ok(Some(format)) };
    let choices: BTreeSet<_> = files.iter().filter_map(|file| Some(format!("format=\"{}\"", file.format?))).collect();
    let (first, choices) = (first.path.display(), Vec::from_iter(choices).join(" or "));
    let message =
        format!("this is {other:?}, but {first} is {format:?}; choose one with {choices}, or concat datasets");
    Err(Error::invalid(message).in_file(&file.path))
}
