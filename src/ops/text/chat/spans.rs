//! Where in a rendered conversation the assistant speaks.

use std::ops::Range;

use minijinja::Value;

use super::template::{Extra, MARKS, Template};
use crate::base::error::{Error, Result};

pub(super) struct Conversation<'a> {
    pub(super) template: &'a Template,
    pub(super) messages: &'a [Value],
    pub(super) tools: &'a Value,
    pub(super) text: &'a str,
    /// The tokenizer's added tokens, one of which ends a turn.
    pub(super) closers: &'a [String],
}

fn is_assistant(message: &Value) -> bool {
    message.get_attr("role").is_ok_and(|role| matches!(role.as_str(), Some("assistant" | "model")))
}

impl Conversation<'_> {
    /// Ascending byte ranges: all of the assistant's turns, or the last.
    pub(super) fn spans(&self, only_last: bool) -> Result<Vec<Range<usize>>> {
        let skipped = |count: usize| if only_last { count.saturating_sub(1) } else { 0 };
        if self.template.has_markers {
            return self.by_markers().map(|mut spans| spans.split_off(skipped(spans.len())));
        }
        let turns: Vec<_> = (0..self.messages.len()).filter(|&turn| is_assistant(&self.messages[turn])).collect();
        let spans = turns[skipped(turns.len())..].iter().map(|&turn| {
            self.turn(turn).ok_or_else(|| {
                let remedy = "pass a template with {% generation %} markers, or train_on=\"all\"";
                Error::data(format!("message {} cannot be found in what the chat template renders; {remedy}", turn + 1))
            })
        });
        spans.collect()
    }

    fn by_markers(&self) -> Result<Vec<Range<usize>>> {
        if self.text.contains(MARKS) {
            return Err(Error::data("this conversation holds the non-character U+FDD0 or U+FDD1; remove it"));
        }
        let marked = self.template.render(self.messages, self.tools, Extra::Marks)?;
        let places = marked.match_indices(MARKS).enumerate().map(|(before, (at, mark))| at - before * mark.len());
        match marked.replace(MARKS, "") == self.text {
            true => Ok(places.collect::<Vec<_>>().as_chunks().0.iter().map(|&[start, end]| start..end).collect()),
            false => Err(Error::data(
                "the chat template changes the text of a {% generation %} block; mark it where it is printed",
            )),
        }
    }

    /// How long the first `count` messages are, if the whole text starts with them.
    fn prefix(&self, count: usize, extra: Extra) -> Option<usize> {
        let text = self.template.render(&self.messages[..count], self.tools, extra).ok()?;
        self.text.starts_with(&text).then_some(text.len())
    }

    /// From the end of the generation prompt to the end of the turn.
    fn turn(&self, turn: usize) -> Option<Range<usize>> {
        let start = (self.template.has_prompt && turn > 0).then(|| self.prefix(turn, Extra::Prompt)).flatten();
        let is_last = turn + 1 == self.messages.len();
        let end = if is_last { Some(self.text.len()) } else { self.prefix(turn + 1, Extra::Nothing) };
        let (start, end) = match (start, end) {
            (Some(start), Some(end)) => (start, end),
            _ => match (start, self.content(turn)) {
                (_, Some(content)) => (start.unwrap_or(content.start), end.or_else(|| self.closed(&content))?),
                (Some(start), None) => (start, self.by_last_closer(turn, start)?),
                (None, None) => (self.prefix(turn, Extra::Nothing).filter(|_| !self.template.has_prompt)?, end?),
            },
        };
        // What follows the end-of-turn token is the template's, not the model's.
        let (whole, trimmed) = (self.text.get(start..end)?, self.text.get(start..end)?.trim_end());
        let is_closed = self.closers.iter().any(|closer| trimmed.ends_with(closer));
        Some(start..start + if is_closed { trimmed.len() } else { whole.len() }).filter(|span| !span.is_empty())
    }

    /// For templates that render a turn differently once others follow: the text that changes with the content.
    fn content(&self, turn: usize) -> Option<Range<usize>> {
        let message = &self.messages[turn];
        message.get_attr("content").ok()?.as_str().filter(|content| !content.is_empty())?;
        if message.get_attr("tool_calls").is_ok_and(|calls| calls.is_true()) {
            return None;
        }
        let mut messages = self.messages.to_vec();
        let member = |key: Value| {
            if key.as_str() == Some("content") {
                (key, MARKS[0].into())
            } else {
                (key.clone(), message.get_item(&key).unwrap_or_default())
            }
        };
        messages[turn] = message.try_iter().ok()?.map(member).collect();
        let probe = self.template.render(&messages, self.tools, Extra::Nothing).ok()?;
        let (before, after) = probe.split_once(MARKS[0])?;
        let content = self.text.strip_prefix(before)?.strip_suffix(after)?;
        Some(before.len()..before.len() + content.len())
    }

    /// The end of `content`, and of the token that follows it if one does.
    fn closed(&self, content: &Range<usize>) -> Option<usize> {
        let rest = self.text[content.end..].trim_start();
        let closer = self.closers.iter().filter(|closer| rest.starts_with(*closer)).map(String::len).max();
        Some(closer.map_or(content.end, |len| self.text.len() - rest.len() + len))
    }

    /// For a turn of tool calls: up to the first occurrence of the token that ends the turn when it comes last.
    fn by_last_closer(&self, turn: usize, start: usize) -> Option<usize> {
        let alone = self.template.render(&self.messages[..=turn], self.tools, Extra::Nothing).ok()?;
        let closer = self
            .closers
            .iter()
            .filter(|closer| alone.trim_end().ends_with(*closer))
            .max_by_key(|closer| closer.len())?;
        let end = start + self.text[start..].find(closer)? + closer.len();
        alone.trim_end().ends_with(&self.text[start..end]).then_some(end)
    }
}
