//! Classes as vectors, which may be smoothed and mixed.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::logical_expr::Expr;

use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::spelling::Spelling;
use crate::ops::{FieldKernel, call, tensor};

/// Classes as `float32` vectors. `smoothing` is the share that is spread evenly over all classes.
pub fn one_hot(labels: Expr, num_classes: usize, smoothing: f64) -> Result<Expr> {
    Ok(call(OneHot::new(num_classes, smoothing)?, vec![labels]))
}

pub(super) fn check_share(name: &str, share: f64) -> Result<()> {
    if (0.0..=1.0).contains(&share) {
        Ok(())
    } else {
        Err(Error::invalid(format!("{name} must be from 0 to 1, not {share}")))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OneHot {
    pub(super) classes: usize,
    pub(super) smoothing: f64,
}

impl OneHot {
    pub(super) fn new(classes: usize, smoothing: f64) -> Result<Self> {
        if !(1..=1 << 24).contains(&classes) {
            return Err(Error::invalid(format!("num_classes must be from 1 to 16,777,216, not {classes}")));
        }
        check_share("smoothing", smoothing).map(|()| Self { classes, smoothing })
    }

    pub(super) fn least(&self) -> f32 {
        (self.smoothing / self.classes as f64) as f32
    }

    /// What a row's own class and that of the row before get on top of the least.
    pub(super) fn weights(&self, own_share: f64) -> [f64; 2] {
        [own_share, 1.0 - own_share].map(|share| share * (1.0 - self.smoothing))
    }

    pub(super) fn checked(&self, labels: &ArrayRef) -> Result<Vec<usize>> {
        let check = |(row, label): (usize, Option<i64>)| {
            label.map(|class| class as usize).filter(|&class| class < self.classes).ok_or_else(|| {
                let (found, last) = (label.map_or("null".to_owned(), |class| class.to_string()), self.classes - 1);
                let message = format!("a label must be from 0 to {last}, not {found}; check num_classes");
                Error::data(message).at_element(row, labels.len())
            })
        };
        arrow::compute::cast(labels, &DataType::Int64)?
            .as_primitive::<Int64Type>()
            .iter()
            .enumerate()
            .map(check)
            .collect()
    }

    pub(super) fn mixed(&self, labels: &ArrayRef, own_share: f64, output: &Field) -> Result<ArrayRef> {
        let ([own, before], rows) = (self.weights(own_share), labels.len());
        let mut all = Pooled::of::<f32>(rows * self.classes)?;
        let values = all.values::<f32>();
        values.fill(self.least());
        for (row, class) in self.checked(labels)?.into_iter().enumerate() {
            values[row * self.classes + class] += own as f32;
            values[(row + 1) % rows * self.classes + class] += before as f32;
        }
        tensor::array(output.data_type(), all.finish(), rows, std::iter::empty(), None)
    }
}

impl FieldKernel for OneHot {
    fn name(&self) -> &str {
        "one_hot"
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Some(Spelling::new(self.name(), arguments).with("num_classes", self.classes).with("smoothing", self.smoothing))
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new(self.name()).debug(self).finish()
    }

    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        match arguments[0].data_type() {
            own if own.is_integer() => tensor::field("label", DataType::Float32, &[Some(self.classes)], "K"),
            other => Err(Error::invalid(format!("labels must be integers, not {other}; call encode_labels first"))),
        }
    }

    fn run_on(&self, _: &[FieldRef], arguments: &[ArrayRef], output: &Field, _: usize) -> Result<ArrayRef> {
        self.mixed(&arguments[0], 1.0, output)
    }
}
