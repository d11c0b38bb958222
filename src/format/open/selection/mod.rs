//! Which files of a folder are meant: those of one configuration and split, without the notes beside them.

pub(crate) mod agreement;
mod card;
mod formats;
mod layout;
pub(crate) mod notes;
mod shards;
mod splits;
pub(crate) mod version_1;
mod wrappers;

use std::path::PathBuf;

pub(crate) use formats::common_format;
pub(crate) use splits::split_named;

use super::listing::{Listed, Listing};
use crate::base::error::{Error, InFile, Result};
use crate::format::{Format, OpenOptions};

const ALL: &str = "all";
const READ_EVERY_FILE: &str = "open the glob \"folder/**\" to read every file";

pub(crate) struct FileSelection {
    pub(crate) source: PathBuf,
    pub(crate) files: Vec<Listed>,
    /// The files of the splits that were not chosen.
    pub(crate) others: Vec<Listed>,
    /// Whether the layout has a meaning. It has none if the user chose the files.
    is_dataset: bool,
    /// Whether the splits have yet to be found from the names of files and folders.
    needs_splits: bool,
    /// Whether the README chose some shards of a series, and left the others.
    skips_shards: bool,
}

impl FileSelection {
    /// What was found at `source`, narrowed to what its README declares.
    pub(crate) fn new(source: PathBuf, listing: Listing, options: &OpenOptions) -> Result<Self> {
        let Listing { mut files, is_folder } = listing;
        let wants_all = options.split.as_deref() == Some(ALL) && options.config.is_none();
        if !is_folder && !wants_all && !options.as_version_1 {
            if options.split.is_some() || options.config.is_some() {
                let message = "split= and config= choose among the files of a folder, but this is a file or a pattern; open the folder, or leave them out";
                return Err(Error::invalid(message).in_file(&source));
            }
            if let Some(file) = files.iter().find(|file| file.in_folder && file.path.ends_with(layout::DATASET_DICT)) {
                let message = "this folder holds several splits; open it with split=, or pass split=\"all\"";
                return Err(Error::invalid(message).in_file(&file.path.with_file_name("")));
            }
        }
        let is_dataset = is_folder && !options.as_version_1;
        files.retain(|file| is_dataset || !file.is_placeholder());
        let mut selection =
            Self { source, files, others: Vec::new(), is_dataset, needs_splits: is_dataset, skips_shards: false };
        if is_dataset {
            card::apply(&mut selection, options).in_file(&selection.source)?;
        }
        Ok(selection)
    }

    pub(crate) fn of_file(file: &Listed) -> Self {
        let alone = Listed::new(file.path.clone(), false);
        let files = vec![file.object.as_ref().map_or(alone, |object| Listed::remote(object, false))];
        let source = file.path.clone();
        Self { source, files, others: Vec::new(), is_dataset: false, needs_splits: false, skips_shards: false }
    }

    /// Keeps the chosen split, for a format that picks its own files from a listing.
    pub(crate) fn narrow(&mut self, format: Format, is_data: fn(&Listed) -> bool, options: &OpenOptions) -> Result<()> {
        if options.as_version_1 {
            version_1::drop_parquet_metadata(&mut self.files);
            return Ok(());
        }
        let is_media = format == Format::Folder;
        self.files.retain(|file| is_media || !file.is_placeholder());
        // In a folder in which no name shows a medium, every file that is not a note or a table is a row.
        let takes_any = is_media && !self.files.iter().any(is_data);
        let is_data = |file: &Listed| match takes_any {
            true => !file.is_placeholder() && !notes::is_note(&file.path) && Format::by_name(&file.path).is_none(),
            false => is_data(file),
        };
        if self.needs_splits {
            let dicts = layout::dataset_dicts(&self.files)?;
            splits::choose(self, &dicts, &is_data, is_media, options).in_file(&self.source)?;
            // An index that was merged from those of all splits would bring the others back.
            if format == Format::Mds && self.others.iter().any(|file| file.split_folder.is_some()) {
                self.files.retain(|file| file.split_folder.is_some());
            }
        }
        if is_media && (self.is_dataset || splits::mark_in_glob(&mut self.files, &is_data)) {
            wrappers::skip(self, &is_data, options).in_file(&self.source)?;
        }
        Ok(())
    }

    /// Keeps the data files of the chosen split, and gives each its format.
    pub(crate) fn keep_tables(&mut self, options: &OpenOptions) -> Result<()> {
        if options.as_version_1 {
            return version_1::keep_tables(&mut self.files, options.format).in_file(&self.source);
        }
        let dicts = if self.needs_splits { layout::dataset_dicts(&self.files)? } else { layout::Dicts::new() };
        self.files.retain(|file| !file.is_placeholder());
        formats::recognise(&mut self.files, options.format)?;
        if self.needs_splits {
            splits::choose(self, &dicts, &|file| file.format.is_some(), false, options).in_file(&self.source)?;
        }
        let files = std::mem::take(&mut self.files);
        self.files = formats::without_strangers(files, options.format).in_file(&self.source)?;
        if self.is_dataset {
            common_format(&self.files)?;
            shards::check(&self.files, self.skips_shards)?;
        }
        Ok(())
    }
}
