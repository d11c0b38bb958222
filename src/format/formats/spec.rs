//! The entry of a format in the registry.

use std::sync::Arc;

use crate::base::error::Result;
use crate::format::files::Files;
use crate::format::open::listing::Listed;
use crate::format::write::WriterSpec;
use crate::format::{OpenOptions, Source};

pub(crate) type Opened = Result<Arc<dyn Source>>;

/// All that the rest of the crate knows of a format.
pub(crate) struct FormatSpec {
    /// The value of `format=`. Saved plans hold it, so it must never change.
    pub(crate) name: &'static str,
    /// In lower case, with the usual one first.
    pub(crate) extensions: &'static [&'static str],
    /// Whether the number of a shard may follow the usual extension, as in `train.tfrecord-00000-of-00004`.
    pub(crate) numbers_follow_extension: bool,
    /// Whether the first bytes of a file prove that it is of this format.
    pub(crate) has_signature: &'static (dyn Fn(&[u8]) -> bool + Sync),
    /// Whether the signature is also looked for inside a compressed file.
    pub(crate) may_be_compressed: bool,
    /// The names of the [`OpenOptions`] that it takes, besides those that all formats take.
    pub(crate) options: &'static [&'static str],
    pub(crate) open: Opener,
    pub(crate) writer: Option<WriterSpec>,
}

pub(crate) enum Opener {
    /// Takes the files that are of the format.
    Files(&'static (dyn Fn(Files, &OpenOptions) -> Opened + Sync)),
    /// For a dataset of several kinds of file, which the format picks for itself.
    Listing {
        /// Whether a file holds rows, so that its name or its folder may stand for a split.
        is_data: fn(&Listed) -> bool,
        /// Takes all files of the chosen splits, and then those of the others.
        open: fn(Vec<Listed>, &[Listed], &OpenOptions) -> Opened,
    },
}

impl FormatSpec {
    /// A format with no extension, signature, option or writer.
    pub(crate) const fn new(name: &'static str, open: Opener) -> Self {
        Self {
            name,
            extensions: &[],
            numbers_follow_extension: false,
            has_signature: &|_| false,
            may_be_compressed: false,
            options: &[],
            open,
            writer: None,
        }
    }

    /// Whether `format=word` means this format.
    pub(super) fn goes_by(&self, word: &str) -> bool {
        self.name == word || self.extensions.contains(&word)
    }

    pub(super) fn is_numbered_shard(&self, file_name: &str) -> bool {
        let is_number = |text: &str| text.replace("of", "").chars().all(|c| c.is_ascii_digit() || "s-_".contains(c));
        self.numbers_follow_extension
            && file_name.rsplit_once(&format!(".{}", self.extensions[0])).is_some_and(|(_, rest)| is_number(rest))
    }
}
