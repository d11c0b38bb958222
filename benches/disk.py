"""The disk's own limits, and ways to keep a file from staying in the page cache."""

import ctypes
import json
import mmap
import os
import random
import shutil
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import probes

BLOCK = 4096
DEPTH = 128


def completed_reads(file: Path) -> int:
    """The reads that the file's disk has done since boot, or all disks if the file system hides which it is on."""
    device = file.stat().st_dev
    own = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}")
    disks = [own] if own.exists() else [disk for disk in Path("/sys/block").iterdir() if (disk / "device").exists()]
    return sum(int((disk / "stat").read_text().split()[0]) for disk in disks)


def random_read_limit(file: Path, seconds: float) -> tuple[float, str]:
    """Random 4 KiB reads a second with O_DIRECT, and what measured them."""
    if shutil.which("fio"):
        job = f"--name=limit --readonly --rw=randread --direct=1 --bs={BLOCK} --ioengine=libaio --iodepth={DEPTH}"
        timing = ["--time_based", f"--runtime={max(1, round(seconds))}", "--output-format=json"]
        name = str(file).replace(":", r"\:")
        output = subprocess.check_output(["fio", *job.split(), *timing, f"--filename={name}"], text=True)
        return json.loads(output[output.index("{") :])["jobs"][0]["read"]["iops"], f"fio, depth {DEPTH}"
    processes = min(len(os.sched_getaffinity(0)), DEPTH)
    with ProcessPoolExecutor(processes) as pool:
        jobs = [pool.submit(_read_on_threads, file, seconds, DEPTH // processes) for _ in range(processes)]
        return sum(job.result() for job in jobs), f"{DEPTH} Python threads, so a lower bound: install fio"


def _read_on_threads(file: Path, seconds: float, threads: int) -> float:
    blocks, began = file.stat().st_size // BLOCK, time.perf_counter()
    descriptor = os.open(file, os.O_RDONLY | os.O_DIRECT)

    def read(_: int) -> int:
        # O_DIRECT needs an aligned buffer.
        buffers, reads = [mmap.mmap(-1, BLOCK)], 0
        while time.perf_counter() - began < seconds:
            os.preadv(descriptor, buffers, random.randrange(blocks) * BLOCK)
            reads += 1
        return reads

    try:
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(read, range(threads))) / (time.perf_counter() - began)
    finally:
        os.close(descriptor)


@contextmanager
def memory_cgroup(limit: int) -> Iterator[Path | None]:
    """A new cgroup of `limit` bytes, or None if there can be none.

    It is made inside this process's own, so every limit that applied still does.
    """
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, own = line.split(":", 2)
        if "memory" in controllers.split(","):
            parent, setting = Path(f"/sys/fs/cgroup/memory{own}"), "memory.limit_in_bytes"
        elif not controllers:
            parent, setting = Path(f"/sys/fs/cgroup{own}"), "memory.max"
        else:
            continue
        if not (parent / "cgroup.procs").exists():
            continue
        group = parent / f"arrowfeed-bench-{os.getpid()}"
        with ExitStack() as cleanup:
            try:
                group.mkdir()
                cleanup.callback(group.rmdir)
                (group / setting).write_text(str(limit))
            except OSError:
                continue
            yield group
            return
    yield None


def evict_mapped(file: Path) -> None:
    """Drops a file from the page cache although this process has it mapped."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    for line in Path("/proc/self/maps").read_text().splitlines():
        if line.endswith(f" {file.resolve()}"):
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            madvise(start, end - start, mmap.MADV_DONTNEED)
    probes.evict([file])
