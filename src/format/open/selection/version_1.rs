//! How files were chosen when plans had version 1: by a ranking of formats, with no splits. Such plans depend on it.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::formats::series;
use crate::base::error::{Error, ErrorKind, InFile, Result};
use crate::format::formats::media::folder::kind_of;
use crate::format::formats::media::{idx, is_coco, metadata};
use crate::format::open::listing::Listed;
use crate::format::{Format, OpenOptions};

const NOTES: [&str; 4] = ["README.txt", "LICENSE.txt", "dataset_info.json", "dataset_infos.json"];

fn has_later_codec(file: &Listed) -> bool {
    file.in_folder && (file.has_extension("xz") || file.has_extension("bz2"))
}

pub(crate) fn is_note(path: &Path) -> bool {
    path.file_stem().is_some_and(|stem| ["README", "LICENSE"].iter().any(|note| stem.eq_ignore_ascii_case(note)))
}

pub(crate) fn recognise_media(files: &[&Listed], options: &OpenOptions) -> Option<Format> {
    let media: Vec<_> = files.iter().filter(|file| kind_of(&file.path).is_some()).collect();
    let stems: HashSet<_> = media.iter().filter_map(|file| file.path.file_stem()).collect();
    let (mut arrays, mut tables) = (0_usize, 0_usize);
    for path in files.iter().filter(|file| !has_later_codec(file)).map(|file| &file.path) {
        let is_companion = path.file_stem().is_some_and(|stem| stems.contains(stem));
        match Format::by_name(path) {
            Some(Format::Arrow | Format::Parquet) => return None,
            Some(Format::Text) if stems.len() > 1 && is_companion => {}
            Some(Format::Numpy) if is_companion => {}
            Some(_) => tables += usize::from(!metadata::is_metadata(path) && !is_note(path)),
            None => arrays += usize::from(idx::is_named(path)),
        }
    }
    match files {
        [only] if tables == 1 && options.field.is_none() && is_coco(only) => Some(Format::Coco),
        _ if arrays > 0 && arrays >= media.len().max(tables) => Some(Format::Idx),
        _ => (media.len() >= tables && media.len() > tables.min(1)).then_some(Format::Folder),
    }
}

pub(super) fn drop_parquet_metadata(files: &mut Vec<Listed>) {
    files.retain(|file| !metadata::is_metadata(&file.path) || Format::by_name(&file.path) != Some(Format::Parquet));
}

/// Keeps the files of the stated format, or else those of the highest rank.
pub(super) fn keep_tables(files: &mut Vec<Listed>, stated: Option<Format>) -> Result<()> {
    use Format::*;
    files.retain(|file| !file.in_folder || !NOTES.iter().any(|note| file.path.ends_with(note)));
    let mut by_series = HashMap::new();
    for nth in 0..files.len() {
        let (file, first) = (&files[nth], &files[0]);
        let (named, key) = (Format::by_name(&file.path), series(&file.name()));
        let format = match by_series.get(&key) {
            _ if has_later_codec(file) => None,
            _ if first.format.is_some() && named.is_some() && named == Format::by_name(&first.path) => first.format,
            Some(&format) if file.object.is_some() => Some(format),
            _ => Format::by_content(file, named)?,
        };
        by_series.extend(format.map(|format| (key, format)));
        files[nth].format = format;
    }
    let has_shards = files.iter().filter(|file| file.format == Some(WebDataset)).count() > 1;
    let rank = |file: &Listed| match file.format {
        None | Some(Raw) => 0,
        Some(Text) => 1,
        Some(WebDataset) if has_shards => 6,
        Some(WebDataset) => 2,
        Some(Csv | Json) => 3,
        Some(Numpy) => 4,
        Some(_) => 5,
    };
    let (top, has_stated) = (files.iter().map(rank).max(), files.iter().any(|file| file.format == stated));
    files.retain(|file| match stated {
        _ if !file.in_folder => true,
        Some(_) => file.format == stated || !has_stated,
        None => file.format.is_some() && Some(rank(file)) == top,
    });
    let unknown =
        || Error::new(ErrorKind::NotFound, format!("no format is known; pass format= one of {}", Format::names()));
    for file in files.iter_mut() {
        file.format = Some(stated.or(file.format).ok_or_else(unknown).in_file(&file.path)?);
    }
    if files.is_empty() { Err(unknown()) } else { Ok(()) }
}
