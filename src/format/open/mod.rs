//! From the sources that the user names to one table.

pub(crate) mod listing;
pub(crate) mod options;
pub(crate) mod selection;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use self::listing::{Listed, Listing, MAX_POINTER_BYTES, list, refuse_pointers};
use self::selection::{FileSelection, agreement, version_1};
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::files::Files;
use crate::format::formats::spec::{Opened, Opener};
use crate::format::formats::{media, records, tokens};
use crate::format::read::partitions;
use crate::format::{Format, OpenOptions};
use crate::storage::{Storage, at_once, is_url, shown};

fn files_of(source: &Path, options: &OpenOptions, storage: &Storage) -> Result<Listing> {
    let may_be_megatron = options.format.is_none_or(|format| format == Format::Megatron);
    let mut listing = match list(source, storage, options) {
        // A Megatron corpus goes by the start that the names of its two files share.
        Err(error) if error.kind() == ErrorKind::NotFound && may_be_megatron && shown(source) == source => {
            list(&source.with_added_extension("idx"), storage, options).map_err(|_| error)?
        }
        listing => listing?,
    };
    let listed = &mut listing.files;
    // Its index stands for both.
    for file in listed.iter_mut().filter(|file| may_be_megatron && file.has_extension("bin")) {
        if let Some(index) = tokens::index_of(file) {
            (file.path, file.object) = (index.path, index.object);
        }
    }
    let mut paths = HashSet::new();
    listed.retain(|file| !file.has_extension("idx") || paths.insert(file.path.clone()));
    listed.dedup_by(|a, b| a.path == b.path);
    paths.extend(listed.iter().map(|file| file.path.clone()));
    listed.retain(|file| paths.len() == 1 || !records::is_sidecar(&file.path, |other| paths.contains(other)));
    Ok(listing)
}

/// Both files of a Megatron corpus may be named, and its index stands for both.
fn drop_twins(selections: &mut Vec<FileSelection>) {
    let is_named =
        |selection: &FileSelection, wanted: &str| selection.source.extension().is_some_and(|ending| ending == wanted);
    let of_indices = selections.iter().filter(|selection| is_named(selection, "idx"));
    let indices: HashSet<_> = of_indices.flat_map(|selection| &selection.files).map(|file| file.path.clone()).collect();
    for selection in selections.iter_mut().filter(|selection| is_named(selection, "bin")) {
        selection.files.retain(|file| !indices.contains(&file.path));
    }
    selections.retain(|selection| !selection.files.is_empty());
}

pub(crate) fn open(sources: &[PathBuf], options: &OpenOptions) -> Opened {
    let storage = Storage::new(&options.storage)?;
    let select = |source: &PathBuf| FileSelection::new(shown(source), files_of(source, options, &storage)?, options);
    let mut selections = match sources.iter().any(|source| is_url(source)) {
        true => at_once(sources.iter().collect(), select)?,
        false if !options.storage.0.is_empty() => {
            return Err(Error::invalid("storage_options= applies to URLs, and these are paths; leave it out"));
        }
        false => sources.iter().map(select).collect::<Result<_>>()?,
    };
    let all: Vec<_> =
        selections.iter().flat_map(|chosen| &chosen.files).filter(|file| !file.is_placeholder()).collect();
    let format = match options.format {
        None if records::mds::is_among(&all) => Some(Format::Mds),
        None if options.as_version_1 => version_1::recognise_media(&all, options),
        None => media::recognise(&all, options)?,
        stated => stated,
    };
    let Some((format, &Opener::Listing { is_data, open })) = format.map(|format| (format, &format.spec().open)) else {
        drop_twins(&mut selections);
        return tables(selections, options);
    };
    options.check(format)?;
    let (mut files, mut others) = (Vec::new(), Vec::new());
    for mut selection in selections {
        selection.narrow(format, is_data, options)?;
        files.append(&mut selection.files);
        others.append(&mut selection.others);
    }
    open(files, &others, options)
}

/// Opens these very files as one table.
pub(crate) fn named_tables(files: &[Listed], options: &OpenOptions) -> Opened {
    tables(files.iter().map(FileSelection::of_file).collect(), options)
}

/// Opens what was found at each source as one table.
fn tables(selections: Vec<FileSelection>, options: &OpenOptions) -> Opened {
    let (mut chosen, mut samples) = (Vec::new(), Vec::new());
    for mut selection in selections {
        selection.keep_tables(options)?;
        samples.push(agreement::SplitSample::of(&selection));
        chosen.append(&mut selection.files);
    }
    let nothing = || Error::invalid("name at least one file to open");
    let format = selection::common_format(&chosen)?.ok_or_else(nothing)?;
    let keys: Vec<_> = chosen.iter().map(|file| file.keys.clone()).collect();
    let of_files = options.beside_keys(keys.iter().flatten().map(|(name, _)| name));
    of_files.check(format)?;
    let Opener::Files(open) = format.spec().open else { return Err(nothing()) };
    let small = chosen.iter().filter(|file| file.size() <= MAX_POINTER_BYTES);
    refuse_pointers(small.collect())?;
    let source = open(Files::listed(chosen, options)?, &of_files)?;
    samples.iter().try_for_each(|sample| sample.check(source.schema(), format))?;
    partitions::with_keys(source, &keys, options)
}
