"""scripts/layers finds each kind of circle, and passes what has none."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import HANG

SCRIPT = Path(__file__).resolve().parents[3] / "scripts/layers"
FOR_ANNOTATIONS = "if TYPE_CHECKING:\n    from ..dataset._dataset import Dataset"
USES_LOADER = {"dataset/_dataset.py": "from ..loader._loader import Loader"}

# The files of a package, and the entries that its circle goes through.
CIRCLES = {
    "at the top": ({"a.py": "from . import b", "b.py": "from .a import name"}, "a b"),
    "of three": ({"a.py": "from . import b", "b.py": "from . import c", "c.py": "from . import a"}, "a b c"),
    "in a function": ({"a.py": "from . import b", "b.py": "def f():\n    from . import a"}, "a b"),
    "for annotations": ({"a.py": "from . import b", "b.py": "if TYPE_CHECKING:\n    from .a import A"}, "a b"),
    "absolute": ({"a.py": "import arrowfeed.b", "b.py": "from arrowfeed.a import name"}, "a b"),
    "through the package": ({"__init__.py": "from .a import A", "a.py": "from . import name"}, "__init__ a"),
    "in a subpackage": ({"x/a.py": "from . import b", "x/b.py": "from ..x import a"}, "x.a x.b"),
    "of subpackages": ({"x/a.py": "from ..y import a", "y/a.py": "", "y/b.py": "from ..x import a"}, "x y"),
    "listed, but run": (USES_LOADER | {"loader/_loader.py": "from ..dataset import _dataset"}, "dataset loader"),
}


def check(folder, files):
    for name, code in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(code)
    return subprocess.run([sys.executable, SCRIPT, folder], capture_output=True, text=True, timeout=HANG)


@pytest.mark.parametrize("case", CIRCLES)
def test_a_circle_of_python_imports_fails_with_its_places(case, tmp_path):
    files, entries = CIRCLES[case]
    done = check(tmp_path / "arrowfeed", {"__init__.py": ""} | files)
    assert done.returncode == 1
    circle, *places = done.stderr.splitlines()
    found = circle.removeprefix("a circle of imports: ").split(" -> ")
    assert set(found) == {f"arrowfeed.{entry}" for entry in entries.split()}
    assert len(places) == len(entries.split()) and all(str(tmp_path) in place for place in places)


def test_python_imports_in_one_direction_pass(tmp_path):
    files = {
        "__init__.py": "from . import a, x",
        "a.py": "import json\nfrom . import b\nfrom .x import c",
        "b.py": "",
        "x/__init__.py": "from .c import name",
        "x/c.py": "from .. import b",
        "loader/_loader.py": FOR_ANNOTATIONS,
    }
    done = check(tmp_path / "arrowfeed", files | USES_LOADER)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_rust_layer_may_not_use_one_below_it(tmp_path):
    files = {"lib.rs": "//! | `base` | |\n//! | `plan` | |\n", "base.rs": "", "plan.rs": "use crate::base::Error;"}
    assert check(tmp_path, files).returncode == 0
    assert "base.rs:1: `base` uses `plan`" in check(tmp_path, {"base.rs": "use crate::plan::Plan;"}).stderr
