"""Fine-tunes a chat model with the Hugging Face Trainer, on the assistant's turns only. Needs arrowfeed[huggingface].

python examples/finetune_chat.py
python examples/finetune_chat.py "chats/*.jsonl" --length 2048 --steps 500 --output runs/chat

Each row has `messages`, a list of {"role", "content"}. Run it again with the same --output to resume.
"""

import argparse
import itertools
import sys
import tempfile

import arrowfeed as af
import torch
from arrowfeed.huggingface import Trainer
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint


def made_up_chats() -> af.Dataset:
    """A ferry desk with one way of answering, which a model picks up in a few steps."""
    places = ["Skerry", "Longholm", "Gull Rock", "Northwick", "Seal Bay", "Tarn Point"]
    days = ["Monday", "Tuesday", "Friday", "Saturday", "Sunday"]
    questions = ["Is there a boat to {} on {}?", "Can I get to {} on {}?", "I need to reach {} by {}."]
    return af.from_iter(
        {
            "messages": [
                {"role": "system", "content": "You sell ferry tickets."},
                {"role": "user", "content": question.format(place, day)},
                {"role": "assistant", "content": f"Ahoy! The {day} ferry to {place} sails at noon."},
            ]
        }
        for place, day, question in itertools.product(places, days, questions)
    )


def reply(model: torch.nn.Module, tokenizer: AutoTokenizer, messages: list[dict[str, str]]) -> str:
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt").to(model.device)
    ids = model.eval().generate(**prompt, max_new_tokens=20, do_sample=False, use_cache=True)
    return tokenizer.decode(ids[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)


def run(options: argparse.Namespace, output: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    chats = af.open(options.files) if options.files else made_up_chats()
    train, held_out = chats.split([0.9, 0.1])

    def packed(rows: af.Dataset) -> af.Dataset:
        # Each chat stays whole, and its position_ids restart, which keeps it from attending to its neighbours.
        tokens = rows.map(chat=af.text.chat("messages", tokenizer)).select("chat").unnest("chat")
        return tokens.shuffle(0).pack(options.length, mode="fit", overflow="drop").batch(options.batch_size)

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    arguments = TrainingArguments(
        output,
        max_steps=options.steps,
        learning_rate=options.learning_rate,
        logging_steps=2,
        save_strategy="steps" if options.output else "no",
        save_steps=100,
        save_total_limit=1,
        prediction_loss_only=True,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Trainer(model=model, args=arguments, train_dataset=packed(train), eval_dataset=packed(held_out))
    question = held_out[0]["messages"][:-1]

    def report(when: str) -> None:
        loss = trainer.evaluate()["eval_loss"]
        print(f"{when}: held-out loss {loss:.3f}; {question[-1]['content']!r} -> {reply(model, tokenizer, question)!r}")

    report("Before")
    trainer.train(resume_from_checkpoint=get_last_checkpoint(output))
    report("After")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", help="files, folders or globs of chats (default: made-up ones)")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="default: %(default)s")
    parser.add_argument("--length", type=int, default=160, help="tokens in a packed row (default: %(default)s)")
    parser.add_argument("--batch-size", type=int, default=1, help="packed rows in a batch (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=6, help="optimiser steps (default: %(default)s)")
    parser.add_argument("--learning-rate", type=float, default=2e-4, help="default: %(default)s")
    parser.add_argument("--output", help="a folder for checkpoints (default: none are kept)")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            run(options, options.output or scratch)
    except af.Error as error:
        sys.exit(f"error: {error}")
