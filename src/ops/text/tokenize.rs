//! Text to token ids.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;

use super::Tokenizer;
use super::columns::{COLUMN, MAX_LENGTH, TOKENIZER, check_text};
use crate::base::error::{Error, Result};
use crate::base::interrupt::check_cancelled;
use crate::ops::memory::reserve;
use crate::ops::operator::{Declaration, Inputs, Operator, plain_field};
use crate::ops::options::{Options, Parameter, Settings};

pub(crate) static TOKENIZE: Declaration = Declaration {
    name: "tokenize",
    parameters: &[
        COLUMN,
        TOKENIZER,
        Parameter::flag("special_tokens").or(&[1.0]),
        Parameter::text("append"),
        MAX_LENGTH,
    ],
    is_random: false,
    build: |options| Ok(Box::new(TokenizeOperator::new(options)?)),
};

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
    Tokenize { settings: Settings::default().with("column", text).with_tokenizer(tokenizer) }
}

/// The options of [`tokenize`].
#[derive(Clone, Debug)]
pub struct Tokenize {
    settings: Settings,
}

impl Tokenize {
    /// Whether the tokenizer's own special tokens, such as `[CLS]`, are added. They are by default.
    pub fn special_tokens(self, special_tokens: bool) -> Self {
        Self { settings: self.settings.with("special_tokens", special_tokens) }
    }

    /// Ends every list with this token.
    pub fn append(self, token: impl Into<String>) -> Self {
        Self { settings: self.settings.with("append", token.into().as_str()) }
    }

    /// Cuts the text so that no list is longer. Special and appended tokens count, and are kept.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { settings: self.settings.with("max_length", max_length) }
    }

    /// The expression. Fails if the appended token is unknown, or `max_length` leaves no room for text.
    pub fn build(self) -> Result<Expr> {
        TOKENIZE.call(&self.settings)
    }
}

struct TokenizeOperator {
    tokenizer: Tokenizer,
    special_tokens: bool,
    append: Option<u32>,
    /// The most ids before the appended one.
    max_ids: usize,
    /// The special tokens at either end, which a cut keeps.
    frame: (usize, usize),
}

fn item() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Int32, true))
}

impl TokenizeOperator {
    fn new(options: &Options) -> Result<Self> {
        let tokenizer = options.tokenizer()?.clone();
        let special_tokens = options.is_on("special_tokens");
        let unknown = |token| Error::invalid(format!("append={token:?} is not a token of this tokenizer"));
        let append = options.text("append").map(|token| tokenizer.id_of(token).ok_or_else(|| unknown(token)));
        let append = append.transpose()?;
        let frame = if special_tokens { tokenizer.frame() } else { (0, 0) };
        let fixed = frame.0 + frame.1 + usize::from(append.is_some());
        let max_length = options.whole("max_length").unwrap_or(usize::MAX);
        if max_length <= fixed {
            return Err(Error::invalid(format!("max_length must be above {fixed}, the number of special tokens")));
        }
        Ok(Self { tokenizer, special_tokens, append, max_ids: max_length - usize::from(append.is_some()), frame })
    }

    fn encode<'a>(&self, texts: impl ExactSizeIterator<Item = Option<&'a str>>) -> Result<(Vec<i32>, Vec<i32>)> {
        let rows = texts.len();
        let mut offsets = vec![0];
        let mut values = Vec::new();
        let mut ids = Vec::new();
        for (row, text) in texts.enumerate() {
            check_cancelled()?;
            if let Some(text) = text {
                self.tokenizer
                    .encode(text, self.special_tokens, &mut ids)
                    .map_err(|error| error.at_element(row, rows))?;
                if ids.len() > self.max_ids {
                    let (before, after) = self.frame;
                    let start = if self.tokenizer.truncates_left() { before } else { self.max_ids - after };
                    ids.drain(start..start + ids.len() - self.max_ids);
                }
                reserve(&mut values, ids.len() + 1)?;
                values.extend(ids.iter().map(|token| token.id() as i32));
                values.extend(self.append.map(|id| id as i32));
            }
            offsets.push(i32::try_from(values.len()).map_err(|_| Error::too_large())?);
        }
        Ok((offsets, values))
    }
}

impl Operator for TokenizeOperator {
    fn remark(&self) -> Option<String> {
        Some(self.tokenizer.engine())
    }

    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field> {
        check_text(TOKENIZE.name, inputs).map(|()| plain_field(DataType::List(item())))
    }

    fn run(&self, inputs: &Inputs) -> Result<ArrayRef> {
        let texts = &inputs.arrays[0];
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
