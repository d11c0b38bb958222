"""The pages of the manual whose samples use a GPU. tests/python runs the others."""

import sys
from pathlib import Path

import pytest
from consumer import Consumer
from driver import IS_REAL

# Last, since both folders have a module `support`.
sys.path.append(str(Path(__file__).resolve().parents[1] / "python"))

from docs_files import furnish
from docs_support import PAGES, code_of, needs_gpu, run_page


@pytest.mark.parametrize("page", list(filter(needs_gpu, PAGES)), ids=lambda page: page.name)
def test_samples_run(page, driver, tmp_path, monkeypatch):
    import torch

    def download(array):
        with Consumer(driver) as consumer:
            values = consumer.read_all(array)
        return torch.from_numpy(values)

    if not IS_REAL:
        monkeypatch.setattr(torch, "from_dlpack", download)
    furnish(tmp_path, code_of(page))
    monkeypatch.chdir(tmp_path)
    run_page(page)
