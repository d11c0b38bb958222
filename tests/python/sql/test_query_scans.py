"""Filters that run inside the scan, and groups over Parquet's dictionaries, against DuckDB."""

import arrowfeed as af
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROWS = 30_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    ways = [
        {"use_dictionary": False},
        {"dictionary_pagesize_limit": 64, "data_page_size": 512},
        {"row_group_size": 7000},
        {"row_group_size": 7000, "data_page_version": "2.0"},
        None,
    ]
    for number, options in enumerate(ways):
        names = [f"é{number * each}" if each else "" for each in random.zipf(1.5, ROWS) % 40]
        table = pa.table(
            {
                "lang": pa.array(names, mask=random.random(ROWS) < 0.1),
                "score": pa.array(random.random(ROWS), mask=random.random(ROWS) < 0.1),
                "n": np.arange(ROWS) + number * ROWS,
            }
        )
        pq.write_table(table if options else table.drop_columns("lang"), folder / f"{number}.parquet", **options or {})
    return folder


@pytest.mark.parametrize(
    "sql",
    [
        "select lang, count(*), sum(n) from t where score > 0.5 group by lang order by min(n)",
        "select lang, max(score) from t x where n >= 61000 and n < 95000 and n % 3 = 0 group by lang order by min(n)",
        "select lang, count(*) from t group by lang having lang > 'é2' or lang is null order by lang nulls last",
        "select * from (select lang, count(*) c from (select n, lang from t) group by lang) where lang = 'é6'",
        "select lang, count(distinct n % 7), min(lang) from t where lang <> '' group by lang order by lang",
        "select lang, count(*) from (select cast(n % 2 as varchar) lang, lang l from t) group by lang order by lang",
        "select lang, count(*) from t where score > 2 group by lang",
        "select count(*) from t where score <= 0.25",
        "select n from t where score < 0.001 and lang = 'é2' limit 3",
    ],
)
@pytest.mark.parametrize("condition", [None, "n % 5 <> 1"])
def test_equals_duckdb(folder, sql, condition):
    connection, dataset = duckdb.connect(), af.open(folder)
    files = connection.read_parquet(str(folder / "*.parquet"), union_by_name=True)
    (files.filter(condition) if condition else files).create_view("t")
    result = af.sql(sql, t=dataset.filter(condition) if condition else dataset)
    assert [tuple(row.values()) for row in result] == connection.sql(sql).fetchall()
    assert not any(pa.types.is_dictionary(own) for own in result.schema.types)


@pytest.mark.parametrize("type_", ["float", "double"])
@pytest.mark.parametrize("operator", ["=", "<>", "<", "<=", ">", ">="])
def test_floats_compare_as_in_duckdb(type_, operator):
    values = [0.0, -0.0, np.nan, -np.nan, None, np.inf, -np.inf, 0.5, -2.0]
    table, connection = pa.table({"n": range(9), "x": pa.array(values, type_)}), duckdb.connect()
    connection.execute(f"create table t (n bigint, x {type_})")
    connection.executemany(
        "insert into t values (?, cast(? as double))", [(n, x and str(x)) for n, x in enumerate(values)]
    )
    for rest in ("cast(0 as {0})", "cast(0.5 as {0}) and n > 0 and x <> cast(-2 as {0})"):
        sql = f"select n from t where x {operator} {rest.format(type_)} order by n"
        assert af.sql(sql, t=af.from_arrow(table))["n"].to_pylist() == [n for (n,) in connection.sql(sql).fetchall()]
