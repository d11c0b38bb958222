//! Arrays that are already in memory.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use arrow::ipc::writer::StreamWriter;

use super::gather::{self, Chunks, Role, Run, SharedDictionary};
use super::rows::WantedRows;
use crate::base::error::{Error, Result};
use crate::base::size;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::format::{Demand, Origin, Reader, Source, arrays, features, schema};
use crate::order::Starts;

/// One column in chunks.
pub(crate) struct MemoryColumn {
    data_type: DataType,
    arrays: Vec<ArrayRef>,
    starts: Starts,
    /// Each node of each chunk, if the kernel supports the type or its keys.
    nodes: Vec<NodeBuffers>,
    has_nulls: Vec<bool>,
    dictionary: OnceLock<Option<SharedDictionary>>,
}

struct NodeBuffers {
    len: usize,
    by_role: [Buffer; 3],
    /// What string views point into.
    data: Vec<Buffer>,
}

impl MemoryColumn {
    pub(crate) fn new(data_type: &DataType, arrays: Vec<ArrayRef>) -> Self {
        let (mut nodes, mut has_nulls) = (Vec::new(), Vec::new());
        if gather::supports(data_type) || matches!(data_type, DataType::Dictionary(..)) {
            for array in &arrays {
                flatten(&array.as_any_dictionary_opt().map_or(&**array, |array| array.keys()).to_data(), &mut nodes);
            }
            let count = gather::node_count(data_type);
            let any_null = |node| {
                nodes.iter().skip(node).step_by(count).any(|node| !node.by_role[Role::Validity as usize].is_empty())
            };
            has_nulls = (0..count).map(any_null).collect();
        }
        let starts = Starts::from_lengths(arrays.iter().map(|array| array.len() as u64));
        Self { data_type: data_type.clone(), arrays, starts, nodes, has_nulls, dictionary: OnceLock::new() }
    }

    #[inline]
    fn node(&self, chunk: usize, node: usize) -> &NodeBuffers {
        &self.nodes[chunk * self.has_nulls.len() + node]
    }

    /// The values at `rows`, in memory of their own, so that they do not keep a whole chunk alive.
    pub(crate) fn copy(&self, rows: &mut WantedRows) -> Result<ArrayRef> {
        let values = self.gather_among(rows)?;
        match rows.runs(&self.starts) {
            [_, _, ..] if !gather::has_views(&self.data_type) || gather::supports(&self.data_type) => Ok(values),
            _ => arrays::copied(&values),
        }
    }

    fn dictionary(&self) -> Option<&SharedDictionary> {
        let of_chunks = self.arrays.iter().map(|array| Some(Arc::clone(array.as_any_dictionary_opt()?.values())));
        self.dictionary.get_or_init(|| SharedDictionary::new(&self.data_type, of_chunks)).as_ref()
    }
}

/// `data` comes from a typed array, whose buffers start at its first element except for bits.
fn flatten(data: &ArrayData, nodes: &mut Vec<NodeBuffers>) {
    let buffer = |index| data.buffers().get(index).cloned().unwrap_or_default();
    let first = match data.data_type() {
        DataType::Boolean => BooleanBuffer::new(buffer(0), data.offset(), data.len()).sliced(),
        _ => buffer(0),
    };
    let validity = data.nulls().map(|nulls| nulls.inner().sliced()).unwrap_or_default();
    let is_views = matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView);
    let pointed_into = if is_views { data.buffers()[1..].to_vec() } else { Vec::new() };
    nodes.push(NodeBuffers { len: data.len(), by_role: [validity, first, buffer(1)], data: pointed_into });
    data.child_data().iter().for_each(|child| flatten(child, nodes));
}

impl Chunks for MemoryColumn {
    #[inline]
    fn len(&self, chunk: usize, node: usize) -> usize {
        self.node(chunk, node).len
    }

    #[inline]
    fn buffer(&self, chunk: usize, node: usize, role: Role) -> &[u8] {
        &self.node(chunk, node).by_role[role as usize]
    }

    #[inline]
    fn data_buffer(&self, chunk: usize, node: usize, index: usize) -> &[u8] {
        self.node(chunk, node).data.get(index).map_or(&[], Buffer::as_slice)
    }

    fn share(&self, chunk: usize, node: usize, role: Role, span: &[u8]) -> Buffer {
        gather::slice_of(&self.node(chunk, node).by_role[role as usize], span)
    }

    fn has_nulls(&self, node: usize) -> bool {
        self.has_nulls[node]
    }
}

impl Reader for MemoryColumn {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        self.gather_among(&mut WantedRows::new(rows))
    }

    fn gather_among(&self, rows: &mut WantedRows) -> Result<ArrayRef> {
        match rows.runs(&self.starts) {
            [run] => Ok(self.arrays[run.chunk].slice(run.start, run.len)),
            runs if gather::supports(&self.data_type) => gather::gather(self, &self.data_type, runs),
            runs if let Some(dictionary) = self.dictionary() => dictionary.gather(self, &self.data_type, runs),
            runs => gather_with_arrow(runs, |chunk| Ok(Arc::clone(&self.arrays[chunk]))),
        }
    }
}

/// For the types that our kernel does not support. Only the chunks that hold a wanted row are loaded.
pub(crate) fn gather_with_arrow(runs: &[Run], load: impl Fn(usize) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let mut chunks: Vec<usize> = runs.iter().map(|run| run.chunk).collect();
    chunks.sort_unstable();
    chunks.dedup();
    let loaded = chunks.iter().map(|&chunk| load(chunk)).collect::<Result<Vec<_>>>()?;
    if let [run] = runs {
        return Ok(loaded[0].slice(run.start, run.len));
    }
    let picks = runs.iter().flat_map(|run| {
        let index = chunks.partition_point(|&chunk| chunk < run.chunk);
        (run.start..run.start + run.len).map(move |row| (index, row))
    });
    arrays::pick(&loaded.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks.collect::<Vec<_>>())
}

/// A column whose field has another type than its arrays. Only the rows that are read are converted.
struct Translated(MemoryColumn, FieldRef);

impl Reader for Translated {
    fn gather(&self, rows: &[u64]) -> Result<ArrayRef> {
        let Self(column, field) = self;
        features::translate(&column.gather(rows)?, field, field).map_err(|error| error.in_column(field.name()))
    }
}

pub(crate) struct MemorySource {
    schema: SchemaRef,
    /// The schema of the batches.
    stored_schema: SchemaRef,
    batches: Vec<RecordBatch>,
    /// Hashing reads every byte, so it waits until something is to be cached.
    fingerprint: OnceLock<Fingerprint>,
    file: Option<PathBuf>,
}

impl MemorySource {
    pub(crate) fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<Self> {
        schema::check_names(&schema)?;
        if let Some(index) = batches.iter().position(|batch| !schema.contains(batch.schema_ref())) {
            return Err(Error::invalid(format!("record batch {index} has other columns than the schema says")));
        }
        Ok(Self { stored_schema: Arc::clone(&schema), schema, batches, fingerprint: OnceLock::new(), file: None })
    }

    /// For a user's table, which may have features of datasets.
    pub(crate) fn translated(self) -> Self {
        Self { schema: Arc::new(features::translated(&self.stored_schema)), ..self }
    }

    pub(crate) fn read_from(self, file: &Path) -> Self {
        Self { file: Some(file.to_owned()), ..self }
    }

    fn hash(&self) -> Result<Fingerprint> {
        let mut writer = StreamWriter::try_new(Fingerprinter::new("memory"), &self.stored_schema)?;
        self.batches.iter().try_for_each(|batch| writer.write(batch))?;
        Ok(writer.get_ref().finish())
    }
}

impl Source for MemorySource {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn len(&self) -> u64 {
        self.batches.iter().map(|batch| batch.num_rows() as u64).sum()
    }

    fn fingerprint(&self) -> Fingerprint {
        *self.fingerprint.get_or_init(|| self.hash().unwrap_or_else(|_| Fingerprint::unique()))
    }

    fn describe(&self) -> String {
        let what = self.file.as_ref().map_or("arrays".into(), |file| file.to_string_lossy());
        format!("{what} in memory ({})", size::bytes(self.stored_bytes()))
    }

    fn stored_bytes(&self) -> u64 {
        self.batches.iter().map(crate::format::columns::content_size::of_batch).sum()
    }

    fn column_bytes(&self, column: usize) -> u64 {
        self.batches.iter().map(|batch| arrays::logical_bytes(batch.column(column)) as u64).sum()
    }

    fn watch(&self) -> Option<&Arc<crate::format::Watch>> {
        None
    }

    fn origin(&self, row: u64) -> Origin<'_> {
        Origin { file: self.file.as_deref(), row }
    }

    fn explain(&self, columns: &[usize], _: Demand) -> Result<Vec<String>> {
        Ok(vec!["in memory".to_owned(); columns.len()])
    }

    fn readers(self: Arc<Self>, columns: &[usize], _: Demand) -> Result<Vec<Arc<dyn Reader>>> {
        let reader = |&column: &usize| {
            let arrays = self.batches.iter().map(|batch| Arc::clone(batch.column(column))).collect();
            let stored = MemoryColumn::new(self.stored_schema.field(column).data_type(), arrays);
            match &self.schema.fields()[column] {
                field if field.data_type() == &stored.data_type => Arc::new(stored) as Arc<dyn Reader>,
                field => Arc::new(Translated(stored, Arc::clone(field))),
            }
        };
        Ok(columns.iter().map(reader).collect())
    }
}
