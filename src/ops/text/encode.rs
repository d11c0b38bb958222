//! Texts and pairs of texts to the inputs of an encoder model.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, FixedSizeListArray, Int32Array, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::logical_expr::Expr;
use tokenizers_classic::{Encoding, PostProcessor, TruncationDirection, TruncationParams, TruncationStrategy};

use super::Tokenizer;
use super::columns::{COLUMN, MAX_LENGTH, TOKENIZER, check_text, lists, texts};
use crate::base::error::{Error, Result, catching};
use crate::base::interrupt::check_cancelled;
use crate::ops::operator::{Declaration, Inputs, Operator, plain_field};
use crate::ops::options::{Options, Parameter, Settings};
use crate::ops::tokenizer::{REFERENCE, check_memory_for_reference, failed};

pub(crate) static ENCODE_TEXT: Declaration = Declaration {
    // SQL has an `encode` of its own.
    name: "encode_text",
    parameters: &[
        COLUMN,
        TOKENIZER,
        Parameter::input("pair").optional(),
        MAX_LENGTH,
        Parameter::word("truncation", &["longest_first", "only_first", "only_second"]),
        Parameter::whole("stride", 0.0, f64::INFINITY).optional(),
        Parameter::flag("offsets"),
    ],
    is_random: false,
    build: |options| Ok(Box::new(EncodeOperator::new(options)?)),
};

/// Which text of a pair is cut to reach `max_length`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Truncation {
    /// Whichever is longer, token by token.
    #[default]
    LongestFirst,
    /// The first.
    OnlyFirst,
    /// The second, such as the context of a question.
    OnlySecond,
}

impl Truncation {
    fn name(self) -> &'static str {
        match self {
            Self::LongestFirst => "longest_first",
            Self::OnlyFirst => "only_first",
            Self::OnlySecond => "only_second",
        }
    }
}

impl FromStr for Truncation {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known =
            [Self::LongestFirst, Self::OnlyFirst, Self::OnlySecond].into_iter().find(|known| known.name() == name);
        known.ok_or_else(|| Error::invalid(format!("{name:?} is not one of longest_first, only_first and only_second")))
    }
}

/// A struct of `input_ids` and `token_type_ids` for each text.
///
/// ```no_run
/// use arrowfeed::text::{Tokenizer, Truncation, encode};
/// use arrowfeed::{Dataset, col};
///
/// let bert = Tokenizer::load("google-bert/bert-base-uncased")?;
/// let windows = encode(col("question"), &bert).pair(col("context")).max_length(384).truncation(Truncation::OnlySecond);
/// let inputs = Dataset::open("squad.parquet")?.map("window", windows.stride(128))?.explode("window")?;
/// # Ok::<(), arrowfeed::Error>(())
/// ```
pub fn encode(text: Expr, tokenizer: &Tokenizer) -> Encode {
    Encode { settings: Settings::default().with("column", text).with_tokenizer(tokenizer) }
}

/// The options of [`encode`].
#[derive(Clone, Debug)]
pub struct Encode {
    settings: Settings,
}

impl Encode {
    /// A second text for each row.
    pub fn pair(self, pair: Expr) -> Self {
        Self { settings: self.settings.with("pair", pair) }
    }

    /// The most tokens, special ones included.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { settings: self.settings.with("max_length", max_length) }
    }

    /// Which text is cut.
    pub fn truncation(self, truncation: Truncation) -> Self {
        Self { settings: self.settings.with("truncation", truncation.name()) }
    }

    /// Gives a list of windows that cover the whole text, each overlapping the last by this many tokens.
    pub fn stride(self, stride: usize) -> Self {
        Self { settings: self.settings.with("stride", stride) }
    }

    /// Adds `offsets`, the characters of each token, and `sequence_ids`, which are null for special tokens.
    pub fn offsets(self, offsets: bool) -> Self {
        Self { settings: self.settings.with("offsets", offsets) }
    }

    /// The expression. Fails if `max_length` leaves no room for the text and the stride.
    pub fn build(self) -> Result<Expr> {
        ENCODE_TEXT.call(&self.settings)
    }
}

struct EncodeOperator {
    /// Neither cuts nor frames. An engine that cuts stops reading at `max_length`, and would lose the later windows.
    bare: tokenizers_classic::Tokenizer,
    engine: tokenizers_classic::Tokenizer,
    windows: bool,
    offsets: bool,
}

impl EncodeOperator {
    fn new(options: &Options) -> Result<Self> {
        let tokenizer = options.tokenizer()?;
        let max_length = options.whole("max_length");
        let stride = options.whole("stride");
        let has_pair = options.is_stated("pair");
        let mut engine = tokenizer.reference()?.clone();
        let special = engine.get_post_processor().map_or(0, |frame| frame.added_tokens(has_pair));
        let fixed = special.saturating_add(stride.unwrap_or(0));
        let strategy = match (max_length, options.word("truncation").parse()?) {
            (None, _) if stride.is_some() => {
                return Err(Error::invalid("stride needs max_length, the length of a window"));
            }
            (Some(most), _) if most <= fixed => {
                return Err(Error::invalid(format!(
                    "max_length must be above {fixed}, which the special tokens and any stride take"
                )));
            }
            (_, Truncation::OnlySecond) if !has_pair => {
                return Err(Error::invalid("truncation=\"only_second\" needs a pair"));
            }
            (_, Truncation::LongestFirst) => TruncationStrategy::LongestFirst,
            (_, Truncation::OnlyFirst) => TruncationStrategy::OnlyFirst,
            (_, Truncation::OnlySecond) => TruncationStrategy::OnlySecond,
        };
        let cut = max_length.map(|max_length| TruncationParams {
            max_length,
            strategy,
            stride: stride.unwrap_or(0),
            direction: if tokenizer.truncates_left() { TruncationDirection::Left } else { TruncationDirection::Right },
        });
        engine.with_truncation(cut).map_err(Error::invalid)?;
        let mut bare = tokenizer.reference()?.clone();
        bare.with_post_processor(None::<tokenizers_classic::PostProcessorWrapper>);
        Ok(Self { bare, engine, windows: stride.is_some(), offsets: options.is_on("offsets") })
    }

    fn fields(&self) -> Fields {
        let (int, pair) = (DataType::Int32, DataType::new_fixed_size_list(DataType::Int32, 2, true));
        let all = [("input_ids", &int), ("token_type_ids", &int), ("offsets", &pair), ("sequence_ids", &int)];
        let wanted = all.into_iter().take(if self.offsets { 4 } else { 2 });
        wanted.map(|(name, item)| Field::new(name, DataType::new_list(item.clone(), true), true)).collect()
    }

    fn encode(&self, text: &str, pair: Option<&str>) -> Result<Encoding> {
        [text].into_iter().chain(pair).try_for_each(check_memory_for_reference)?;
        let alone = |text: &str, type_id: u32| {
            let mut encoding = if self.offsets {
                self.bare.encode_char_offsets(text, false)
            } else {
                self.bare.encode_fast(text, false)
            }
            .map_err(failed)?;
            encoding.set_type_ids(vec![type_id; encoding.len()]);
            Ok::<_, Error>(encoding)
        };
        let outcome = catching(failed, || {
            self.engine
                .post_process(alone(text, 0)?, pair.map(|pair| alone(pair, 1)).transpose()?, true)
                .map_err(failed)
        });
        outcome.map_err(|error| error.noting("if the text that is not cut leaves too little room, raise max_length"))
    }

    fn structs(&self, encodings: &[Encoding], nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let numbers = |of: fn(&Encoding) -> &[u32]| {
            Arc::new(Int32Array::from_iter_values(encodings.iter().flat_map(of).map(|&id| id as i32)))
        };
        let mut items: Vec<ArrayRef> = vec![numbers(Encoding::get_ids), numbers(Encoding::get_type_ids)];
        if self.offsets {
            let ends =
                encodings.iter().flat_map(Encoding::get_offsets).flat_map(|&(start, end)| [start as i32, end as i32]);
            let end = Arc::new(Field::new_list_field(DataType::Int32, true));
            items.push(Arc::new(FixedSizeListArray::try_new(
                end,
                2,
                Arc::new(Int32Array::from_iter_values(ends)),
                None,
            )?));
            let sequences =
                encodings.iter().flat_map(Encoding::get_sequence_ids).map(|sequence| sequence.map(|id| id as i32));
            items.push(Arc::new(sequences.collect::<Int32Array>()));
        }
        let lengths: Vec<_> = encodings.iter().map(Encoding::len).collect();
        let columns = items.into_iter().map(|items| lists(items, &lengths, nulls.clone())).collect::<Result<_>>()?;
        Ok(Arc::new(StructArray::try_new(self.fields(), columns, nulls)?))
    }
}

impl Operator for EncodeOperator {
    fn remark(&self) -> Option<String> {
        Some(REFERENCE.to_owned())
    }

    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field> {
        let one = check_text("encode", inputs).map(|()| DataType::Struct(self.fields()))?;
        Ok(plain_field(if self.windows { DataType::new_list(one, true) } else { one }))
    }

    fn run(&self, &Inputs { arrays: arguments, rows, .. }: &Inputs) -> Result<ArrayRef> {
        let (first, second) = (texts(&arguments[0])?, arguments.get(1).map(texts).transpose()?);
        let nulls = NullBuffer::union(first.nulls(), second.as_ref().and_then(Array::nulls));
        let (mut encodings, mut counts) = (Vec::new(), Vec::new());
        for row in 0..rows {
            check_cancelled()?;
            let before = encodings.len();
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let pair = second.as_ref().map(|second| second.value(row));
                let mut encoding = self.encode(first.value(row), pair).map_err(|error| error.at_element(row, rows))?;
                let later = encoding.take_overflowing();
                encodings.extend([encoding].into_iter().chain(later.into_iter().filter(|_| self.windows)));
            } else if !self.windows {
                encodings.push(Encoding::default());
            }
            counts.push(encodings.len() - before);
        }
        if self.windows {
            lists(self.structs(&encodings, None)?, &counts, nulls)
        } else {
            self.structs(&encodings, nulls)
        }
    }
}
