//! Sources of pictures and other media: folders of files, COCO annotations, and IDX arrays.

#[cfg_attr(not(feature = "image"), path = "coco_absent.rs")]
pub(super) mod coco;
pub(super) mod folder;
pub(super) mod idx;
mod metadata;
mod table;

use std::cell::LazyCell;
use std::collections::HashSet;

use memchr::memmem;
use serde::Deserialize;

use super::files::Files;
use super::listing::Listed;
use super::{Format, OpenOptions, plain};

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
        [only] if tables == 1 && options.field.is_none() && is_coco(only) => Some(Format::Coco),
        _ if arrays > 0 && arrays >= media.max(tables) => Some(Format::Idx),
        // One picture beside one table is a figure. Many, each with a caption, are the data.
        _ if media >= tables && media > tables.min(1) => Some(Format::Folder),
        _ => None,
    }
}

/// Whether a file is one JSON object with COCO's keys.
fn is_coco(file: &Listed) -> bool {
    #[derive(Deserialize)]
    #[allow(dead_code, reason = "only their presence matters")]
    struct Keys {
        images: Vec<serde::de::IgnoredAny>,
        categories: Vec<serde::de::IgnoredAny>,
    }
    let is_json = file.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
    let Some(Ok(start)) = is_json.then(|| file.start(64)) else { return false };
    let first_key = start
        .split(|&byte| byte == b'"')
        .nth(1)
        .filter(|_| start[plain::start_of(&start)..].trim_ascii_start().starts_with(b"{"));
    first_key.is_some_and(|key| {
        matches!(
            key,
            b"info" | b"licenses" | b"images" | b"annotations" | b"categories" | b"type" | b"version" | b"description"
        )
    }) && Files::listed(vec![file.clone()], &OpenOptions::default()).and_then(|files| files.bytes(0)).is_ok_and(
        |bytes| {
            serde_json::from_slice::<Keys>(&bytes[plain::start_of(&bytes)..]).is_ok()
                && memmem::find(&bytes, b"\"file_name\"").is_some()
        },
    )
}
