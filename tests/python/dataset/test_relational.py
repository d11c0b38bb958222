"""The dataframe verbs, against Polars."""

import pickle

import arrowfeed as af
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

random = np.random.default_rng(1)
DOCS = pa.table(
    {
        "id": np.arange(2000),
        "Lang.code": pa.array(random.choice(["en", "de", "zh"], 2000), mask=random.random(2000) < 0.1),
        "n": pa.array(random.integers(0, 9, 2000), mask=random.random(2000) < 0.1),
        "tags": [None if size == 3 else [7, 2][:size] for size in random.integers(0, 4, 2000)],
        "meta": [None if row % 5 == 0 else {"a": row, "b": str(row)} for row in range(2000)],
    }
)
NAMES = pa.table({"code": ["zh", "en", "fr", "en", None], "n": [1, 2, 3, 4, 5]})
LANG = "Lang.code"


def joined(how):
    def theirs(frame):
        order = "left" if how in ("semi", "anti") else "left_right"
        keys = {"left_on": LANG, "right_on": "code", "coalesce": True, "maintain_order": order}
        return frame.join(pl.from_arrow(NAMES), how=how, **keys)

    return lambda ds: ds.join(af.from_arrow(NAMES), LANG, right_on="code", how=how), theirs


CHAINS = {
    "sort": (lambda ds: ds.sort("n"), lambda df: df.sort("n", nulls_last=True, maintain_order=True)),
    "sort by two": (
        lambda ds: ds.sort(LANG, af.col("n") * 2, descending=[True, False]),
        lambda df: df.sort(LANG, "n", descending=[True, False], nulls_last=True, maintain_order=True),
    ),
    "distinct": (
        lambda ds: ds.select(LANG, "n").distinct(),
        lambda df: df.select(LANG, "n").unique(maintain_order=True),
    ),
    "distinct on": (lambda ds: ds.distinct("n"), lambda df: df.unique("n", keep="first", maintain_order=True)),
    "group": (
        lambda ds: ds.group_by(LANG).agg(rows="count(*)", spread="max(n) - min(id)", ids="array_agg(id)"),
        lambda df: df.group_by(LANG, maintain_order=True).agg(
            rows=pl.len(), spread=pl.col("n").max() - pl.col("id").min(), ids="id"
        ),
    ),
    "group with expressions": (
        lambda ds: ds.group_by([LANG]).agg(
            af.len(), [af.col("n").sum(), af.col("n").max().alias("top")], last=af.col("id").last(), low="min(id)"
        ),
        lambda df: df.group_by([LANG], maintain_order=True).agg(
            pl.len(),
            pl.col("n").sum(),
            pl.col("n").max().alias("top"),
            last=pl.col("id").last(),
            low=pl.col("id").min(),
        ),
    ),
    "computed keys": (
        lambda ds: ds.group_by(af.col("n") // 4, LANG, size=af.col("tags").list.len()).agg(t=af.col("n").sum()),
        lambda df: df.group_by(pl.col("n") // 4, LANG, size=pl.col("tags").list.len(), maintain_order=True).agg(
            t=pl.col("n").sum()
        ),
    ),
    "aggregates that differ by a cast": (
        lambda ds: ds.group_by("n").agg(a=af.col("id").max(), b=af.col("id").cast(str).max()),
        lambda df: df.group_by("n", maintain_order=True).agg(a=pl.col("id").max(), b=pl.col("id").cast(str).max()),
    ),
    "group sizes": (lambda ds: ds.group_by("n").len(), lambda df: df.group_by("n", maintain_order=True).len()),
    "one group": (lambda ds: ds.group_by().agg(n="sum(n)"), lambda df: df.select(pl.col("n").sum())),
    "explode": (lambda ds: ds.explode("tags"), lambda df: df.filter(pl.col("tags").list.len() > 0).explode("tags")),
    "unnest": (lambda ds: ds.unnest("meta"), lambda df: df.unnest("meta")),
    "chain": (
        lambda ds: ds.filter("n > 2").explode("tags").group_by("tags", "n").agg(c="count(*)").sort("c").limit(5),
        lambda df: (
            df.filter(pl.col("n") > 2, pl.col("tags").list.len() > 0)
            .explode("tags")
            .group_by("tags", "n", maintain_order=True)
            .agg(c=pl.len())
            .sort("c", maintain_order=True)
            .head(5)
        ),
    ),
} | {f"{how} join": joined(how) for how in ("inner", "left", "full", "semi", "anti")}


@pytest.mark.parametrize("name", CHAINS)
def test_equals_polars_at_any_thread_count(name, monkeypatch):
    ours, theirs = CHAINS[name]
    expected = theirs(pl.from_arrow(DOCS))
    for threads in "127":
        monkeypatch.setenv("ARROWFEED_THREADS", threads)
        result = pickle.loads(pickle.dumps(ours(af.from_arrow(DOCS))))
        assert result.schema.names == expected.columns
        assert list(result) == expected.to_dicts()


def test_a_right_join_keeps_the_key_of_an_unmatched_row():
    left = af.from_dict({"code": ["en", "de"], "id": [0, 1]})
    result = left.join(af.from_arrow(NAMES), "code", how="right")
    assert [tuple(row.values()) for row in result] == [
        ("en", 0, 2),
        ("en", 0, 4),
        ("zh", None, 1),
        ("fr", None, 3),
        (None, None, 5),
    ]


@pytest.mark.parametrize(
    ("verb", "message"),
    [
        (lambda ds: ds.sort("nope"), "nope"),
        (lambda ds: ds.distinct("nope"), "nope"),
        (lambda ds: ds.group_by("nope").agg(n="count(*)"), "nope"),
        (lambda ds: ds.group_by("n").agg(x="id + 1"), "not an aggregate"),
        (lambda ds: ds.group_by("n").agg(af.col("nope").sum()), "nope"),
        (lambda ds: ds.group_by("n").agg(af.col("nope").len()), "nope"),
        (lambda ds: ds.group_by("n").agg(af.col(LANG).mean()), "(?i)utf8"),
        (lambda ds: ds.group_by("n").agg(af.col("id").min(), af.col("id").max()), "alias"),
        (lambda ds: ds.group_by("n").agg(af.col("n").sum()), "alias"),
        (lambda ds: ds.group_by("n").agg("count(*)"), "needs a name"),
        (lambda ds: ds.group_by("n").agg(x=1), "SQL string"),
        (lambda ds: ds.group_by("n").agg(af.col("id") - af.col("id").min()), "outside of an aggregate"),
        (lambda ds: ds.group_by(1), "column name"),
        (lambda ds: ds.explode("n"), "needs lists"),
        (lambda ds: ds.unnest("n"), "needs a struct"),
        (lambda ds: ds.join(ds, "id", how="outer"), "full"),
        (lambda ds: ds.batch(2).sort("id"), "before batch"),
    ],
)
def test_a_wrong_verb_fails_at_the_call(verb, message):
    with pytest.raises(af.Error, match=message):
        verb(af.from_arrow(DOCS))
