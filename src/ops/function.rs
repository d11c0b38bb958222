//! The user's own functions of a batch.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StructArray};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::logical_expr::Expr;
use datafusion::prelude::ident;

use super::{Kernel, call};
use crate::base::error::{Error, Result, catching};
use crate::cache::{Fingerprint, Fingerprinter};

type Body = dyn Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Send + Sync;

/// A closure over batches of rows, for [`map_with`](crate::Dataset::map_with) and
/// [`filter`](crate::Dataset::filter).
///
/// It runs on many threads, on batches of any size, and must give each row a result that depends on
/// that row alone.
///
/// ```
/// use std::sync::Arc;
/// use arrowfeed::arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
/// use arrowfeed::arrow::datatypes::{DataType, Field, Schema};
/// use arrowfeed::{Dataset, Function};
///
/// let output = Schema::new(vec![Field::new("words", DataType::Int64, true)]);
/// let count_words = Function::new("count_words", ["text"], output, |batch| {
///     let texts = batch.column(0).as_string::<i32>().iter();
///     let counts: Int64Array = texts.map(|text| Some(text?.split_whitespace().count() as i64)).collect();
///     Ok(vec![Arc::new(counts)])
/// });
/// let texts: ArrayRef = Arc::new(StringArray::from(vec!["one two", "three"]));
/// let long = Dataset::from_dict([("text", texts)])?.map_with(count_words)?.filter("words > 1")?;
/// assert_eq!(long.len()?, 1);
/// # Ok::<(), arrowfeed::Error>(())
/// ```
#[derive(Clone)]
pub struct Function {
    name: String,
    inputs: Vec<String>,
    output: SchemaRef,
    identity: Fingerprint,
    /// Tells it from other functions of its name, where the key of a later `cache` stands in for its own.
    variant: String,
    body: Arc<Body>,
}

impl Function {
    /// `body` is given the `inputs` columns, and returns an array for each field of `output`.
    pub fn new(
        name: impl Into<String>,
        inputs: impl IntoIterator<Item = impl Into<String>>,
        output: impl Into<SchemaRef>,
        body: impl Fn(&RecordBatch) -> Result<Vec<ArrayRef>> + Send + Sync + 'static,
    ) -> Self {
        let inputs = inputs.into_iter().map(Into::into).collect();
        Self {
            name: name.into(),
            inputs,
            output: output.into(),
            identity: Fingerprint::unique(),
            variant: String::new(),
            body: Arc::new(body),
        }
    }

    /// Lets other processes reuse what is cached from this function. Change `key` whenever its results change.
    pub fn with_key(self, key: &str) -> Self {
        Self { identity: Fingerprinter::new("function").bytes(key).finish(), ..self }
    }

    /// Lets the workers of this run share what is cached from this function, for as long as one of them uses it.
    #[doc(hidden)]
    pub fn with_temporary_key(self, run_id: &str, variant: String) -> Self {
        Self { identity: Fingerprinter::new("temporary function").bytes(run_id).finish().temporary(), variant, ..self }
    }

    pub(crate) fn output(&self) -> &SchemaRef {
        &self.output
    }

    pub(crate) fn is_called_by(expr: &Expr) -> bool {
        super::has_kernel(expr, |kernel| (kernel as &dyn std::any::Any).is::<Bound>())
    }

    /// Empty, unless `expr` is the call of a function.
    pub(crate) fn variant_of(expr: &Expr) -> &str {
        super::call_of::<Bound>(expr).map_or("", |(bound, _)| &bound.function.variant)
    }

    /// The places of the inputs among the columns of `schema`.
    pub(crate) fn inputs_in(&self, schema: &Schema) -> Result<Vec<usize>> {
        let names = || schema.fields().iter().map(|field| field.name());
        self.inputs.iter().map(|name| schema.index_of(name).map_err(|_| Error::no_column(name, names()))).collect()
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new("call")
            .part(self.identity)
            .bytes(&self.name)
            .bytes(&self.variant)
            .debug(&self.inputs)
            .debug(self.output.fields())
            .finish()
    }

    /// The rows that the function makes of `input`, however many they are.
    pub(crate) fn expand(&self, input: &RecordBatch) -> Result<RecordBatch> {
        let panicked = |message| Error::function(format!("{} panicked: {message}", self.name));
        let input = input.project(&self.inputs_in(input.schema_ref())?)?;
        RecordBatch::try_new(Arc::clone(&self.output), catching(panicked, || (self.body)(&input))?).map_err(|error| {
            Error::invalid(format!("{} must return its stated columns, equally long: {error}", self.name))
        })
    }

    /// A call that gives a struct of the outputs.
    pub(crate) fn call(self, schema: &Schema) -> Result<Expr> {
        let input = Arc::new(schema.project(&self.inputs_in(schema)?)?);
        let arguments = self.inputs.iter().map(ident).collect();
        Ok(call(Bound { function: self, input }, arguments))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

struct Bound {
    function: Function,
    input: SchemaRef,
}

impl Kernel for Bound {
    fn name(&self) -> &str {
        &self.function.name
    }

    fn fingerprint(&self) -> Fingerprint {
        self.function.fingerprint()
    }

    fn is_light(&self) -> bool {
        false
    }

    fn output_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Struct(self.function.output.fields().clone()))
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let input = RecordBatch::try_new_with_options(Arc::clone(&self.input), arguments.to_vec(), &options)?;
        let (columns, fields) = ((self.function.body)(&input)?, self.function.output.fields().clone());
        let result = StructArray::try_new_with_length(fields, columns, None, rows).map_err(|error| {
            Error::invalid(format!("{} must return its stated columns, for all {rows} rows: {error}", self.name()))
        });
        Ok(Arc::new(result?))
    }
}
