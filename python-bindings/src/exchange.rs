//! Arrow data to and from Python, through the C data interface and without a copy.

use std::ffi::CStr;
use std::ptr::from_mut;

use arrowfeed::arrow::array::{ArrayData, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use arrowfeed::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrowfeed::arrow::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrowfeed::arrow::ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;

use crate::errors::OrRaise;

fn pointer<T>(capsule: &Bound<'_, PyAny>, name: &CStr) -> PyResult<*mut T> {
    Ok(capsule.cast::<PyCapsule>()?.pointer_checked(Some(name))?.as_ptr().cast())
}

pub(crate) fn import_schema(object: &Bound<'_, PyAny>) -> PyResult<Schema> {
    let capsule = object.call_method0("__arrow_c_schema__")?;
    // SAFETY: a capsule of this name holds an `ArrowSchema`, and lives until the end of the function.
    Schema::try_from(unsafe { &*pointer::<FFI_ArrowSchema>(&capsule, c"arrow_schema")? }).or_raise()
}

/// The columns of a `pyarrow.RecordBatch`.
pub(crate) fn import_columns(batch: &Bound<'_, PyAny>) -> PyResult<Vec<ArrayRef>> {
    let (schema, array): (Bound<PyAny>, Bound<PyAny>) = batch.call_method0("__arrow_c_array__")?.extract()?;
    let (schema, array) = (pointer(&schema, c"arrow_schema")?, pointer(&array, c"arrow_array")?);
    // SAFETY: capsules of these names hold an array and its schema. `from_raw` leaves a released array behind.
    let data = unsafe { from_ffi(FFI_ArrowArray::from_raw(array), &*schema) }.or_raise()?;
    arrowfeed::host::mark_shared(&data);
    Ok(make_array(data).as_struct_opt().map(|columns| columns.columns().to_vec()).unwrap_or_default())
}

pub(crate) fn import_batch(batch: &Bound<'_, PyAny>) -> PyResult<RecordBatch> {
    let (schema, options) =
        (import_schema(&batch.getattr("schema")?)?, RecordBatchOptions::new().with_row_count(Some(batch.len()?)));
    RecordBatch::try_new_with_options(schema.into(), import_columns(batch)?, &options).or_raise()
}

pub(crate) fn import_stream(object: &Bound<'_, PyAny>) -> PyResult<RecordBatchStreamReader> {
    let capsule = object.call_method0("__arrow_c_stream__")?;
    // SAFETY: a capsule of this name holds an `ArrowArrayStream`. `from_raw` leaves a released one behind.
    let stream = unsafe { FFI_ArrowArrayStream::from_raw(pointer(&capsule, c"arrow_array_stream")?) };
    RecordBatchStreamReader::try_new(stream).or_raise()
}

type Importer = PyOnceLock<Py<PyAny>>;

fn importer<'py>(py: Python<'py>, cell: &'static Importer, class: &str) -> PyResult<&'py Bound<'py, PyAny>> {
    let find = || Ok::<_, PyErr>(py.import("pyarrow")?.getattr(class)?.getattr("_import_from_c")?.unbind());
    Ok(cell.get_or_try_init(py, find)?.bind(py))
}

pub(crate) fn export_schema<'py>(py: Python<'py>, schema: &Schema) -> PyResult<Bound<'py, PyAny>> {
    static IMPORT: Importer = Importer::new();
    let mut exported = FFI_ArrowSchema::try_from(schema).or_raise()?;
    importer(py, &IMPORT, "Schema")?.call1((from_mut(&mut exported) as usize,))
}

pub(crate) fn export_array<'py>(py: Python<'py>, field: &Field, array: &ArrayRef) -> PyResult<Bound<'py, PyAny>> {
    static IMPORT: Importer = Importer::new();
    let (mut array, mut field) = (FFI_ArrowArray::new(&array.to_data()), FFI_ArrowSchema::try_from(field).or_raise()?);
    importer(py, &IMPORT, "Array")?.call1((from_mut(&mut array) as usize, from_mut(&mut field) as usize))
}

/// Exports batches, and their schema only when it changes.
#[derive(Default)]
pub(crate) struct BatchExporter(Option<(SchemaRef, Py<PyAny>)>);

impl BatchExporter {
    pub(crate) fn export<'py>(&mut self, py: Python<'py>, batch: &RecordBatch) -> PyResult<Bound<'py, PyAny>> {
        static IMPORT: Importer = Importer::new();
        let known = self.0.take().filter(|(schema, _)| schema == batch.schema_ref());
        let known = known
            .map_or_else(|| export_schema(py, batch.schema_ref()).map(|new| (batch.schema(), new.unbind())), Ok)?;
        let columns = batch.columns().iter().map(|column| column.to_data()).collect();
        let data = ArrayData::builder(DataType::Struct(batch.schema_ref().fields().clone())).len(batch.num_rows());
        // SAFETY: a record batch's columns have the types of its fields and its length.
        let mut array = FFI_ArrowArray::new(&unsafe { data.child_data(columns).build_unchecked() });
        importer(py, &IMPORT, "RecordBatch")?.call1((from_mut(&mut array) as usize, &self.0.insert(known).1))
    }
}
