"""A loader in a real Ray Train worker finds its rank, and resumes from a checkpoint."""

import json
import os
import sys
import tempfile
from pathlib import Path

import arrowfeed as af
import pytest
from support import run

ROWS, SIZE, STOP = 48, 4, 2


def rows():
    return af.from_dict({"id": range(ROWS)}).shuffle(3)


def train(config):
    """Notes what each rank saw in each attempt. Without torch, which is slow to start twice, the first one fails."""
    import ray.train

    rank, checkpoint = ray.train.get_context().get_world_rank(), ray.train.get_checkpoint()
    distributed = sys.modules.get("torch.distributed")
    has_group = distributed is not None and distributed.is_initialized()
    assert has_group == ("RANK" in os.environ) == config["is_torch"]
    batches = config["rows"].batch(SIZE)
    loader = batches.loader()
    assert (loader.rank, loader.world_size) == (rank, 2)

    assert batches.loader(rank=2, world_size=3).world_size == 3
    with pytest.raises(af.InvalidError, match="after shard"):
        config["rows"].shard(index=rank, count=2).batch(SIZE).loader()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANK", "4")
        patch.setenv("WORLD_SIZE", "5")
        assert batches.loader().world_size == 2

    if checkpoint:
        with checkpoint.as_directory() as folder:
            loader.load_state_dict(json.loads(Path(folder, "loader.json").read_text()))
    seen = []
    for batch in loader:
        seen.append(batch["id"].tolist())
        Path(config["folder"], f"{'resumed' if checkpoint else 'first'}-{rank}.json").write_text(json.dumps(seen))
        if not (checkpoint or config["is_torch"]) and len(seen) == STOP:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "loader.json").write_text(json.dumps(loader.state_dict()))
                ray.train.report({}, ray.train.Checkpoint.from_directory(folder) if rank == 0 else None)
            # It waits until the checkpoint is on record.
            ray.train.get_all_reported_checkpoints()
            raise RuntimeError("the planned failure")


def torch_trainer(folder):
    """Ray's own, except that the workers meet through a file: torch's TCP store would listen on every interface."""
    from ray.train.torch import TorchConfig, TorchTrainer

    class Backend(TorchConfig().backend_cls):
        def on_start(self, worker_group, backend_config):
            meeting = Path(tempfile.mkdtemp(dir=folder), "group").as_uri()

            def meet_through_file():
                import torch.distributed as dist

                begin = dist.init_process_group
                dist.init_process_group = lambda **options: begin(**options | {"init_method": meeting})

            worker_group.execute(meet_through_file)
            super().on_start(worker_group, backend_config)

    class Config(TorchConfig):
        backend_cls = Backend

    return lambda *arguments, **options: TorchTrainer(*arguments, torch_config=Config("gloo"), **options)


@pytest.mark.parametrize("is_torch", [False, True], ids=["no-process-group", "torch"])
def test_workers_share_the_rows_and_resume(ray_cluster, tmp_path, monkeypatch, is_torch):
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    monkeypatch.setenv("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.2")
    (torch_trainer(tmp_path) if is_torch else DataParallelTrainer)(
        train,
        train_loop_config={"rows": rows(), "folder": tmp_path, "is_torch": is_torch},
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=str(tmp_path / "runs"), failure_config=FailureConfig(max_failures=1)),
    ).fit()

    def steps(attempt):
        ranks = [json.loads((tmp_path / f"{attempt}-{rank}.json").read_text()) for rank in range(2)]
        return [one + other for one, other in zip(*ranks, strict=True)]

    first, resumed = steps("first"), [] if is_torch else steps("resumed")
    assert is_torch or len(first) == STOP
    assert [row for step in first + resumed for row in step] == rows()["id"].to_pylist()
    assert rows().batch(SIZE).loader().world_size == 1


@pytest.mark.parametrize("is_v2", ["0", "1"])
def test_outside_a_worker_nothing_changes(is_v2):
    script = """
import sys, warnings
import arrowfeed as af
batches = af.from_dict({"id": range(4)}).batch(2)
assert len(list(batches.loader())) == 2 and "ray" not in sys.modules
import ray.train
warnings.simplefilter("error")
assert len(list(batches.loader())) == 2 and not ray.is_initialized()
"""
    run(script, RAY_TRAIN_V2_ENABLED=is_v2)
