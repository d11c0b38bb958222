//! Columns of any medium as small thumbnails, for previews and notebooks.

use arrow::array::RecordBatch;

use super::image::thumbnail::Thumbnail;
use super::tensor::AUDIO_NOTE;
use super::{image, video};
use crate::base::error::Result;

#[derive(Clone, Copy)]
pub(crate) enum MediaKind {
    #[cfg(feature = "audio")]
    Audio,
    Video,
    Image,
}

impl MediaKind {
    /// What a column holds, going by its type and its first files.
    pub(crate) fn of(batches: &[RecordBatch], column: usize) -> Option<Self> {
        batches.iter().find_map(|batch| {
            let (field, array) = (batch.schema_ref().field(column), batch.column(column));
            let is_image = || image::thumbnail::shows_images(batch, column);
            // The bytes of an image could pass for MP3, and the features of audio for an image.
            match field.metadata().contains_key(AUDIO_NOTE) {
                false if is_image() => Some(Self::Image),
                _ if video::thumbnail::shows(field, array) => Some(Self::Video),
                #[cfg(feature = "audio")]
                _ if super::audio::thumbnail::shows(field, array) => Some(Self::Audio),
                _ => None,
            }
        })
    }

    /// A row, with its longer side at about `side`. `None` for a null.
    pub(crate) fn thumbnail(
        self,
        batch: &RecordBatch,
        column: usize,
        row: usize,
        side: usize,
    ) -> Result<Option<Thumbnail>> {
        let (field, array) = (batch.schema_ref().field(column), batch.column(column).slice(row, 1));
        match self {
            #[cfg(feature = "audio")]
            Self::Audio => super::audio::thumbnail::thumbnail(field, &array, side),
            Self::Video => video::thumbnail::thumbnail(field, &array, side),
            Self::Image => image::thumbnail::thumbnail(batch, column, row, side),
        }
    }
}
