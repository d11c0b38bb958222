//! Text to token ids.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::Tokenizer;
use super::columns::check_text;
use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::spelling::Spelling;
use crate::ops::{Kernel, call};

/// Turns each text into a list of `int32` ids, and a null into a null. Pass it to [`map`](crate::Dataset::map).
///
/// ```no_run
/// use arrowfeed::text::{Tokenizer, tokenize};
/// use arrowfeed::{Dataset, col};
///
/// let gpt2 = Tokenizer::load("openai-community/gpt2")?;
/// let ids = tokenize(col("text"), &gpt2).append("<|endoftext|>");
/// let corpus = Dataset::open("corpus/*.parquet")?.map("input_ids", ids)?;
/// # Ok::<(), arrowfeed::Error>(())
/// ```
pub fn tokenize(text: Expr, tokenizer: &Tokenizer) -> Tokenize {
    Tokenize { text, tokenizer: tokenizer.clone(), special_tokens: true, append: None, max_length: None }
}

/// The options of [`tokenize`].
#[derive(Clone, Debug)]
pub struct Tokenize {
    text: Expr,
    tokenizer: Tokenizer,
    special_tokens: bool,
    append: Option<String>,
    max_length: Option<usize>,
}

impl Tokenize {
    /// Whether the tokenizer's own special tokens, such as `[CLS]`, are added. They are by default.
    pub fn special_tokens(self, special_tokens: bool) -> Self {
        Self { special_tokens, ..self }
    }

    /// Ends every list with this token.
    pub fn append(self, token: impl Into<String>) -> Self {
        Self { append: Some(token.into()), ..self }
    }

    /// Cuts the text so that no list is longer. Special and appended tokens count, and are kept.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length: Some(max_length), ..self }
    }

    /// The expression. Fails if the appended token is unknown, or `max_length` leaves no room for text.
    pub fn build(self) -> Result<Expr> {
        let Self { text, tokenizer, special_tokens, append, max_length } = self;
        let spelling = Spelling::text("tokenize", &tokenizer).with("special_tokens", special_tokens);
        let spelling = spelling.with_any("append", append.as_deref()).with_any("max_length", max_length);
        let unknown = |token| Error::invalid(format!("append={token:?} is not a token of this tokenizer"));
        let append = append.map(|token| tokenizer.id_of(&token).ok_or_else(|| unknown(token))).transpose()?;
        let (before, after) = if special_tokens { tokenizer.frame() } else { (0, 0) };
        let fixed = before + after + usize::from(append.is_some());
        if max_length.is_some_and(|most| most <= fixed) {
            return Err(Error::invalid(format!("max_length must be above {fixed}, the number of special tokens")));
        }
        let longest = max_length.map_or(usize::MAX, |most| most - usize::from(append.is_some()));
        Ok(call(
            TokenizeKernel { tokenizer, special_tokens, append, longest, frame: (before, after), spelling },
            vec![text],
        ))
    }
}

struct TokenizeKernel {
    tokenizer: Tokenizer,
    special_tokens: bool,
    append: Option<u32>,
    /// The most ids before the appended one.
    longest: usize,
    /// The special tokens at either end, which a cut keeps.
    frame: (usize, usize),
    spelling: Spelling,
}

fn item() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Int32, true))
}

impl TokenizeKernel {
    fn encode<'a>(&self, texts: impl ExactSizeIterator<Item = Option<&'a str>>) -> Result<(Vec<i32>, Vec<i32>)> {
        let (rows, mut offsets, mut values, mut ids) = (texts.len(), vec![0], Vec::new(), Vec::new());
        for (row, text) in texts.enumerate() {
            check_cancelled()?;
            if let Some(text) = text {
                self.tokenizer
                    .encode(text, self.special_tokens, &mut ids)
                    .map_err(|error| error.at_element(row, rows))?;
                if ids.len() > self.longest {
                    let (before, after) = self.frame;
                    let start = if self.tokenizer.truncates_left() { before } else { self.longest - after };
                    ids.drain(start..start + ids.len() - self.longest);
                }
                values.extend(ids.iter().map(|token| token.id() as i32));
                values.extend(self.append.map(|id| id as i32));
            }
            offsets.push(i32::try_from(values.len()).map_err(|_| Error::too_large())?);
        }
        Ok((offsets, values))
    }
}

impl Kernel for TokenizeKernel {
    fn name(&self) -> &str {
        "tokenize"
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Some(self.spelling.of(arguments))
    }

    fn fingerprint(&self) -> Fingerprint {
        let options = (self.special_tokens, self.append, self.longest);
        Fingerprinter::new("tokenize").part(self.tokenizer.fingerprint()).debug(options).finish()
    }

    fn remark(&self) -> Option<String> {
        Some(self.tokenizer.engine())
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        check_text(self.name(), arguments).map(|()| DataType::List(item()))
    }

    fn run(&self, arguments: &[ArrayRef], _: usize) -> Result<ArrayRef> {
        let texts = &arguments[0];
        let (offsets, values) = match texts.data_type() {
            DataType::Utf8 => self.encode(texts.as_string::<i32>().iter())?,
            DataType::LargeUtf8 => self.encode(texts.as_string::<i64>().iter())?,
            DataType::Utf8View => self.encode(texts.as_string_view().iter())?,
            _ => self.encode(arrow::compute::cast(texts, &DataType::LargeUtf8)?.as_string::<i64>().iter())?,
        };
        let (offsets, values) = (OffsetBuffer::new(offsets.into()), Arc::new(Int32Array::from(values)));
        Ok(Arc::new(ListArray::try_new(item(), offsets, values, texts.logical_nulls())?))
    }
}
