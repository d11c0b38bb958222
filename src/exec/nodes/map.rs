//! The node that evaluates expressions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow_select::dictionary::garbage_collect_any_dictionary;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::prelude::ident;

use super::measured::note_intermediate;
use super::{Cost, Node, Staged, Times, Visit, blame};
use crate::base::error::{Error, ErrorKind, Result, catching};
use crate::base::stopwatch::Stopwatch;
use crate::expr::Binder;
use crate::format::{arrays, schema};
use crate::ops::draws::key_of;
use crate::ops::{call, has_kernel};
use crate::order::Slot;

pub(crate) fn draws(expr: &Expr) -> bool {
    expr.exists(|part| Ok(key_of(part).is_some())).unwrap_or(false)
}

/// The name of a hidden column that helps to make the column `name`.
pub(crate) fn helper_name(nth: usize, name: &str) -> String {
    format!("({nth}: {name})")
}

/// The name by which errors and `explain` call a column. A helper goes by the column that it helps to make.
pub(crate) fn public_name(field: &Field) -> Option<&str> {
    match field.name().strip_prefix('(').and_then(|name| name.strip_suffix(')')) {
        Some(inner) => inner.split_once(": ").filter(|(nth, _)| nth.parse::<usize>().is_ok()).map(|(_, name)| name),
        None => Some(field.name()),
    }
}

pub(crate) struct Map {
    input: Arc<dyn Node>,
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    /// The input's columns and then the rows' keys, if an expression draws.
    with_keys: Option<SchemaRef>,
    computing: Vec<Stopwatch>,
    /// What the statistics call each expression, unless it only moves a value.
    stages: Vec<Option<String>>,
    schema: SchemaRef,
    len: u64,
    cost: Cost,
}

const KEYS: &str = "(keys)";
/// A small decoded image: 73 by 73 pixels in colour.
const IMAGE_BYTES: f64 = 16e3;

impl Map {
    pub(crate) fn new(input: Arc<dyn Node>, exprs: &[Expr], schema: SchemaRef) -> Result<Self> {
        let exprs = exprs.iter();
        let with_keys = exprs.clone().any(draws).then(|| {
            Arc::new(Schema::new(
                [&input.schema().fields()[..], &[Arc::new(Field::new(KEYS, DataType::UInt64, false))]].concat(),
            ))
        });
        let stage = |(expr, field): (&Expr, &FieldRef)| match (expr, public_name(field)) {
            (Expr::Column(_), _) => None,
            (Expr::ScalarFunction(call), _)
                if call.name() == "get_field" && matches!(call.args[0], Expr::Column(_)) =>
            {
                None
            }
            (Expr::ScalarFunction(call), None) => Some(format!("compute {}", call.name())),
            _ => Some(format!("compute {}", field.name())),
        };
        let stages = exprs.clone().zip(schema.fields()).map(stage).collect();
        let is_shared = exprs.clone().any(|expr| has_kernel(expr, |kernel| kernel.shares_rows()));
        let may_enlarge = exprs.clone().zip(schema.fields()).any(|(expr, field)| {
            let is_small = field.data_type().is_primitive() || *field.data_type() == DataType::Boolean;
            !matches!(expr, Expr::Column(_)) && !is_small
        });
        // A decoded image is far larger than its file, and slices of rows are sized before it is seen.
        let cost = Cost { is_shared, may_enlarge, row_bytes: if is_shared { IMAGE_BYTES } else { 1.0 }, ..Cost::LEAST };
        let binder = Binder::new(with_keys.as_ref().unwrap_or(input.schema()));
        let compile = |expr: &Expr| {
            let keyed = expr.clone().transform_up(|part| {
                Ok(key_of(&part).map_or(Transformed::no(part), |key| Transformed::yes(call(key, vec![ident(KEYS)]))))
            })?;
            binder.compile(&keyed.data)
        };
        let exprs: Vec<_> = exprs.map(compile).collect::<Result<_>>()?;
        Ok(Self {
            len: input.len(),
            cost: input.cost().either(cost),
            input,
            computing: exprs.iter().map(|_| Stopwatch::default()).collect(),
            exprs,
            with_keys,
            stages,
            schema,
        })
    }
}

fn evaluate(expr: &dyn PhysicalExpr, batch: &RecordBatch) -> Result<ArrayRef> {
    let attempt = |batch: &RecordBatch| {
        catching(Error::data, || Ok(expr.evaluate(batch)?.into_array(batch.num_rows())?)).map_err(Error::blame_data)
    };
    attempt(batch).or_else(|error| {
        // Kernels work on all of a dictionary, which may hold values of rows that are not here.
        if error.kind() != ErrorKind::Data
            || batch.columns().iter().all(|column| column.as_any_dictionary_opt().is_none())
        {
            return Err(error);
        }
        let pruned = batch.columns().iter().map(|column| match column.as_any_dictionary_opt() {
            Some(dictionary) => garbage_collect_any_dictionary(dictionary),
            None => Ok(Arc::clone(column)),
        });
        attempt(&arrays::batch(batch.schema_ref(), pruned.collect::<Result<_, _>>()?, batch.num_rows())?)
    })
}

/// Finds the first row that fails, for errors that do not say. It costs about one more evaluation.
fn locate(expr: &dyn PhysicalExpr, batch: &RecordBatch, error: Error) -> Error {
    let rows = batch.num_rows();
    if error.element_of(rows).is_some() || !matches!(error.kind(), ErrorKind::Data | ErrorKind::Function) {
        return error;
    }
    let (mut start, mut len) = (0, rows);
    while len > 1 {
        let fails = evaluate(expr, &batch.slice(start, len / 2)).is_err();
        (start, len) = if fails { (start, len / 2) } else { (start + len / 2, len - len / 2) };
    }
    match evaluate(expr, &batch.slice(start, 1)) {
        Err(narrowed) if narrowed.kind() == error.kind() => narrowed.at_element(start, rows),
        _ => error,
    }
}

impl Node for Map {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.len
    }

    fn cost(&self) -> Cost {
        self.cost
    }

    fn fetch(&self, slots: &[Slot], staged: &Staged) -> Result<RecordBatch> {
        let mut input = self.input.fetch(slots, staged)?;
        if input.schema_ref().fields() != self.input.schema().fields() {
            // Only `batch` widens a column's offsets, and the expressions were compiled for narrow ones.
            return Err(Error::too_large());
        }
        if let Some(schema) = &self.with_keys {
            // A flattened batch is one row, which takes the key of its first.
            let keys: ArrayRef = Arc::new(UInt64Array::from(self.input.keys(&slots[..input.num_rows()])?));
            input = arrays::batch(schema, [input.columns(), &[keys]].concat(), input.num_rows())?;
        }
        let columns = self.exprs.iter().zip(self.schema.fields()).enumerate().map(|(index, (expr, field))| {
            let work = || evaluate(&**expr, &input);
            let values = if self.stages[index].is_some() { self.computing[index].time(work) } else { work() };
            let values = values.map_err(|error| blame(self, slots, locate(&**expr, &input, error)));
            let values = values.and_then(|values| schema::conform(&values, field.data_type()));
            values.map_err(|error| public_name(field).into_iter().fold(error, Error::in_column))
        });
        arrays::batch(&self.schema, columns.collect::<Result<_>>()?, input.num_rows()).inspect(note_intermediate)
    }

    fn scan(&self, rows: Range<u64>) -> Option<Vec<RecordBatch>> {
        let places: Vec<_> =
            self.exprs.iter().map(|expr| expr.downcast_ref().map(Column::index)).collect::<Option<_>>()?;
        let pick = |batch: RecordBatch| {
            arrays::batch(
                &self.schema,
                places.iter().map(|&place| Arc::clone(batch.column(place))).collect(),
                batch.num_rows(),
            )
            .ok()
        };
        self.input.scan(rows)?.into_iter().map(pick).collect()
    }

    fn keys(&self, slots: &[Slot]) -> Result<Vec<u64>> {
        self.input.keys(slots)
    }

    fn times(&self, report: Times) {
        self.input.times(report);
        self.stages
            .iter()
            .zip(&self.computing)
            .for_each(|(stage, watch)| stage.iter().for_each(|stage| report(stage, watch.total())));
    }

    fn trace(&self, slots: &[Slot], visit: Visit) -> Result<()> {
        self.input.trace(slots, visit)
    }
}
