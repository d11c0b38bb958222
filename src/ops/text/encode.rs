//! Texts and pairs of texts to the inputs of an encoder model.

use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, FixedSizeListArray, Int32Array, StructArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::Expr;
use tokenizers_classic::{Encoding, TruncationDirection, TruncationParams, TruncationStrategy};

use super::Tokenizer;
use super::columns::{check_text, lists, texts};
use super::tokenizer::{REFERENCE, failed};
use crate::base::error::{Error, Result, catching};
use crate::base::interrupt::check_cancelled;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::spelling::Spelling;
use crate::ops::{Kernel, call};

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
        let known = [Self::LongestFirst, Self::OnlyFirst, Self::OnlySecond].into_iter().find(|own| own.name() == name);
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
    Encode {
        text,
        tokenizer: tokenizer.clone(),
        pair: None,
        max_length: None,
        truncation: Truncation::default(),
        stride: None,
        offsets: false,
    }
}

/// The options of [`encode`].
#[derive(Clone, Debug)]
pub struct Encode {
    text: Expr,
    tokenizer: Tokenizer,
    pair: Option<Expr>,
    max_length: Option<usize>,
    truncation: Truncation,
    stride: Option<usize>,
    offsets: bool,
}

impl Encode {
    /// A second text for each row.
    pub fn pair(self, pair: Expr) -> Self {
        Self { pair: Some(pair), ..self }
    }

    /// The most tokens, special ones included.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length: Some(max_length), ..self }
    }

    /// Which text is cut.
    pub fn truncation(self, truncation: Truncation) -> Self {
        Self { truncation, ..self }
    }

    /// Gives a list of windows that cover the whole text, each overlapping the last by this many tokens.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride: Some(stride), ..self }
    }

    /// Adds `offsets`, the characters of each token, and `sequence_ids`, which are null for special tokens.
    pub fn offsets(self, offsets: bool) -> Self {
        Self { offsets, ..self }
    }

    /// The expression. Fails if `max_length` leaves no room for the text and the stride.
    pub fn build(self) -> Result<Expr> {
        use tokenizers_classic::PostProcessor;
        let Self { text, tokenizer, pair, max_length, truncation, stride, offsets } = self;
        let mut engine = tokenizer.reference()?.clone();
        let fixed =
            engine.get_post_processor().map_or(0, |frame| frame.added_tokens(pair.is_some())) + stride.unwrap_or(0);
        let strategy = match (max_length, truncation) {
            (None, _) if stride.is_some() => {
                return Err(Error::invalid("stride needs max_length, the length of a window"));
            }
            (Some(most), _) if most <= fixed => {
                return Err(Error::invalid(format!(
                    "max_length must be above {fixed}, which the special tokens and any stride take"
                )));
            }
            (_, Truncation::OnlySecond) if pair.is_none() => {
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
        let identity = Fingerprinter::new("encode")
            .part(tokenizer.fingerprint())
            .debug((max_length, truncation, stride, offsets))
            .finish();
        let spelling = Spelling::text("encode_text", &tokenizer).with("truncation", truncation.name());
        let spelling = spelling.with_any("max_length", max_length).with_any("stride", stride).with("offsets", offsets);
        Ok(call(
            EncodeKernel { bare, engine, identity, spelling, windows: stride.is_some(), offsets },
            [text].into_iter().chain(pair).collect(),
        ))
    }
}

struct EncodeKernel {
    /// Neither cuts nor frames. An engine that cuts stops reading at `max_length`, and would lose the later windows.
    bare: tokenizers_classic::Tokenizer,
    engine: tokenizers_classic::Tokenizer,
    identity: Fingerprint,
    spelling: Spelling,
    windows: bool,
    offsets: bool,
}

impl EncodeKernel {
    fn fields(&self) -> Fields {
        let (int, pair) = (DataType::Int32, DataType::new_fixed_size_list(DataType::Int32, 2, true));
        let all = [("input_ids", &int), ("token_type_ids", &int), ("offsets", &pair), ("sequence_ids", &int)];
        let wanted = all.into_iter().take(if self.offsets { 4 } else { 2 });
        wanted.map(|(name, item)| Field::new(name, DataType::new_list(item.clone(), true), true)).collect()
    }

    fn encode(&self, text: &str, pair: Option<&str>) -> Result<Encoding> {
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

impl Kernel for EncodeKernel {
    fn name(&self) -> &str {
        "encode_text"
    }

    fn spelling(&self, arguments: &[Expr]) -> Option<Spelling> {
        Some(self.spelling.of(arguments))
    }

    fn fingerprint(&self) -> Fingerprint {
        self.identity
    }

    fn remark(&self) -> Option<String> {
        Some(REFERENCE.to_owned())
    }

    fn output_type(&self, arguments: &[DataType]) -> Result<DataType> {
        let one = check_text("encode", arguments).map(|()| DataType::Struct(self.fields()))?;
        Ok(if self.windows { DataType::new_list(one, true) } else { one })
    }

    fn run(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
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
