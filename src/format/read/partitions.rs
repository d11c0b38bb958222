//! Hive-style folders: `lang=en/part-0.parquet` gives its rows the column `lang`.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringArray, UInt64Array, new_null_array};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr, split_conjunction};
use datafusion::physical_optimizer::pruning::PruningPredicate;

use super::deferred::Deferred;
use crate::base::error::{Error, Result};
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::schema::{LOCATION, cast_exactly};
use crate::format::{Demand, OpenOptions, Origin, Reader, Source, arrays};
use crate::ops::kernel_of;
use crate::order::Starts;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

pub(crate) type PartitionKeys = Vec<(String, String)>;

/// The keys in the folders of a path, which is relative to what the user named.
pub(crate) fn keys_of(path: &Path) -> PartitionKeys {
    let folders = path.parent().into_iter().flatten().filter_map(|folder| folder.to_str()?.split_once('='));
    folders.filter(|(name, _)| !name.is_empty()).map(|(name, value)| (unescape(name), unescape(value))).collect()
}

fn unescape(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let digits = part.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(part[2..].bytes())),
            None => bytes.extend([b'%'].into_iter().chain(part.bytes())),
        }
    }
    String::from_utf8(bytes).unwrap_or_else(|_| text.to_owned())
}

/// A type is only taken if it gives every name back, so that `007` stays text.
fn typed(names: &[Option<&str>], stated: Option<&DataType>) -> Result<ArrayRef> {
    let without =
        |nulls: &[&str]| names.iter().map(|name| name.filter(|name| !nulls.contains(name))).collect::<StringArray>();
    let (texts, present) = (without(&[NULL]), without(&[NULL, "<NA>", "nan"]));
    if let Some(stated) = stated {
        let cast = cast_exactly(if stated.is_string() { &texts } else { &present }, stated);
        return cast.map_err(|error| Error::data(format!("a folder's name does not fit ({error}); change types=")));
    }
    let exactly = |data_type: &DataType| {
        let values = cast_exactly(&present, data_type).ok().filter(|values| values.null_count() < values.len())?;
        (cast_exactly(&values, &DataType::Utf8).ok()?.to_data() == present.to_data()).then_some(values)
    };
    Ok([DataType::Int64, DataType::Date32].iter().find_map(exactly).unwrap_or_else(|| Arc::new(texts)))
}

/// `source` with the keys of its files as last columns. A column that the files hold themselves is left alone.
pub(crate) fn with_keys(
    source: Arc<dyn Source>,
    keys: &[PartitionKeys],
    options: &OpenOptions,
) -> Result<Arc<dyn Source>> {
    if keys.iter().all(Vec::is_empty) {
        return Ok(source);
    }
    let (keys, options) = (keys.to_vec(), options.clone());
    Deferred::map(source, move |source| add_keys(source, &keys, &options))
}

/// `source` with the path of each row's file as its last column.
pub(crate) fn with_file_column(source: Arc<dyn Source>, name: String) -> Result<Arc<dyn Source>> {
    if source.schema().field_with_name(&name).is_ok() {
        return Err(
            Error::invalid("the files have a column of this name; choose another file_column=").in_column(&name)
        );
    }
    Deferred::map(source, move |source| {
        let rows = source.rows_by_file();
        let path = |file: usize| {
            let [first, last] = [rows.range(file).next(), rows.range(file).last()].map(|row| source.origin(row?).file);
            match first == last {
                true => Ok(first.map(|path| path.to_string_lossy())),
                false => {
                    Err(Error::invalid("file_column= does not apply where each row is a file; use the column path"))
                }
            }
        };
        let paths: StringArray = (0..rows.parts()).map(path).collect::<Result<_>>()?;
        let mut field = Field::new(&name, DataType::Utf8, true);
        field.metadata_mut().insert(LOCATION, "true");
        let fields = [&source.schema().fields()[..], &[Arc::new(field)]].concat();
        let schema = Arc::new(Schema::new_with_metadata(fields, source.schema().metadata().clone()));
        let identity = Fingerprinter::new("file column").bytes(&name).bytes(source.describe()).finish();
        Ok(Arc::new(Partitioned { rows, source, schema, values: vec![Arc::new(paths)], identity }))
    })
}

fn add_keys(source: Arc<dyn Source>, keys: &[PartitionKeys], options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let mut seen: HashSet<_> = source.schema().fields().iter().map(|field| field.name()).collect();
    let names: Vec<_> = keys.iter().flatten().map(|(name, _)| name).filter(|name| seen.insert(name)).collect();
    if names.is_empty() {
        return Ok(source);
    }
    let (mut fields, mut values) = (source.schema().fields().to_vec(), Vec::new());
    for name in names {
        let by_file: Vec<_> =
            keys.iter().map(|of_file| of_file.iter().rfind(|key| key.0 == *name).map(|key| &*key.1)).collect();
        let array = typed(&by_file, options.type_of(name)).map_err(|error| error.in_column(name))?;
        fields.push(Arc::new(Field::new(name, array.data_type().clone(), true)));
        values.push(array);
    }
    let schema = Arc::new(Schema::new_with_metadata(fields, source.schema().metadata().clone()));
    let identity = Fingerprinter::new("partitions").debug(keys).debug(schema.fields()).finish();
    Ok(Arc::new(Partitioned { rows: source.rows_by_file(), source, schema, values, identity }))
}

/// A user's function must not see values that an earlier filter removes.
fn calls_us(condition: &Arc<dyn PhysicalExpr>) -> bool {
    let is_ours = |part: &Arc<dyn PhysicalExpr>| {
        part.downcast_ref::<ScalarFunctionExpr>().is_some_and(|call| kernel_of(call.fun()).is_some())
    };
    condition.exists(|part| Ok(is_ours(part))).unwrap_or(true)
}

#[derive(Clone)]
struct Partitioned {
    source: Arc<dyn Source>,
    schema: SchemaRef,
    rows: Starts,
    /// For each key, its value in each file.
    values: Vec<ArrayRef>,
    identity: Fingerprint,
}

impl Partitioned {
    fn key(&self, column: usize) -> Option<&ArrayRef> {
        self.values.get(column.checked_sub(self.source.schema().fields().len())?)
    }

    /// For each file, whether it may hold a match. Pruning only saves work, so what fails here rules nothing out.
    fn may_match(&self, predicate: &PruningPredicate) -> Vec<bool> {
        let (files, fields) = (self.rows.parts(), self.schema.fields().iter().enumerate());
        let mut verdicts = predicate.prune(self).unwrap_or_else(|_| vec![true; files]);
        // A condition on keys alone can be evaluated, whatever its form.
        let columns = fields.map(|(column, field)| {
            (field.name(), self.key(column).cloned().unwrap_or_else(|| new_null_array(&DataType::Null, files)))
        });
        let Ok(keys) = RecordBatch::try_from_iter(columns) else { return verdicts };
        for condition in split_conjunction(predicate.orig_expr()) {
            let read = collect_columns(condition);
            let is_on_keys = !read.is_empty()
                && read.iter().all(|column| self.key(column.index()).is_some())
                && !calls_us(condition);
            let outcome = is_on_keys.then(|| condition.evaluate(&keys).ok()?.into_array(files).ok()).flatten();
            if let Some(outcome) = outcome.as_ref().and_then(|outcome| outcome.as_boolean_opt()) {
                verdicts.iter_mut().zip(outcome).for_each(|(verdict, holds)| *verdict &= holds == Some(true));
            }
        }
        verdicts
    }

    /// One result for each of `columns`: from `stored` for those of the files, and from `key` for the others.
    fn for_each<T>(
        &self,
        columns: &[usize],
        stored: impl FnOnce(&[usize]) -> Result<Vec<T>>,
        key: impl Fn(&ArrayRef) -> T,
    ) -> Result<Vec<T>> {
        let of_files: Vec<_> = columns.iter().copied().filter(|&column| self.key(column).is_none()).collect();
        let mut of_files = stored(&of_files)?.into_iter();
        Ok(columns.iter().filter_map(|&column| self.key(column).map(&key).or_else(|| of_files.next())).collect())
    }
}

impl Source for Partitioned {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.rows.total()
    }

    fn rows_by_file(&self) -> Starts {
        self.rows.clone()
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprinter::new("partitioned").part(self.source.fingerprint()).part(self.identity).finish()
    }

    fn describe(&self) -> String {
        format!("{}, partitioned", self.source.describe())
    }

    fn stored_bytes(&self) -> u64 {
        self.source.stored_bytes()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        let of_key = |values: &ArrayRef| (arrays::logical_bytes(values) / values.len()) as u64 * self.len();
        self.key(column).map_or_else(|| self.source.column_bytes(column), of_key)
    }

    fn watch(&self) -> Option<&Arc<crate::format::Watch>> {
        self.source.watch()
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        self.source.origin(row)
    }

    fn explain(&self, columns: &[usize], demand: Demand) -> Result<Vec<String>> {
        self.for_each(
            columns,
            |of_files| self.source.explain(of_files, demand),
            |_| "from the paths of the files".to_owned(),
        )
    }

    fn readers(self: Arc<Self>, columns: &[usize], demand: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        let key = |values: &ArrayRef| Arc::new(KeyReader { values: Arc::clone(values), rows: self.rows.clone() }) as _;
        self.for_each(columns, |stored_columns| Arc::clone(&self.source).readers(stored_columns, demand), key)
    }

    fn is_remote(&self) -> bool {
        self.source.is_remote()
    }

    fn knows_lengths(&self, column: usize) -> bool {
        self.key(column).is_none() && self.source.knows_lengths(column)
    }

    fn list_lengths(&self, column: usize) -> Result<Vec<u32>> {
        self.source.list_lengths(column)
    }

    fn within(&self, rows: Vec<Range<u64>>) -> Option<Arc<dyn Source>> {
        Some(Arc::new(Self { source: self.source.within(rows)?, ..self.clone() }))
    }

    fn without_json_columns(&self) -> Result<Option<Arc<dyn Source>>> {
        Ok(self.source.without_json_columns()?.map(|source| {
            let keys = &self.schema.fields()[source.schema().fields().len()..];
            let schema = Arc::new(Schema::new([&source.schema().fields()[..], keys].concat()));
            Arc::new(Self { source, schema, ..self.clone() }) as _
        }))
    }

    fn pruned(&self, predicate: &PruningPredicate) -> Option<Arc<dyn Source>> {
        let may_match = Some(self.may_match(predicate)).filter(|files| files.contains(&false))?;
        let rows = (0..may_match.len()).filter(|&file| may_match[file]).map(|file| self.rows.range(file));
        Some(Arc::new(Self { source: self.source.within(rows.collect())?, ..self.clone() }))
    }

    fn candidates(&self, predicate: &PruningPredicate) -> Result<Vec<Range<u64>>> {
        let may_match = self.may_match(predicate);
        let mut kept = Vec::new();
        for (file, rows) in self.source.candidates(predicate)?.into_iter().flat_map(|rows| self.rows.split(rows)) {
            let first = self.rows.range(file).start;
            kept.extend(may_match[file].then(|| first + rows.start..first + rows.end));
        }
        kept.dedup_by(|next, last| (last.end == next.start).then(|| last.end = next.end).is_some());
        Ok(kept)
    }
}

impl PruningStatistics for Partitioned {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.key(self.schema.index_of(&column.name).ok()?).cloned()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.min_values(column)
    }

    fn num_containers(&self) -> usize {
        self.rows.parts()
    }

    /// All rows of a file have one value, so each file counts as one row.
    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let values = self.min_values(column)?;
        Some(Arc::new(UInt64Array::from_iter_values((0..values.len()).map(|file| values.is_null(file).into()))))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_value(1, self.rows.parts())))
    }

    fn contained(&self, column: &Column, wanted: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let values =
            self.min_values(column).filter(|values| wanted.iter().all(|one| one.data_type() == *values.data_type()))?;
        let value = |file| ScalarValue::try_from_array(&values, file).ok().filter(|value| !value.is_null());
        Some((0..values.len()).map(|file| Some(wanted.contains(&value(file)?))).collect())
    }
}

struct KeyReader {
    values: ArrayRef,
    rows: Starts,
}

impl Reader for KeyReader {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let files = UInt64Array::from_iter_values(rows.iter().map(|&row| self.rows.find(row).0 as u64));
        Ok(arrow::compute::take(&self.values, &files, None)?)
    }
}
