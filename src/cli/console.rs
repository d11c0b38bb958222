//! The terminal: results on standard output, and messages, in terms of flags, on standard error.

use std::fmt::Display;
use std::io::{self, Write};

use regex::Regex;

use super::arguments::Printing;
use crate::base::error::{Error, Result};
use crate::{Dataset, Format, WriteOptions};

pub(super) struct Screen {
    pub(super) json: bool,
    /// Whether the reader went away, as `head` does once it has enough.
    pub(super) is_closed: bool,
}

impl Screen {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let mut out = io::stdout().lock();
        out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| {
            self.is_closed = error.kind() == io::ErrorKind::BrokenPipe;
            error.into()
        })
    }

    pub(super) fn report(&mut self, json: serde_json::Value, text: impl Display) -> Result<()> {
        self.write(if self.json { format!("{json}\n") } else { format!("{text}\n") }.as_bytes())
    }

    /// Up to `max_rows` rows. Without that, a table shows 40 and the other forms show all.
    pub(super) fn rows(&mut self, dataset: &Dataset, max_rows: Option<u64>, printing: &Printing) -> Result<()> {
        let mut options = match (self.json, printing.csv) {
            (_, true) => WriteOptions::new(Format::Csv),
            _ if printing.escape_formulas.is_some() => {
                return Err(Error::invalid("--escape-formulas applies to CSV; add --csv"));
            }
            (true, _) => WriteOptions::new(Format::Json),
            _ => return self.write((dataset.show(max_rows.unwrap_or(40), width())? + "\n").as_bytes()),
        };
        options.escape_formulas = printing.escape_formulas;
        let mut lines = options.row_encoder()?;
        let mut batches = dataset.limit(max_rows.unwrap_or(u64::MAX))?.iter()?;
        self.write(&lines.header(&dataset.schema())?)?;
        batches.try_for_each(|batch| self.write(&lines.rows(&batch?)?))
    }
}

fn width() -> usize {
    // SAFETY: `winsize` is plain integers, and the call only fills it.
    let columns = unsafe {
        let mut size: libc::winsize = std::mem::zeroed();
        libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &mut size);
        size.ws_col
    };
    let stated = std::env::var("COLUMNS").ok().and_then(|text| text.parse().ok());
    stated.or(Some(columns.into())).filter(|&width| width > 0).unwrap_or(160)
}

/// The library's messages name its options as Python writes them. The result starts with a space.
fn in_terms_of_flags(message: &str) -> String {
    const SPELLINGS: [(&str, &str); 16] = [
        ("escape_formulas=True", "--escape-formulas"),
        ("escape_formulas=False", "--escape-formulas=false"),
        ("overwrite=True", "--overwrite"),
        ("header=False", "--no-header"),
        ("header=True", "--header"),
        ("day_first=True", "--day-first"),
        ("day_first=False", "--month-first"),
        (r#"types=\{("(?:[^"\\]|\\.)*": pyarrow.string\(\).*)\}"#, "$1"),
        (r#""((?:[^"\\]|\\.)*)": pyarrow.string\(\),?"#, "--type $1=string"),
        ("skip_blank_lines=False or True", "--skip-blank-lines false or true"),
        (r#"on_error="skip""#, "--on-error skip"),
        ("file_column=", "--file-column"),
        (r#"escape="\\\\""#, r"--escape '\'"),
        ("types=", "--type"),
        ("skip_rows=", "--skip-rows"),
        (
            r#"(split|config|columns|escape|format|encoding|separator|quote|names|decimal|field|dtype)=(?:("[^"]*"|'"')|\B|$)"#,
            "--$1\0$2",
        ),
    ];
    let respell = |text: String, (pattern, flag): &(&str, &str)| {
        Regex::new(&format!(" {pattern}"))
            .map_or(text.clone(), |option| option.replace_all(&text, format!(" {flag}")).into_owned())
    };
    SPELLINGS.iter().fold(format!(" {message}"), respell).replace("\0\"", " \"").replace("\0'", " '").replace('\0', "")
}

pub(super) fn say(kind: &str, message: &str) {
    // There is nowhere to report a closed standard error.
    let _ = writeln!(io::stderr(), "{kind}:{}", in_terms_of_flags(message));
}
