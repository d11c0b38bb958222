"""A real job is killed in the middle of an epoch, and resumed on another number of processes."""

import json
import os
import pickle
import subprocess
import sys

import arrowfeed as af
import pyarrow as pa
from rank_support import epoch_rows
from support import HANG, assert_lists, linux_only, write

JOB = """
import json, os, pathlib, pickle, signal, sys
import torch.distributed as dist

folder, name, size = pathlib.Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
rank, world_size = int(os.environ.pop("RANK")), int(os.environ.pop("WORLD_SIZE"))
dist.init_process_group("gloo", init_method=(folder / f"{name}.group").as_uri(), rank=rank, world_size=world_size)

loader = pickle.loads((folder / "rows.pickle").read_bytes()).batch(size).loader("torch")
checkpoint, seen, first_epoch = folder / "checkpoint.json", [], 0
if checkpoint.exists():
    saved = json.loads(checkpoint.read_text())
    loader.load_state_dict(saved["loader"])
    seen, first_epoch = saved["seen"], saved["loader"]["epoch"]

for epoch in range(first_epoch, 2):
    loader.set_epoch(epoch)
    for step, batch in enumerate(loader, start=1):
        rows = [dict(zip(batch, row)) for row in zip(*(values.tolist() for values in batch.values()))]
        gathered = [None] * world_size
        dist.all_gather_object(gathered, (rows, loader.state_dict()))
        assert all(state == gathered[0][1] for _, state in gathered)
        seen += [row for rows, _ in gathered for row in rows]
        if name == "killed" and step == 3 and rank == 0:
            checkpoint.write_text(json.dumps({"loader": loader.state_dict(), "seen": seen}))
        if name == "killed" and step == 5 and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)

if rank == 0:
    (folder / "seen.json").write_text(json.dumps(seen))
dist.destroy_process_group()
"""


def torchrun(folder, name, processes, size):
    # The processes meet through files, since torch's TCP store would listen on every interface.
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder / name}.meeting"]
    launcher = [sys.executable, "-m", "torch.distributed.run", *meeting, "--local-addr=127.0.0.1"]
    settings = {"GLOO_SOCKET_IFNAME": "lo", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "OMP_NUM_THREADS": "1"}
    job = [f"--nproc-per-node={processes}", str(folder / "job.py"), str(folder), name, str(size)]
    with subprocess.Popen([*launcher, *job], env=os.environ | settings, stderr=subprocess.PIPE, text=True) as process:
        try:
            errors = process.communicate(timeout=3 * HANG)[1]
        finally:
            process.terminate()  # Unlike a kill, this lets the launcher end its workers.
    return process.returncode, errors


def corpus(path, first):
    tokens = [[row] * (1 + row % 9) for row in range(first, first + 60)]
    write(path, {"id": range(60), "input_ids": pa.array(tokens, pa.list_(pa.int32()))}, 16)
    return af.open(path).filter("id % 5 != 0").select("input_ids").shuffle(first)


@linux_only
def test_a_killed_job_resumes_on_more_processes(tmp_path):
    parts = [corpus(tmp_path / "a.parquet", 0).pack(12), corpus(tmp_path / "b.arrow", 100).pack(12, mode="fit")]
    rows = af.mix(parts, [2, 1], rows=48).map(noise=af.random.normal())
    (tmp_path / "rows.pickle").write_bytes(pickle.dumps(rows))
    (tmp_path / "job.py").write_text(JOB)

    code, errors = torchrun(tmp_path, "killed", processes=2, size=3)
    assert code != 0 and "SIGKILL" in errors, errors[-4000:]
    assert json.loads((tmp_path / "checkpoint.json").read_text())["loader"]["position"] == 18

    code, errors = torchrun(tmp_path, "resumed", processes=3, size=4)
    assert code == 0, errors[-4000:]
    assert_lists(json.loads((tmp_path / "seen.json").read_text()), epoch_rows(rows, 0) + epoch_rows(rows, 1))
