//! Classes as vectors, which may be smoothed and mixed.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::logical_expr::Expr;

use crate::base::buffers::Pooled;
use crate::base::error::{Error, Result};
use crate::ops::operator::{Declaration, Inputs, Operator};
use crate::ops::options::{Options, Parameter, Settings};
use crate::ops::tensor;

pub(super) const LABELS: Parameter = Parameter::input("labels");
/// At this limit, the vector of one label takes 64 MiB.
pub(super) const NUM_CLASSES: Parameter = Parameter::whole("num_classes", 1.0, (1 << 24) as f64);
pub(super) const SMOOTHING: Parameter = Parameter::number("smoothing", 0.0, 1.0).or(&[0.0]);

pub(crate) static ONE_HOT: Declaration = Declaration {
    name: "one_hot",
    parameters: &[LABELS, NUM_CLASSES, SMOOTHING],
    is_random: false,
    build: |options| Ok(Box::new(OneHot::new(options)?)),
};

/// Classes as `float32` vectors. `smoothing` is the share that is spread evenly over all classes.
pub fn one_hot(labels: Expr, num_classes: usize, smoothing: f64) -> Result<Expr> {
    ONE_HOT
        .call(&Settings::default().with("labels", labels).with("num_classes", num_classes).with("smoothing", smoothing))
}

#[derive(Clone, Copy, Debug)]
pub(super) struct OneHot {
    pub(super) classes: usize,
    smoothing: f64,
}

impl OneHot {
    pub(super) fn new(options: &Options) -> Result<Self> {
        Ok(Self { classes: options.fixed("num_classes")?[0] as usize, smoothing: options.fixed("smoothing")?[0] })
    }

    /// What smoothing gives every class.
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
        let [of_row, before] = self.weights(own_share);
        let rows = labels.len();
        let mut all = Pooled::of::<f32>(rows * self.classes)?;
        let values = all.values::<f32>();
        values.fill(self.least());
        for (row, class) in self.checked(labels)?.into_iter().enumerate() {
            values[row * self.classes + class] += of_row as f32;
            values[(row + 1) % rows * self.classes + class] += before as f32;
        }
        tensor::array(output.data_type(), all.finish(), rows, std::iter::empty(), None)
    }
}

impl Operator for OneHot {
    fn output_field(&self, arguments: &[FieldRef]) -> Result<Field> {
        match arguments[0].data_type() {
            found if found.is_integer() => tensor::field("label", DataType::Float32, &[Some(self.classes)], "K"),
            other => Err(Error::invalid(format!("labels must be integers, not {other}; call encode_labels first"))),
        }
    }

    fn run(&self, inputs: &Inputs) -> Result<ArrayRef> {
        self.mixed(&inputs.arrays[0], 1.0, inputs.output)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::datatypes::Float32Type;

    use super::*;
    use crate::ops::testing::{evaluate, failure, input, plain, values};

    #[test]
    fn smoothing_is_spread_over_all_classes() {
        let labels = plain(Int64Array::from(vec![1, 0]));
        let vectors = evaluate(&one_hot(input(), 2, 0.5).unwrap(), &labels).unwrap();
        assert_eq!(values::<Float32Type>(&vectors), [0.25, 0.75, 0.75, 0.25]);
        assert!(failure(&one_hot(input(), 1, 0.0).unwrap(), &labels).contains("from 0 to 0, not 1"));
    }
}
