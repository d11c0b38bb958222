//! Columns of any medium as small pictures, for previews and notebooks.

use arrow::array::RecordBatch;

use super::image::picture::Picture;
use super::tensor::AUDIO_NOTE;
use super::{image, video};
use crate::base::error::Result;

#[derive(Clone, Copy)]
pub(crate) enum Medium {
    #[cfg(feature = "audio")]
    Audio,
    Video,
    Image,
}

impl Medium {
    /// What a column holds, going by its type and its first files.
    pub(crate) fn of(batches: &[RecordBatch], column: usize) -> Option<Self> {
        batches.iter().find_map(|batch| {
            let (field, array) = (batch.schema_ref().field(column), batch.column(column));
            let is_image = || image::picture::shows_images(batch, column);
            // The bytes of an image could pass for MP3, and the features of a sound for an image.
            match field.metadata().contains_key(AUDIO_NOTE) {
                false if is_image() => Some(Self::Image),
                _ if video::picture::shows(field, array) => Some(Self::Video),
                #[cfg(feature = "audio")]
                _ if super::audio::picture::shows(field, array) => Some(Self::Audio),
                _ => None,
            }
        })
    }

    /// A row, with its longer side at about `side`. `None` for a null.
    pub(crate) fn picture(
        self,
        batch: &RecordBatch,
        column: usize,
        row: usize,
        side: usize,
    ) -> Result<Option<Picture>> {
        let (field, array) = (batch.schema_ref().field(column), batch.column(column).slice(row, 1));
        match self {
            #[cfg(feature = "audio")]
            Self::Audio => super::audio::picture::picture(field, &array, side),
            Self::Video => video::picture::picture(field, &array, side),
            Self::Image => image::picture::picture(batch, column, row, side),
        }
    }
}
