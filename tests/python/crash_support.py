"""For scripts: work that is killed at random moments, and a disk that fills. It imports nothing slow."""

import functools
import os
import random
import signal
import subprocess
import time
import traceback


def forked(work, kill_after=None):
    """Does `work` in a child, and tells whether the child was killed before it had finished."""
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL), code
    return code != 0


def kills(work, reset, seed, count=4):
    """Yields after each try to kill `work`, until `count` have struck, each in another stretch of an unbroken run."""
    draws, struck = random.Random(seed), 0
    reset()
    began = time.monotonic()
    forked(work)
    duration = time.monotonic() - began
    while struck < count:
        reset()
        if forked(work, duration * (struck + draws.random()) / count):
            struck += 1
        else:
            duration *= 0.8
        yield


def with_own_mounts(command):
    """The command in a namespace of its own, so that what it mounts is seen by nobody else and ends with it."""
    return ["unshare", "--map-root-user", "--mount", *command]


def mounting(folder, size="1m"):
    return ["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", str(folder)]


@functools.cache
def can_mount():
    try:
        return subprocess.run(with_own_mounts(mounting("/tmp")), capture_output=True).returncode == 0
    except FileNotFoundError:
        return False
