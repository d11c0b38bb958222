"""Tokenizers by name on a mock of the Hub: one commit, retries, and the settings that huggingface_hub reads."""

import json
import runpy

import arrowfeed as af
import huggingface_hub
import pytest
from hub_support import Cdn, Hub, point_at
from huggingface_hub import constants
from storage_support import SECRET, Answer
from tokenizers import Tokenizer, models, pre_tokenizers

NAME = "owner/name"


def release(number):
    """In release `n`, "word" has the id `n`, and the configuration adds the token `<n>`."""
    words = ["?", *(["word", "other"] if number == 1 else ["other", "word"])]
    tokenizer = Tokenizer(models.WordLevel({word: nth for nth, word in enumerate(words)}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    config = {"added_tokens_decoder": {"3": {"content": f"<{number}>", "special": True}}}
    return {"tokenizer.json": tokenizer.to_str().encode(), "tokenizer_config.json": json.dumps(config).encode()}


IDS = {1: [1, 3, 0], 2: [2, 0, 3]}


def tokenized():
    return list(af.from_dict({"text": ["word <1> <2>"]}).map(ids=af.text.tokenize("text", NAME))[0]["ids"])


@pytest.fixture
def hub(no_credentials, monkeypatch):
    with Hub() as server:
        point_at(server, no_credentials, monkeypatch)
        server.push("main", release(1))
        yield server


def download_as_they_do(hub, folder, *files):
    for file in files:
        huggingface_hub.hf_hub_download(NAME, file, cache_dir=folder, endpoint=hub.endpoint, token=False)
    hub.requests.clear()


@pytest.mark.parametrize("redirects", [False, True])
def test_a_push_between_two_files_changes_neither(hub, monkeypatch, redirects):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    with Cdn() as cdn:
        hub.cdn = cdn if redirects else None
        hub.fail(lambda answer: hub.push("main", release(2)) and answer)
        assert tokenized() == IDS[1]
    assert {own.headers["Authorization"] for own in hub.requests} == {f"Bearer {SECRET}"}
    assert not any(own.headers["Authorization"] for own in cdn.requests)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert tokenized() == IDS[1]


def test_their_cached_file_is_completed_from_its_own_commit(hub, no_credentials):
    download_as_they_do(hub, no_credentials / "hub", "tokenizer.json")
    hub.push("main", release(2))
    assert tokenized() == IDS[1]


def test_their_old_configuration_is_not_applied_to_a_new_tokenizer(hub, no_credentials):
    download_as_they_do(hub, no_credentials / "hub", "tokenizer_config.json")
    hub.push("main", release(2))
    assert tokenized() == IDS[2]


def test_our_cached_file_is_completed_from_its_own_commit(hub):
    hub.fail(Answer(409, {}), when=lambda own: "config" in own.key)
    with pytest.raises(af.StorageError, match=r"cannot download tokenizer_config\.json.*409"):
        tokenized()
    hub.push("main", release(2))
    assert tokenized() == IDS[1]


def test_a_commit_that_the_hub_has_dropped(hub, no_credentials):
    download_as_they_do(hub, no_credentials / "hub", "tokenizer.json")
    old = hub.branches["main"]
    hub.push("main", release(2))
    del hub.commits[old]
    with pytest.raises(af.StorageError, match=f"hf download {NAME} tokenizer.json"):
        tokenized()
    download_as_they_do(hub, no_credentials / "hub", "tokenizer.json")
    assert tokenized() == IDS[2]


@pytest.mark.parametrize(
    "fault", [Answer(503, {}), Answer(429, {}), Answer(0, {}), Answer(200, {}, b"{" * 100, cut_at=10)]
)
def test_each_file_is_retried(hub, fault):
    for file in release(1):
        hub.fail(fault, when=lambda own, file=file: own.method == "GET" and own.key.endswith(file))
    assert tokenized() == IDS[1]
    assert [times for _, times, _ in hub.faults] == [0, 0]


@pytest.fixture
def set_all(hub, no_credentials, monkeypatch):
    """Sets variables in a home of its own, and has huggingface_hub read them as it does when it is imported."""

    def set_all(variables):
        for name in ("HF_HOME", "XDG_CACHE_HOME"):
            monkeypatch.delenv(name, raising=False)
        for name, value in {"HOME": str(no_credentials), "PLACE": str(no_credentials / "b"), **variables}.items():
            monkeypatch.setenv(name, value)
        read = runpy.run_path(constants.__file__, run_name=constants.__name__)
        for name in ("HF_TOKEN_PATH", "HF_STORED_TOKENS_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
            monkeypatch.setattr(constants, name, read[name])
        return read

    return set_all


@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"HF_HOME": "~/a"},
        {"HF_HOME": "${PLACE}"},
        {"XDG_CACHE_HOME": "~/c"},
        {"HF_TOKEN_PATH": "$PLACE/token", "HF_HOME": "~/a"},
        {"HF_TOKEN_PATH": "~/absent"},
        {"HF_TOKEN_PATH": "~/blank"},
        {"HUGGING_FACE_HUB_TOKEN": "older"},
        {"HUGGING_FACE_HUB_TOKEN": "older", "HF_TOKEN": "newer\n"},
        {"HF_TOKEN": "newer", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "yes"},
    ],
    ids=str,
)
def test_the_token_is_the_one_that_huggingface_hub_sends(hub, no_credentials, set_all, variables):
    for folder in (".cache/huggingface", "a", "b", "c/huggingface"):
        (no_credentials / folder).mkdir(parents=True)
        (no_credentials / folder / "token").write_text(f"{folder}\n")
    (no_credentials / "blank").write_text("\n")
    set_all(variables)
    token = huggingface_hub.utils.get_token_to_send(None)
    assert tokenized() == IDS[1]
    assert {own.headers["Authorization"] for own in hub.requests} == {token and f"Bearer {token}"}


@pytest.mark.parametrize("variable", ["HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"])
def test_the_cache_is_the_one_that_huggingface_hub_fills(hub, set_all, variable):
    download_as_they_do(hub, set_all({variable: "~/a"})["HF_HUB_CACHE"], *release(1))
    assert tokenized() == IDS[1]
    assert not hub.requests


@pytest.mark.parametrize(
    "variables", [{"TRANSFORMERS_OFFLINE": "1"}, {"TRANSFORMERS_OFFLINE": "1", "HF_HUB_OFFLINE": "0"}]
)
def test_offline_as_in_huggingface_hub(hub, set_all, variables):
    if set_all(variables)["HF_HUB_OFFLINE"]:
        with pytest.raises(af.NotFoundError, match="TRANSFORMERS_OFFLINE"):
            tokenized()
        assert not hub.requests
    else:
        assert tokenized() == IDS[1]
