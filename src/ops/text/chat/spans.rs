//! Where in a rendered conversation the assistant speaks: from the generation prompt through the stop token.

use std::ops::Range;

use minijinja::Value;

use super::anchors::{Anchors, anchor_offset, anchored, call_anchor, message_of, split_anchors, text_anchor};
use super::delimiters::{Delimiters, shared_length, trailing_token};
use super::messages::{calls_of, is_assistant, member, name_of, texts_of, wanted_turns, with_member};
use super::template::{Extra, MARKS, Template};
use crate::base::error::{Error, Result};

type Spans = Vec<Range<usize>>;

enum Failure {
    /// The number of a message that another search, or the template's markers, may yet find.
    NotFound(usize),
    Refused(String),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::data(match failure {
            Failure::NotFound(number) => format!(
                "message {number} cannot be found in what the chat template renders; \
                 pass a template with {{% generation %}} markers, or train_on=\"all\""
            ),
            Failure::Refused(message) => message,
        })
    }
}

pub(super) struct Conversation<'a> {
    pub(super) template: &'a Template,
    pub(super) delimiters: &'a Delimiters,
    /// The tokenizer's added tokens.
    pub(super) tokens: &'a [String],
    pub(super) messages: &'a [Value],
    pub(super) tools: &'a Value,
    pub(super) rendered: &'a str,
    /// `rendered`, and any stop token that it lacks.
    pub(super) text: &'a str,
}

impl Conversation<'_> {
    /// Ascending byte ranges: all of the assistant's turns, or the last.
    pub(super) fn spans(&self, only_last: bool) -> Result<Spans> {
        let turns = wanted_turns(self.messages, only_last)?;
        if !self.template.has_markers {
            return Ok(self.search(&turns)?);
        }
        let blocks = self.generation_blocks()?;
        match self.search(&turns) {
            Ok(spans) => {
                let pairs = spans.iter().flat_map(|span| blocks.iter().map(move |block| (span, block)));
                let both = pairs.map(|(span, block)| span.start.max(block.start)..span.end.min(block.end));
                Ok(both.filter(|span| !span.is_empty()).collect())
            }
            // The markers alone cannot tell one turn from another.
            Err(Failure::NotFound(_))
                if turns.len() == self.messages.iter().filter(|message| is_assistant(message)).count() =>
            {
                Ok(blocks)
            }
            Err(failure) => Err(failure.into()),
        }
    }

    fn generation_blocks(&self) -> Result<Spans> {
        if self.text.contains(MARKS) {
            return Err(Error::data("this conversation holds the non-character U+FDD0 or U+FDD1; remove it"));
        }
        let marked = self.template.render(self.messages, self.tools, Extra::Marks)?;
        let places = marked.match_indices(MARKS).enumerate().map(|(before, (at, mark))| at - before * mark.len());
        match marked.replace(MARKS, "") == self.rendered {
            true => Ok(places.collect::<Vec<_>>().as_chunks().0.iter().map(|&[start, end]| start..end).collect()),
            false => Err(Error::data(
                "the chat template changes the text of a {% generation %} block; mark it where it is printed",
            )),
        }
    }

    fn search(&self, turns: &[usize]) -> Result<Spans, Failure> {
        let plain = Search { conversation: self, probes: self.messages, anchors: Anchors::new() };
        // A lone last turn seldom needs anchors.
        if turns == [self.messages.len() - 1]
            && let Ok(spans) = plain.spans(turns)
        {
            return Ok(spans);
        }
        let probes: Vec<_> =
            self.messages.iter().enumerate().map(|(index, message)| anchored(message, index)).collect();
        let (text, anchors) =
            split_anchors(&self.template.render(&probes, self.tools, Extra::Nothing).unwrap_or_default());
        // A template that escapes or tests the text is left with the renderings that start the whole.
        match text == self.rendered && !text.contains(MARKS[0]) {
            true => Search { conversation: self, probes: &probes, anchors }.spans(turns),
            false => plain.spans(turns),
        }
    }
}

struct Search<'a> {
    conversation: &'a Conversation<'a>,
    /// The messages, with their anchors if there are any.
    probes: &'a [Value],
    anchors: Anchors,
}

impl Search<'_> {
    fn spans(&self, turns: &[usize]) -> Result<Spans, Failure> {
        let Conversation { messages, text, .. } = self.conversation;
        let mut spans = Spans::new();
        for &turn in turns {
            let (message, number) = (&messages[turn], turn + 1);
            if member(message, "tool_responses").is_true() {
                return Err(Failure::Refused(format!(
                    "message {number} holds tool_responses; give each as a message with the role \"tool\""
                )));
            }
            if member(message, "function_call").is_true() && self.renders_the_same(turn, "function_call", ().into()) {
                return Err(Failure::Refused(format!(
                    "the chat template leaves out the function_call of message {number}; give it under tool_calls"
                )));
            }
            let says_something = texts_of(message).iter().any(|said| !said.trim().is_empty());
            let is_intact = |found: &Spans| {
                !(found[0].is_empty() && says_something) && spans.last().is_none_or(|last| last.end <= found[0].start)
            };
            let found = self.turn(turn).filter(is_intact).ok_or(Failure::NotFound(number))?;
            let is_named = |call: &Value| text[found[0].clone()].contains(&name_of(call));
            let calls = calls_of(message);
            if !calls.iter().all(is_named)
                && self.renders_the_same(turn, "tool_calls", calls[..calls.len() - 1].to_vec().into())
            {
                return Err(Failure::Refused(format!(
                    "the chat template leaves out the tool calls of message {number}; pass one that renders them"
                )));
            }
            spans.extend(found);
        }
        Ok(spans)
    }

    /// Whether the template takes no notice if a member of this turn has another value.
    fn renders_the_same(&self, turn: usize, key: &str, value: Value) -> bool {
        let Conversation { template, messages, tools, rendered, .. } = self.conversation;
        let mut messages = messages.to_vec();
        messages[turn] = with_member(&messages[turn], key, value);
        template.render(&messages, tools, Extra::Nothing).is_ok_and(|text| text == *rendered)
    }

    /// One span, or two where the text of a turn is printed after the results of its calls, as in Gemma 4.
    fn turn(&self, turn: usize) -> Option<Spans> {
        let Conversation { messages, text, delimiters, .. } = self.conversation;
        let start = self.start(turn)?;
        let end = self.end(turn, start).filter(|&end| start <= end && end <= self.limit(turn))?;
        let mut spans = Spans::from_iter(std::iter::once(start..end));
        if self.anchors.get(&text_anchor(turn)).is_some_and(|&at| at > end) {
            let said: String = texts_of(&messages[turn]).iter().map(|text| text.trim()).collect();
            let at = self.said_end(turn).filter(|&at| text[end..at].ends_with(&said))?;
            spans.push(at - said.len()..self.stop_at(at, &delimiters.stops).unwrap_or(at));
        }
        Some(spans)
    }

    fn start(&self, turn: usize) -> Option<usize> {
        let Conversation { messages, text, tokens, delimiters, .. } = self.conversation;
        let Delimiters { prompt, header, stops, .. } = delimiters;
        let after = if turn == 0 { Some(0) } else { self.said_end(turn - 1) };
        // Without any message, a template leaves out its default system prompt.
        if turn > 0
            && let Some((prompted, anchors)) = self.first(turn, Extra::Prompt)
        {
            let (at, rest) = self.align(&prompted, &anchors, None);
            // Some templates join two turns of the assistant, without the stop that the first would have alone.
            let follows_assistant = |&anchor: &usize| {
                is_assistant(&messages[message_of(anchor)]) && self.said_end(message_of(anchor)) == Some(at)
            };
            let is_joined = || {
                stops.iter().any(|stop| rest.starts_with(stop))
                    && self.stop_at(at, stops).is_none()
                    && self.anchors.keys().any(follows_assistant)
            };
            // DeepSeek prompts with one token that a turn lacks when it follows an answer, or calls a second time.
            let is_among = |all: &[String]| all.iter().any(|token| token == rest);
            let lacks_token = || after.is_some_and(|after| after <= at) && is_among(tokens) && !is_among(stops);
            // A turn may lack the tags that end the prompt, such as `<think>`, but not the name of its role.
            let lacks_tags = prompt.ends_with(rest) && !rest.starts_with(char::is_alphanumeric);
            if lacks_tags || is_joined() || lacks_token() {
                let lacks_header = text[at..].starts_with(header) && !text[..at].ends_with(header);
                return Some(if lacks_header { at + header.len() } else { at });
            }
        }
        // The earlier messages cannot be rendered alone, or they end in another way then.
        let after = after?;
        let at = text.get(after..self.limit(turn))?.find(header).filter(|_| !header.is_empty())?;
        Some(after + at + header.len())
    }

    fn end(&self, turn: usize, start: usize) -> Option<usize> {
        let Conversation { messages, text, tokens, delimiters, .. } = self.conversation;
        // Most answers need no rendering of their own.
        let said = self.said_end(turn).filter(|_| calls_of(&messages[turn]).is_empty());
        if let Some(end) = said.and_then(|said| self.stop_at(said, &delimiters.stops)) {
            return Some(end);
        }
        let (closed, anchors) = self.first(turn + 1, Extra::Nothing)?;
        let mut stops = delimiters.stops.clone();
        let body = match (closed.strip_suffix(&delimiters.ending), trailing_token(&closed, tokens)) {
            (Some(body), _) if !stops.is_empty() => body,
            (_, "") => &closed,
            // Calls may have a stop token of their own.
            (_, token) => {
                stops.insert(0, token.to_owned());
                closed.trim_end().strip_suffix(token)?
            }
        };
        let (at, rest) = self.align(body, &anchors, Some(call_anchor(turn)));
        if rest.is_empty() {
            return Some(self.stop_at(at, &stops).unwrap_or(at));
        }
        // The turn has lost or moved some of its text, now that others follow. Only anchors can bound the search.
        let from = at.max(start);
        let bounded = text.get(from..self.limit(turn)).filter(|_| !self.anchors.is_empty())?;
        stops.iter().filter_map(|stop| Some(from + bounded.find(stop)? + stop.len())).min()
    }

    /// The rendering of the first `count` messages.
    fn first(&self, count: usize, extra: Extra) -> Option<(String, Anchors)> {
        let Conversation { template, tools, rendered, .. } = self.conversation;
        if count == self.probes.len() {
            return Some(((*rendered).to_owned(), self.anchors.clone()));
        }
        template.render(&self.probes[..count], tools, extra).ok().map(|text| split_anchors(&text))
    }

    /// How far the whole text agrees with `part` from their last common anchor on, and the rest of `part`.
    fn align<'p>(&self, part: &'p str, anchors: &Anchors, preferred: Option<usize>) -> (usize, &'p str) {
        let common = anchors.iter().filter(|&(anchor, &at)| self.anchors.contains_key(anchor) && at <= part.len());
        let chosen = common.max_by_key(|&(&anchor, &at)| (Some(anchor) == preferred, at, anchor));
        let (in_part, in_text) = chosen.map_or((0, 0), |(anchor, &at)| (at, self.anchors[anchor]));
        let length = shared_length(&part[in_part..], &self.conversation.text[in_text..]);
        (in_text + length, &part[in_part + length..])
    }

    /// The end of a stop that comes at `at`, or after spaces.
    fn stop_at(&self, at: usize, stops: &[String]) -> Option<usize> {
        let text = self.conversation.text;
        let after_stop = |rest: &str| stops.iter().find_map(|stop| Some(text.len() - rest.strip_prefix(stop)?.len()));
        after_stop(&text[at..]).or_else(|| after_stop(text[at..].trim_start()))
    }

    /// Where the first anchor of a later message stands.
    fn limit(&self, turn: usize) -> usize {
        let later = self.anchors.range(call_anchor(turn) + 1..).map(|(_, &at)| at);
        later.min().unwrap_or(self.conversation.text.len())
    }

    /// Where the text of a message ends.
    fn said_end(&self, index: usize) -> Option<usize> {
        let at = *self.anchors.get(&text_anchor(index))?;
        let last = texts_of(&self.conversation.messages[index]).pop()?;
        let tags = last[anchor_offset(&last)..].trim_end();
        self.conversation.text[at..].starts_with(tags).then_some(at + tags.len())
    }
}
