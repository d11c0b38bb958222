"""The Hugging Face Trainer: the stock one on `to_torch`, and ours on the loader."""

import json
import multiprocessing
import os
import sys

import arrowfeed as af
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from arrowfeed.huggingface import Trainer
from arrowfeed.integrations.huggingface._trainer_loader import TrainerLoader
from support import HANG, run
from trainer_support import ROWS, Line, order, samples

SHUFFLED = samples().shuffle(0)
# Its ids tell the epoch.
DRAWN = samples(24).map(id=af.random.uniform())


def arguments(folder, **options):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "dataloader_pin_memory": False}
    usual = {"use_cpu": True, "learning_rate": 0.05, "num_train_epochs": 2, "save_steps": 1}
    return transformers.TrainingArguments(folder, **quiet | usual | options)


def trained(folder, batches, checkpoint=None, *, kind=Trainer, callbacks=None, **options):
    trainer = kind(Line(), arguments(folder, **options), train_dataset=batches, callbacks=callbacks)
    trainer.train(checkpoint)
    return trainer


def both_epochs(rows=SHUFFLED):
    return order(rows, 0) + order(rows, 1)


def tiny_llama():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=20, **sizes))


def documents():
    return af.from_dict({"input_ids": [list(range(1, 4 + n % 6)) for n in range(24)]}).shuffle(0)


@pytest.mark.parametrize("workers", [0, 1])
def test_the_stock_trainer_reads_each_epoch_of_to_torch(workers, tmp_path):
    options = {"dataloader_num_workers": workers, "dataloader_persistent_workers": workers > 0, "save_strategy": "no"}
    dataset = SHUFFLED.to_torch()
    trainer = trained(tmp_path, dataset, kind=transformers.Trainer, train_sampling_strategy="sequential", **options)
    assert trainer.model.seen == both_epochs()


@pytest.mark.parametrize(
    ("kind", "prepare"),
    [
        (transformers.Trainer, lambda rows: rows.pack(8).to_torch()),
        (Trainer, lambda rows: rows.pack(8).to_torch()),
        (Trainer, lambda rows: rows.pack(8, mode="fit").batch(4)),
        (Trainer, lambda rows: rows.batch(4, flatten=True)),
        (Trainer, lambda rows: rows.map(labels="input_ids").batch_by_tokens("input_ids", 32)),
    ],
    ids=["stock", "to_torch", "packed", "flattened", "by-tokens"],
)
def test_a_language_model_learns(kind, prepare, tmp_path):
    dataset = prepare(documents())
    settings = arguments(tmp_path, max_steps=12, num_train_epochs=0, save_strategy="no")
    trainer = kind(tiny_llama(), settings, train_dataset=dataset, eval_dataset=dataset)
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before / 2


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (8, {}),
        (3, {"gradient_accumulation_steps": 3}),
        (4, {"gradient_accumulation_steps": 2, "max_steps": 5}),
        (8, {"save_strategy": "epoch"}),
        (ROWS, {}),
    ],
)
def test_resuming_from_every_checkpoint_gives_the_unbroken_run(size, options, tmp_path):
    batches = SHUFFLED.batch(size)
    lengths = {}

    class Note(transformers.TrainerCallback):
        def on_save(self, args, state, control, model, **_):
            lengths[state.global_step] = len(model.seen)

    whole = trained(tmp_path / "whole", batches, callbacks=[Note()], **options)
    assert whole.model.seen == both_epochs()[: ROWS + 16 if "max_steps" in options else None]
    assert len(lengths) >= 2
    for step, length in lengths.items():
        checkpoint = str(tmp_path / f"whole/checkpoint-{step}")
        resumed = trained(tmp_path / "resumed", batches, checkpoint, **options | {"save_strategy": "no"})
        assert resumed.model.seen == whole.model.seen[length:], f"from step {step}"
        assert resumed.state.global_step == whole.state.global_step
        torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    trained(folder, SHUFFLED.batch(5))
    return folder


@pytest.mark.parametrize(("size", "accumulation"), [(1, 1), (2, 5), (3, 2), (7, 1), (16, 3)])
def test_resuming_with_other_steps_loses_no_sample(size, accumulation, checkpoints, tmp_path):
    options = {"gradient_accumulation_steps": accumulation, "save_strategy": "no"}
    for step, done in {1: 5, 4: 20, 5: ROWS, 7: ROWS + 10}.items():
        checkpoint = str(checkpoints / f"checkpoint-{step}")
        resumed = trained(tmp_path, SHUFFLED.batch(size), checkpoint, **options)
        assert resumed.model.seen == both_epochs()[done:]
        assert resumed.state.global_step == resumed.state.max_steps
    resumed = trained(tmp_path, SHUFFLED.batch(size), checkpoint, max_steps=12, **options)
    assert resumed.state.global_step == 12
    later = [row for epoch in range(8) for row in order(SHUFFLED, epoch)][done:]
    assert resumed.model.seen == later[: len(resumed.model.seen)]


class StopWithinAStep(transformers.TrainerCallback):
    def on_substep_end(self, args, state, control, **_):
        control.should_training_stop = state.global_step == 2


def test_batches_of_a_step_that_was_not_made_come_again(tmp_path):
    options = {"gradient_accumulation_steps": 3, "save_strategy": "epoch"}
    stopped = trained(tmp_path, SHUFFLED.batch(2), callbacks=[StopWithinAStep()], **options)
    assert stopped.model.seen == both_epochs()[:14]
    assert trained(tmp_path, SHUFFLED.batch(2), True, **options).model.seen == both_epochs()[12:]


def test_resuming_reads_nothing_again(tmp_path):
    read = []

    def note(row):
        read.append(row["id"])
        return {"x": row["x"]}

    batches = SHUFFLED.map(note, schema={"x": "float32"}).batch(4)
    trained(tmp_path, batches, num_train_epochs=1)
    read.clear()
    trained(tmp_path, batches, str(tmp_path / "checkpoint-4"), num_train_epochs=1)
    assert sorted(read) == sorted(order(SHUFFLED, 0)[16:])


@pytest.mark.parametrize(
    "batch",
    [
        lambda rows: rows.batch(3, flatten=True),
        lambda rows: rows.batch(3, drop_last=True, flatten=True),
        lambda rows: rows.batch(3, flatten=True).skip(1).limit(5),
        lambda rows: rows.batch_by_tokens("input_ids", 16),
    ],
)
@pytest.mark.parametrize("loaded", [False, True])
def test_the_steps_left_are_those_that_the_loader_gives(batch, loaded, tmp_path):
    batch(documents()).save_plan(tmp_path / "plan.json")
    dataset = af.load_plan(tmp_path / "plan.json") if loaded else batch(documents())
    first = batch(documents()).loader()
    for state in [first.state_dict(), *(first.state_dict() for _ in first)]:
        for world_size in (1, 2, 5):
            feed = TrainerLoader(dataset, None, {"rank": 0, "world_size": world_size})
            feed.loader.load_state_dict(state)
            assert feed.loader._steps_left() == len(list(feed))


def one_process(rank, world_size, folder, checkpoint):
    """Trains and predicts, and leaves what it saw in a file."""
    ranks = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": world_size}
    os.environ.update({name: str(value) for name, value in ranks.items()}, MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/group-{world_size}", rank=rank, world_size=world_size
    )
    rows = samples(24).shuffle(0)
    trainer = trained(f"{folder}/{world_size}", rows.batch(6 // world_size), checkpoint, ddp_backend="gloo")
    predicted = trainer.predict(samples().batch(5))
    seen = {"trained": trainer.model.seen, "predicted": predicted.predictions.tolist()}
    # Two processes share out one model: both of two, or two of three.
    if world_size == 2:
        trainer.get_tp_size = lambda: 2
    else:
        trainer = Trainer(Line(), trainer.args, loader_options={"rank": rank // 2, "world_size": 2})
    seen["predicted_sharing"] = trainer.predict(samples().batch(5)).predictions.tolist()
    if world_size == 2:
        options = {"kind": transformers.Trainer, "ddp_backend": "gloo", "per_device_train_batch_size": 4}
        seen["stock"] = trained(f"{folder}/stock", DRAWN.to_torch(), num_train_epochs=3, **options).model.seen
        torch.distributed.barrier()
        options |= {"num_train_epochs": 3, "save_strategy": "no"}
        seen["stock_resumed"] = trained(folder, DRAWN.to_torch(), f"{folder}/stock/checkpoint-4", **options).model.seen
    with open(f"{folder}/{world_size}-{rank}.json", "w") as file:
        json.dump(seen, file)


def in_processes(folder):
    for world_size, checkpoint in ((2, None), (3, f"{folder}/2/checkpoint-3")):
        start = multiprocessing.get_context("fork").Process
        group = [
            start(target=one_process, args=(r, world_size, folder, checkpoint), daemon=True) for r in range(world_size)
        ]
        for process in group:
            process.start()
        for process in group:
            process.join(HANG / 4)
            assert process.exitcode == 0


def test_processes_share_the_rows_and_resume_on_another_number(tmp_path):
    # A fresh interpreter, since accelerate keeps the first set-up that a process has.
    script = f"import sys, {__name__} as tests; tests.in_processes(sys.argv[1])"
    run(script, tmp_path, PYTHONPATH=os.pathsep.join(sys.path))
    expected = np.array(both_epochs(samples(24).shuffle(0)))
    for world_size, done in ((2, 0), (3, 18)):
        for rank in range(world_size):
            seen = json.loads((tmp_path / f"{world_size}-{rank}.json").read_text())
            own = expected[done:].reshape(-1, world_size, 6 // world_size)[:, rank]
            assert seen["trained"] == own.flatten().tolist()
            assert seen["predicted"] == seen["predicted_sharing"] == list(range(ROWS))

    # On several processes, accelerate does not tell the stock Trainer's dataset the epoch.
    ranks = [json.loads((tmp_path / f"2-{rank}.json").read_text()) for rank in (0, 1)]
    for epoch in range(3):
        drawn = [value for seen in ranks for value in seen["stock"][12 * epoch : 12 * (epoch + 1)]]
        assert sorted(drawn) == sorted(order(DRAWN, epoch))
    assert all(seen["stock_resumed"] == seen["stock"][16:] for seen in ranks)


def test_the_stock_trainer_resumes_in_its_epoch_and_evaluates_the_same_dataset_meanwhile(tmp_path):
    def seen(checkpoint):
        dataset = DRAWN.to_torch()
        settings = arguments(tmp_path, num_train_epochs=3, save_steps=4, eval_strategy="steps", eval_steps=2)
        trainer = transformers.Trainer(Line(), settings, train_dataset=dataset, eval_dataset=dataset)
        trainer.train(checkpoint)
        return trainer.model.seen

    whole = seen(None)
    assert [sorted(whole[start : start + 24]) for start in (0, 24, 48)] == [sorted(order(DRAWN, e)) for e in range(3)]
    assert seen(str(tmp_path / "checkpoint-4")) == whole[32:]


def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0}, "[PAD]"))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")


@pytest.mark.parametrize(
    "prepare",
    [
        lambda rows: rows.batch(3, flatten=True),
        lambda rows: rows.pack(15).batch(1),
        lambda rows: rows.pack(15).to_torch(),
    ],
    ids=["flattened", "packed", "to_torch"],
)
def test_packed_documents_stay_apart_whatever_the_settings(prepare, tmp_path):
    texts, model = [[1, 2, 3, 4], [9, 8, 7, 6, 5], [11, 12, 13, 14, 15, 16]], tiny_llama()
    # Large weights make what a token attends to matter.
    for weight in model.parameters():
        torch.nn.init.normal_(weight)
    losses = [model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.item() for ids in texts]
    expected = pytest.approx(np.average(losses, weights=[len(ids) - 1 for ids in texts]), rel=1e-5)
    dataset = prepare(af.from_dict({"input_ids": texts}).shuffle(0))
    settings = arguments(tmp_path, use_cache=True, max_steps=1, save_strategy="no")
    trainer = Trainer(model, settings, train_dataset=dataset, eval_dataset=dataset, processing_class=tokenizer())
    assert trainer.evaluate()["eval_loss"] == expected
    assert trainer.train().training_loss == expected


def test_only_a_collator_that_stacks_and_pads_is_accepted(tmp_path):
    def trainer(collator, dataset):
        settings = arguments(tmp_path, max_steps=1, save_strategy="no")
        return Trainer(Line(), settings, collator, dataset, dataset)

    padding = transformers.DataCollatorWithPadding
    for collator in (transformers.DefaultDataCollator(), padding(tokenizer())):
        assert next(iter(trainer(collator, SHUFFLED.batch(2)).get_train_dataloader()))
    for collator in (
        list,
        padding(tokenizer(), pad_to_multiple_of=8),
        padding(tokenizer(), padding="max_length", max_length=8),
        transformers.DataCollatorForLanguageModeling(tokenizer(), mlm=False),
    ):
        refusing = trainer(collator, SHUFFLED.batch(2))
        for action in (refusing.train, refusing.evaluate):
            with pytest.raises(af.InvalidError, match=r"data_collator.*to_torch\(\)"):
                action()
    # The remedy.
    collated = trainer(lambda rows: transformers.default_data_collator(rows[:1]), SHUFFLED.to_torch())
    collated.train()
    assert len(collated.model.seen) == 1


@pytest.mark.parametrize(
    ("refused", "accepted", "options", "remedy"),
    [
        (SHUFFLED.batch(2), SHUFFLED.batch(4), {"per_device_train_batch_size": 4}, r"batch\(2\)"),
        (SHUFFLED.batch(2), SHUFFLED.batch(2, drop_last=True), {"dataloader_drop_last": True}, "drop_last=True"),
        (SHUFFLED.batch(2), SHUFFLED.to_torch(), {"data_seed": 3}, r"give shuffle\(\) the seed"),
        (SHUFFLED.batch(2), None, {"train_sampling_strategy": "group_by_length"}, "batch_by_tokens"),
    ],
    ids=["size", "drop-last", "seed", "strategy"],
)
def test_arguments_that_ask_for_other_batches_are_refused(refused, accepted, options, remedy, tmp_path):
    with pytest.raises(af.InvalidError, match=remedy):
        trained(tmp_path, refused, **options)
    if accepted is not None:
        assert trained(tmp_path, accepted, max_steps=1, save_strategy="no", **options).model.seen


def test_deepspeed_must_be_told_the_real_batch_size(tmp_path):
    trainer = Trainer(Line(), arguments(tmp_path), train_dataset=SHUFFLED.batch(2))
    trainer.is_deepspeed_enabled = True
    with pytest.raises(af.InvalidError, match=r"per_device_train_batch_size=8.*batch\(2\)"):
        trainer.get_train_dataloader()


def test_the_evaluation_loss_weighs_every_row_alike(tmp_path):
    model, rows = Line().eval(), samples()
    [whole] = rows.batch(ROWS).loader("torch")
    expected = model(whole["id"], whole["x"], whole["label"])["loss"].item()
    trainer = Trainer(
        model,
        arguments(tmp_path),
        eval_dataset={"a": rows.batch(5), "b": rows.batch(8), "c": rows.to_torch()},
        compute_metrics=lambda output: {"ids": sorted(output.predictions.tolist())},
    )
    metrics = trainer.evaluate()
    for name in "abc":
        assert metrics[f"eval_{name}_loss"] == pytest.approx(expected)
        assert metrics[f"eval_{name}_ids"] == list(range(ROWS))


def test_loader_options_reach_the_loader(tmp_path):
    options = {"rank": 1, "world_size": 2, "transform": lambda batch, rng: batch | {"id": -batch["id"]}}
    settings = arguments(tmp_path, num_train_epochs=1, save_strategy="no", train_sampling_strategy="sequential")
    trainer = Trainer(Line(), settings, train_dataset=samples(8).batch(2), loader_options=options)
    trainer.train()
    assert trainer.model.seen == [-2, -3, -6, -7]


def test_a_checkpoint_of_other_data_or_without_a_state_is_refused(tmp_path):
    trained(tmp_path, SHUFFLED.batch(8), max_steps=1)
    with pytest.raises(af.InvalidError, match="order"):
        trained(tmp_path, samples().shuffle(1).batch(8), True)
    file = tmp_path / "checkpoint-1/arrowfeed_state.json"
    saved = json.loads(file.read_text())
    # A stored format, whose loader state test_golden.py pins.
    assert saved == {"version": 1, "global_step": 1, "loader": saved["loader"]}
    file.write_text(json.dumps(saved | {"version": 2}))
    with pytest.raises(af.InvalidError, match="upgrade"):
        trained(tmp_path, SHUFFLED.batch(8), True)
    file.unlink()
    with pytest.raises(af.NotFoundError, match="ignore_data_skip"):
        trained(tmp_path, SHUFFLED.batch(8), True)
    assert trained(tmp_path, SHUFFLED.batch(8), True, ignore_data_skip=True).model.seen[:ROWS] == order(SHUFFLED, 0)


def test_mistakes_name_the_remedy(tmp_path):
    with pytest.raises(af.InvalidError, match=r"batch\(\)"):
        trained(tmp_path, SHUFFLED)
    with pytest.raises(af.InvalidError, match="too few rows"):
        trained(tmp_path, SHUFFLED.filter("id < 0").batch(2))
    with pytest.raises(af.InvalidError, match="no step"):
        trained(tmp_path, SHUFFLED.batch(ROWS + 1, drop_last=True))
    with pytest.raises(af.InvalidError, match="auto_find_batch_size"):
        trained(tmp_path, SHUFFLED.batch(2), auto_find_batch_size=True)
    with pytest.raises(af.InvalidError, match="pad="):
        Trainer(tiny_llama(), arguments(tmp_path), train_dataset=documents().batch(2)).train()
    with pytest.raises(af.InvalidError, match="remainder"):
        Trainer(Line(), arguments(tmp_path), loader_options={"remainder": "uneven"})
