//! Opening the sources of a plan of version 1, whose `open` guessed where today's asks for an option.

use std::path::PathBuf;

use crate::base::error::Result;
use crate::base::notice;
use crate::dataset::Dataset;
use crate::format::{Format, OpenOptions};

/// States what that version took for granted, so that the plan gives the rows that it gave.
pub(super) fn open_as_version_1(sources: &[PathBuf], options: OpenOptions) -> Result<Dataset> {
    let mut options = options.split("all");
    // It guessed an encoding for each file, which one option can only say of one file.
    let is_one_file = matches!(sources, [only] if only.is_file());
    let mut guesses: Vec<(&str, Vec<OpenOptions>)>;
    let mut settled = Vec::new();
    let dataset = loop {
        let error = match Dataset::open_with(sources, &options) {
            Ok(dataset) => break dataset,
            Err(error) => error,
        };
        let with = || options.clone();
        let by_rank = [Format::Parquet, Format::Arrow, Format::Numpy, Format::Csv, Format::Json];
        guesses = vec![
            (
                "encoding=\"cp1252\"",
                Vec::from_iter((is_one_file && options.encoding.is_none()).then(|| with().encoding("cp1252"))),
            ),
            ("decimal=\",\"", vec![with().decimal(',')]),
            ("skip_blank_lines=", vec![with().skip_blank_lines(true)]),
            ("field=\"\"", vec![with().field("")]),
            (
                "format=",
                by_rank
                    .into_iter()
                    .filter(|format| error.message().contains(&format!("\"{format}\"")))
                    .map(|format| with().format(format))
                    .collect(),
            ),
        ];
        let guess =
            guesses.into_iter().find(|(option, _)| error.message().contains(option) && !settled.contains(option));
        let Some((option, guess)) = guess.and_then(|(option, all)| Some((option, all.into_iter().next()?))) else {
            return Err(error);
        };
        notice::warn_once(format!("this plan is read as when it was saved, but today: {error}"));
        settled.push(option);
        options = guess;
    };
    // It also skipped the empty lines of a CSV file with one column. Other formats refuse the option.
    let has_one_column = dataset.schema().fields().len() == 1;
    Ok(has_one_column
        .then(|| Dataset::open_with(sources, &options.skip_blank_lines(true)).ok())
        .flatten()
        .unwrap_or(dataset))
}
