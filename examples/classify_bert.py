"""Fine-tunes a small BERT to tell Banking77's intents apart, in a plain PyTorch loop. Needs torch and transformers.

python examples/classify_bert.py path/to/banking_data

The folder holds `train.csv` and `test.csv`, from https://github.com/PolyAI-LDN/task-specific-datasets.
"""

import argparse
import sys
from pathlib import Path

import arrowfeed as af
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

TOKENS_PER_BATCH = 1024


@torch.no_grad()
def accuracy(model: torch.nn.Module, loader: af.Loader) -> float:
    model.eval()
    hits = [model(**batch).logits.argmax(-1) == batch["labels"] for batch in loader]
    return torch.cat(hits).float().mean().item()


def run(options: argparse.Namespace) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    train, test = (af.open(options.folder / name).rename(category="labels") for name in ("train.csv", "test.csv"))
    names = train.encode_labels("labels").label_names("labels")

    def loader(rows: af.Dataset) -> af.Loader:
        return (
            rows.encode_labels("labels", names=names)
            .map(input_ids=af.text.tokenize("text", tokenizer, max_length=128))
            .select("input_ids", "labels")
            # Questions of like length share a batch, so there is next to no padding to compute on.
            .batch_by_tokens("input_ids", TOKENS_PER_BATCH, pad={"input_ids": tokenizer.pad_token_id})
            .loader("torch")
        )

    training, testing = loader(train.shuffle(0)), loader(test)
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_pretrained(options.model, id2label=dict(enumerate(names)))
    optimiser = torch.optim.AdamW(model.parameters(), lr=options.learning_rate, fused=True)
    steps = options.epochs * len(training)
    schedule = get_linear_schedule_with_warmup(optimiser, steps // 10, steps)

    print(f"{len(train):,} questions of {len(names)} intents, in {len(training)} batches")
    for epoch in range(1, options.epochs + 1):
        model.train()
        total = 0.0
        for batch in training:
            loss = model(**batch).loss
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}  loss {total / len(training):.3f}  accuracy {accuracy(model, testing):.1%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the folder of train.csv and test.csv")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2", help="default: %(default)s")
    parser.add_argument("--epochs", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--learning-rate", type=float, default=1e-3, help="default: %(default)s")
    try:
        run(parser.parse_args())
    except af.Error as error:
        sys.exit(f"error: {error}")
