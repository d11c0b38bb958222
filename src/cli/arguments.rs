//! The commands and their flags.

use std::path::PathBuf;

use arrow::datatypes::{DataType, Field, TimeUnit};
use clap::{Args, Parser, Subcommand};

use crate::base::size::parse_bytes;
use crate::storage::StorageOptions;
use crate::{Compression, Format, OnError, OpenOptions};

/// Look at, query, convert and prepare training data: Parquet, Arrow, CSV, JSON, text and images.
#[derive(Parser)]
#[command(name = "arrowfeed", bin_name = "arrowfeed", version, after_help = EXAMPLES)]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) command: Command,
    /// Print JSON; rows come as one object to a line
    #[arg(long, global = true)]
    pub(super) json: bool,
}

const EXAMPLES: &str = "Examples:
  arrowfeed head reviews.csv
  arrowfeed sql 'select lang, count(*) as n from data group by lang' corpus/
  arrowfeed convert 'dump/*.jsonl.gz' -o corpus --to parquet --max-file-size 500MB
  arrowfeed tokenize corpus/ --tokenizer openai-community/gpt2 -o tokens.arrow

Exit codes: 0 for success, 1 for a failure, 2 for wrong usage, 130 after Ctrl-C.";

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show the size and the columns of a dataset
    Info(Input),
    /// Show the first rows
    Head {
        #[command(flatten)]
        input: Input,
        /// How many rows
        #[arg(short = 'n', long, default_value_t = 10)]
        rows: u64,
        #[command(flatten)]
        printing: Printing,
    },
    /// Run a SQL query, and print or write its result
    Sql(Query),
    /// Write a dataset in another format
    Convert {
        #[command(flatten)]
        input: Input,
        /// Keep only the rows for which this SQL condition is true
        #[arg(long = "where", value_name = "SQL")]
        condition: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Turn text into token ids, in the column input_ids
    Tokenize(Tokenizing),
    /// Draw some images, with their boxes and masks, on one sheet
    Preview(Previewing),
    /// Build the indices and caches that shuffled reading needs, ahead of training
    Index(Input),
    /// Measure how fast the loader reads these files, in order and shuffled
    Bench(Bench),
    /// Look at or empty the cache
    #[command(subcommand)]
    Cache(CacheCommand),
}

#[derive(Subcommand)]
pub(super) enum CacheCommand {
    /// List the entries, most recently used first
    List,
    /// Remove every entry that no process is using
    Clear,
}

#[derive(Args)]
pub(super) struct Input {
    /// Files, folders or globs
    #[arg(required = true, value_name = "SOURCE")]
    pub(super) sources: Vec<PathBuf>,
    /// Use only these columns
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub(super) columns: Option<Vec<String>>,
    #[command(flatten)]
    pub(super) reading: ReadFlags,
}

#[derive(Args)]
pub(super) struct Query {
    /// A query in DataFusion's SQL
    pub(super) query: String,
    /// NAME=SOURCE for each table; a SOURCE alone is the table "data"
    #[arg(value_name = "TABLE")]
    pub(super) tables: Vec<String>,
    /// At most this many rows [default: 40 in a table, otherwise all]
    #[arg(short = 'n', long)]
    pub(super) rows: Option<u64>,
    /// Write the result to this file
    #[arg(short, long, value_name = "PATH", conflicts_with = "csv")]
    pub(super) output: Option<PathBuf>,
    #[command(flatten)]
    pub(super) printing: Printing,
    #[command(flatten)]
    pub(super) writing: WriteFlags,
    #[command(flatten)]
    pub(super) reading: ReadFlags,
}

#[derive(Args)]
pub(super) struct Tokenizing {
    #[command(flatten)]
    pub(super) input: Input,
    /// A tokenizer.json, its folder, or a model's name on the Hugging Face Hub
    #[arg(long)]
    pub(super) tokenizer: PathBuf,
    /// The column of text
    #[arg(long, default_value = "text")]
    pub(super) column: String,
    /// End each text with this token
    #[arg(long, value_name = "TOKEN")]
    pub(super) append: Option<String>,
    /// Cut each text to this many tokens
    #[arg(long, value_name = "N")]
    pub(super) max_length: Option<usize>,
    /// Leave out tokens such as [CLS] that the tokenizer adds
    #[arg(long)]
    pub(super) no_special_tokens: bool,
    /// Columns to write beside input_ids
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    pub(super) keep: Vec<String>,
    #[command(flatten)]
    pub(super) output: Output,
}

#[derive(Args)]
pub(super) struct Previewing {
    #[command(flatten)]
    pub(super) input: Input,
    /// The image to write: .png or .jpg
    #[arg(short, long, value_name = "PATH")]
    pub(super) output: PathBuf,
    /// How many samples
    #[arg(short = 'n', long, default_value_t = 16)]
    pub(super) rows: u64,
    /// Shuffle first, with this seed
    #[arg(long)]
    pub(super) seed: Option<u64>,
    /// What to draw, such as 'image_random_resized_crop(image_decode(image), 224)'
    #[arg(long, value_name = "SQL")]
    pub(super) image: Option<String>,
    /// The longer side of each sample
    #[arg(long, default_value_t = 256, value_name = "PIXELS")]
    pub(super) size: usize,
}

#[derive(Args)]
pub(super) struct Bench {
    #[command(flatten)]
    pub(super) input: Input,
    /// Rows in a batch
    #[arg(long, default_value = "256", value_name = "N")]
    pub(super) batch_size: std::num::NonZeroUsize,
    /// How long to read in each order
    #[arg(long, default_value = "3", value_parser = seconds)]
    pub(super) seconds: std::time::Duration,
    /// Threads that make batches [default: all cores]
    #[arg(long, value_name = "N")]
    pub(super) threads: Option<std::num::NonZeroUsize>,
}

#[derive(Args)]
pub(super) struct Printing {
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub(super) csv: bool,
    /// In CSV, put ' before text that a spreadsheet would run as a formula; with =false, write it as it is
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(super) escape_formulas: Option<bool>,
}

#[derive(Args)]
pub(super) struct Output {
    /// The file to write, or the folder with --max-file-size
    #[arg(short, long, value_name = "PATH")]
    pub(super) output: PathBuf,
    /// In CSV, put ' before text that a spreadsheet would run as a formula; with =false, write it as it is
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(super) escape_formulas: Option<bool>,
    #[command(flatten)]
    pub(super) writing: WriteFlags,
}

#[derive(Args)]
pub(super) struct WriteFlags {
    /// Replace the folder even if arrowfeed did not write it
    #[arg(long)]
    pub(super) overwrite: bool,
    /// parquet, arrow, json, csv, tfrecord or webdataset [default: by the output's name]
    #[arg(long, value_name = "FORMAT", requires = "output", help_heading = "Writing")]
    pub(super) to: Option<Format>,
    /// snappy, zstd, lz4, gzip, brotli or none
    #[arg(long, requires = "output", help_heading = "Writing")]
    pub(super) compression: Option<Compression>,
    /// Write a folder of files of at most about this size, such as 500MB
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, requires = "output", help_heading = "Writing")]
    pub(super) max_file_size: Option<u64>,
}

#[derive(Args)]
pub(super) struct ReadFlags {
    /// arrow, parquet, csv, json, text, megatron, raw, folder, idx, coco, numpy, tfrecord, webdataset, recordio, lmdb,
    /// mindrecord or mds [default: by content and name]
    #[arg(long, help_heading = READING)]
    format: Option<Format>,
    /// A setting of the store of a URL, such as anonymous=true; give secrets through the environment instead
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    pub(super) storage_option: Vec<(String, String)>,
    /// Read local files without mapping them, as on a network file system
    #[arg(long)]
    no_mmap: bool,
    /// Take each NumPy file for one row
    #[arg(long)]
    per_file: bool,
    /// A split of a folder or Hub repository, such as train; all reads every file
    #[arg(long, value_name = "NAME")]
    split: Option<String>,
    /// A configuration that the README of a folder or Hub repository declares
    #[arg(long, value_name = "NAME")]
    config: Option<String>,
    /// Add a column with each row's file
    #[arg(long, value_name = "NAME")]
    file_column: Option<String>,
    /// With skip, leave out the bad lines of CSV, JSON and text
    #[arg(long, value_name = "raise|skip")]
    on_error: Option<OnError>,
    /// What stands before a quote that is text in CSV; Spark writes a backslash
    #[arg(long, value_name = "CHAR", value_parser = character, help_heading = READING)]
    escape: Option<char>,
    /// Whether the empty lines in CSV of one column are left out, or are nulls
    #[arg(long, value_name = "true|false", help_heading = READING)]
    skip_blank_lines: Option<bool>,
    /// The encoding of the text, such as cp1251 [default: by a byte-order mark, else UTF-8]
    #[arg(long, help_heading = READING)]
    encoding: Option<String>,
    /// What separates the cells of CSV; \t is a tab
    #[arg(long, value_name = "CHAR", value_parser = character, help_heading = READING)]
    separator: Option<char>,
    /// What encloses a cell of CSV; '' if quotes are ordinary text
    #[arg(long, value_name = "CHAR", value_parser = quote, help_heading = READING)]
    quote: Option<Quote>,
    /// The first row of CSV names the columns
    #[arg(long, help_heading = READING)]
    header: bool,
    /// The first row of CSV is data
    #[arg(long, conflicts_with = "header", help_heading = READING)]
    no_header: bool,
    /// Names for the columns of CSV, or the classes of a folder
    #[arg(long, value_delimiter = ',', value_name = "A,B", help_heading = READING)]
    names: Option<Vec<String>>,
    /// Lines above the table in CSV
    #[arg(long, value_name = "N", help_heading = READING)]
    skip_rows: Option<usize>,
    /// The decimal mark in CSV: . or ,
    #[arg(long, value_name = "CHAR", help_heading = READING)]
    decimal: Option<char>,
    /// 01/02/2024 is in February
    #[arg(long, help_heading = READING)]
    day_first: bool,
    /// 01/02/2024 is in January
    #[arg(long, conflicts_with = "day_first", help_heading = READING)]
    month_first: bool,
    /// A cell of CSV that means null; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = READING)]
    null_value: Option<Vec<String>>,
    /// A column's type: string, int64, float64, bool, date or timestamp; may be repeated
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = column_type, help_heading = READING)]
    types: Vec<(String, DataType)>,
    /// The key under which a JSON object holds the rows; * if each key holds one
    #[arg(long, value_name = "KEY", help_heading = READING)]
    field: Option<String>,
    /// The type of raw tokens, such as uint16
    #[arg(long, help_heading = READING)]
    dtype: Option<String>,
    /// The folder of the images that a COCO file names
    #[arg(long, value_name = "FOLDER", help_heading = READING)]
    images: Option<PathBuf>,
}

const READING: &str = "Reading (found from the files unless stated)";

#[derive(Clone, Copy)]
struct Quote(Option<char>);

fn character(text: &str) -> Result<char, &'static str> {
    if matches!(text, "\\t" | "tab") { Ok('\t') } else { text.parse().map_err(|_| "give one character") }
}

fn quote(text: &str) -> Result<Quote, &'static str> {
    (!text.is_empty()).then(|| character(text)).transpose().map(Quote)
}

fn seconds(text: &str) -> Result<std::time::Duration, &'static str> {
    let positive = text.parse().ok().filter(|&seconds: &f64| seconds > 0.0);
    positive.and_then(|seconds| std::time::Duration::try_from_secs_f64(seconds).ok()).ok_or("give a number above 0")
}

fn column_type(text: &str) -> Result<(String, DataType), &'static str> {
    let (column, name) = text.rsplit_once('=').ok_or("write it like zip=string")?;
    let data_type = match name {
        "string" => DataType::Utf8,
        "int64" => DataType::Int64,
        "float64" => DataType::Float64,
        "bool" => DataType::Boolean,
        "date" => DataType::Date32,
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        _ => return Err("the types are string, int64, float64, bool, date and timestamp"),
    };
    Ok((column.to_owned(), data_type))
}

impl ReadFlags {
    pub(super) fn options(&self) -> OpenOptions {
        let either = |yes: bool, no: bool| (yes || no).then_some(yes);
        OpenOptions {
            format: self.format,
            split: self.split.clone(),
            config: self.config.clone(),
            file_column: self.file_column.clone(),
            on_error: self.on_error.filter(|&stated| stated != OnError::Raise),
            escape: self.escape,
            skip_blank_lines: self.skip_blank_lines,
            encoding: self.encoding.clone(),
            separator: self.separator,
            quote: self.quote.map(|quote| quote.0),
            header: either(self.header, self.no_header),
            names: self.names.clone(),
            skip_rows: self.skip_rows,
            decimal: self.decimal,
            day_first: either(self.day_first, self.month_first),
            null_values: self.null_value.clone(),
            types: self.types.iter().map(|(name, data_type)| Field::new(name, data_type.clone(), true)).collect(),
            field: self.field.clone(),
            dtype: self.dtype.clone(),
            images: self.images.clone(),
            per_file: self.per_file.then_some(true),
            mmap: self.no_mmap.then_some(false),
            storage: StorageOptions(self.storage_option.clone()),
            ..OpenOptions::default()
        }
    }
}

fn setting(text: &str) -> Result<(String, String), String> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE".to_owned())
}
