//! A chat template, rendered as transformers renders it.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, ErrorKind, State, Value, context};
use regex::Regex;

use super::values::Style;
use crate::base::error::{Error, Result};

const NAME: &str = "chat template";
/// Unicode sets these apart for a program's own use.
pub(super) const MARKS: [char; 2] = ['\u{fdd0}', '\u{fdd1}'];

pub(super) struct Template {
    environment: Environment<'static>,
    pub(super) has_markers: bool,
    /// Whether it can show today's date.
    pub(super) is_dated: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extra {
    Nothing,
    /// What opens the assistant's next turn.
    Prompt,
    /// [`MARKS`] around each `{% generation %}` block.
    Marks,
}

fn printed(value: &Value) -> String {
    match value.kind() {
        ValueKind::Seq | ValueKind::Map | ValueKind::Number => Style::default().print(value, 0),
        _ => value.to_string(),
    }
}

fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let separators: Option<Vec<String>> = options.get("separators")?;
    let style = Style {
        is_json: true,
        indent: options.get("indent")?,
        separators: separators.and_then(|pair| <[String; 2]>::try_from(pair).ok()).map(Into::into),
        sort_keys: options.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false),
    };
    options.assert_all_used().map(|()| style.print(value, 0))
}

impl Template {
    /// `settings` are a tokenizer's, which name its special tokens, such as `eos_token`.
    pub(super) fn new(source: &str, settings: &serde_json::Value) -> Result<Self> {
        let named = settings.as_object().into_iter().flatten().filter(|(name, _)| *name != super::TEMPLATE);
        let tokens: Vec<_> = named.filter_map(|(name, token)| Some((name, token.as_str()?))).collect();
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_debug(false);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_formatter(|out, _, value| {
            Ok(value.as_str().map_or_else(|| printed(value).into(), std::borrow::Cow::Borrowed))
                .and_then(|text| Ok(out.write_str(&text)?))
        });
        environment.add_filter("string", |value: &Value| printed(value));
        environment.add_filter("trim", |value: &Value, marks: Option<&str>| {
            let text = printed(value);
            marks.map_or(text.trim(), |marks| text.trim_matches(|mark| marks.contains(mark))).to_owned()
        });
        environment.add_filter("tojson", to_json);
        // Unlike minijinja, Python cannot loop over None, and templates test their tools so.
        environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_filter("generation", |state: &State, text: String| {
            match state.lookup("(marks)").is_some_and(|marks| marks.is_true()) {
                true => format!("{}{text}{}", MARKS[0], MARKS[1]),
                false => text,
            }
        });
        environment.add_function("raise_exception", |message: String| {
            Err::<Value, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let now = chrono::Local::now();
        environment.add_function("strftime_now", move |format: &str| {
            let mut text = String::new();
            write!(text, "{}", now.format(format)).map(|()| text).map_err(minijinja::Error::from)
        });
        tokens.iter().for_each(|&(name, token)| environment.add_global(name.clone(), token));
        let block = |name: &str| Regex::new(&format!(r"(\{{%[-+]?\s*){name}(\s*[-+]?%\}})")).map_err(Error::internal);
        let opened = block("generation")?.replace_all(source, "${1}filter generation${2}");
        let has_markers = opened != source;
        let plain = block("endgeneration")?.replace_all(&opened, "${1}endfilter${2}").replace("\r\n", "\n");
        environment
            .add_template_owned(NAME, plain)
            .map_err(|error| Error::invalid(format!("the chat template is not valid Jinja: {error}")))?;
        let read = environment.get_template(NAME).map_err(Error::internal)?.undeclared_variables(false);
        let is_needed = |name: &&str| read.contains(*name) && !source.contains(&format!("{name} is defined"));
        if let Some(name) = ["bos_token", "eos_token"].into_iter().find(is_needed).filter(|_| tokens.is_empty()) {
            return Err(Error::invalid(format!(
                "the chat template uses {name}, but the tokenizer names no special token; \
                 load it with its tokenizer_config.json, or set it in the template"
            )));
        }
        Ok(Self { environment, has_markers, is_dated: source.contains("strftime_now") })
    }

    pub(super) fn render(&self, messages: &[Value], tools: &Value, extra: Extra) -> Result<String> {
        let flags = [("add_generation_prompt", extra == Extra::Prompt), ("(marks)", extra == Extra::Marks)];
        let variables =
            context! { messages => Value::from(messages.to_vec()), tools, documents => (), ..Value::from_iter(flags) };
        let text = self.environment.get_template(NAME).and_then(|template| template.render(variables));
        text.map_err(|error| Error::data(format!("the chat template failed on this conversation: {error}")))
    }
}
