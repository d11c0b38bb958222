//! Sources of pictures and other media: folders of files, COCO annotations, and IDX arrays.

pub(super) mod coco;
pub(super) mod folder;
pub(super) mod idx;
mod metadata;
mod table;

use super::listing::Listed;
use super::{Format, OpenOptions};

/// Which of these formats the files are in, if any.
pub(super) fn recognise(files: &[&Listed], options: &OpenOptions) -> Option<Format> {
    let (mut media, mut arrays, mut tables) = (0, 0, 0);
    for Listed { path, .. } in files {
        match Format::by_name(path) {
            Some(Format::Arrow | Format::Parquet) => return None,
            Some(_) => tables += usize::from(!metadata::is_metadata(path) && !super::open::is_a_note(path)),
            None if idx::is_named(path) => arrays += 1,
            None => media += usize::from(folder::kind_of(path).is_some()),
        }
    }
    match files {
        [only] if tables == 1 && options.field.is_none() && coco::is_coco(&only.path) => Some(Format::Coco),
        _ if arrays > 0 && arrays >= media.max(tables) => Some(Format::Idx),
        // One picture beside one table is a figure. Many, each with a caption, are the data.
        _ if media >= tables && media > tables.min(1) => Some(Format::Folder),
        _ => None,
    }
}
