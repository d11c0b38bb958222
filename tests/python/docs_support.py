"""Finds the code samples of the manual, and runs those of a page in order, as a reader would.

tests/device uses it too. As a script, it runs the page that it is given in the working directory.
"""

import contextlib
import functools
import io
import json
import os
import re
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import arrowfeed as af

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^( *)```(\S*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)

# Tests move the home folder, where Cargo keeps its files.
ENVIRONMENT = dict(os.environ)

# What a query may name after `from`.
TABLES = {
    "chats": ("chats.jsonl", {}),
    "docs": ("corpus/*.parquet", {}),
    "instances": ("instances.json", {}),
    "photos": ("photos/", {}),
    "scans": ("scans/*.npz", {"per_file": True}),
    "speech": ("speech/", {}),
    "squad": ("squad.json", {"field": "data"}),
}


@dataclass
class Sample:
    page: Path
    #: That of its opening fence, from 1.
    line: int
    language: str
    code: str

    def tables(self):
        named = re.findall(r"\b(?:from|join)\s+(\w+)", self.code, re.IGNORECASE) if self.language == "sql" else []
        return {name: TABLES[name] for name in named if name in TABLES}


def samples(page):
    text = page.read_text()
    return [
        Sample(page, text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
        for found in FENCED.finditer(text)
    ]


def runnable(page):
    return [sample for sample in samples(page) if sample.language in RUNNERS]


def code_of(page):
    """All that a page runs, with the sources of the tables that it queries."""
    return "\n".join(f"{sample.code} {sample.tables()}" for sample in runnable(page))


def needs_gpu(page):
    return bool(re.search(r"""to_device\(["']cuda|pin_memory=True""", code_of(page)))


def run_python(sample, names):
    """A comment after `print` that starts as a value does is held to be the output."""
    before = dict(names)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        # The blank lines make a traceback point into the page.
        exec(compile("\n" * sample.line + sample.code, sample.page, "exec"), names)
    for promised in re.findall(r"print\(.*\)  # ((?:torch\.Size|[\[{(]).*)", sample.code):
        assert promised in printed.getvalue(), f"{sample.page}:{sample.line} prints {printed.getvalue()[:500]}"
    # Datasets and loaders are lazy, so making one proves little.
    for name, value in list(names.items()):
        if before.get(name) is value:
            continue
        if isinstance(value, af.Dataset):
            value.head(2)
        elif isinstance(value, af.Loader) and len(value):
            value.batch_at(0)


def run_sql(sample, _):
    tables = {name: af.open(source, **options) for name, (source, options) in sample.tables().items()}
    for query in filter(str.strip, re.split(r";$", sample.code, flags=re.MULTILINE)):
        assert af.sql(query, **tables).to_arrow().num_rows, f"{sample.page}:{sample.line} gives no rows"


def run_shell(sample, _):
    """Only the calls of `arrowfeed`: the other commands build, install or run these tests."""
    for arguments in re.findall(r"^(?:\$ )?arrowfeed (.*)", sample.code.replace("\\\n", " "), re.MULTILINE):
        command = ["bash", "-o", "pipefail", "-c", f'"$0" -m arrowfeed {arguments}', sys.executable]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, f"{sample.page}:{sample.line}: arrowfeed {arguments}\n{done.stderr}"


def rust_module(sample):
    return f"{sample.page.stem.replace('-', '_').lower()}_{sample.line}"


@functools.cache
def rust_samples():
    """A folder with one program for all of them, as linking is slow. Its argument chooses the sample."""
    build = ["cargo", "build", "--lib", "--locked", "--quiet", "--message-format=json"]
    messages = map(json.loads, subprocess.check_output(build, cwd=ROOT, env=ENVIRONMENT).splitlines())
    [library] = [Path(file) for own in messages for file in own.get("filenames", []) if file.endswith("arrowfeed.rlib")]
    codes = {rust_module(own): own.code for page in PAGES for own in samples(page) if own.language == "rust"}
    modules = "".join(f"mod {name} {{\n{code.replace('fn main', 'pub fn main')}}}\n" for name, code in codes.items())
    calls = "".join(f'if std::env::args().any(|own| own == "{name}") {{ return {name}::main(); }}' for name in codes)
    folder = tempfile.TemporaryDirectory()
    source = Path(folder.name, "samples.rs")
    source.write_text(f"{modules}fn main() -> arrowfeed::Result<()> {{ {calls} unreachable!() }}")
    paths = [f"--extern=arrowfeed={library}", f"-Ldependency={library.with_name('deps')}", f"--out-dir={folder.name}"]
    subprocess.run(["rustc", "--edition=2024", "-Dwarnings", *paths, source], cwd=ROOT, env=ENVIRONMENT, check=True)
    return folder


def run_rust(sample, _):
    done = subprocess.run([Path(rust_samples().name, "samples"), rust_module(sample)], capture_output=True, timeout=120)
    assert done.returncode == 0, f"{sample.page}:{sample.line}\n{done.stderr.decode()}"


RUNNERS = {"python": run_python, "rust": run_rust, "sql": run_sql, "sh": run_shell, "console": run_shell}


def run_page(page):
    names = {"__name__": "__main__"}
    try:
        for sample in runnable(page):
            RUNNERS[sample.language](sample, names)
    finally:
        # Its functions refer back to it, which would keep loaders and workers alive.
        names.clear()


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
