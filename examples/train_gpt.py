"""Trains a small GPT from raw text, in about a minute on two CPU cores. Needs PyTorch.

python examples/train_gpt.py
python examples/train_gpt.py "books/*.txt" --steps 500
"""

import argparse
import itertools
import sys
from pathlib import Path

import arrowfeed as af
import torch
from torch import nn
from torch.nn import functional

CORPUS = Path(__file__).parent / "corpus"
TOKENIZER, END, VOCABULARY = "openai-community/gpt2", "<|endoftext|>", 50257
LENGTH, BATCH_SIZE = 64, 4
WIDTH, HEADS, LAYERS = 64, 4, 2


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.to_qkv = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.from_heads = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor, visible: torch.Tensor) -> torch.Tensor:
        q, k, v = self.to_qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(q, k, v, attn_mask=visible)
        x = x + self.from_heads(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.norm = nn.LayerNorm(WIDTH)
        for embedding in (self.tokens, self.positions):
            nn.init.normal_(embedding.weight, std=0.02)

    def forward(self, input_ids: torch.Tensor, position_ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """The loss on a packed batch."""
        # Positions restart at each document, which tells a token how far back it may look.
        document = (position_ids == 0).cumsum(1)
        visible = (document[:, :, None] == document[:, None, :]).tril()[:, None]
        x = self.tokens(input_ids) + self.positions(position_ids)
        for block in self.blocks:
            x = block(x, visible)
        logits = self.norm(x) @ self.tokens.weight.T
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def train(files: list[str], steps: int) -> None:
    loader = (
        af.open(files or CORPUS)
        .filter("length(trim(text)) > 0")
        .map(input_ids=af.text.tokenize("text", TOKENIZER, append=END))
        .select("input_ids")
        .shuffle(seed=0)
        .pack(LENGTH, shift=True)
        .batch(BATCH_SIZE, drop_last=True)
        .loader(framework="torch")
    )
    if not len(loader):
        sys.exit(f"error: the text has fewer than {LENGTH * BATCH_SIZE} tokens, too few for one batch")

    torch.manual_seed(0)
    model = GPT()
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    # Each pass over the loader is the next epoch, in a new order.
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    losses = []
    for step, batch in enumerate(itertools.islice(batches, steps), start=1):
        loss = model(**batch)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        if step in (1, steps) or step % 10 == 0:
            print(f"step {step:4}  loss {losses[-1]:.3f}", flush=True)
    print(f"The loss went from {losses[0]:.3f} to {losses[-1]:.3f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", help="text files, folders or globs (default: a small sample)")
    parser.add_argument("--steps", type=int, default=150, help="optimiser steps (default: %(default)s)")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        train(options.files, options.steps)
    except af.Error as error:
        sys.exit(f"error: {error}")
