//! NumPy's `.npy` and `.npz` files, read from their mappings. Each array, or field of records, is a column.
//!
//! The rows lie along the first axis, and files follow one another; or each file is one row.

mod arrays;
mod column;

use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use crate::base::error::Result;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::files::Files;
use crate::format::formats::spec::{FormatSpec, Opener};
use crate::format::schema::{LOCATION, check_names};
use crate::format::{Demand, OpenOptions, Origin, Reader, Source};
use crate::order::Starts;
use arrays::Array;

pub(super) static FORMAT: FormatSpec = FormatSpec {
    extensions: &["npy", "npz"],
    has_signature: &|start| start.starts_with(crate::ops::volume::npy::MAGIC),
    options: &["per_file", "arrays"],
    ..FormatSpec::new("numpy", Opener::Files(&open))
};

struct NumpySource {
    files: Arc<Files>,
    /// For each file, the array of each column.
    arrays: Vec<Vec<Array>>,
    rows: Starts,
    /// If each file is a row, the first column is its path.
    per_file: bool,
    schema: SchemaRef,
    identity: Fingerprint,
}

fn open(files: Files, options: &OpenOptions) -> Result<Arc<dyn Source>> {
    let (files, per_file) = (Arc::new(files), options.per_file.unwrap_or(false));
    let identity = Fingerprinter::new("numpy").part(files.fingerprint()).debug((per_file, &options.arrays)).finish();
    let mut arrays = arrays::find(&files, options.arrays.as_deref())?;
    let mut fields = arrays::fields(&files, &arrays, per_file)?;
    let rows =
        Starts::from_lengths(arrays.iter().map(|in_file| if per_file { 1 } else { in_file[0].header.shape[0] as u64 }));
    if per_file {
        let mut path = Field::new("path", DataType::Utf8, true);
        path.metadata_mut().insert(LOCATION, "true");
        fields.insert(0, path);
    }
    let schema = Arc::new(Schema::new(fields));
    check_names(&schema)?;
    // A row of a compressed array cannot be reached without those before it.
    let files = if per_file { files } else { arrays::unpack(files, &mut arrays, identity)? };
    Ok(Arc::new(NumpySource { files, arrays, rows, per_file, schema, identity }))
}

impl NumpySource {
    /// `None` for the column of paths.
    fn array_of(&self, column: usize) -> Option<usize> {
        column.checked_sub(self.per_file.into())
    }
}

struct NumpyReader(Arc<NumpySource>, usize);

impl Reader for NumpyReader {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let Self(source, column) = self;
        match source.array_of(*column) {
            Some(array) => column::gather(source, array, source.schema.field(*column), rows),
            None => {
                let paths = rows.iter().map(|&row| source.files.path(row as usize).to_string_lossy());
                Ok(Arc::new(StringArray::from_iter_values(paths)))
            }
        }
    }
}

impl Source for NumpySource {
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
        self.identity
    }

    fn describe(&self) -> String {
        self.files.describe("NumPy")
    }

    fn stored_bytes(&self) -> u64 {
        self.files.total_bytes()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        let of_file = |in_file: &Vec<Array>| self.array_of(column).map_or(64, |array| in_file[array].bytes() as u64);
        self.arrays.iter().map(of_file).sum()
    }

    fn watch(&self) -> Option<&Arc<crate::format::Watch>> {
        self.files.watch()
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        let (file, row) = self.rows.find(row);
        Origin { file: Some(self.files.path(file)), row }
    }

    fn explain(&self, columns: &[usize], _: Demand) -> Result<Vec<String>> {
        let way = |&column: &usize| {
            let Some(array) = self.array_of(column) else { return "in memory" };
            let any = |test: fn(&Array) -> bool| self.arrays.iter().any(|in_file| test(&in_file[array]));
            match (any(|stored| stored.member.deflated.is_some()), any(|stored| stored.header.is_fortran)) {
                (true, _) => "inflated for each row",
                (_, true) => "mapped, and collected from Fortran order, which is slower",
                _ => "mapped",
            }
        };
        Ok(columns.iter().map(way).map(str::to_owned).collect())
    }

    fn readers(self: Arc<Self>, columns: &[usize], _: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        Ok(columns.iter().map(|&column| Arc::new(NumpyReader(Arc::clone(&self), column)) as _).collect())
    }
}
