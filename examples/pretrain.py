"""Pretrains a small GPT on mixed corpora in two processes, stops it mid-epoch, and resumes it. Needs PyTorch.

python examples/pretrain.py
python examples/pretrain.py --corpus "web/*.parquet" 0.8 --corpus "books/*.txt" 0.2 --resume-on 4

A step always has the same rows, so the losses do not depend on where the run stops, or on the number of processes.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import arrowfeed as af
import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel
from train_gpt import CORPUS, END, GPT, LENGTH, TOKENIZER

ROWS_PER_STEP = 4
SAMPLE = [(CORPUS / "harbour.txt", 0.5), (CORPUS / "orchard.txt", 0.3), (CORPUS / "workshop.txt", 0.2)]


def mixture(corpora: list[tuple[str, float]]) -> af.Dataset:
    # Weights count rows, so each corpus is packed first: then they count tokens too.
    packed = [
        af.open(source)
        .filter("length(trim(text)) > 0")
        .map(input_ids=af.text.tokenize("text", TOKENIZER, append=END))
        .select("input_ids")
        .shuffle(seed)
        .pack(LENGTH, shift=True)
        for seed, (source, _) in enumerate(corpora)
    ]
    return af.mix(packed, [weight for _, weight in corpora])


def train(rank: int, processes: int, last_step: int, corpora: list[tuple[str, float]], folder: Path) -> None:
    """One process: goes on from the checkpoint if there is one, and leaves one after `last_step`."""
    torch.set_num_threads(max(1, (os.cpu_count() or 1) // processes))
    # Under torchrun, init_process_group("gloo") is all that this takes.
    meeting_place = (folder / f"group-{last_step}").as_uri()
    distributed.init_process_group("gloo", meeting_place, rank=rank, world_size=processes)
    # The loader takes its rank from the process group.
    loader = mixture(corpora).batch(ROWS_PER_STEP // processes, drop_last=True).loader("torch")

    torch.manual_seed(0)
    model = DistributedDataParallel(GPT())
    optimiser = torch.optim.AdamW(model.parameters(), lr=3e-3)
    parts = {"model": model, "optimiser": optimiser, "loader": loader}
    step, checkpoint = 0, folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        step = saved["step"]
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    if rank == 0:
        state = loader.state_dict()
        print(f"{processes} process(es) start at row {state['position']} of epoch {state['epoch']}", flush=True)

    while step < last_step:
        # The first pass finishes the restored epoch, and each later one is the next epoch.
        for batch in loader:
            # Ranks have unequal numbers of labels, so each weighs its mean by its share of them.
            labels = (batch["labels"] != -100).sum()
            total = labels.clone()
            distributed.all_reduce(total)
            loss = model(**batch) * labels / total
            optimiser.zero_grad()
            (loss * processes).backward()
            optimiser.step()
            step += 1
            if step in (1, last_step) or step % 10 == 0:
                distributed.all_reduce(mean := loss.detach())
                if rank == 0:
                    print(f"step {step:4}  loss {mean:.3f}", flush=True)
            if step == last_step:
                break

    if rank == 0:
        # The loader's state is the same on every rank, so one copy serves them all.
        torch.save({"step": step} | {name: part.state_dict() for name, part in parts.items()}, checkpoint)
    distributed.destroy_process_group()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    counts = {"type": int, "choices": (1, 2, 4), "default": 2}
    parser.add_argument("--corpus", nargs=2, action="append", metavar=("FILES", "WEIGHT"), help="default: a sample")
    parser.add_argument("--steps", type=int, default=80, help="optimiser steps (default: %(default)s)")
    parser.add_argument("--stop-at", type=int, default=40, help="the step to stop after (default: %(default)s)")
    parser.add_argument("--processes", **counts, help="how many start the run (default: %(default)s)")
    parser.add_argument("--resume-on", **counts, help="how many finish it (default: %(default)s)")
    options = parser.parse_args()
    if min(options.steps, options.stop_at) < 1:
        parser.error("--steps and --stop-at must be at least 1")
    try:
        options.corpus = [(source, float(weight)) for source, weight in options.corpus or SAMPLE]
    except ValueError:
        parser.error("the weight of a --corpus must be a number")
    return options


def run(options: argparse.Namespace) -> None:
    if len(mixture(options.corpus)) < ROWS_PER_STEP:
        sys.exit(f"error: the text has fewer than {LENGTH * ROWS_PER_STEP} tokens, too few for one step")
    legs = [(options.processes, min(options.stop_at, options.steps))]
    if options.stop_at < options.steps:
        legs.append((options.resume_on, options.steps))
    # The processes talk over the loopback interface only.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        for processes, last_step in legs:
            arguments = (processes, last_step, options.corpus, Path(folder))
            multiprocessing.start_processes(train, arguments, processes, start_method="fork")
            print(f"Stopped after step {last_step}.", flush=True)


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except af.Error as error:
        sys.exit(f"error: {error}")
