"""The manual: its samples run, and its links lead somewhere.

Pages that use a GPU run in tests/device.
"""

import re
import subprocess
import sys

import docs_support
import pytest
from docs_files import furnish
from docs_support import FENCED, PAGES, code_of, needs_gpu, run_page, samples
from language_support import BERT, SMOL, from_hub
from storage_support import KEY, S3, SECRET

# What in a page shows that it needs a tokenizer from the Hub, and the name of that.
HUB = {name: name for name in ("openai-community/gpt2", "distilbert/distilgpt2", BERT, SMOL)} | {"base-model/": SMOL}


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def bucket(moto, no_credentials, tmp_path):
    """s3://bucket holds the working directory, and the profile `research` and the default one lead to it."""
    with S3(*moto) as store:
        store.bucket, store.prefix = "bucket", "/bucket"
        store.client.create_bucket(Bucket=store.bucket)
        for path in tmp_path.iterdir():
            store.upload(path)
        settings = f"endpoint_url = {store.endpoint}\nregion = us-east-1\n"
        settings += f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
        (no_credentials / "config").write_text(f"[default]\n{settings}[profile research]\n{settings}")
        yield
        for key in store.keys():  # noqa: SIM118
            store.client.delete_object(Bucket=store.bucket, Key=key)


@each([page for page in PAGES if code_of(page) and not needs_gpu(page)])
def test_samples_run(page, tmp_path, monkeypatch, request):
    code = code_of(page)
    for name in {name for sign, name in HUB.items() if sign in code}:
        from_hub(name)
    furnish(tmp_path, code)
    monkeypatch.chdir(tmp_path)
    if "s3://" in code:
        request.getfixturevalue("bucket")
    if page.name == "scaling.md":
        request.getfixturevalue("ray_cluster")
    # These dislike the forks that other tests make.
    if re.search(r"\b(jax|keras|paddle|tensorflow|to_tensorflow)\b", code):
        # The models are so small that more threads would only wait for each other.
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        done = subprocess.run([sys.executable, docs_support.__file__, page], capture_output=True, timeout=600)
        assert done.returncode == 0, done.stderr.decode()[-4000:]
    else:
        run_page(page)


@each(PAGES)
def test_no_sample_escapes(page):
    """A block with no language, or a misspelt one, would not be run."""
    not_run = {"text", "json", "toml", "yaml", "protobuf", "pbtxt"}
    known = {*docs_support.RUNNERS, *not_run}
    assert [(sample.line, sample.language) for sample in samples(page) if sample.language not in known] == []
    assert "```" not in prose(page)


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Those within the project, each as a path and an anchor."""
    found = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@each(PAGES)
def test_links_lead_somewhere(page):
    assert [path for path, _ in links(page) if not path.exists()] == []
    assert [(path, anchor) for path, anchor in links(page) if anchor and anchor not in anchors(path)] == []


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert set(pages) - {path for path, _ in links(readme)} == set()
