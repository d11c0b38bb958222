"""Training from files, beside the same training on one batch that is on the GPU already."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import arrowfeed as af
import corpus
import torch
from device_media import photos
from device_timing import DEVICE, Figure, seconds_per_batch

STEPS = 40
END = "<|endoftext|>"


def slowdowns(model: torch.nn.Module, loss: Callable[[Any], torch.Tensor], loaders: dict[str, Any]) -> Iterator[Figure]:
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, fused=True)

    def train(batch: Any) -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16):
            value = loss(batch)
        value.backward()
        optimizer.step()

    first = next(iter(loaders.values()))
    resident = first.batch_at(0)
    epochs = [loader.__iter__ for loader in loaders.values()]
    synthetic, *times = seconds_per_batch(lambda: repeat(resident, len(first)), *epochs, use=train)
    for name, ours in zip(loaders, times, strict=True):
        slowdown = ours / synthetic - 1
        text = f"{slowdown:+.1%}: {ours * 1e3:.2f} ms a step, against {synthetic * 1e3:.2f} ms"
        yield Figure(name, slowdown <= 0.02, text)


def resnet() -> Iterator[Figure]:
    """ResNet-50 in bfloat16 with channels last, on batches of 256 JPEGs."""
    from torchvision.models import resnet50

    model = resnet50().to(DEVICE, memory_format=torch.channels_last)

    def loss(batch: Any) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(batch["image"].permute(0, 3, 1, 2)), batch["label"])

    loaders = {
        f"resnet, decoded on {decoder}": photos(decoder, STEPS, layout="HWC", dtype="bfloat16").loader("torch")
        for decoder in ("cpu", "cuda")
    }
    yield from slowdowns(model, loss, loaders)


def gpt() -> Iterator[Figure]:
    """A GPT of 6 layers and width 384 in bfloat16, on batches of 32 x 1,024 tokens that are packed from raw text."""
    import tokenizers

    vocabulary, length, width = 8192, 1024, 384
    documents = af.open(corpus.documents() / "data.parquet")
    # It is trained here, since the GPU's machine may have no network.
    trained = tokenizers.ByteLevelBPETokenizer()
    texts = documents.limit(1000).to_arrow()["text"].to_pylist()
    trained.train_from_iterator(texts, vocabulary, show_progress=False, special_tokens=[END])
    ids = af.text.tokenize("text", tokenizers.Tokenizer.from_str(trained.to_str()), append=END)
    rows = documents.map(input_ids=ids).select("input_ids").shuffle().pack(length, shift=True)
    loader = rows.batch(32).limit(2 * STEPS).to_device(DEVICE).loader("torch")

    layer = torch.nn.TransformerEncoderLayer(width, 6, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
    tokens, places, blocks, head = model = torch.nn.ModuleList(
        [
            torch.nn.Embedding(vocabulary, width),
            torch.nn.Embedding(length, width),
            torch.nn.TransformerEncoder(layer, 6, enable_nested_tensor=False),
            torch.nn.Linear(width, vocabulary),
        ]
    ).to(DEVICE)
    causal = torch.nn.Transformer.generate_square_subsequent_mask(length, DEVICE)

    def loss(batch: Any) -> torch.Tensor:
        logits = head(blocks(tokens(batch["input_ids"]) + places.weight, causal, is_causal=True))
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten().long())

    yield from slowdowns(model, loss, {"gpt": loader})
