"""What the benchmarks need of Linux: private memory, the page cache, and fresh processes."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def counter(file: str, name: str) -> int:
    """The number after `name:` in a file of /proc/self."""
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def private_mib() -> float:
    """Resident memory that no file backs. Mapped data is left out, since the kernel can drop it."""
    return counter("status", "RssAnon") / 1024


class MemoryWatch:
    """Samples private memory, from now until `stop`."""

    def __init__(self) -> None:
        self.start = self._peak = private_mib()
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def _sample(self) -> None:
        while not self._stopped.wait(0.05):
            self._peak = max(self._peak, private_mib())

    def stop(self) -> float:
        """The most MiB gained since the start."""
        self._stopped.set()
        self._thread.join()
        return max(self._peak, private_mib()) - self.start


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def evict(files: Iterable[Path]) -> None:
    """Drops the files from the page cache, but for pages that a process has mapped."""
    for path in files:
        with path.open("rb") as file:
            os.fdatasync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def warm(files: Iterable[Path]) -> None:
    """Brings the files into the page cache."""
    buffer = bytearray(128 << 10)
    for path in files:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def in_fresh_process(script: str, arguments: Iterable[object], environment: Mapping[str, str]) -> dict[str, Any]:
    """The JSON that the script prints last, or `{"error": ...}` if it fails."""
    command = [sys.executable, script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **environment})
    if done.returncode:
        return {"error": " ".join([*done.stderr.strip().splitlines()[-1:], f"(exit {done.returncode})"])}
    return json.loads(done.stdout.splitlines()[-1])
