"""The training examples, at tiny sizes."""

import csv
import re

import pytest
import transformers
from support import run

from project.test_examples import EXAMPLES


def save_tiny(folder, model_class, tokenizer_name, **options):
    """An untrained model with a real tokenizer."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
    except OSError as error:
        pytest.skip(f"{tokenizer_name} cannot be downloaded: {error}")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    transformers.set_seed(0)
    model_class(model_class.config_class(vocab_size=len(tokenizer), **sizes, **options)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", output)]


def test_pretraining_resumed_on_fewer_processes_has_the_loss_of_an_unbroken_run():
    # One interpreter makes both runs, and imports before it forks what each process would import for itself.
    script = """
        import runpy, sys, torch._dynamo
        sys.path.insert(0, sys.argv[1])
        for options in ("--stop-at 1 --resume-on 1", "--processes 1"):
            sys.argv[1:] = ["--steps", "3", *options.split()]
            runpy.run_module("pretrain", run_name="__main__")
    """
    output = run(script, EXAMPLES).stdout
    assert re.findall(r"(\d) process.* row (\d)", output) == [("2", "0"), ("1", "4"), ("1", "0")]
    first, last, *unbroken = losses(output)
    assert unbroken == pytest.approx([first, last], abs=2e-3)
    assert last < first


def test_chat_fine_tuning_lowers_the_held_out_loss(run_here, tmp_path):
    model = save_tiny(tmp_path / "model", transformers.LlamaForCausalLM, "HuggingFaceTB/SmolLM2-135M-Instruct")
    options = ["--model", model, "--length", 64, "--learning-rate", 0.03, "--output", tmp_path / "run"]
    before, after = losses(run_here("finetune_chat.py", *options, "--steps", 4))
    assert after < before - 0.3
    assert (tmp_path / "run/checkpoint-4/arrowfeed_state.json").exists()


def test_bert_learns_two_intents(run_here, tmp_path):
    questions = [("Where is my card?", "card"), ('Why, "really", is this\nfee so high?', "fee")]
    for name, copies in (("train", 200), ("test", 2)):
        with (tmp_path / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "category"), *questions * copies])
    model = save_tiny(tmp_path / "model", transformers.BertModel, "google-bert/bert-base-uncased")
    output = run_here("classify_bert.py", tmp_path, "--model", model, "--epochs", 8, "--learning-rate", 0.02)
    assert "400 questions of 2 intents" in output
    assert output.endswith("accuracy 100.0%\n"), output
