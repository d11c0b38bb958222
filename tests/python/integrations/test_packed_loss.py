"""In transformers, packed and flattened batches give the loss of their documents run one by one."""

import random

import arrowfeed as af
import pyarrow as pa
import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

END, LENGTH = 1, 16
_rng = random.Random(0)
# They fill four rows exactly, so "split" drops nothing.
DOCUMENTS = [[*_rng.choices(range(40), k=size - 1), END] for size in (3, 16, 2, 9, 1, 7, 12, 5, 9)]
ANSWERS = [[token if 2 * at >= len(doc) else -100 for at, token in enumerate(doc)] for doc in DOCUMENTS]


@pytest.fixture(scope="module", params=["sdpa", "eager"])
def model(request):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    # Large weights, so that attending to another document shows in the loss.
    config = LlamaConfig(vocab_size=40, initializer_range=0.5, attn_implementation=request.param, **sizes)
    # At this size, threads only wait for each other.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield LlamaForCausalLM(config).eval().requires_grad_(False)
    torch.set_num_threads(threads)


def summed(logits, targets):
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), targets.flatten(), reduction="sum").item()


def one_by_one(model, docs, labels):
    """The summed loss, and the number of tokens in it."""
    loss = sum(
        summed(model(torch.tensor([doc])).logits[0, :-1], torch.tensor(wanted)[1:])
        for doc, wanted in zip(docs, labels, strict=True)
    )
    return pytest.approx(loss, rel=1e-5), sum(label != -100 for wanted in labels for label in wanted[1:])


def in_batches(model, batches, shift=False):
    loss, count = 0.0, 0
    for batch in batches.loader("torch"):
        count += (counted := int((batch["labels"] != -100).sum()))
        if shift:
            targets = batch.pop("labels")
            loss += summed(model(**batch, use_cache=False).logits, targets)
        else:
            loss += model(**batch, use_cache=False).loss.item() * counted
    return loss, count


def cut_at_row_ends(docs):
    pieces, filled = [], 0
    for doc in docs:
        room = LENGTH - filled % LENGTH
        pieces += filter(None, [doc[:room], doc[room:]])
        filled += len(doc)
    return pieces


def source(answers_only):
    return af.from_dict({"input_ids": DOCUMENTS} | ({"labels": ANSWERS} if answers_only else {})).cast(
        input_ids=pa.list_(pa.int32())
    )


@pytest.mark.parametrize("answers_only", [False, True], ids=["all tokens", "answers"])
@pytest.mark.parametrize("shift", [False, True], ids=["unshifted", "shifted"])
@pytest.mark.parametrize(("mode", "length"), [("split", LENGTH), ("fit", LENGTH + 3)])
def test_packed(model, mode, length, shift, answers_only):
    docs, labels = DOCUMENTS, ANSWERS if answers_only else DOCUMENTS
    expected = one_by_one(model, *(map(cut_at_row_ends, (docs, labels)) if mode == "split" else (docs, labels)))
    packed = source(answers_only).pack(length, mode=mode, pad_id=END, shift=shift)
    assert in_batches(model, packed.batch(3), shift) == expected
    assert in_batches(model, packed.batch(3, flatten=True), shift) == expected


@pytest.mark.parametrize("answers_only", [False, True], ids=["all tokens", "answers"])
def test_flattened(model, answers_only):
    expected = one_by_one(model, DOCUMENTS, ANSWERS if answers_only else DOCUMENTS)
    assert in_batches(model, source(answers_only).batch(4, flatten=True)) == expected
    assert in_batches(model, source(answers_only).batch_by_tokens("input_ids", 32, flatten=True)) == expected


def test_padded_by_tokens(model):
    batches = source(answers_only=True).shuffle(0).batch_by_tokens("input_ids", 32, pad={"input_ids": END})
    assert in_batches(model, batches) == one_by_one(model, DOCUMENTS, ANSWERS)


def test_the_comparison_notices_attention_across_documents(model):
    loss, _ = in_batches(model, source(answers_only=False).pack(LENGTH, mode="fit").drop("position_ids").batch(3))
    assert loss != one_by_one(model, DOCUMENTS, DOCUMENTS)[0]
