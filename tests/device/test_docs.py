"""The pages of the manual whose samples use a GPU. tests/python runs the others."""

import sys
from pathlib import Path

import pytest
from driver import IS_REAL

# Last, since both folders have a module `support`.
sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))

from docs_files import furnish
from docs_support import PAGES, code_of, needs_gpu, run_page


@pytest.mark.parametrize("page", list(filter(needs_gpu, PAGES)), ids=lambda page: page.name)
def test_samples_run(page, request, tmp_path, monkeypatch):
    if not IS_REAL:
        request.getfixturevalue("doubles").is_eager = True
    furnish(tmp_path, code_of(page))
    monkeypatch.chdir(tmp_path)
    run_page(page)
