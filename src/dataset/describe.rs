//! Summary statistics.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, StringArray};
use arrow::datatypes::{DataType, Field, Float64Type};
use arrow::util::display::array_value_to_string;
use datafusion::functions_aggregate::expr_fn::{max, min};

use super::{Dataset, col};
use crate::base::error::Result;
use crate::format::schema::cast_exactly;

const STATISTICS: [&str; 9] = ["count", "null_count", "mean", "std", "min", "25%", "50%", "75%", "max"];

impl Dataset {
    /// A row for each of count, null count, mean, standard deviation, minimum, exact quartiles and maximum.
    ///
    /// It reads the data now, and holds one numeric column at a time in memory.
    pub fn describe(&self) -> Result<Self> {
        self.plan().rows("describe")?;
        let (schema, rows, mut title) = (self.schema(), self.len()?, "statistic".to_owned());
        while schema.index_of(&title).is_ok() {
            title.push('_');
        }
        let mut columns = vec![(title, Arc::new(StringArray::from(STATISTICS.to_vec())) as ArrayRef)];
        for field in schema.fields() {
            let (alone, column_type) = (self.select([field.name()])?, field.data_type());
            let summary = if column_type.is_numeric() || column_type == &DataType::Boolean {
                of_numbers(&alone, rows)
            } else {
                of_others(&alone, field, rows)
            };
            columns.push((field.name().clone(), summary?));
        }
        Self::from_dict(columns)
    }
}

fn of_numbers(column: &Dataset, rows: u64) -> Result<ArrayRef> {
    let mut values = Vec::new();
    for batch in column.iter()? {
        values
            .extend(cast_exactly(batch?.column(0), &DataType::Float64)?.as_primitive::<Float64Type>().iter().flatten());
    }
    let count = values.len() as f64;
    // Sums of blocks lose less to rounding than one running sum.
    let sum = |term: &dyn Fn(f64) -> f64| {
        values.chunks(1024).map(|block| block.iter().map(|&value| term(value)).sum::<f64>()).sum::<f64>()
    };
    let mean = (count > 0.0).then(|| sum(&|value| value) / count);
    let deviation =
        mean.filter(|_| count > 1.0).map(|mean| (sum(&|value| (value - mean).powi(2)) / (count - 1.0)).sqrt());
    values.retain(|value| !value.is_nan());
    let quantiles = [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| quantile(&mut values, share));
    let all = [Some(count), Some(rows as f64 - count), mean, deviation].into_iter().chain(quantiles);
    Ok(Arc::new(all.collect::<Float64Array>()))
}

fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let place = share * values.len().checked_sub(1)? as f64;
    let (_, &mut below, rest) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let above = rest.iter().copied().reduce(f64::min).filter(|&above| place.fract() > 0.0 && above != below);
    Some(above.map_or(below, |above| below + (above - below) * place.fract()))
}

fn of_others(column: &Dataset, field: &Field, rows: u64) -> Result<ArrayRef> {
    let nulls = column.iter()?.map(|batch| Ok(batch?.column(0).logical_null_count() as u64)).sum::<Result<u64>>()?;
    let mut cells = vec![None; STATISTICS.len()];
    (cells[0], cells[1]) = (Some((rows - nulls).to_string()), Some(nulls.to_string()));
    let values = if let DataType::Dictionary(_, values) = field.data_type() { values } else { field.data_type() };
    if nulls < rows && (values.is_string() || (values.is_temporal() && !matches!(values, DataType::Interval(_)))) {
        let ends = [("min", min(col(field.name()))), ("max", max(col(field.name())))];
        for batch in column.group_by([""; 0]).agg(ends)?.to_arrow()? {
            (cells[4], cells[8]) =
                (Some(array_value_to_string(batch.column(0), 0)?), Some(array_value_to_string(batch.column(1), 0)?));
        }
    }
    Ok(Arc::new(StringArray::from(cells)))
}
