"""The plugins of the tests themselves, run by a real pytest on a few small files."""

import os
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import tiers
from support import HANG

WITHOUT_DATA = "import pytest\ndef test(): pytest.skip('ARROWFEED_TEST_DATA is not set')"
SKIPPING = {
    "test_call.py": "import pytest\ndef test(): pytest.skip('no reason')",
    "test_mark.py": "import pytest\n@pytest.mark.skip\ndef test(): pass",
    "test_fixture.py": "import pytest\n@pytest.fixture\ndef absent(): pytest.skip('absent')\ndef test(absent): pass",
    "test_module.py": "import pytest\npytest.importorskip('no_such_package')",
    "test_other_file.py": "import pytest\ndef test(): pytest.skip('needs a real GPU')",
    "test_listed.py": WITHOUT_DATA,
}


@pytest.fixture
def outcomes(tmp_path):
    """Runs pytest on some files, and gives the outcome of each file's only test."""
    (tmp_path / "tests/python").mkdir(parents=True)
    (tmp_path / "pytest.ini").write_text("[pytest]\ntestpaths = tests/python")
    for name in ("conftest.py", "skips.py", "tiers.py"):
        shutil.copy(tiers.FOLDER.with_name(name), tmp_path / "tests")

    def run_pytest(files, *options, **environment):
        for name, code in files.items():
            (tmp_path / "tests/python" / name).write_text(code)
        defaults = {"ARROWFEED_TEST_DATA": "", "ARROWFEED_TEST_STRICT": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", "--junitxml=report.xml", f"--basetemp={tmp_path}/temp", *options]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | defaults | environment, timeout=HANG)
        found = {}
        for case in ElementTree.parse(tmp_path / "report.xml").iter("testcase"):
            file = (case.get("classname") or case.get("name")).rpartition(".")[2] + ".py"
            found[file] = "passed" if len(case) == 0 else "skipped" if case[0].tag == "skipped" else "failed"
        assert (done.returncode != 0) == ("failed" in found.values())
        return found

    return run_pytest


@pytest.mark.parametrize("options", [["--continue-on-collection-errors"], ["-p", "xdist", "-n", "1"]], ids=str)
def test_in_ci_only_a_listed_skip_passes(outcomes, options):
    expected = dict.fromkeys(SKIPPING, "failed") | {"test_listed.py": "skipped"}
    assert outcomes(SKIPPING, *options, ARROWFEED_TEST_STRICT="1") == expected


def test_a_listed_skip_fails_on_a_machine_that_does_not_need_it(outcomes):
    found = outcomes({"test_listed.py": WITHOUT_DATA}, ARROWFEED_TEST_STRICT="1", ARROWFEED_TEST_DATA="data")
    assert found == {"test_listed.py": "failed"}


def test_outside_ci_any_skip_passes(outcomes):
    assert outcomes(SKIPPING) == dict.fromkeys(SKIPPING, "skipped")


def test_the_two_tiers_hold_every_test(outcomes):
    slow = tiers.SLOW_FILES[0]
    files = {
        slow: "import sys\nassert '--quick' not in sys.argv\ndef test(): pass",
        "test_cluster.py": "import pytest\n@pytest.fixture\ndef ray_nodes(): pass\ndef test(ray_nodes): pass",
        "test_plain.py": "def test(): pass",
    }
    assert outcomes(files, "--quick") == {"test_plain.py": "passed"}
    assert outcomes(files, "-m", "slow") == {slow: "passed", "test_cluster.py": "passed"}


def test_the_variables_of_a_launcher_reach_no_test(outcomes):
    names = ["SLURM_PROCID", "OMPI_COMM_WORLD_SIZE", "PMI_RANK", "PADDLE_TRAINER_ID", "LOCAL_RANK"]
    files = {"test_alone.py": f"import os\ndef test(): assert os.environ.keys().isdisjoint({names})"}
    assert outcomes(files, **dict.fromkeys(names, "1")) == {"test_alone.py": "passed"}


def test_the_list_of_slow_tests_names_only_tests_that_exist():
    paths = sorted(tiers.FOLDER.rglob("test_*.py"))
    files = {path.name: path for path in paths}
    assert list(files.values()) == paths, "two files have one name"
    assert [name for name in tiers.SLOW_FILES if name not in files] == []
    for name, tests in tiers.SLOW_TESTS.items():
        defined = re.findall(r"^def (test_\w+)", files[name].read_text(), re.MULTILINE)
        assert [test for test in tests if test not in defined] == [], f"update {tiers.__file__}"
