//! Conversations to token ids, with labels on the assistant's tokens.

mod anchors;
mod delimiters;
mod messages;
mod spans;
mod template;
mod values;

use std::borrow::Cow;
use std::ops::Range;
use std::str::FromStr;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::Expr;
use minijinja::Value;
use minijinja::value::ValueKind;

use self::delimiters::Delimiters;
use self::spans::Conversation;
use self::template::{Extra, Template};
use super::Tokenizer;
use super::columns::{COLUMN, IGNORED, Labelled, MAX_LENGTH, TOKENIZER, is_text};
use crate::base::error::{Error, Result, catching};
use crate::base::interrupt::check_cancelled;
use crate::cache::{Fingerprint, Fingerprinter};
use crate::ops::operator::{Declaration, Inputs, Operator, plain_field};
use crate::ops::options::{Options, Parameter, Settings};
use crate::ops::tokenizer::{TEMPLATE, check_memory_for_reference, failed};

pub(crate) static CHAT: Declaration = Declaration {
    name: "chat",
    parameters: &[
        COLUMN,
        TOKENIZER,
        Parameter::text("template"),
        Parameter::input("tools").optional(),
        Parameter::word("train_on", &["assistant", "last", "all"]),
        MAX_LENGTH,
    ],
    is_random: false,
    build: |options| Ok(Box::new(ChatOperator::new(options)?)),
};

/// Which tokens of a conversation get labels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TrainOn {
    /// The tokens of the assistant's turns, each through its end-of-turn token.
    #[default]
    Assistant,
    /// The tokens of the assistant's last turn.
    Last,
    /// All tokens.
    All,
}

impl FromStr for TrainOn {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "assistant" => Ok(Self::Assistant),
            "last" => Ok(Self::Last),
            "all" => Ok(Self::All),
            _ => Err(Error::invalid(format!("{name:?} is not one of assistant, last and all"))),
        }
    }
}

/// A struct of `input_ids` and `labels` for each list of messages, by the tokenizer's own template.
///
/// Messages are structs with `role` and `content`, or JSON text. A conversation with nothing to learn from is an error.
///
/// ```no_run
/// use arrowfeed::text::{Tokenizer, chat};
/// use arrowfeed::{Dataset, Overflow, Packing, col};
///
/// let tokenizer = Tokenizer::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let tokens = Dataset::open("chats.jsonl")?.map("chat", chat(col("messages"), &tokenizer))?.select(["chat"])?;
/// let rows = tokens.unnest("chat", "")?.shuffle(0)?.pack(Packing::new(2048).fit(Overflow::Drop))?;
/// # Ok::<(), arrowfeed::Error>(())
/// ```
pub fn chat(messages: Expr, tokenizer: &Tokenizer) -> Chat {
    Chat { settings: Settings::default().with("column", messages).with_tokenizer(tokenizer) }
}

/// The options of [`chat`].
#[derive(Clone, Debug)]
pub struct Chat {
    settings: Settings,
}

impl Chat {
    /// The text of a Jinja template, or the name of one of the tokenizer's.
    pub fn template(self, template: impl Into<String>) -> Self {
        Self { settings: self.settings.with("template", template.into().as_str()) }
    }

    /// The descriptions of the tools: a list, or JSON text.
    pub fn tools(self, tools: Expr) -> Self {
        Self { settings: self.settings.with("tools", tools) }
    }

    /// Which tokens get labels.
    pub fn train_on(self, train_on: TrainOn) -> Self {
        Self { settings: self.settings.with("train_on", format!("{train_on:?}").as_str()) }
    }

    /// Keeps only this many tokens from the start.
    pub fn max_length(self, max_length: usize) -> Self {
        Self { settings: self.settings.with("max_length", max_length) }
    }

    /// The expression. Fails if there is no template, or it is not valid.
    pub fn build(self) -> Result<Expr> {
        CHAT.call(&self.settings)
    }
}

struct ChatOperator {
    tokenizer: Tokenizer,
    template: (Template, Option<Delimiters>),
    /// The template for the rows that have tools.
    tool_template: Option<(Template, Option<Delimiters>)>,
    train_on: TrainOn,
    max_length: usize,
    /// Covers the tokenizer's chat settings, and today's date if a template prints it.
    identity: Fingerprint,
}

impl ChatOperator {
    fn new(options: &Options) -> Result<Self> {
        let tokenizer = options.tokenizer()?;
        let template = options.text("template");
        let settings = tokenizer.chat_settings()?;
        let named = |name: &str| match &settings[TEMPLATE] {
            serde_json::Value::Array(all) => all.iter().find(|one| one["name"] == name)?["template"].as_str(),
            serde_json::Value::String(only) => (name == "default").then_some(only.as_str()),
            by_name => by_name[name].as_str(),
        };
        let for_tools = named("tool_use").filter(|_| options.is_stated("tools") && template.is_none());
        let source = template
            .map(|stated| named(stated).unwrap_or(stated))
            .or_else(|| named("default").or(for_tools))
            .filter(|source| source.contains('{'));
        let source = source.ok_or_else(|| {
            Error::invalid(
                "there is no chat template; pass the text of one as template=, or use a chat model's tokenizer",
            )
        })?;
        let template = Template::new(source, settings)?;
        let tool_template = for_tools.map(|source| Template::new(source, settings)).transpose()?;
        let is_dated = tool_template.iter().chain([&template]).any(|template| template.is_dated);
        let today = is_dated.then(|| chrono::Local::now().date_naive());
        let with_delimiters = |template: Template| {
            let delimiters = Delimiters::learn(&template, &Value::from(()), tokenizer.added_tokens());
            (template, delimiters)
        };
        Ok(Self {
            tokenizer: tokenizer.clone(),
            template: with_delimiters(template),
            tool_template: tool_template.map(with_delimiters),
            train_on: options.word("train_on").parse()?,
            max_length: options.whole("max_length").unwrap_or(usize::MAX),
            identity: Fingerprinter::new("chat").bytes(settings.to_string()).debug(today).finish(),
        })
    }

    fn add(&self, messages: &Value, tools: &Value, out: &mut Labelled) -> Result<()> {
        let is_message = |message: &Value| message.get_attr("role").is_ok_and(|role| role.as_str().is_some());
        let all: Vec<_> = messages.try_iter().into_iter().flatten().collect();
        if messages.kind() != ValueKind::Seq || all.is_empty() || !all.iter().all(is_message) {
            return Err(Error::data("a conversation must be a list of one or more messages, each with a role"));
        }
        let (template, learnt) = self.tool_template.as_ref().filter(|_| !tools.is_none()).unwrap_or(&self.template);
        let (rendered, tokens) = (template.render(&all, tools, Extra::Nothing)?, self.tokenizer.added_tokens());
        // A template for tools may render nothing without them.
        let with_tools =
            learnt.is_none().then(|| Delimiters::learn(template, tools, tokens)).flatten().unwrap_or_default();
        let delimiters = learnt.as_ref().unwrap_or(&with_tools);
        let stop = if template.has_markers { "" } else { delimiters.missing_stop(&all[all.len() - 1]) };
        let text = if stop.is_empty() { Cow::from(&rendered) } else { format!("{rendered}{stop}").into() };
        let conversation =
            Conversation { template, delimiters, tokens, messages: &all, tools, rendered: &rendered, text: &text };
        let spans = match self.train_on {
            TrainOn::All => std::iter::once(0..text.len()).collect(),
            other => conversation.spans(other == TrainOn::Last)?,
        };
        let tokens = self.label(&text, &spans)?;
        let skipped = if self.tokenizer.truncates_left() { tokens.len().saturating_sub(self.max_length) } else { 0 };
        let kept = &tokens[skipped..][..tokens.len().min(self.max_length)];
        if !kept.iter().any(|&(_, is_labelled)| is_labelled) {
            return Err(Error::data(match tokens.iter().any(|&(_, is_labelled)| is_labelled) {
                true => {
                    "max_length cuts off all that the assistant says, so no token has a label; raise it, or skip such rows"
                }
                false => {
                    "the assistant says nothing here, or only in turns of weight 0, so no token has a label; filter such rows out"
                }
            }));
        }
        out.ids.extend(kept.iter().map(|&(id, _)| id as i32));
        out.labels.extend(kept.iter().map(|&(id, is_labelled)| if is_labelled { id.into() } else { IGNORED }));
        Ok(())
    }

    /// Each token, and whether it overlaps a span.
    fn label(&self, text: &str, spans: &[Range<usize>]) -> Result<Vec<(u32, bool)>> {
        // The fast engine gives no offsets. They follow from the pieces, if those give the same tokens as the whole.
        if self.tokenizer.is_fast() {
            let (mut whole, mut piece, mut tokens) = (Vec::new(), Vec::new(), Vec::new());
            let borders: Vec<_> = [0]
                .into_iter()
                .chain(spans.iter().flat_map(|span| [span.start, span.end]))
                .chain([text.len()])
                .collect();
            for (nth, pair) in borders.windows(2).enumerate().filter(|(_, pair)| pair[0] < pair[1]) {
                self.tokenizer.encode(&text[pair[0]..pair[1]], false, &mut piece)?;
                tokens.extend(piece.iter().map(|token| (token.id(), nth % 2 == 1)));
            }
            self.tokenizer.encode(text, false, &mut whole)?;
            if whole.iter().map(|token| token.id()).eq(tokens.iter().map(|&(id, _)| id)) {
                return Ok(tokens);
            }
        }
        check_memory_for_reference(text)?;
        let encoding = catching(failed, || self.tokenizer.reference()?.encode(text, false).map_err(failed))?;
        // A tokenizer may trim the offsets of a space down to nothing, just after it.
        let overlaps =
            |&(start, end): &(usize, usize)| spans.iter().any(|span| end > span.start && start.min(end - 1) < span.end);
        Ok(encoding.get_ids().iter().copied().zip(encoding.get_offsets().iter().map(overlaps)).collect())
    }
}

impl Operator for ChatOperator {
    fn add_identity(&self, hasher: &mut Fingerprinter) {
        hasher.part(self.identity);
    }

    fn remark(&self) -> Option<String> {
        Some(self.tokenizer.engine())
    }

    fn output_field(&self, inputs: &[FieldRef]) -> Result<Field> {
        let has_roles = |item: &DataType| {
            !matches!(item, DataType::Struct(fields) if fields.find("role").is_none()) && item.is_nested()
        };
        match inputs[0].data_type() {
            DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _)
                if has_roles(item.data_type()) || crate::ops::json::is_json(item) => {}
            json if is_text(json) => {}
            other => {
                return Err(Error::invalid(format!(
                    "chat needs lists of messages with a role and a content, or JSON text, not {other}"
                )));
            }
        }
        Ok(plain_field(DataType::Struct(Labelled::fields())))
    }

    fn run(&self, &Inputs { arrays: arguments, rows, .. }: &Inputs) -> Result<ArrayRef> {
        let mut out = Labelled::default();
        let nulls = arguments[0].logical_nulls();
        for row in 0..rows {
            check_cancelled()?;
            if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
                let tools = arguments.get(1).map_or(Ok(Value::from(())), |tools| values::from_row(tools, row));
                let added = tools.and_then(|tools| self.add(&values::from_row(&arguments[0], row)?, &tools, &mut out));
                added.map_err(|error| error.at_element(row, rows))?;
            }
            out.end_row();
        }
        out.finish(nulls)
    }
}
