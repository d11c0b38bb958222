//! What is known of a column of audio before any row is read, and how its field says so.

use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::ops::tensor;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Samples,
    /// A spectrogram, with the exponent of its magnitudes.
    Spectrogram(f32),
    Mel(f32),
    LogSpectrogram,
    LogMel,
    /// Features of which nothing more is known.
    Features,
}

impl Stage {
    /// The exponent of the magnitudes. Features of which nothing is known count as powers.
    pub(super) fn power(self) -> f32 {
        if let Self::Spectrogram(power) | Self::Mel(power) = self { power } else { 2.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Rate {
    Unknown,
    OfEachRow,
    Known(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Note {
    pub(super) stage: Stage,
    pub(super) rate: Option<u32>,
}

impl Note {
    pub(super) fn of(field: &Field) -> Option<Self> {
        serde_json::from_str(field.metadata().get(tensor::AUDIO_NOTE)?).ok()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AudioShape {
    pub(super) stage: Stage,
    pub(super) rate: Rate,
    /// `None` if there is no such axis.
    pub(super) channels: Option<Option<usize>>,
    pub(super) bins: Option<usize>,
    pub(super) length: Option<usize>,
}

impl AudioShape {
    pub(super) const SAMPLES: Self =
        Self { stage: Stage::Samples, rate: Rate::Unknown, channels: None, bins: None, length: None };

    pub(super) fn lasting(self, length: Option<usize>) -> Result<Self> {
        Ok(Self { length, ..self })
    }

    pub(super) fn of_samples(self, step: &str) -> Result<Self> {
        match self.stage {
            Stage::Samples => Ok(self),
            _ => Err(Error::invalid(format!("{step} takes samples, not features; move it before those"))),
        }
    }

    pub(super) fn of_features(self, step: &str) -> Result<Self> {
        match self.stage {
            Stage::Samples => Err(Error::invalid(format!("{step} takes features; put it after spectrogram or mel"))),
            _ => Ok(self),
        }
    }

    pub(super) fn with_a_rate(self, step: &str) -> Result<Self> {
        match self.rate {
            Rate::Unknown => Err(Error::invalid(format!(
                "{step} needs the sample rate; give rate to from_array, or to the decode that made the column"
            ))),
            _ => Ok(self),
        }
    }

    /// The sides that exist, of the channels, the bins and the length.
    pub(super) fn sides<T>(&self, all: [T; 3]) -> Vec<T> {
        let exists = [self.channels.is_some(), self.stage != Stage::Samples, true];
        all.into_iter().zip(exists).filter_map(|(side, exists)| exists.then_some(side)).collect()
    }

    pub(super) fn field(&self) -> Result<Field> {
        let axes: String = self.sides(['C', 'F', 'T']).into_iter().collect();
        let mut field = match &self.sides([self.channels.flatten(), self.bins, self.length])[..] {
            // A plain list has its length, and batches by it, like any other.
            [None] => Field::new("", DataType::new_list(DataType::Float32, true), true),
            sides => tensor::field("", DataType::Float32, sides, &axes)?,
        };
        let rate = if let Rate::Known(rate) = self.rate { Some(rate) } else { None };
        let note = serde_json::to_string(&Note { stage: self.stage, rate }).map_err(Error::internal)?;
        field.metadata_mut().insert(tensor::AUDIO_NOTE, note);
        Ok(field)
    }
}
