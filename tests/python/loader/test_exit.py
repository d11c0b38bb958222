"""arrowfeed works until the program's last `atexit` handler has run, and its threads then stop."""

import json

import pyarrow.parquet as pq
from support import run


def test_handlers_of_any_age_can_read_and_write(tmp_path):
    script = """
        import atexit, sys

        def save(name):
            rows.map(lambda row: {"twice": 2 * row["n"]}).write_parquet(f"{sys.argv[1]}/{name}.parquet")
            print([batch["n"].tolist() for batch in rows.batch(2).loader()])

        atexit.register(save, "early")
        import arrowfeed as af
        atexit.register(save, "late")
        rows = af.from_dict({"n": [1, 2, 3]})
    """
    done = run(script, tmp_path)
    assert [json.loads(line) for line in done.stdout.splitlines()] == [[[1, 2], [3]]] * 2, done.stderr
    for name in ("early", "late"):
        assert pq.read_table(tmp_path / f"{name}.parquet")["twice"].to_pylist() == [2, 4, 6]


def test_the_last_action_follows_all_handlers_and_only_at_exit():
    script = """
        import atexit, sys
        from arrowfeed._exit import after_all_handlers

        after_all_handlers(lambda: print("dropped"))
        atexit._clear()  # As multiprocessing does after a fork.
        atexit.register(print, "early")
        after_all_handlers(lambda: print("last", sys.is_finalizing()))
        atexit.register(print, "late")
    """
    assert run(script).stdout.splitlines() == ["late", "early", "last False"]
