//! Which files of a folder are meant: those of one configuration and split, without the notes beside them.

mod card;
mod formats;
mod layout;
pub(super) mod notes;
mod shards;
mod splits;

use std::path::PathBuf;

pub(super) use formats::common_format;
pub(super) use splits::split_named;

use super::listing::{Listed, Listing};
use super::media::folder::kind_of;
use super::{Format, OpenOptions, media, records};
use crate::base::error::{Error, InFile, Result};

const ALL: &str = "all";

pub(super) struct Selection {
    pub(super) source: PathBuf,
    pub(super) files: Vec<Listed>,
    /// The files of the splits that were not chosen.
    pub(super) others: Vec<Listed>,
    /// Whether the layout has a meaning. It has none if the user chose the files, or asked for all.
    is_dataset: bool,
    /// Whether the splits have yet to be found from the names of files and folders.
    needs_splits: bool,
}

impl Selection {
    /// What was found at `source`, narrowed to what its README declares.
    pub(super) fn new(source: PathBuf, listing: Listing, options: &OpenOptions) -> Result<Self> {
        let Listing { mut files, is_folder } = listing;
        let wants_all = options.split.as_deref() == Some(ALL) && options.config.is_none();
        if !is_folder && !wants_all {
            if options.split.is_some() || options.config.is_some() {
                let message = "split= and config= choose among the files of a folder, but this is a file or a pattern; open the folder, or leave them out";
                return Err(Error::invalid(message).in_file(&source));
            }
            if let Some(file) = files.iter().find(|file| file.in_folder && file.path.ends_with(layout::DATASET_DICT)) {
                let message = "this folder holds several splits; open it with split=, or pass split=\"all\"";
                return Err(Error::invalid(message).in_file(&file.path.with_file_name("")));
            }
        }
        let is_dataset = is_folder && !wants_all;
        files.retain(|file| is_dataset || !file.is_placeholder());
        let mut selection = Self { source, files, others: Vec::new(), is_dataset, needs_splits: is_dataset };
        if is_dataset {
            card::apply(&mut selection, options).in_file(&selection.source)?;
        }
        Ok(selection)
    }

    pub(super) fn of_file(file: &Listed) -> Self {
        let alone = Listed::new(file.path.clone(), false);
        let files = vec![file.object.as_ref().map_or(alone, |object| Listed::remote(object, false))];
        Self { source: file.path.clone(), files, others: Vec::new(), is_dataset: false, needs_splits: false }
    }

    /// Keeps the chosen split, for a format that picks its own files from a listing.
    pub(super) fn narrow(&mut self, format: Format, options: &OpenOptions) -> Result<()> {
        let is_media = format == Format::Folder;
        self.files.retain(|file| is_media || !file.is_placeholder());
        let has_kinds = is_media && self.files.iter().any(|file| kind_of(&file.path).is_some());
        let is_data = |file: &Listed| match format {
            Format::Folder if has_kinds => kind_of(&file.path).is_some(),
            Format::Idx => media::idx::is_named(&file.path),
            Format::Mds => records::mds::is_shard(&file.path),
            Format::Coco => file.has_extension("json"),
            _ => !file.is_placeholder() && !notes::is_note(&file.path) && Format::by_name(&file.path).is_none(),
        };
        if self.needs_splits {
            let dicts = layout::dataset_dicts(&self.files)?;
            splits::choose(self, &dicts, &is_data, is_media, options).in_file(&self.source)?;
            // An index that was merged from those of all splits would bring the others back.
            if format == Format::Mds && self.others.iter().any(|file| file.split_folder.is_some()) {
                self.files.retain(|file| file.split_folder.is_some());
            }
        }
        if is_media && self.is_dataset {
            self.skip_wrapping_folders(&is_data, options);
        }
        Ok(())
    }

    /// A folder that holds all the splits or all the classes, as an unpacked archive has, is no class itself.
    fn skip_wrapping_folders(&mut self, is_data: &dyn Fn(&Listed) -> bool, options: &OpenOptions) {
        loop {
            let data = || self.files.iter().chain(&self.others).filter(|file| is_data(file));
            let Some(first) = data().next() else { return };
            let Some((depth, name)) = first.class_folder() else { return };
            let is_stated = options.names.iter().flatten().any(|class| name == class.as_str());
            if is_stated || !data().all(|file| file.class_folder() == Some((depth, name))) {
                return;
            }
            let holds_splits = data().all(|file| file.split_folder > Some(depth));
            let holds_classes = data().all(|file| file.folders().any(|folder| folder.0 > depth))
                && data().any(|file| file.path.parent() != first.path.parent());
            if !holds_splits && !holds_classes {
                return;
            }
            self.files.iter_mut().chain(&mut self.others).for_each(|file| file.root = depth + 1);
        }
    }

    /// The data files of the chosen split, each with its format.
    pub(super) fn into_tables(mut self, options: &OpenOptions) -> Result<Vec<Listed>> {
        let dicts = if self.needs_splits { layout::dataset_dicts(&self.files)? } else { layout::Dicts::new() };
        self.files.retain(|file| !file.is_placeholder());
        formats::recognise(&mut self.files, options.format)?;
        if self.needs_splits {
            splits::choose(&mut self, &dicts, &|file| file.format.is_some(), false, options).in_file(&self.source)?;
        }
        let files = formats::without_strangers(self.files, options.format).in_file(&self.source)?;
        if self.is_dataset {
            common_format(&files)?;
            shards::check(&files)?;
        }
        Ok(files)
    }
}
