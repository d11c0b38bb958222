"""A pytest plugin. With ARROWFEED_TEST_STRICT=1, which .ci/run sets, a skip that `ALLOWED` does not list fails.

Otherwise a missing package or a failed download would take tests away while the run still passed.
"""

import os
import sys
from dataclasses import dataclass
from fnmatch import fnmatch

import pytest


@dataclass(frozen=True)
class Skip:
    #: How the skip's reason starts.
    reason: str
    #: A pattern for the test's file, from the folder `tests`.
    files: str
    #: Whether this machine is one on which the skip is allowed.
    applies: bool


IS_LINUX = sys.platform == "linux"
HAS_GPU = os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")

ALLOWED = [
    # The public data files are not in the repository.
    Skip("ARROWFEED_TEST_DATA is not set", "*", not os.environ.get("ARROWFEED_TEST_DATA")),
    # scripts/gpu runs these tests.
    Skip("needs a real GPU", "device/test_real_frameworks.py", os.environ.get("ARROWFEED_TEST_GPU") != "1"),
    Skip("there is a GPU", "python/loader/test_no_gpu.py", HAS_GPU),
    # No script can change the C library, or how the interpreter was built.
    Skip("NVIDIA builds Triton only for Linux", "python/integrations/test_triton*.py", True),
    Skip("Triton's Python back end needs NumPy 1", "python/integrations/test_triton*.py", True),
    # Many containers forbid user namespaces.
    Skip("cannot mount a small tmpfs", "python/cache/test_crashes.py", True),
    Skip("needs to mount, and two cores", "python/loader/test_loader.py", True),
    # These tests use what only Linux has.
    Skip("needs /proc", "*", not IS_LINUX),
    Skip("needs strace", "python/cache/test_crashes.py", not IS_LINUX),
]


def fail_if_unlisted(report):
    if os.environ.get("ARROWFEED_TEST_STRICT") != "1" or not report.skipped or hasattr(report, "wasxfail"):
        return report
    path, line, message = report.longrepr
    reason = message.removeprefix("Skipped: ")
    file = report.nodeid.partition("::")[0].removeprefix("tests/")
    if not any(skip.applies and reason.startswith(skip.reason) and fnmatch(file, skip.files) for skip in ALLOWED):
        report.outcome = "failed"
        report.longrepr = (
            f"{path}:{line}: skipped: {reason}\n"
            "CI does not allow that skip on this machine. Provide what the test needs, or list it in tests/skips.py."
        )
    return report


# Both hooks run where the test does, so they hold in the workers of pytest-xdist too.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_unlisted((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_unlisted((yield))
