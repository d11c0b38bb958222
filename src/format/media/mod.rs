//! Sources of pictures and other media: folders of files, COCO annotations, and IDX arrays.

pub(super) mod coco;
pub(super) mod folder;
pub(super) mod idx;
mod metadata;
mod table;

use std::cell::LazyCell;
use std::collections::HashSet;

use super::listing::Listed;
use super::{Format, OpenOptions};

/// Which of these formats the files are in, if any.
pub(super) fn recognise(files: &[&Listed], options: &OpenOptions) -> Option<Format> {
    let (mut media, mut arrays, mut tables) = (0, 0, 0);
    // A text with the name of a picture is its caption or its boxes.
    let stems = LazyCell::new(|| {
        let all = files.iter().filter(|file| folder::kind_of(&file.path).is_some());
        all.filter_map(|file| file.path.file_stem()).collect::<HashSet<_>>()
    });
    for Listed { path, .. } in files {
        match Format::by_name(path) {
            Some(Format::Arrow | Format::Parquet) => return None,
            Some(Format::Text) if stems.len() > 1 && path.file_stem().is_some_and(|stem| stems.contains(stem)) => {}
            // Arrays beside sounds or pictures are their features.
            Some(Format::Numpy) if path.file_stem().is_some_and(|stem| stems.contains(stem)) => {}
            Some(_) => tables += usize::from(!metadata::is_metadata(path) && !super::open::is_a_note(path)),
            None if idx::is_named(path) => arrays += 1,
            None => media += usize::from(folder::kind_of(path).is_some()),
        }
    }
    match files {
        [only] if tables == 1 && options.field.is_none() && coco::is_coco(only) => Some(Format::Coco),
        _ if arrays > 0 && arrays >= media.max(tables) => Some(Format::Idx),
        // One picture beside one table is a figure. Many, each with a caption, are the data.
        _ if media >= tables && media > tables.min(1) => Some(Format::Folder),
        _ => None,
    }
}
