"""What a column's metadata says of its values, such as a tensor's shape, lasts through every expression."""

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from arrowfeed import col, when

ROWS = 4
GRID = np.arange(ROWS * 6, dtype=np.float32).reshape(ROWS, 2, 3)
PIXELS = np.arange(ROWS * 18, dtype=np.uint8).reshape(ROWS, 2, 3, 3)
IS_EVEN = col("id") % 2 == 0


def table(a, b):
    return af.from_dict({"id": np.arange(ROWS), "a": a, "b": b})


def computed(rows, start):
    return rows.map(a=start("a"), b=start("b"))


def sounds(rate=8000):
    samples = GRID.reshape(ROWS, 6) / 100
    return computed(table(samples, -samples), lambda name: af.audio.from_array(name, rate=rate))


def normalized(dtype):
    return computed(
        table(PIXELS, 255 - PIXELS), lambda name: af.image.from_array(name).normalize(0.5, 0.25, dtype=dtype)
    )


def classes(names=("cat", "dog")):
    rows = table([names[0], names[1]] * 2, [names[1], names[1], names[0], names[0]])
    return rows.encode_labels("a").encode_labels("b")


def varying():
    arrays = [PIXELS.reshape(-1, 3, 3)[:height] for height in range(1, ROWS + 1)]
    return computed(table(arrays, [255 - array for array in arrays]), af.image.from_array)


# Each has two columns of one kind, `a` and `b`, with different values.
KINDS = {
    "fixed shape": lambda: table(GRID, -GRID),
    "varying shape": varying,
    "images": lambda: computed(table(PIXELS, 255 - PIXELS), lambda name: af.image.from_array(name).invert()),
    "bfloat16": lambda: normalized("bfloat16"),
    "audio": sounds,
    "classes": classes,
}

# Each gives, row by row, the value of the column that its letters name.
EXPRESSIONS = {
    "when": (when(IS_EVEN).then(col("a")).otherwise(col("b")), "abab"),
    "when twice": (when(col("id") == 0).then(col("b")).when(IS_EVEN).then(col("a")).otherwise(col("b")), "bbab"),
    "when true": (when(af.lit(True)).then(col("a")).otherwise(col("b")), "aaaa"),
    "coalesce": (af.coalesce(when(IS_EVEN).then(col("a")), col("b")), "abab"),
    "fill_null": (when(IS_EVEN).then(col("b")).fill_null(col("a")), "baba"),
    "struct": (af.struct(x=col("a"), y=col("b")).struct.field("y"), "bbbb"),
    "nested structs": (af.struct(s=af.struct(x=col("a"))).struct["s"].struct["x"], "aaaa"),
    "choice of structs": (
        when(IS_EVEN).then(af.struct(x=col("a"))).otherwise(af.struct(x=col("b"))).struct["x"],
        "abab",
    ),
}
SQL = {
    "case when id % 2 = 0 then a else b end": "abab",
    "case id when 1 then a else b end": "babb",
    "coalesce(case when id < 2 then a end, b)": "aabb",
    "coalesce(null, b)": "bbbb",
    "nvl2(nullif(id, 1), a, b)": "abaa",
    "named_struct('x', a, 'y', b)['y']": "bbbb",
    "{x: a}['x']": "aaaa",
    "struct(a, b)['c1']": "bbbb",
    "[a, b][id % 2 + 1]": "abab",
    "array_slice([a, b], 2, 2)[1]": "bbbb",
    "array_concat([a], [b])[2]": "bbbb",
    "array_append([a], b)[2]": "bbbb",
}
QUERIES = {
    "select x from (select id, a as x from t where id < 2 union all select id, b from t where id > 1) order by id": (
        "aabb"
    ),
    "select v.b as x from t join t as v on t.id = v.id order by t.id": "bbbb",
    "select coalesce(v.b, t.a) as x from t left join (select * from t where id < 1) v on t.id = v.id order by t.id": (
        "baaa"
    ),
    "with u as (select id, case when id < 3 then b else a end as x from t) select x from u order by id": "bbba",
    "select first_value(a order by id) as x from t group by id order by id": "aaaa",
    "select last_value(b) as x from t group by id order by id": "bbbb",
    "select first_value(a) over (partition by id) as x from t order by id": "aaaa",
    "select lag(b, 0) over (order by id) as x from t order by id": "bbbb",
    "select distinct on (id) b as x from t order by id": "bbbb",
    "select array_agg(a)[1] as x from t group by id order by id": "aaaa",
    "select unnest(xs) as x from (select array_agg(a order by id) as xs from t)": "aaaa",
    "select x from (select id, unnest([b]) as x from t) order by id": "bbbb",
}
VERBS = {
    "list.get": lambda rows: rows.map(x="[b, a]").map(x=col("x").list.get(1)),
    "list.first": lambda rows: rows.map(x="[a, b]").map(x=col("x").list.first()),
    "list.last": lambda rows: rows.map(x="[b, a]").map(x=col("x").list.last()),
    "list.reverse": lambda rows: rows.map(x="[b, a]").map(x=col("x").list.reverse().list.first()),
    "first": lambda rows: rows.group_by("id").agg(x=col("a").first()).sort("id"),
    "implode and explode": lambda rows: rows.group_by().agg(x=col("a").implode()).explode("x"),
    "list and explode": lambda rows: rows.map(x="[a]").explode("x"),
    "struct and unnest": lambda rows: rows.map(s=af.struct(x=col("a"))).unnest("s"),
}


def delivered(rows, name):
    """What a model gets for each row."""
    return [batch[name][0] for batch in rows.select(name).batch(1).loader()]


def assert_chosen(result, rows, choices):
    ours, source = result.schema.field("x"), rows.schema.field("a")
    assert (ours.type, ours.metadata) == (source.type, source.metadata)
    columns = rows.to_arrow().to_pydict()
    assert result.to_arrow()["x"].to_pylist() == [columns[name][row] for row, name in enumerate(choices)]


@pytest.fixture(params=KINDS)
def rows(request):
    return KINDS[request.param]()


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_expressions(rows, name):
    expression, choices = EXPRESSIONS[name]
    assert_chosen(rows.map(x=expression), rows, choices)


@pytest.mark.parametrize("text", SQL)
def test_sql_expressions(rows, text):
    assert_chosen(rows.map(x=text), rows, SQL[text])
    assert_chosen(af.sql(f"select {text} as x from t order by id", t=rows), rows, SQL[text])


@pytest.mark.parametrize("query", QUERIES)
def test_queries(rows, query):
    assert_chosen(af.sql(query, t=rows), rows, QUERIES[query])


@pytest.mark.parametrize("verb", VERBS)
def test_verbs(rows, verb):
    assert_chosen(VERBS[verb](rows), rows, "aaaa")


def test_a_saved_plan(rows, tmp_path):
    expression, choices = EXPRESSIONS["coalesce"]
    rows.map(x=expression).save_plan(tmp_path / "plan.json")
    assert_chosen(af.load_plan(tmp_path / "plan.json"), rows, choices)


def test_one_of_two_chains_is_a_batch_of_images():
    image = af.image.from_array("a")
    either = when(IS_EVEN).then(image.invert()).otherwise(image.horizontal_flip())
    expected = np.where((np.arange(ROWS) % 2 == 0)[:, None, None, None], 255 - PIXELS, PIXELS[:, :, ::-1])
    np.testing.assert_array_equal(
        table(PIXELS, PIXELS).map(x=either).batch(ROWS).loader().batch_at(0)["x"], expected, strict=True
    )


CASTS = {
    "verb": lambda rows: rows.cast(a="float64"),
    "checked": lambda rows: rows.map(a=col("a").cast("float64")),
    "lossy": lambda rows: rows.map(a=col("a").cast("float64", lossy=True)),
    "lenient": lambda rows: rows.map(a=col("a").cast("float64", strict=False)),
}


@pytest.mark.parametrize("cast", CASTS)
@pytest.mark.parametrize("kind", ["fixed shape", "varying shape", "images", "audio"])
def test_a_cast_changes_only_the_type_of_the_values(kind, cast):
    rows = KINDS[kind]()
    result = CASTS[cast](rows)
    assert result.schema.field("a").metadata == rows.schema.field("a").metadata
    for ours, before in zip(delivered(result, "a"), delivered(rows, "a"), strict=True):
        np.testing.assert_array_equal(ours, before.astype(np.float64), strict=True)


@pytest.mark.parametrize("text", ["cast(a as double[6])", "arrow_cast(a, 'FixedSizeList(6, Float64)')"])
def test_a_cast_in_sql_keeps_the_shape(text):
    rows = table(GRID, GRID)
    for result in (rows.map(x=text), af.sql(f"select {text} as x from t", t=rows)):
        np.testing.assert_array_equal(delivered(result, "x"), GRID.astype(np.float64), strict=True)


@pytest.mark.parametrize("cast", CASTS)
def test_the_bits_of_bfloat16_are_not_cast_as_integers(cast):
    with pytest.raises(af.InvalidError):
        CASTS[cast](normalized("bfloat16"))


def beside(one, other):
    return one.select("id", "a").join(other.select("id", "b"), on="id")


MISMATCHES = {
    "shapes": lambda: table(GRID, GRID.reshape(ROWS, 3, 2)),
    "sizes": lambda: table(GRID, GRID[:, :, :2].copy()),
    "rates": lambda: beside(sounds(8000), sounds(16_000)),
    "bfloat16 and float32": lambda: beside(normalized("bfloat16"), normalized("float32")),
    "classes": lambda: beside(classes(), classes(["no", "yes"])),
}
COMBINATIONS = {
    "when": lambda rows: rows.map(x=when(IS_EVEN).then(col("a")).otherwise(col("b"))),
    "fill_null": lambda rows: rows.map(x=col("a").fill_null(col("b"))),
    "list": lambda rows: rows.map(x="[a, b]"),
    "case": lambda rows: af.sql("select case when id < 2 then a else b end as x from t", t=rows),
    "union": lambda rows: af.sql("select a from t union all select b from t", t=rows),
    "array_concat": lambda rows: rows.map(x="array_concat([a], [b])"),
}


@pytest.mark.parametrize("combination", COMBINATIONS)
@pytest.mark.parametrize("mismatch", MISMATCHES)
def test_values_that_mean_different_things_are_not_combined(mismatch, combination):
    rows = MISMATCHES[mismatch]()
    with pytest.raises(af.InvalidError, match=r"differ|here but|other names"):
        COMBINATIONS[combination](rows).to_arrow()


def test_a_class_beside_a_plain_number_stays_a_number():
    result = classes().map(x=when(IS_EVEN).then(col("a")).otherwise(-100))
    assert result.to_arrow()["x"] == pa.chunked_array([[0, -100, 0, -100]])
