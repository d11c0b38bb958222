//! The formats. Each is a file or a folder with a [`FormatSpec`], and one line of the registry here.

#[cfg(test)]
mod conformance;
mod custom;
pub(crate) mod ipc;
pub(crate) mod media;
mod numpy;
mod parquet;
mod parsed;
pub(crate) mod records;
pub(crate) mod spec;
mod text;
pub(crate) mod tokens;
mod varint;

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use self::custom::Registered;
pub use self::custom::{FileFormat, FileIndex};
use self::spec::FormatSpec;
use crate::base::error::{Error, Result};
use crate::format::files::plain::{self, plain_name};
use crate::format::open::listing::Listed;

macro_rules! registry {
    ($($(#[$doc:meta])* $variant:ident => $spec:path,)*) => {
        /// A kind of file.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Format {
            $($(#[$doc])* $variant,)*
            /// What [`Format::register`] gives.
            #[doc(hidden)]
            Custom(Registered),
        }

        impl Format {
            const BUILT_IN: &[Self] = &[$(Self::$variant),*];

            pub(crate) fn spec(self) -> &'static FormatSpec {
                match self {
                    $(Self::$variant => &$spec,)*
                    Self::Custom(registered) => registered.spec(),
                }
            }
        }
    };
}

// A file that starts like two formats is of the earlier one.
registry! {
    /// Arrow IPC, in the file or the stream layout.
    Arrow => ipc::FORMAT,
    /// Parquet.
    Parquet => parquet::FORMAT,
    /// CSV, TSV and the like.
    Csv => parsed::csv::FORMAT,
    /// JSON Lines, or a JSON array.
    Json => parsed::json::FORMAT,
    /// Plain text: a row for each line, in the column `text`.
    Text => text::FORMAT,
    /// Megatron's `.bin` and `.idx`: a row for each document, in the column `input_ids`.
    Megatron => tokens::MEGATRON,
    /// Token ids and nothing else, which need [`OpenOptions::dtype`](crate::OpenOptions::dtype).
    Raw => tokens::RAW,
    /// An image, audio or video file for each row: `path`, `label` from the subfolder, and the file's bytes.
    Folder => media::folder::FORMAT,
    /// The files of MNIST: `image` and `label`.
    Idx => media::idx::FORMAT,
    /// A COCO file of objects: a row for each image, with its `boxes`, `labels` and `segmentation`.
    Coco => media::COCO,
    /// NumPy's `.npy` and `.npz`: a column for each array, with its rows along the first axis.
    Numpy => numpy::FORMAT,
    /// TensorFlow's records: a column for each feature of an `Example` or a `SequenceExample`.
    TfRecord => records::tfrecord::FORMAT,
    /// Tar files of samples: `__key__`, and a column for each ending of the members' names.
    WebDataset => records::webdataset::FORMAT,
    /// MXNet's records: `id`, `label` and `image`.
    RecordIo => records::recordio::FORMAT,
    /// An LMDB database: `key`, and `value` or what Caffe or Caffe2 keep in it.
    Lmdb => records::lmdb::FORMAT,
    /// MindSpore's records.
    MindRecord => records::mindrecord::FORMAT,
    /// The folder of a MosaicML streaming dataset.
    Mds => records::mds::FORMAT,
}

/// Holds the signature of every format, even of one that is compressed.
const SIGNATURE_BYTES: u64 = 4 << 10;
/// A file that the user names may be JSON in large compressed blocks, of which the first is needed whole.
const JSON_SNIFF_BYTES: u64 = 256 << 10;

impl Format {
    /// The built-in formats, and then those that the user has registered.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::BUILT_IN.iter().copied().chain(Registered::all().map(Self::Custom))
    }

    /// The names of all formats, for a message.
    pub(crate) fn names() -> String {
        Self::all().map(|format| format!("\"{format}\"")).collect::<Vec<_>>().join(", ")
    }

    /// The format that a file's extension stands for, looking past that of a compression.
    pub(crate) fn by_name(path: &Path) -> Option<Self> {
        let name = plain_name(path);
        let (_, extension) = name.rsplit_once('.')?;
        Self::all()
            .find(|format| format.spec().extensions.contains(&extension))
            .or_else(|| Self::all().find(|format| format.spec().is_numbered_shard(&name)))
    }

    /// The format that a file's first bytes show, or else the one that it is `named` as.
    pub(crate) fn by_content(file: &Listed, named: Option<Self>) -> Result<Option<Self>> {
        let may_be_json = named.is_none() && !file.in_folder;
        let start = file.start(if may_be_json { JSON_SNIFF_BYTES } else { SIGNATURE_BYTES })?;
        if let Some(format) = Self::all().find(|format| (format.spec().has_signature)(&start)) {
            return Ok(Some(format));
        }
        let unpacked = plain::head(start);
        Ok(Self::all()
            .find(|format| format.spec().may_be_compressed && (format.spec().has_signature)(&unpacked))
            .or(named)
            .or_else(|| (may_be_json && parsed::json::starts_like_rows(&unpacked)).then_some(Self::Json)))
    }

    /// The usual extension of the format's files.
    pub(crate) fn extension(self) -> &'static str {
        self.spec().extensions.first().unwrap_or(&"idx")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.spec().name)
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::all()
            .find(|format| format.spec().goes_by(name))
            .ok_or_else(|| Error::invalid(format!("{name:?} is not a format; the formats are {}", Self::names())))
    }
}

impl Serialize for Format {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.spec().name)
    }
}

impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
