//! Sources of images and other media: folders of files, COCO annotations, and IDX arrays.

#[cfg_attr(not(feature = "image"), path = "coco_absent.rs")]
pub(crate) mod coco;
pub(crate) mod folder;
pub(crate) mod idx;
pub(crate) mod metadata;
mod table;

use std::cell::LazyCell;
use std::collections::HashSet;

use memchr::memmem;
use serde::Deserialize;

use crate::base::error::{Error, Result};
use crate::format::files::{Files, plain};
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::open::listing::Listed;
use crate::format::open::selection::notes::{self, MAX_FIGURES};
use crate::format::{Format, OpenOptions};

/// COCO's entry is here, so that a build without the `image` feature still recognises COCO, and says what is missing.
pub(super) static COCO: FormatSpec = FormatSpec {
    options: &["encoding", "images"],
    ..FormatSpec::new("coco", Opener::Listing { is_data: |file| file.has_extension("json"), open: coco::open })
};

/// More images than this are data, even if they are named like figures or logos.
const MAX_NAMED_FIGURES: usize = 50;

/// Which of these formats the files are in, if any.
pub(crate) fn recognise(files: &[&Listed], options: &OpenOptions) -> Result<Option<Format>> {
    let (media, rest): (Vec<&Listed>, Vec<&Listed>) =
        files.iter().partition(|file| folder::kind_of(&file.path).is_some());
    let stems = LazyCell::new(|| media.iter().filter_map(|file| file.path.file_stem()).collect::<HashSet<_>>());
    let (mut arrays, mut texts, mut tables) = (0_usize, Vec::new(), Vec::new());
    for file in rest.into_iter().filter(|file| !notes::is_note(&file.path) && !metadata::is_metadata(&file.path)) {
        // A file with the name of an image or a recording holds its caption, its boxes or its features.
        let is_companion = || file.path.file_stem().is_some_and(|stem| stems.contains(stem));
        match Format::by_name(&file.path) {
            Some(Format::Text | Format::Json) if stems.len() > 1 && is_companion() => {}
            Some(Format::Numpy) if is_companion() => {}
            Some(format @ (Format::Text | Format::Raw)) => texts.push((file, format)),
            Some(format) => tables.push((file, format)),
            None => arrays += usize::from(idx::is_named(&file.path)),
        }
    }
    let others = texts.len() + tables.len();
    if matches!(files, [only] if others == 1 && options.field.is_none() && is_coco(only)) {
        return Ok(Some(Format::Coco));
    }
    if arrays > 0 && arrays >= media.len().max(others) {
        return Ok(Some(Format::Idx));
    }
    tables.retain(|(file, format)| !notes::may_describe(file, *format));
    texts.retain(|(file, format)| !notes::may_describe(file, *format));
    let is_binary = |(_, format): &(&Listed, Format)| !matches!(format, Format::Csv | Format::Json);
    // One image beside a table is a figure, and so are a few beside shards.
    let figures = if tables.iter().any(is_binary) { MAX_FIGURES } else { others.min(1) };
    let may_illustrate = others > 0 && media.len() <= MAX_NAMED_FIGURES;
    let samples: Vec<_> = media.iter().filter(|file| !may_illustrate || !notes::is_figure(file)).collect();
    let Some(sample) = samples.get(figures) else { return Ok(None) };
    let has_metadata = || files.iter().any(|file| metadata::is_metadata(&file.path));
    // Texts are annotations of the media, unless they outnumber them.
    match tables.first().or(texts.first().filter(|_| texts.len() > samples.len())) {
        Some((table, format)) if !has_metadata() => {
            let (sample, format) = (sample.path.display(), if is_coco(table) { Format::Coco } else { *format });
            let message = format!(
                "this lies beside media files such as {sample}; pass format=\"{format}\" to read it, or format=\"folder\" to read all of those"
            );
            Err(Error::invalid(message).in_file(&table.path))
        }
        _ => Ok(Some(Format::Folder)),
    }
}

/// Whether a file is one JSON object with COCO's keys.
pub(crate) fn is_coco(file: &Listed) -> bool {
    #[derive(Deserialize)]
    #[allow(dead_code, reason = "only their presence matters")]
    struct CocoKeys {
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
            serde_json::from_slice::<CocoKeys>(&bytes[plain::start_of(&bytes)..]).is_ok()
                && memmem::find(&bytes, b"\"file_name\"").is_some()
        },
    )
}
