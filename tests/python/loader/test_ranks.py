"""How the rows of an epoch are shared among ranks, and where ranks come from."""

import pickle

import arrowfeed as af
import pytest
from rank_support import column, epoch_rows, loaders, rows_of, steps
from support import epoch_ids, ids, numbers, run, write


def by_step(ranks):
    return [[column(batch) for batch in step] for step in steps(ranks)]


def test_each_rank_gets_its_part_of_each_step():
    assert by_step(loaders(numbers(12).batch(2), 3)) == [[[0, 1], [2, 3], [4, 5]], [[6, 7], [8, 9], [10, 11]]]


def test_five_rows_on_four_ranks():
    assert by_step(loaders(numbers(5).batch(2), 4, remainder="drop")) == [[[0], [1], [2], [3]]]
    assert by_step(loaders(numbers(5).batch(2), 4, remainder="uneven")) == [[[0, 1], [2], [3], [4]]]
    [step] = steps(loaders(numbers(5).batch(2), 4, remainder="pad"))
    assert [column(batch, "is_padding") for batch in step] == [[False, False]] + [[False, True]] * 3
    assert column(row for row in rows_of([step]) if not row["is_padding"]) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("remainder", ["drop", "pad", "uneven"])
@pytest.mark.parametrize(("count", "size", "world_size"), [(0, 2, 2), (1, 2, 4), (5, 1, 4), (23, 3, 3), (24, 4, 2)])
def test_no_rank_is_left_waiting_and_no_row_comes_twice(count, size, world_size, remainder):
    rows = numbers(count).shuffle(1)
    if remainder == "drop" and 0 < count < world_size:
        with pytest.raises(af.InvalidError, match="no step"):
            loaders(rows.batch(size), world_size, remainder=remainder)
        return
    ranks = loaders(rows.batch(size), world_size, remainder=remainder)
    seen = list(steps(ranks))
    assert [len(loader) for loader in ranks] == [sum(rank < len(step) for step in seen) for rank in range(world_size)]
    if remainder != "uneven":
        assert all(len(step) == world_size and len(set(map(len, step))) == 1 for step in seen)
    assert all(("is_padding" in row) == (remainder == "pad") for row in rows_of(seen))
    kept = count - count % world_size if remainder == "drop" else count
    assert column(row for row in rows_of(seen) if not row.get("is_padding")) == ids(rows)[:kept]


def test_drop_last_drops_the_short_step_of_all_ranks():
    assert by_step(loaders(numbers(7).batch(2, drop_last=True), 2)) == [[[0, 1], [2, 3]]]


def test_more_ranks_than_files_and_a_filter_that_empties_one(tmp_path):
    files = [write(tmp_path / f"{start}.parquet", {"id": range(start, start + 20)}) for start in (0, 20)]
    ranks = loaders(af.open(files).filter("id >= 20").shuffle(0).batch(2), 5, remainder="drop")
    assert [len(loader) for loader in ranks] == [2] * 5
    assert sorted(column(rows_of(steps(ranks)))) == list(range(20, 40))


def test_a_rank_computes_only_its_own_rows():
    seen = []
    rows = numbers(40).map(lambda row: seen.append(row["id"]) or {"y": 0}, schema={"y": "int64"})
    assert sorted(epoch_ids(rows.shuffle(0).batch(5).loader(rank=1, world_size=4))) == sorted(seen)
    assert len(seen) == 10


def test_the_environment_gives_ranks_to_loaders_alone(monkeypatch):
    batched = numbers(8).batch(2)
    pickled = pickle.dumps(batched.loader())
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    loader = batched.loader()
    assert (loader.rank, loader.world_size) == (1, 2)
    assert epoch_ids(loader) == epoch_ids(pickle.loads(pickled)) == [2, 3, 6, 7]
    assert epoch_ids(batched.loader(rank=0, world_size=4)) == [0, 1]
    assert epoch_ids(batched) == ids(batched) == list(range(8))
    assert (len(batched), batched[0]["id"].tolist()) == (4, [0, 1])


def variables_of(text):
    return dict(pair.split("=") for pair in text.split())


# What each launcher sets. A batch script has the variables of its job, and `srun` adds those of a step.
SBATCH = "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_NPROCS=4 SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=2(x2)"
SRUN = f"{SBATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=2(x2)"
MPIRUN = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_SIZE=3"
LAUNCHERS = {
    "a batch script": (SBATCH, 0, 1),
    "srun": (f"{SRUN} SLURM_PROCID=3", 3, 4),
    "srun of fewer tasks than the job": (f"{SRUN} SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", 1, 2),
    "srun --pty": (f"{SRUN} SLURM_PTY_PORT=40000", 0, 1),
    "srun --pty --mpi=pmi2": (f"{SRUN} SLURM_PTY_PORT=40000 PMI_RANK=0 PMI_SIZE=4", 0, 1),
    "mpirun": (MPIRUN, 2, 3),
    "mpirun in srun": (f"{SRUN} {MPIRUN}", 2, 3),
    "mpirun in srun --pty": (f"{SRUN} SLURM_PTY_PORT=40000 {MPIRUN}", 2, 3),
    "MPICH": ("PMI_RANK=1 PMI_SIZE=2", 1, 2),
    "MPICH in srun --pty": (f"{SRUN} SLURM_PTY_PORT=40000 PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", 1, 2),
    "MVAPICH": ("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2", 1, 2),
    "Paddle": ("PADDLE_TRAINER_ID=1 PADDLE_TRAINERS_NUM=3", 1, 3),
    "Paddle in mpirun": (f"{MPIRUN} PADDLE_TRAINER_ID=5 PADDLE_TRAINERS_NUM=6", 5, 6),
    "torchrun in srun": (f"{SRUN} RANK=5 WORLD_SIZE=6 LOCAL_RANK=1", 5, 6),
    "Lightning on the first node": ("NODE_RANK=0 LOCAL_RANK=1 WORLD_SIZE=4", 1, 4),
    "empty variables": ("RANK= WORLD_SIZE=", 0, 1),
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_launchers(launcher, monkeypatch):
    variables, rank, world_size = LAUNCHERS[launcher]
    for name, value in variables_of(variables).items():
        monkeypatch.setenv(name, value)
    batched = numbers(12).batch(1)
    assert epoch_ids(batched.loader()) == list(range(rank, 12, world_size))
    assert epoch_ids(batched.loader(rank=0, world_size=1)) == epoch_ids(batched) == list(range(12))
    monkeypatch.setattr("arrowfeed.loader._ranks.of_group", lambda: (6, 12))
    assert epoch_ids(batched.loader()) == [6]


def test_on_a_later_node_of_lightning_only_the_group_tells_the_rank(monkeypatch):
    for name, value in variables_of("NODE_RANK=1 LOCAL_RANK=1 WORLD_SIZE=4").items():
        monkeypatch.setenv(name, value)
    loader = numbers(8).batch(1).loader()
    for _ in range(2):
        with pytest.raises(af.InvalidError, match="RANK"):
            epoch_ids(loader)
    monkeypatch.setattr("arrowfeed.loader._ranks.of_group", lambda: (3, 4))
    assert epoch_ids(loader) == [3, 7]


def test_the_order_of_the_sources_of_ranks(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    batched = numbers(8).batch(1)
    for world_size, finder in enumerate(["_of_ray_train", "_of_paddle", "_of_jax", "_of_torch"], 3):
        monkeypatch.setattr(f"arrowfeed.loader._ranks.{finder}", lambda world_size=world_size: (0, world_size))
        assert batched.loader().world_size == world_size


@pytest.mark.parametrize(
    "variables",
    [{"RANK": "0"}, {"WORLD_SIZE": "2"}, {"RANK": "2", "WORLD_SIZE": "2"}, {"RANK": "a", "WORLD_SIZE": "2"}],
)
def test_a_wrong_environment_is_an_error(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(af.InvalidError, match="RANK|WORLD_SIZE|rank"):
        numbers(8).batch(2).loader()


@pytest.mark.parametrize(
    "options",
    [
        {"rank": 0},
        {"world_size": 2},
        {"rank": 2, "world_size": 2},
        {"rank": -1, "world_size": 2},
        {"world_size": 0, "rank": 0},
        {"remainder": "keep"},
        {"on_error": "skip"},
        {"seed": -1},
        {"transform": 3},
        {"framework": "mxnet"},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(options):
    with pytest.raises(af.InvalidError, match=next(iter(options))):
        numbers(8).batch(2).loader(**options)


def test_shards_take_turns_in_each_epoch():
    rows = numbers(11).shuffle(2)
    for index in range(3):
        shard = pickle.loads(pickle.dumps(rows.shard(index=index, count=3)))
        assert [epoch_rows(shard, epoch) for epoch in (0, 1)] == [epoch_rows(rows, epoch)[index::3] for epoch in (0, 1)]
    with pytest.raises(af.InvalidError, match="index"):
        rows.shard(index=3, count=3)


def test_a_loader_of_a_shard_must_be_told_its_ranks():
    batched = numbers(8).shard(index=1, count=2).batch(2)
    with pytest.raises(af.InvalidError, match="shard"):
        batched.loader()
    assert epoch_ids(batched.loader(rank=0, world_size=1)) == epoch_ids(batched) == [1, 3, 5, 7]


def test_a_process_group_outranks_the_environment(monkeypatch):
    distributed = pytest.importorskip("torch.distributed")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    batched = numbers(8).batch(2)
    early = batched.loader()
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(distributed, name, lambda value=value: value)
    assert len(early) == 2
    assert epoch_ids(early) == epoch_ids(batched.loader()) == [2, 3, 6, 7]
    monkeypatch.delenv("RANK")
    assert epoch_ids(batched.loader()) == [2, 3, 6, 7]
    assert epoch_ids(batched.loader(rank=0, world_size=1)) == epoch_ids(batched) == list(range(8))
    with pytest.raises(af.InvalidError, match="shard"):
        numbers(8).shard(index=1, count=2).batch(2).loader()


def test_no_framework_is_imported_unasked():
    script = """
        import sys
        import arrowfeed as af

        assert len(list(af.from_dict({"id": [1, 2]}).batch(1).loader())) == 2
        print(sorted({"torch", "jax", "tensorflow", "paddle"} & set(sys.modules)))
    """
    assert run(script).stdout.strip() == "[]"


def test_a_look_at_one_batch_before_the_group_begins_loses_no_row(monkeypatch):
    loader = numbers(8).batch(2).loader()
    next(iter(loader))
    monkeypatch.setattr("arrowfeed.loader._ranks.of_group", lambda: (0, 2))
    assert len(loader) == 2
    loader.set_epoch(0)
    assert epoch_ids(loader) == [0, 1, 4, 5]
