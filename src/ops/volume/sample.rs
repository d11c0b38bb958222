//! One row on its way through a chain, what is known of all rows, and which axes a step means.

use arrow::datatypes::DataType;

use super::strided::Strided;
use crate::base::error::{Error, Result};

/// The roles of a volume's axes.
#[derive(Clone, Debug)]
pub(super) struct Axes {
    /// For each axis of the volume, the axis of the labels that goes with it.
    pub(super) of_labels: Vec<Option<usize>>,
    pub(super) channel: Option<usize>,
}

impl Axes {
    pub(super) fn rank(&self) -> usize {
        self.of_labels.len()
    }

    pub(super) fn index(rank: usize, stated: f64) -> Result<usize> {
        let axis = if stated < 0.0 { stated + rank as f64 } else { stated };
        let absent = || Error::invalid(format!("there is no axis {stated} among {rank}; they count from 0"));
        (0.0..rank as f64).contains(&axis).then_some(axis as usize).ok_or_else(absent)
    }

    /// The axes that `count` numbers are for.
    pub(super) fn meant(&self, stated: &[f64], count: usize) -> Result<Vec<usize>> {
        let mut axes = stated.iter().map(|&axis| Self::index(self.rank(), axis)).collect::<Result<Vec<_>>>()?;
        if (0..axes.len()).any(|nth| axes[..nth].contains(&axes[nth])) {
            return Err(Error::invalid("an axis is named twice; name each once"));
        }
        if stated.is_empty() {
            axes.extend((0..self.rank()).filter(|&axis| Some(axis) != self.channel));
            axes.drain(..if count == 1 { 0 } else { axes.len().saturating_sub(count) });
        }
        match axes.len() {
            found if count == 1 || count == found => Ok(axes),
            found => {
                Err(Error::invalid(format!("there are numbers for {count} axes, but {found} axes; give one for each")))
            }
        }
    }

    /// Puts them in `order`, and gives the order that this means for the labels.
    pub(super) fn transpose(&mut self, order: &[usize]) -> Vec<usize> {
        let of_labels: Vec<_> = order.iter().filter_map(|&axis| self.of_labels[axis]).collect();
        let moved = |axis: usize| of_labels.iter().position(|&label_axis| Some(label_axis) == self.of_labels[axis]);
        self.of_labels = order.iter().map(|&axis| moved(axis)).collect();
        self.channel = order.iter().position(|&axis| Some(axis) == self.channel);
        of_labels
    }
}

#[derive(Clone, Debug)]
pub(super) struct ArrayType {
    pub(super) sides: Vec<Option<usize>>,
    pub(super) data_type: DataType,
}

/// What is known of all rows before any is read.
#[derive(Clone, Debug)]
pub(crate) struct VolumeShape {
    pub(super) volume: ArrayType,
    pub(super) labels: Option<ArrayType>,
    pub(super) axes: Axes,
}

impl VolumeShape {
    pub(super) fn set_side(&mut self, axis: usize, side: Option<usize>) {
        self.volume.sides[axis] = side;
        if let (Some(labels), Some(label_axis)) = (&mut self.labels, self.axes.of_labels[axis]) {
            labels.sides[label_axis] = side;
        }
    }
}

pub(crate) struct VolumeSample<'a> {
    pub(super) volume: Strided<'a>,
    pub(super) labels: Option<Strided<'a>>,
    pub(super) axes: Axes,
}

impl VolumeSample<'_> {
    /// Changes an axis of the volume and its like in the labels. `change` is told whether it has the labels.
    pub(super) fn along(
        &mut self,
        axis: usize,
        change: impl Fn(&mut Strided, usize, bool) -> Result<()>,
    ) -> Result<()> {
        if let (Some(labels), Some(label_axis)) = (&mut self.labels, self.axes.of_labels[axis]) {
            if labels.shape[label_axis] != self.volume.shape[axis] {
                let (labels_shape, other) = (&labels.shape, &self.volume.shape);
                return Err(Error::data(format!(
                    "the labels have the shape {labels_shape:?}, but the volume {other:?}; match them, or name the channel_axis"
                )));
            }
            change(labels, label_axis, true)?;
        }
        change(&mut self.volume, axis, false)
    }
}
