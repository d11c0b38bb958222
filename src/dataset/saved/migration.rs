//! Opening the sources of a plan of version 1, whose `open` guessed where today's asks for an option.

use std::io::Read;
use std::path::PathBuf;

use crate::base::error::{Error, Result};
use crate::base::notice;
use crate::format::OpenOptions;
use crate::plan::Dataset;

/// `options` with that version's answer to what `error` asks, if it had one.
fn with_old_guess(sources: &[PathBuf], options: OpenOptions, error: &Error) -> Option<OpenOptions> {
    let asks = |option: &str| error.message().contains(option);
    // It guessed an encoding for each file, which an option can only say of one.
    let first_byte = || match sources {
        [only] if options.encoding.is_none() => {
            let mut byte = [0];
            std::fs::File::open(only).and_then(|mut file| file.read_exact(&mut byte)).ok().map(|()| byte[0])
        }
        _ => None,
    };
    Some(match () {
        () if asks("encoding=\"cp1252\"") => first_byte().map(|_| options.clone().encoding("cp1252"))?,
        () if asks("encoding=\"utf-16le\"") => {
            options.clone().encoding(if first_byte()? == 0 { "utf-16be" } else { "utf-16le" })
        }
        () if asks("a decimal comma") => options.decimal(','),
        () if asks("skip_blank_lines=") => options.skip_blank_lines(true),
        () if asks("field=\"\"") => options.field(""),
        () => return None,
    })
}

/// States what that version took for granted, so that the plan gives the rows that it gave.
pub(super) fn open_as_version_1(sources: &[PathBuf], mut options: OpenOptions) -> Result<Dataset> {
    const MAX_GUESSES: usize = 4;
    options.as_version_1 = true;
    let mut opened = Dataset::open_with(sources, &options);
    for _ in 0..MAX_GUESSES {
        let Err(error) = &opened else { break };
        let Some(settled) = with_old_guess(sources, options.clone(), error) else { break };
        notice::warn_once(format!("this plan is read as when it was saved, but today: {error}"));
        opened = Dataset::open_with(sources, &settled);
        options = settled;
    }
    let dataset = opened?;
    // It also skipped the empty lines of a CSV file with one column. Other formats refuse the option.
    let without_blanks = || Dataset::open_with(sources, &options.skip_blank_lines(true)).ok();
    Ok((dataset.schema().fields().len() == 1).then(without_blanks).flatten().unwrap_or(dataset))
}
