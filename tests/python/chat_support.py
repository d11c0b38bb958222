"""Conversations, and small tokenizers with templates in the styles of well-known models.

Each template marks what the assistant writes with `{% generation %}`, from which transformers makes the expected
mask. arrowfeed is given the template without those markers, as models ship it.
"""

import functools
import json
import re
import string
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

CHATML = ["<s>", "<|im_end|>", "<|im_start|>"]
# The start and end tokens come first.
SPECIAL_TOKENS = {
    "llama": ["<|begin_of_text|>", "<|eot_id|>", "<|eom_id|>", "<|start_header_id|>", "<|end_header_id|>"],
    "qwen": CHATML,
    "thinking": CHATML,
    "gemma": ["<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"],
}


def turns(*contents, system=None):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(contents)]
    return messages if system is None else [{"role": "system", "content": system}, *messages]


def calling(content, *cities):
    calls = [{"type": "function", "function": {"name": "weather", "arguments": arguments}} for arguments in cities]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def result(content):
    return {"role": "tool", "content": content}


PLAIN = [
    turns("Hello", "Hi there."),
    turns("What is 2 + 2?", "4", "And twice that?", "8", system="Answer with a number."),
    turns("yes", "yes", "yes", "yes", "yes", "yes", system="yes"),
    turns("Who speaks?", "assistant", "And before?", "user", "And then?", "model"),
    turns("Traduis « naïve » 👩‍👩‍👧", "中文 हिन्दी 🙂", "More", "Done"),
    turns(" spaces around ", "Two\n\nlines, and {{ braces }}  ", "Go on", "End."),
    turns("One", "Two", "A last question without an answer"),
    turns("Say nothing", "", "Now speak", "Words"),
    turns("Sum?", "<think>\nAdd them.\n</think>\n\nFive", "Product?", "<think>\nMultiply.\n</think>\n\nSix"),
]
WITH_CALLS = [
    [*turns("Rain in Zürich?"), calling(None, {"city": "Zürich"}), result("No <b>rain</b>"), *turns("", "No.")[1:]],
    [
        *turns("Compare Oslo and Rome", system="Use the tools."),
        calling("I will look.", {"city": "Oslo", "days": 2}, {"city": "Ro\"me's <&>", "metric": True, "low": 1.0}),
        result("cold"),
        result("warm"),
        *turns("", "Rome is warmer.", "Thanks", "Welcome.")[1:],
    ],
    [*turns("Hello", "Hi", "And Paris?"), calling("", {"city": "Paris"})],
]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Today's <forecast> in °C",
            "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
        },
    },
    {"type": "function", "function": {"name": "now", "parameters": {"properties": {}, "required": [], "x": None}}},
]


def with_markers(style):
    return (Path(__file__).parent / "chat_templates" / f"{style}.jinja").read_text()


def without_markers(template):
    return re.sub(r" *\{%- (end)?generation %\}\n", "", template)


@functools.cache
def tokenizer_of(style):
    """A transformers tokenizer that adds a start token to plain text, which a conversation must not get twice."""
    special, backend = SPECIAL_TOKENS[style], Tokenizer(models.BPE())
    if style == "gemma":
        words = pre_tokenizers.Metaspace(prepend_scheme="never")
        backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split("\n", "isolated"), words])
    else:
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = ["\n", *string.ascii_letters] if style == "gemma" else pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=600, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator([json.dumps([PLAIN, WITH_CALLS, TOOLS], ensure_ascii=False)], trainer)
    backend.post_processor = processors.TemplateProcessing(f"{special[0]} $A", special_tokens=[(special[0], 0)])
    template = without_markers(with_markers(style))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token=special[0], eos_token=special[1], chat_template=template
    )


def expected(tokenizer, marked_template, messages, tools=None):
    """The ids by the tokenizer's own template, and the labels by its twin with markers."""
    ids = tokenizer.apply_chat_template(messages, tools=tools, return_dict=True)["input_ids"]
    twin = tokenizer.apply_chat_template(
        messages, tools=tools, chat_template=marked_template, return_dict=True, return_assistant_tokens_mask=True
    )
    assert twin["input_ids"] == ids
    labels = [token if is_learnt else -100 for token, is_learnt in zip(ids, twin["assistant_masks"], strict=True)]
    return {"input_ids": ids, "labels": labels}
