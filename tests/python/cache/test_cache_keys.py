"""What a function computed serves its own run, and another run only under a key."""

import gc
import json
import pickle
import uuid

import arrowfeed as af
import pytest
from support import HANG, entries, ids, run, started, write

# Each keeps a result of `step()`, which reads a file that no fingerprint sees.
PIPELINES = """
import pathlib, sys, time
import arrowfeed as af

def step():
    return int(pathlib.Path(sys.argv[2]).read_text())

def slow_step():
    time.sleep(0.02)  # A small selection is stored only if it was slow to compute.
    return step()

def pipelines(own, later):
    rows = af.open(sys.argv[1])
    mapped = rows.map(lambda row: {"id": row["id"] * step()}, key=own)
    kept = rows.filter(lambda row: row["id"] % slow_step() == 0, key=own)
    return {
        "map": mapped.cache(key=later),
        "filter": kept.cache(key=later) if later else kept,
        "flat_map": rows.flat_map(lambda row: [row] * step(), key=own).cache(key=later),
        "query": mapped.sort("id").cache(key=later),
    }
"""


def expected(step):
    return {
        "map": [id * step for id in range(12)],
        "filter": list(range(0, 12, step)),
        "flat_map": [id for id in range(12) for _ in range(step)],
        "query": [id * step for id in range(12)],
    }


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "a.arrow", {"id": range(12)})


def test_another_run_uses_results_only_under_the_same_key(source, tmp_path):
    script = """
import json

def read(rows):
    return rows.shuffle(0).to_arrow().sort_by("id")["id"].to_pylist()

keys = [(None, None), ("same", None), (None, "same"), (str(step()), None), (None, str(step()))]
print(json.dumps([{name: read(rows) for name, rows in pipelines(*pair).items()} for pair in keys]))
"""
    for step in (2, 3):
        (tmp_path / "step").write_text(str(step))
        found = json.loads(run(PIPELINES + script, source, tmp_path / "step").stdout)
        assert found == [expected(step), expected(2), expected(2), expected(step), expected(step)]


def test_a_pickle_gives_another_run_no_results_even_while_its_maker_lives(source, tmp_path):
    maker = """
import pickle
made = pipelines(None, None)
print([len(rows) for rows in made.values()], file=sys.stderr)
pathlib.Path(sys.argv[3]).write_bytes(pickle.dumps(made))
print(flush=True)
time.sleep(600)
"""
    loader = """
        import json, pickle, sys
        loaded = pickle.load(open(sys.argv[3], "rb"))
        print(json.dumps({name: rows["id"].to_pylist() for name, rows in loaded.items()}))
    """
    arguments = (source, tmp_path / "step", tmp_path / "pickle")
    (tmp_path / "step").write_text("2")
    with started(PIPELINES + maker, *arguments) as process:
        assert process.stdout.readline(), process.communicate(timeout=HANG)
        (tmp_path / "step").write_text("3")
        assert json.loads(run(loader, *arguments).stdout) == expected(3)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_share_their_parents_results(method, source, tmp_path):
    script = """
import json, multiprocessing

def show(made):
    print(json.dumps({name: rows.gather(range(len(rows)))["id"].to_pylist() for name, rows in made.items()}))

if __name__ == "__main__":
    made = pipelines(None, None)
    print([len(rows) for rows in made.values()], file=sys.stderr)
    pathlib.Path(sys.argv[2]).write_text("3")
    for _ in range(2):  # The first worker's exit must not remove the results.
        worker = multiprocessing.get_context(sys.argv[3]).Process(target=show, args=(made,))
        worker.start()
        worker.join()
"""
    (tmp_path / "step").write_text("2")
    (tmp_path / "main.py").write_text(PIPELINES + script)
    start = "import runpy, sys; runpy.run_path(sys.argv[4], run_name='__main__')"
    printed = run(start, source, tmp_path / "step", method, tmp_path / "main.py").stdout
    assert list(map(json.loads, printed.splitlines())) == [expected(2)] * 2


def test_the_branches_of_an_unpickled_dataset_share_one_result(source, tmp_path):
    labelled = af.open(source).map(lambda row: {"label": uuid.uuid4().hex}).cache()
    (tmp_path / "pickle").write_bytes(pickle.dumps([labelled.limit(1), labelled.limit(2)]))
    script = """
        import pickle, sys
        one, two = pickle.load(open(sys.argv[1], "rb"))
        assert one[0] == two[0]
    """
    run(script, tmp_path / "pickle")


def test_a_verb_that_is_called_again_computes_again(source):
    settings = {}

    def scaled(row):
        return {"id": row["id"] * settings["scale"]}

    kept = []
    for scale in (2, 3):
        settings["scale"] = scale
        kept.append(af.open(source).map(scaled).cache())
        assert ids(kept[-1]) == expected(scale)["map"]


@pytest.mark.parametrize("verb", ["map", "flat_map"])
def test_two_functions_may_have_the_same_key(verb, source):
    def double(batch):
        return {"id": batch["id"].to_numpy() * 2}

    def triple(batch):
        return {"id": batch["id"].to_numpy() * 3}

    apply = getattr(af.open(source), verb)
    for step, function in ((2, double), (3, triple)):
        assert ids(apply(function, batched=True, key="v1").cache()) == expected(step)["map"]
        assert ids(apply(function, batched=True).cache(key="v1")) == expected(step)["map"]


@pytest.mark.parametrize(
    "make",
    [lambda source: af.open(source).map(lambda row: row), lambda source: af.from_iter({"id": id} for id in range(12))],
    ids=["function", "from_iter"],
)
def test_results_that_no_run_can_find_are_removed(make, source, cache):
    cached = make(source).cache()
    assert ids(cached) == list(range(12))
    assert entries(cache) == []
    del cached
    gc.collect()
    assert [path for path in cache.glob("entries/*") if path.is_dir()] == []


def test_a_state_loads_in_another_run_without_a_key(source, tmp_path):
    script = """
import json

for name, rows in pipelines(None, None).items():
    loader, saved = rows.shuffle(1).batch(2).loader(), pathlib.Path(f"{sys.argv[2]}.{name}")
    if saved.exists():
        state, rest = json.loads(saved.read_text())
        loader.load_state_dict(state)
        assert [batch["id"].tolist() for batch in loader] == rest
        print(name)
    else:
        next(batches := iter(loader))
        saved.write_text(json.dumps([loader.state_dict(), [batch["id"].tolist() for batch in batches]]))
"""
    (tmp_path / "step").write_text("2")
    printed = [run(PIPELINES + script, source, tmp_path / "step").stdout.split() for _ in range(2)]
    assert printed == [[], list(expected(2))]


def test_wrong_arguments(source):
    rows = af.open(source)
    for verb in (rows.map, rows.filter, rows.flat_map):
        with pytest.raises(af.ArgumentTypeError, match="key"):
            verb(lambda row: row, key=1)
        with pytest.raises(af.InvalidError, match="threads"):
            verb(lambda row: row, threads=0)
    with pytest.raises(af.InvalidError, match="only for a function"):
        rows.filter("id > 1", key="v1")
