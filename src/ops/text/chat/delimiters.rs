//! What opens and ends an assistant's turn in a template, learnt by rendering a few tiny conversations.

use minijinja::{Value, context};

use super::messages::{calls_of, is_assistant};
use super::template::{Extra, MARKS, Template};

#[derive(Default)]
pub(super) struct Delimiters {
    /// What the generation prompt adds after a question.
    pub(super) prompt: String,
    /// What opens an assistant's turn.
    pub(super) header: String,
    /// What follows the last answer of a conversation.
    pub(super) ending: String,
    /// Each text that ends a turn.
    pub(super) stops: Vec<String>,
    /// Where only the next role's token ends a turn, as in GLM: that token before a user's message, and before a tool's.
    user_token: String,
    tool_token: String,
}

fn longest(tokens: &[String], fits: impl Fn(&str) -> bool) -> &str {
    tokens.iter().map(String::as_str).filter(|token| fits(token)).max_by_key(|token| token.len()).unwrap_or_default()
}

fn leading_token<'a>(text: &str, tokens: &'a [String]) -> &'a str {
    longest(tokens, |token| text.trim_start().starts_with(token))
}

pub(super) fn trailing_token<'a>(text: &str, tokens: &'a [String]) -> &'a str {
    longest(tokens, |token| text.trim_end().ends_with(token))
}

/// The length of the common start, less any part of a word or a tag: `<think>` and `<table>` share nothing.
pub(super) fn shared_length(left: &str, right: &str) -> usize {
    let length = left.bytes().zip(right.bytes()).take_while(|(one, other)| one == other).count();
    if length == left.len() {
        return length;
    }
    let is_within_word = |mark: char| !(mark.is_whitespace() || matches!(mark, '>' | ']'));
    left[..left.floor_char_boundary(length)].trim_end_matches(is_within_word).len()
}

impl Delimiters {
    /// `tokens` are the tokenizer's added ones. `None` if the template renders no such conversation.
    pub(super) fn learn(template: &Template, tools: &Value, tokens: &[String]) -> Option<Self> {
        // Some templates print only text, and some only parts.
        let as_parts = |text: &str| Value::from(vec![context! { type => "text", text }]);
        Self::probe(template, tools, tokens, |text| text.into())
            .or_else(|| Self::probe(template, tools, tokens, as_parts))
    }

    fn probe(template: &Template, tools: &Value, tokens: &[String], content: impl Fn(&str) -> Value) -> Option<Self> {
        let message = |role: &str, text: &str| context! { role, content => content(text) };
        let (question, answer) = (message("user", "?"), message("assistant", &MARKS[0].to_string()));
        let around_answer = |following: Option<Value>| {
            let messages: Vec<_> = [question.clone(), answer.clone()].into_iter().chain(following).collect();
            let text = template.render(&messages, tools, Extra::Nothing).ok()?;
            text.split_once(MARKS[0]).map(|(before, after)| (before.to_owned(), after.to_owned()))
        };
        let [asked, prompted] = [Extra::Nothing, Extra::Prompt]
            .map(|extra| template.render(std::slice::from_ref(&question), tools, extra).ok());
        let (asked, prompted) = (asked?, prompted?);
        let (before_last, ending) = around_answer(None)?;
        let (before_earlier, between) = around_answer(Some(question.clone()))?;
        let opening = shared_length(&asked, &prompted);
        let header = match &prompted[opening..] {
            "" if before_last.starts_with(&asked) && !before_last[opening..].trim().is_empty() => {
                &before_last[opening..]
            }
            "" => "",
            // The prompt may also open the reasoning, which earlier turns lack.
            _ => prompted.get(opening..shared_length(&prompted, &before_earlier)).unwrap_or_default(),
        };
        let user_token = if ending.trim().is_empty() { leading_token(&between, tokens) } else { "" };
        let before_result = (!user_token.is_empty()).then(|| around_answer(Some(message("tool", "?")))).flatten();
        let tool_token = before_result.map_or("", |(_, after)| leading_token(&after, tokens));
        let stops = match ending.trim() {
            _ if !user_token.is_empty() => [user_token, tool_token],
            "" => [ending.as_str(), ""],
            trimmed if between.starts_with(ending.trim_end()) => [trimmed, ""],
            // The last turn has a stop token of its own, as in gpt-oss, or more text after it, as in Phi-3.
            _ => [leading_token(&ending, tokens), leading_token(&between, tokens)],
        };
        Some(Self {
            prompt: prompted[opening..].to_owned(),
            header: header.to_owned(),
            stops: stops.into_iter().filter(|stop| !stop.is_empty()).map(str::to_owned).collect(),
            user_token: user_token.to_owned(),
            tool_token: tool_token.to_owned(),
            ending,
        })
    }

    /// The token that must follow the rendering, for its last turn to teach the model to stop.
    pub(super) fn missing_stop(&self, last: &Value) -> &str {
        match is_assistant(last) {
            true if !calls_of(last).is_empty() && !self.tool_token.is_empty() => &self.tool_token,
            true => &self.user_token,
            false => "",
        }
    }
}
