//! The commands that read and write datasets.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use arrow::datatypes::Schema;
use serde_json::json;

use super::arguments::{Input, Output, Previewing, Query, ReadFlags, Tokenizing, WriteFlags};
use super::console::Screen;
use crate::base::error::{Error, InFile, Result};
use crate::base::size::{bytes, counted};
use crate::dataset::stored;
use crate::format::arrays::Lists;
use crate::format::column_type_name;
use crate::storage::StorageOptions;
use crate::text::{self, Tokenize, Tokenizer};
use crate::{Dataset, Format, Function, OpenOptions, WriteOptions, col};

impl Input {
    fn whole(&self) -> Result<Dataset> {
        Dataset::open_with(&self.sources, &self.reading.options())
    }

    fn narrow(&self, dataset: Dataset) -> Result<Dataset> {
        self.columns.as_ref().map_or(Ok(dataset.clone()), |names| dataset.select(names))
    }

    pub(super) fn open(&self) -> Result<Dataset> {
        Dataset::open_with(&self.sources, &OpenOptions { columns: self.columns.clone(), ..self.reading.options() })
    }
}

impl WriteFlags {
    fn options(&self, path: &Path, escape_formulas: Option<bool>, reading: &ReadFlags) -> Result<WriteOptions> {
        let format = self.to.or_else(|| Format::by_name(path));
        let format = format.ok_or_else(|| {
            Error::invalid(
                "the name does not show a format; pass --to parquet, arrow, json, csv, tfrecord or webdataset",
            )
        });
        Ok(WriteOptions {
            compression: self.compression,
            max_file_size: self.max_file_size,
            escape_formulas,
            overwrite: self.overwrite,
            storage: StorageOptions(reading.storage_option.clone()),
            ..WriteOptions::new(format.in_file(path)?)
        })
    }
}

fn write(screen: &mut Screen, dataset: &Dataset, path: &Path, options: &WriteOptions) -> Result<()> {
    let (rows, output) = (dataset.write(path, options)?, path.to_string_lossy());
    screen.report(json!({"output": output, "rows": rows}), format!("Wrote {} to {output}", counted(rows, "row")))
}

pub(super) fn info(screen: &mut Screen, input: &Input) -> Result<()> {
    let dataset = input.open()?;
    let ((source, size), rows, schema) = (stored(&dataset), dataset.len()?, dataset.schema());
    let columns: Vec<_> = schema.fields().iter().map(|field| (field.name(), column_type_name(field))).collect();
    let width = columns.iter().map(|(name, _)| name.escape_debug().count()).max().unwrap_or(0).min(40);
    let lines: String = columns
        .iter()
        .map(|(name, data_type)| {
            format!("\n  {:width$}  {}", name.escape_debug().to_string(), data_type.escape_debug())
        })
        .collect();
    let text = format!("{source}\n{}, {}:{lines}", counted(rows, "row"), counted(columns.len() as u64, "column"));
    let columns: Vec<_> = columns.iter().map(|(name, data_type)| json!({"name": name, "type": data_type})).collect();
    screen.report(json!({"source": source, "rows": rows, "bytes": size, "columns": columns}), text)
}

pub(super) fn sql(screen: &mut Screen, query: &Query) -> Result<()> {
    let options = query
        .output
        .as_ref()
        .map(|path| query.writing.options(path, query.printing.escape_formulas, &query.reading))
        .transpose()?;
    let mut sources = BTreeMap::<&str, Vec<&str>>::new();
    for table in &query.tables {
        // A folder such as `lang=en` is a path.
        let is_path = Path::new(table).iter().next().is_some_and(|first| Path::new(first).exists());
        let is_name = |name: &str| name.chars().all(|mark| mark.is_alphanumeric() || mark == '_') && !is_path;
        let (name, source) = table.split_once('=').filter(|(name, _)| is_name(name)).unwrap_or(("data", table));
        sources.entry(name).or_default().push(source);
    }
    let open = |(name, sources)| Ok((name, Dataset::open_with(sources, &query.reading.options())?));
    let tables = sources.into_iter().map(open).collect::<Result<Vec<_>>>()?;
    let result = Dataset::sql(&query.query, tables.iter().map(|(name, table)| (*name, table)))?;
    match query.output.as_ref().zip(options) {
        Some((path, options)) => write(screen, &result.limit(query.rows.unwrap_or(u64::MAX))?, path, &options),
        None => screen.rows(&result, query.rows, &query.printing),
    }
}

pub(super) fn convert(screen: &mut Screen, input: &Input, condition: Option<&str>, output: &Output) -> Result<()> {
    let options = output.writing.options(&output.output, output.escape_formulas, &input.reading)?;
    // A condition may read columns that are not written.
    let kept = condition.map_or_else(|| input.open(), |condition| input.narrow(input.whole()?.filter(condition)?))?;
    write(screen, &kept, &output.output, &options)
}

pub(super) fn tokenize(screen: &mut Screen, job: &Tokenizing) -> Result<()> {
    const IDS: &str = "input_ids";
    let options = job.output.writing.options(&job.output.output, job.output.escape_formulas, &job.input.reading)?;
    let call =
        text::tokenize(col(&job.column), &Tokenizer::load(&job.tokenizer)?).special_tokens(!job.no_special_tokens);
    let mut call = job.append.iter().fold(call, Tokenize::append);
    if let Some(max_length) = job.max_length {
        call = call.max_length(max_length);
    }
    let tokenized = job.input.open()?.map(IDS, call)?;
    // Counted on the way out, which saves a second pass.
    let (tokens, ids) =
        (Arc::new(AtomicU64::new(0)), Schema::new(vec![tokenized.schema().field_with_name(IDS)?.clone()]));
    let total = Arc::clone(&tokens);
    let count = Function::new("count", [IDS], ids, move |batch| {
        total.fetch_add(Lists::new(batch.column(0))?.items_of(batch.num_rows()).len() as u64, Ordering::Relaxed);
        Ok(batch.columns().to_vec())
    });
    let names = job.keep.iter().map(String::as_str).chain([IDS]);
    let rows = tokenized.map_with(count)?.select(names)?.write(&job.output.output, &options)?;
    let (tokens, output) = (tokens.load(Ordering::Relaxed), job.output.output.to_string_lossy());
    let text = format!("Wrote {} in {} to {output}", counted(tokens, "token"), counted(rows, "row"));
    screen.report(json!({"output": output, "rows": rows, "tokens": tokens}), text)
}

#[cfg(feature = "image")]
pub(super) fn preview(screen: &mut Screen, job: &Previewing) -> Result<()> {
    let (mut dataset, mut options) =
        (job.input.open()?, crate::PreviewOptions::default().rows(job.rows).size(job.size));
    if let Some(image) = &job.image {
        // The stored boxes would not fit what the expression makes of the image.
        (dataset, options) = (dataset.map("image", image.as_str())?.select(["image"])?, options.column("image"));
    }
    let dataset = job.seed.map_or(Ok(dataset.clone()), |seed| dataset.shuffle(seed))?;
    let (rows, output) = (dataset.preview_with(&job.output, &options)?, job.output.to_string_lossy());
    screen.report(json!({"output": output, "rows": rows}), format!("Drew {} in {output}", counted(rows, "sample")))
}

#[cfg(not(feature = "image"))]
pub(super) fn preview(_: &mut Screen, _: &Previewing) -> Result<()> {
    Err(Error::needs_feature("image", "preview"))
}

pub(super) fn index(screen: &mut Screen, input: &Input) -> Result<()> {
    let began = Instant::now();
    let whole = input.whole()?;
    let (rows, size, shuffled) = (whole.len()?, stored(&whole).1, input.narrow(whole)?.shuffle(0)?);
    shuffled.batch(1)?.loader().rank(0, 1).build()?;
    let (seconds, plan) = (began.elapsed().as_secs_f64(), shuffled.explain()?);
    let text = format!(
        "{plan}\n{} ({}) are ready for shuffled reading, after {seconds:.1} s",
        counted(rows, "row"),
        bytes(size)
    );
    screen.report(json!({"rows": rows, "seconds": seconds, "plan": plan}), text)
}
