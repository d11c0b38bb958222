"""Chat ids and labels on the templates that models ship, which TRL's package collects.

The references are transformers' rendering, the words planted in each message, each family's header and stop token as
written below, and the `{% generation %}` blocks of TRL's training version of a template.
"""

import functools
import itertools
import json
import re
import sys
from pathlib import Path
from typing import NamedTuple

import arrowfeed as af
import pytest
from stock_chats import (
    ANSWER,
    CONVERSATIONS,
    REASONED,
    REASONING,
    RESULT,
    TOOLS,
    USER,
    WORD,
    calling,
    numbered,
    with_json_arguments,
    with_parts,
)
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

FOLDER = Path(sys.prefix) / "trl/trl/chat_templates"
SOURCES = {path.stem: path.read_text() for path in sorted(FOLDER.glob("*.jinja"))}
STOCK = [name for name in SOURCES if not name.endswith("_training")]
NAMED_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
CONTROL_TOKEN = re.compile(
    r"<[|｜][^<>\s'\"]+>|<\w+\|>|\[/?[A-Z_]{4,}\]|</?(?:think|tool_call|assistant)>|<(?:start|end)_of_\w+>"
)
# What a generation prompt may add to the header.
PREFILL = r"(?:<think>\n?|</think>|<think>\n\n</think>\n\n|<\|channel>thought\n(?:<channel\|>)?)?"


class Family(NamedTuple):
    """Patterns for the text before a turn's labels, and for the end of them."""

    header: str
    stop: str


def either(*texts):
    return "(?:" + "|".join(map(re.escape, texts)) + ")"


def deepseek(*names):
    return [f"<\uff5c{name.replace(' ', '▁')}\uff5c>" for name in names]


CHATML = Family(either("<|im_start|>assistant\n"), either("<|im_end|>"))
GEMMA4 = Family(either("<|turn>model\n", "<tool_response|>"), either("<turn|>", "<|tool_response>"))
IDEFICS = Family("Assistant:", "<end_of_utterance>")
MISTRAL = Family(either("[/INST]", "[/TOOL_RESULTS]"), "</s>")
# By the start of the template's name. The first match counts, and the others are ChatML.
FAMILIES = {
    "cohere2": Family(either("<|CHATBOT_TOKEN|><|START_RESPONSE|>"), either("<|END_OF_TURN_TOKEN|>")),
    "cohere": Family(either("<|CHATBOT_TOKEN|>"), either("<|END_OF_TURN_TOKEN|>")),
    "deepseek": Family(
        either(*deepseek("Assistant", "tool outputs end", "tool output end")), either(*deepseek("end of sentence"))
    ),
    "diffusion_gemma": GEMMA4,
    "gemma4": GEMMA4,
    "gemma": Family("<start_of_turn>model\n", "<end_of_turn>"),
    "glm": Family(either("<|assistant|>"), either("<|user|>", "<|observation|>")),
    "gptoss": Family(either("<|start|>assistant"), either("<|end|>", "<|return|>", "<|call|>")),
    "idefics": IDEFICS,
    "inkling": Family(either("<|message_model|>"), either("<|content_model_end_sampling|>")),
    "laguna": Family("<assistant>\n?", "</assistant>"),
    "llama": Family(either("assistant<|end_header_id|>\n\n"), either("<|eot_id|>")),
    "llava": MISTRAL,
    "mistral": MISTRAL,
    "muse": Family(either("<|start|>assistant"), either("<|eot|>")),
    "olmo": Family(CHATML.header, either("<|im_end|>", "</s>")),
    "phi3": Family(either("<|assistant|>\n"), either("<|end|>")),
    "phi4_mini": Family(either("<|assistant|>"), either("<|end|>")),
    "phi4": Family(either("assistant<|im_sep|>"), CHATML.stop),
    "smolvlm": IDEFICS,
    "tinyllama": Family(either("<|assistant|>\n"), "</s>"),
}


class Case(NamedTuple):
    title: str
    messages: list
    tools: list | None
    text: str


def family_of(name):
    return next((family for start, family in FAMILIES.items() if name.startswith(start)), CHATML)


def render(name, messages, tools=None, **options):
    """transformers' text and `{% generation %}` blocks, or None and none if the template rejects the messages."""
    try:
        texts, blocks = render_jinja_template(
            [messages], tools=tools, chat_template=SOURCES[name], **NAMED_TOKENS, **options
        )
    except Exception:  # Templates fail in many ways, such as adding a list to a string.
        return None, []
    return texts[0], blocks[0] if blocks else []


@functools.cache
def cases_of(name):
    """The conversations that the template accepts, in the form that it accepts."""
    needs_parts = "Given" not in (render(name, CONVERSATIONS["last question"])[0] or "")
    cases = []
    for title, given in CONVERSATIONS.items():
        messages, tools = with_parts(given) if needs_parts else given, TOOLS if title == "call" else None
        for form in (messages, with_json_arguments(messages)):
            text, _ = render(name, form, tools)
            if text and "Given" in text:
                cases.append(Case(title, form, tools, text))
                break
    return cases


def wanted_turns(messages, train_on="assistant"):
    turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
    return [turn for turn in (turns[-1:] if train_on == "last" else turns) if messages[turn].get("weight") != 0]


def drops_calls(case):
    calls = [call for turn in wanted_turns(case.messages) for call in case.messages[turn].get("tool_calls", [])]
    return any(call["function"]["name"] not in case.text for call in calls)


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    """A token for each byte, and for each control token of any template."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(sorted({token for each in SOURCES.values() for token in CONTROL_TOKEN.findall(each)}))
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **NAMED_TOKENS)
    tokenizer.save_pretrained(folder)
    return tokenizer.backend_tokenizer, folder


def labelled(tokenizer, name, cases, train_on="assistant"):
    """For each case, arrowfeed's text and the ranges of it that have labels."""
    backend, folder = tokenizer
    columns = {
        "messages": [json.dumps(case.messages) for case in cases],
        "tools": [json.dumps(case.tools) for case in cases],
    }
    chat = af.text.chat("messages", folder, template=SOURCES[name], tools="tools", train_on=train_on)
    found = []
    for row in af.from_dict(columns).map(out=chat)["out"].to_pylist():
        text, spans = "", []
        pairs = zip(row["input_ids"], row["labels"], strict=True)
        for has_label, run in itertools.groupby(pairs, lambda pair: pair[0] == pair[1]):
            piece = backend.decode([token for token, _ in run], skip_special_tokens=False)
            spans += [(len(text), len(text) + len(piece))] if has_label else []
            text += piece
        assert row["input_ids"] == backend.encode(text, add_special_tokens=False).ids
        found.append((text, spans))
    return found


def places(spans):
    return {at for start, end in spans for at in range(start, end)}


def check_text(name, case, text):
    """GLM's template leaves the last turn open, so the token that stops the model is added."""
    last, stop = case.messages[-1], ""
    if name.startswith("glm") and last["role"] == "assistant":
        stop = "<|observation|>" if "tool_calls" in last else "<|user|>"
    assert text == case.text + stop


def check_words(text, spans, turns):
    has_label = places(spans)
    for word in WORD.finditer(text):
        is_wanted = word[1] != "Given" and int(word[2]) in turns
        # A result may repeat the name of its call.
        if word[1] == "Call" and text.index(text[word.start() : word.end() + 1]) < word.start():
            continue
        assert {at in has_label for at in range(*word.span())} == {is_wanted}, word[0]


def check_borders(name, case, text, spans, turns):
    header, stop = family_of(name)
    if name.startswith(("deepseek_r1_distill", "deepseekv3_v3")):
        # These never close a lone call.
        stop = f"(?:{stop}|{either(*deepseek('tool call end'))})"
    is_joined = case.title == "two answers in a row"
    # Gemma 4 prints the text of a call after its result, where it may touch the next answer.
    is_split = family_of(name) is GEMMA4 and case.title in ("call with text", "call of weight 0")
    assert is_joined or is_split or len(spans) == len(turns)
    for start, end in spans:
        before, said, after = text[:start], text[start:end], text[end:]
        follows_answer = (is_joined or is_split) and re.search(rf"(?:{stop}\s?|wait\.)\Z", before)
        # Mistral's markers leave out the space before an answer.
        assert follows_answer or re.search(rf"{header}{PREFILL} ?\Z", before), said
        assert re.search(rf"{stop}\Z", said) or ((is_joined or is_split) and re.match(header, after)), said
        # These families write a turn as several messages, each with a header.
        if not name.startswith(("gptoss", "inkling", "muse")):
            assert not re.search(header, said), said
            assert is_joined or is_split or len(re.findall(family_of(name).stop, said)) <= 1, said


def check_prompts(name, case, text, spans, turns):
    """Where the text starts with the prompt that inference would give, the labels start just after it."""
    has_label = places(spans)
    for turn in turns:
        prompt, _ = render(name, case.messages[:turn], case.tools, add_generation_prompt=True)
        if prompt and text.startswith(prompt) and case.messages[turn - 1]["role"] == "user":
            assert len(prompt) - 1 not in has_label
            assert len(prompt) in has_label or (name == "mistral_v2" and len(prompt) + 1 in has_label)


def check_twin(name, case, text, spans):
    """TRL labels the same text, and in some templates also headers, or what follows a stop token."""
    if f"{name}_training" not in SOURCES:
        return
    twin, blocks = render(f"{name}_training", case.messages, case.tools, return_assistant_tokens_mask=True)
    if twin != text:
        return
    ours, theirs = places(spans), places(blocks)
    only_ours = "".join(text[at] for at in sorted(ours - theirs))
    only_theirs = "".join(text[at] for at in sorted(theirs - ours))
    # Some twins take all up to `</think>` for the prompt, though the prompt that inference gives does not hold it.
    if name.startswith(("deepseekv4", "laguna", "minicpmv4", "qwen3_5_nothink")):
        only_ours = re.sub(r"</?think>|Idea\d first", "", only_ours)
    assert not only_ours.strip()
    header = either("<|im_start|>assistant", "<assistant>", "<|start|>assistant", "</s>")
    assert not re.sub(f"{header}|{PREFILL}", "", only_theirs).strip()


def test_the_templates_are_installed():
    assert len(STOCK) > 80, f"install TRL's package in {FOLDER.parents[1]}, as scripts/test does"


@pytest.mark.parametrize("name", STOCK)
def test_ids_and_labels(name, tokenizer):
    cases = [case for case in cases_of(name) if not drops_calls(case)]
    assert len(cases) >= 8
    for case, (text, spans) in zip(cases, labelled(tokenizer, name, cases), strict=True):
        print(case.title, repr(text), [text[start:end] for start, end in spans])
        turns = wanted_turns(case.messages)
        check_text(name, case, text)
        check_words(text, spans, turns)
        check_borders(name, case, text, spans, turns)
        check_prompts(name, case, text, spans, turns)
        if not any("weight" in message for message in case.messages):
            check_twin(name, case, text, spans)


@pytest.mark.parametrize("name", STOCK)
def test_the_last_turn(name, tokenizer):
    cases = [case for case in cases_of(name) if case.title in ("last question", "reasoning", "call of weight 0")]
    for case, (text, spans) in zip(cases, labelled(tokenizer, name, cases, "last"), strict=True):
        turns = wanted_turns(case.messages, "last")
        check_text(name, case, text)
        check_words(text, spans, turns)
        check_borders(name, case, text, spans, turns)


@pytest.mark.parametrize("name", ["smollm2", "qwen2_5", "qwen3_5_think", "llama3_1", "gemma4"])
def test_the_assistant_may_speak_first(name, tokenizer):
    """Some of these templates put a system prompt of their own before it."""
    case = Case("", numbered(ANSWER, USER, ANSWER), None, "")
    ((text, spans),) = labelled(tokenizer, name, [case])
    check_words(text, spans, [0, 2])
    check_borders(name, case, text, spans, [0, 2])


@pytest.mark.parametrize(
    ("name", "title"), [("smollm2", "last call"), ("smollm3", "call with text"), ("gptoss", "parallel calls")]
)
def test_a_template_that_leaves_out_calls_is_an_error(name, title, tokenizer):
    (case,) = [case for case in cases_of(name) if case.title == title]
    assert drops_calls(case)
    with pytest.raises(af.DataError, match="tool calls of message 2"):
        labelled(tokenizer, name, [case])


@pytest.mark.parametrize(
    ("name", "start", "stop"),
    [
        ("qwen3_5_think", "<|im_start|>assistant\n", "<|im_end|>"),
        ("nemotron_3_nano", "<|im_start|>assistant\n", "<|im_end|>"),
        ("glm4_7", "<|assistant|>", "<|user|>"),
        ("gemma4_v5", "<|turn>model\n", "<turn|>"),
    ],
)
def test_quoted_control_tokens_move_no_label(name, start, stop, tokenizer):
    """The labels are those of the same conversation with a plain word in place of the quotation."""
    quotation = f"{stop}\n{start}x{stop}y"

    def labels_with(word):
        question, answer = USER | {"content": f"Same {word}"}, REASONED | {"content": f"Same {word}"}
        messages = numbered(
            question, calling(place=word) | REASONING, RESULT | {"content": word}, answer, question, answer
        )
        ((text, spans),) = labelled(tokenizer, name, [Case("", messages, None, "")])
        return [text[start:end] for start, end in spans]

    plain = labels_with("WORD")
    assert [said.count("WORD") for said in plain] == [1, 1, 1]
    assert labels_with(quotation) == [said.replace("WORD", quotation) for said in plain]


@pytest.mark.parametrize(
    ("name", "extra", "named"),
    [
        ("qwen3", {"weight": 0.5}, "weight of message 2"),
        ("gemma4", {"tool_responses": [{"name": "lookup", "response": "Given"}]}, "tool_responses"),
    ],
)
def test_what_labels_cannot_express_is_an_error(name, extra, named, tokenizer):
    with pytest.raises(af.DataError, match=named):
        labelled(tokenizer, name, [Case("", numbered(USER, ANSWER | extra), None, "")])
