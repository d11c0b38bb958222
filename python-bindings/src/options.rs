//! Keyword arguments as the crate's options.

use arrowfeed::host::{Role, parse_bytes};
use arrowfeed::{Batching, Error, ErrorKind, LoaderBuilder, OpenOptions, Overflow, Packing, Side, WriteOptions};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::OrRaise;
use crate::exchange::import_schema;

type Keywords<'a, 'py> = Option<&'a Bound<'py, PyDict>>;

fn stated<'py>(keywords: Keywords<'_, 'py>) -> impl Iterator<Item = (String, Bound<'py, PyAny>)> {
    keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()).map(|(name, value)| (name.to_string(), value))
}

fn character(name: &str, value: &Bound<'_, PyAny>) -> PyResult<char> {
    let text: String = value.extract()?;
    text.parse()
        .map_err(|_| Error::new(ErrorKind::Invalid, format!("{name}= must be one character, not {text:?}")))
        .or_raise()
}

fn unknown(name: &str) -> PyErr {
    PyTypeError::new_err(format!("there is no option {name:?}"))
}

pub(crate) fn for_opening(keywords: Keywords) -> PyResult<OpenOptions> {
    stated(keywords).try_fold(OpenOptions::default(), |options, (name, value)| {
        Ok(match &*name {
            "format" => options.format(value.extract::<String>()?.parse().or_raise()?),
            "split" => options.split(value.extract::<String>()?),
            "config" => options.config(value.extract::<String>()?),
            "columns" => options.columns(value.extract::<Vec<String>>()?),
            "file_column" => options.file_column(value.extract::<String>()?),
            "on_error" => options.on_error(value.extract::<String>()?.parse().or_raise()?),
            "escape" => options.escape(character(&name, &value)?),
            "skip_blank_lines" => options.skip_blank_lines(value.extract()?),
            "encoding" => options.encoding(value.extract::<String>()?),
            "separator" => options.separator(character(&name, &value)?),
            "quote" => options.quote(value.is_truthy()?.then(|| character(&name, &value)).transpose()?),
            "header" => options.header(value.extract()?),
            "names" => options.names(value.extract::<Vec<String>>()?),
            "skip_rows" => options.skip_rows(value.extract()?),
            "decimal" => options.decimal(character(&name, &value)?),
            "day_first" => options.day_first(value.extract()?),
            "null_values" => options.null_values(value.extract::<Vec<String>>()?),
            "types" => {
                let schema = import_schema(&value)?;
                schema.fields().iter().fold(options, |options, field| match field.extension_type_name() {
                    Some("arrow.json") => options.json_column(field.name()),
                    _ => options.column_type(field.name(), field.data_type().clone()),
                })
            }
            "dtype" => options.dtype(value.extract::<String>()?),
            "row_length" => options.row_length(value.extract()?),
            "images" => options.images(value.extract::<std::path::PathBuf>()?),
            "per_file" => options.per_file(value.extract()?),
            "arrays" => options.arrays(value.extract::<Vec<String>>()?),
            "mmap" => options.mmap(value.extract()?),
            "storage_options" => value
                .extract::<Vec<(String, String)>>()?
                .into_iter()
                .fold(options, |all, (name, setting)| all.storage_option(name, setting)),
            "field" => options.field(value.extract::<String>()?),
            _ => return Err(unknown(&name)),
        })
    })
}

pub(crate) fn for_writing(format: &str, keywords: Keywords) -> PyResult<WriteOptions> {
    stated(keywords).try_fold(WriteOptions::new(format.parse().or_raise()?), |options, (name, value)| {
        Ok(match &*name {
            "compression" => options.compression(value.extract::<String>()?.parse().or_raise()?),
            "max_file_size" => options.max_file_size(parse_bytes(&value.extract::<String>()?).or_raise()?),
            "separator" => options.separator(character(&name, &value)?),
            "on_error" => options.on_error(value.extract::<String>()?.parse().or_raise()?),
            "storage_options" => value
                .extract::<Vec<(String, String)>>()?
                .into_iter()
                .fold(options, |all, (name, setting)| all.storage_option(name, setting)),
            "overwrite" => options.overwrite(value.extract()?),
            "escape_formulas" => options.escape_formulas(value.extract()?),
            _ => return Err(unknown(&name)),
        })
    })
}

pub(crate) fn for_loading(builder: LoaderBuilder, keywords: Keywords) -> PyResult<LoaderBuilder> {
    let (mut rank, mut world_size) = (None, None);
    let builder = stated(keywords).try_fold(builder, |builder, (name, value)| {
        Ok(match &*name {
            "rank" | "world_size" => {
                *if name == "rank" { &mut rank } else { &mut world_size } = Some(value.extract()?);
                builder
            }
            "remainder" => builder.remainder(value.extract::<String>()?.parse().or_raise()?),
            "seed" => builder.seed(value.extract()?),
            "pin_memory" => builder.pin_memory(value.extract()?),
            "pinned_allocator" => builder.pinned_allocator(crate::cuda::pinned_allocator(value.unbind())),
            "group" => value.extract().map(|(rank, world_size)| builder.group(rank, world_size))?,
            "narrow" | "on_host" if !value.extract::<bool>()? => builder,
            "narrow" => builder.narrow(),
            "on_host" => builder.on_host(),
            "role" => builder.role(if value.eq("asks")? { Role::Asks } else { Role::Answers }),
            "on_error" => builder.on_error(value.extract::<String>()?.parse().or_raise()?),
            _ => return Err(unknown(&name)),
        })
    })?;
    match (rank, world_size) {
        (None, None) => Ok(builder),
        (Some(rank), Some(world_size)) => Ok(builder.rank(rank, world_size)),
        _ => Err(Error::new(ErrorKind::Invalid, "pass both rank and world_size, or neither")).or_raise(),
    }
}

type NewColumns = Option<Vec<(String, String)>>;

/// The values to pad with, the length, its multiple, whether on the left, the masks and the lengths.
#[derive(FromPyObject)]
pub(crate) struct Padding(Vec<(String, f64)>, Option<usize>, usize, bool, NewColumns, NewColumns);

impl Padding {
    pub(crate) fn of(self, batching: Batching) -> Batching {
        let Self(pad, pad_to, multiple, is_left, masks, lengths) = self;
        let batching = batching.pad_multiple(multiple).pad_side(if is_left { Side::Left } else { Side::Right });
        let batching = pad.into_iter().fold(batching, |batching, (column, value)| batching.pad(column, value));
        let batching = lengths.into_iter().fold(batching, Batching::lengths);
        masks.into_iter().fold(pad_to.into_iter().fold(batching, Batching::pad_to), Batching::masks)
    }
}

pub(crate) fn for_packing(packing: Packing, mode: &str, overflow: &str) -> PyResult<Packing> {
    match (mode, overflow) {
        ("split", _) => Ok(packing),
        ("fit", "error") => Ok(packing.fit(Overflow::Error)),
        ("fit", "truncate") => Ok(packing.fit(Overflow::Truncate)),
        ("fit", "drop") => Ok(packing.fit(Overflow::Drop)),
        _ => Err(unknown(&format!("{mode} with {overflow}"))),
    }
}
