//! Stored rows: how files are found, opened as a [`Source`], read and written.
//!
//! | Folder | Its job |
//! |---|---|
//! | `columns` | Arrow arrays and schemas, whatever file they came from |
//! | `files` | The bytes of files: mapped, read in ranges, remote or unpacked |
//! | `read` | The sources and readers that all formats share, and the gather kernel |
//! | `write` | Output files and folders, in any format |
//! | `formats` | A file or folder for each format, and the registry |
//! | `open` | From the paths that the user names to the files of one format |

mod columns;
mod files;
mod formats;
mod open;
mod read;
mod source;
pub(crate) mod write;

pub(crate) use columns::preview::{Preview, column_type_name};
pub(crate) use columns::{arrays, chat_fields, class_names, dictionaries, embedded, features, row_major, schema, wire};
pub(crate) use files::Watch;
pub use formats::{FileFormat, FileIndex, Format};
pub(crate) use open::open;
pub use open::options::OpenOptions;
pub(crate) use read::memory::{MemoryColumn, MemorySource};
pub(crate) use read::partitions::with_file_column;
pub(crate) use read::row_index::RowIndex;
pub(crate) use read::rows::{ColumnGroup, WantedRows, distinct, gather_all, members, scan_all};
pub(crate) use read::stored;
pub(crate) use read::sweep::{Sweep, SweepPlan};
pub(crate) use source::{Access, DEFAULT_PREFETCH_BYTES, Demand, DictionaryScan, Lookahead, Origin, Reader, Source};
pub(crate) use write::manifest;
