"""Queries that DataFusion alone answers wrongly give DuckDB's answer, or are refused."""

import arrowfeed as af
import duckdb
import pyarrow as pa
import pytest

TABLES = {"t": pa.table({"i": [3, 1, 2], "a": ["x", "y", "z"]}), "u": pa.table({"i": [2, 7], "b": [20, 70]})}


def query(sql):
    return af.sql(sql, **{name: af.from_arrow(table) for name, table in TABLES.items()})


@pytest.mark.parametrize(
    "sql",
    [
        "select * from t full join u using (i) order by i",
        "select i, a, b from (select * from u left join t using (i)) order by i",
        "select i, a, b from (select * from u natural left join t) order by i",
        "select u.i, b from u left join t using (i) where t.i is null",
        "select i, u.b from t right join u using (i) order by i",
        "select * from (select * from t natural full join u) where i > 2 order by i",
        "select * from (select * from t order by i) limit 1",
        "with s as (select * from t order by i desc) select array_agg(a) from s",
        "select i, sum(i) over (order by i), sum(i) over () from t order by i",
        "select a, sum(distinct i), sum(i) filter (where i > 1) from t group by rollup (a) order by a nulls last",
    ],
)
def test_equals_duckdb(sql):
    connection = duckdb.connect()
    for name, table in TABLES.items():
        connection.register(name, table)
    assert [tuple(row.values()) for row in query(sql)] == connection.sql(sql).fetchall()


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("select i from t except all select i from u", "EXCEPT ALL"),
        ("select i from t intersect all select i from u", "INTERSECT ALL"),
        ("select * from t tablesample (1 rows)", "sample()"),
        ("select * from t sample 1 rows", "sample()"),
        ("select i from t prewhere i = 1", "use WHERE"),
        ("select * from t partition (p0)", "use WHERE"),
        ("select i, count(*) from t group by i with rollup", "GROUP BY ROLLUP"),
        ("select * from u left join t using (i) where t.i is null", "join with ON"),
        ("select t.i from t full join u using (i)", "join with ON"),
    ],
)
def test_is_refused(sql, words):
    with pytest.raises(af.InvalidError, match=words):
        query(sql)


@pytest.mark.parametrize("total", ["sum(k)", "sum(k) over ()", "sum(distinct k)"])
def test_a_sum_that_overflows_is_an_error(total):
    with pytest.raises(af.Error, match="overflows"):
        af.sql(f"select {total} from t", t=af.from_dict({"k": [2**62, 2**62 + 1]})).to_arrow()


@pytest.mark.parametrize("keys", [["1", "01"], [1.0, 2.0]])
def test_join_keys_of_two_kinds_are_refused(keys):
    with pytest.raises(af.InvalidError, match="cast one of the keys"):
        af.from_dict({"k": keys}).join(af.from_dict({"k": [1]}), "k")
    with pytest.raises(af.InvalidError, match="cast one of the keys"):
        af.from_dict({"k": [{"a": keys}]}).join(af.from_dict({"k": [{"a": [1]}]}), "k")


def test_labels_with_other_names_do_not_meet():
    one, other = (af.from_dict({"pet": pets}).encode_labels("pet") for pets in (["cat", "dog"], ["dog", "emu"]))
    with pytest.raises(af.InvalidError, match="same names"):
        one.join(other, "pet")
    with pytest.raises(af.InvalidError, match="same names"):
        af.sql("select * from one union all select * from other", one=one, other=other)


def test_a_shared_key_in_where_names_the_remedy():
    with pytest.raises(af.ColumnError, match="put its table before it"):
        query("select * from t join u using (i) where i > 1")


@pytest.mark.parametrize(
    "condition",
    [
        *("f = 0.1", "f > 0.1", "0.1 < f", "f in (0.1, 0.3)", "f not in (0.1)", "f between 0.1 and 0.3"),
        *("(f is distinct from 0.1)", "(nullif(f, 0.1) is null)", "case f when 0.1 then true else false end"),
        "d between 0.1 and f",
    ],
)
def test_a_literal_is_compared_in_the_precision_of_a_float32_everywhere(condition):
    table = pa.table({"f": pa.array([0.1, 0.2, 0.3], pa.float32()), "d": [0.1, 0.2, 0.3]})
    [(count,)] = duckdb.from_arrow(table).filter(condition).count("*").fetchall()
    rows = af.from_arrow(table)
    assert len(rows.filter(condition)) == count > 0
    assert rows.group_by().agg(n=f"sum(cast({condition} as int))")[0] == {"n": count}
    assert len(af.sql(f"select f from t where {condition}", t=rows)) == count
    for groups in ("1", f"rollup ({condition})"):
        sql = f"select {condition} as kept, count(*) filter (where {condition}) n from t group by {groups}"
        assert sum(row["n"] for row in af.sql(sql, t=rows) if row["kept"]) == count
