"""Generated queries and chains of verbs against DuckDB, from memory on one thread and from Parquet on several.

ARROWFEED_TEST_QUERY_SEEDS=200 makes a longer run. Each seed has its own tables and queries.
"""

import math
import os
from decimal import Decimal

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sql_support import ROW_GROUP_ROWS, Generator, connect, make_tables, query, spelled

SEEDS = int(os.environ.get("ARROWFEED_TEST_QUERY_SEEDS", 1))

# The methods of `Generator`, and how many cases each gives for a seed.
FAMILIES = {
    "in_lists": 35,
    "is_in": 20,
    "three_valued_logic": 25,
    "float_conditions": 35,
    "pruned_scans": 25,
    "subqueries": 12,
    "moving_aggregates": 30,
    "window_ties": 20,
    "correlated_ties": 8,
    "grouping_sets": 10,
    "float_keys": 30,
    "joins": 10,
    "set_operations": 6,
    "list_functions": 12,
    "integer_arithmetic": 20,
    "patterns": 25,
    "dataframe_verbs": 20,
}

# Faults that a short run of the generator is likely to miss.
RARE = [
    *(
        f"select id from t where {condition} order by id"
        for condition in [
            "ok in (true)",
            "ok not in (true)",
            "i in (null)",
            "s not in ('a', null)",
            "nullif(i, -0.0) is null",
            "case f when g then true end",
            spelled(r"regexp_like(s, '\\')", r"regexp_matches(s, '\\')"),
            spelled(r"s ~* 'aa|^\\'", r"regexp_matches(s, 'aa|^\\', 'i')"),
        ]
    ),
    "select array_agg(id) over (order by id desc) from (select * from t order by id limit 99) order by id",
    "select string_agg(s, ',') over (order by id desc) from (select * from t order by id limit 99) order by id",
    "select stddev(i) over (order by id rows between current row and 2 following) from t order by id",
    "select sum(distinct i) over (order by id rows 2 preceding) from t order by id",
    spelled("select var_pop(cast('NaN' as double)) from t where id = 0", "select 'NaN'::double"),
    "select u.id, x.id other from u, lateral (select id from t where t.j = u.j) x order by 1, 2",
]


def are_equal(ours, theirs):
    """SQL's equality, in which all NaNs are one value and so are both zeros. An integer equals only an integer."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return are_equal(list(ours.values()), list(theirs.values()))
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(are_equal, ours, theirs))
    if isinstance(ours, float | Decimal) and isinstance(theirs, float | Decimal):
        return math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-12) or (math.isnan(ours) and math.isnan(theirs))
    return type(ours) is type(theirs) and ours == theirs


def difference(case, datasets, expected):
    """How the result of `case` differs from the rows that are expected, or None."""
    try:
        rows = [tuple(row.values()) for row in case.run(**datasets).to_arrow().to_pylist()]
    except af.Error as error:
        return f"{type(error).__name__}: {error}"
    for number, (ours, theirs) in enumerate(zip(rows, expected, strict=False)):
        if not are_equal(ours, theirs):
            return f"row {number} is {ours}, not {theirs}"
    return None if len(rows) == len(expected) else f"{len(rows)} rows, not {len(expected)}"


@pytest.fixture(scope="module", params=range(SEEDS))
def database(request, tmp_path_factory):
    """The seed, DuckDB, and the same tables as datasets for each number of threads."""
    tables, folder = make_tables(request.param), tmp_path_factory.mktemp("tables")
    for name, table in tables.items():
        pq.write_table(table, folder / f"{name}.parquet", row_group_size=ROW_GROUP_ROWS)
    in_memory = {name: af.from_arrow(table) for name, table in tables.items()}
    in_files = {name: af.open(folder / f"{name}.parquet") for name in tables}
    with connect(tables) as connection:
        yield request.param, connection, {"1": in_memory, "3": in_files}


def assert_equal_duckdb(cases, database, monkeypatch):
    _, connection, datasets = database
    failures = []
    for case in cases:
        expected = connection.execute(case.reference).fetchall()
        for threads, tables in datasets.items():
            monkeypatch.setenv("ARROWFEED_THREADS", threads)
            if found := difference(case, tables, expected):
                failures.append(f"{case.text}\n    with {threads} threads: {found}")
                break
    assert not failures, f"{len(failures)} differ. The shortest:\n" + "\n".join(sorted(failures, key=len)[:8])


@pytest.mark.parametrize("family", FAMILIES)
def test_generated_queries_equal_duckdb(family, database, monkeypatch):
    generate = getattr(Generator(f"{family} {database[0]}"), family)
    assert_equal_duckdb([generate() for _ in range(FAMILIES[family])], database, monkeypatch)


@pytest.mark.parametrize("sql", RARE, ids=lambda sql: query(sql).text)
def test_rare_queries_equal_duckdb(sql, database, monkeypatch):
    assert_equal_duckdb([query(sql)], database, monkeypatch)


@pytest.mark.parametrize(
    "sql",
    [
        "select sum(x), avg(x), sum(narrow), sum(distinct x) from t",
        "select stddev(x), var_pop(x), corr(x, narrow), covar_samp(x, narrow), regr_slope(x, narrow) from t",
        "select k, sum(x), avg(x), stddev(x) from t group by k",
        "select k, sum(x) from t group by rollup (k)",
        "select sum(x) over (partition by k) a, avg(x) over (order by k) b from t limit 20",
        "select sum(x) over (order by k range 1 preceding) from t limit 20",
        "select sum(a.x * b.x) from t a join (select * from t limit 9) b using (k)",
        "select (select sum(x) from t where t.k = u.k) from (select * from t limit 9) u",
    ],
)
def test_float_aggregates_have_the_same_bits_at_any_thread_count(sql, monkeypatch):
    rows, random = 3000, np.random.default_rng(0)
    values = random.normal(size=rows) * 10.0 ** random.integers(-3, 9, rows)
    table = pa.table({"k": random.integers(0, 5, rows), "x": values, "narrow": np.float32(values[::-1])})
    results = []
    for threads in "127":
        monkeypatch.setenv("ARROWFEED_THREADS", threads)
        results.append(af.sql(sql, t=af.from_arrow(table)).to_arrow().to_pylist())
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(
    "chain",
    [
        lambda t: t.sort("x"),
        lambda t: t.distinct("x"),
        lambda t: t.join(t.select("x").distinct(), "x"),
        lambda t: t.filter("x in (0.0, 1.0) or x > 5"),
        lambda t: af.sql("select id, x from t where x <= x order by x desc", t=t),
        lambda t: af.sql("select id, first_value(x) over (partition by x, id) as x from t", t=t),
    ],
)
def test_comparing_floats_leaves_their_signs_alone(chain):
    values = [-0.0, math.copysign(math.nan, -1), 0.0, math.nan, 1.0]
    result = chain(af.from_arrow(pa.table({"id": range(5), "x": values}))).to_arrow()
    assert len(result) >= 3
    assert list(np.signbit(result["x"])) == [np.signbit(values[row]) for row in result["id"].to_pylist()]


def test_floats_in_so_many_groups_that_the_threads_do_not_sum_them_first():
    rng, rows = np.random.default_rng(0), 400_000
    keys, values, is_null = rng.integers(0, rows, rows), rng.integers(-99, 99, rows) / 8, rng.random(rows) < 0.2
    table = pa.table({"key": keys, "x": pa.array(values, mask=is_null)})
    sql = "select key, sum(x) as every, sum(x) filter (where x > 0) as positive from t group by key"
    result = af.sql(sql, t=af.from_arrow(table)).to_arrow()
    for name, counts in {"every": ~is_null, "positive": ~is_null & (values > 0)}.items():
        sums = np.where(np.bincount(keys, counts) > 0, np.bincount(keys, values * counts), np.nan)
        np.testing.assert_array_equal(result[name].to_numpy(), sums[result["key"].to_numpy()])
