"""Queries against DuckDB, and their row order at any number of threads."""

import pickle

import arrowfeed as af
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import assert_lists

ROWS = 3000
random = np.random.default_rng(0)
DOCS = pa.table(
    {
        "id": np.arange(ROWS),
        "lang": pa.array(random.choice(["en", "de", "zh", "it's"], ROWS), mask=random.random(ROWS) < 0.1),
        "score": random.integers(0, 64, ROWS) / 64,
        "tokens": pa.array(random.integers(1, 50, ROWS), mask=random.random(ROWS) < 0.05),
        "tags": [list(range(n, 0, -1)) for n in random.integers(0, 4, ROWS)],
        "text": pa.array(
            random.choice(["", "the cat", "a café, a cat", "中文 the"], ROWS), mask=random.random(ROWS) < 0.1
        ),
        "day": pa.array(random.integers(19_000, 20_000, ROWS, np.int32), pa.date32()),
        "meta": [None if row % 7 == 0 else {"site": f"s{row % 5}", "depth": row % 3} for row in range(ROWS)],
    }
)
LANGS = pa.table({"lang": ["zh", "en", "fr", "en"], "Name": ["Chinese", "English", "French", "British"], "k": range(4)})

# Each query, and the ORDER BY with which DuckDB gives the order that is promised.
QUERIES = [
    ("select * from docs", "id"),
    ("select id from docs where lang = 'it''s' and score > 0.5", "id"),
    ("select id, upper(lang) u, tokens * 2 t from docs where tokens is null or id > 2900", "id"),
    ("select id from docs where id between 1200 and 1210", "id"),
    ("select id, case when score > 0.5 then 'high' else lang end c from docs", "id"),
    ("select count(*) n, count(lang) l, sum(tokens) t, min(score) s from docs", ""),
    ("select count(*) n from docs where id < 0", ""),
    ("select lang, count(*) n, sum(tokens) t from docs group by lang", "min(id)"),
    ("select tokens, lang, max(score) s from docs where score > 0.2 group by 1, 2", "min(id)"),
    ("select tokens, count(distinct lang) n from docs group by tokens having count(*) > 55", "min(id)"),
    ("select lang, median(score) m, count(*) filter (where tokens > 9) n from docs group by lang", "min(id)"),
    ("select id, tokens from docs order by tokens desc nulls last", ", id"),
    ("select id from docs order by lang nulls first, score", ", id"),
    ("select d.id, l.Name from docs d join langs l on d.lang = l.lang", "d.id, l.k"),
    ("select id, Name from docs left join langs using (lang)", "id, k"),
    ("select id, k from docs d full join langs l on d.lang = l.lang", "id nulls last, k"),
    ("select id, k from docs, langs where id < 5", "id, k"),
    ("select Name, count(*) n from docs join langs using (lang) group by Name", "min(id * 10 + k)"),
    ("select a.id, b.id other from docs a join docs b on a.id = b.tokens", "a.id, b.id"),
    ("select id from docs where lang in (select lang from langs)", "id"),
    ("select id from docs d where not exists (select 1 from langs l where l.lang = d.lang)", "id"),
    ("select id from docs where score > (select avg(score) from docs)", "id"),
    ("select id, rank() over (order by score) r, sum(tokens) over (partition by lang) t from docs", "id"),
    ("with long as (select * from docs where tokens > 40) select lang, count(*) n from long group by lang", "min(id)"),
    ("select length(text) n, substr(text, 3, 4) s, replace(text, 'a', 'é') r, text || '!' e from docs", "id"),
    ("select id from docs where text like '%caf_,%' or text ilike 'THE%'", "id"),
    ("select regexp_replace(text, '[aeé]', '', 'g') r, split_part(text, ' ', 2) w, md5(text) h from docs", "id"),
    ("select coalesce(lang, text, '?') c, nullif(tokens, 7) n, try_cast(lang as int) i from docs", "id"),
    ("select id from docs where lang is distinct from 'en' and tokens not in (1, 2, 3)", "id"),
    ("select floor(score * 10) b, count(*) n, avg(score) a from docs group by 1", "min(id)"),
    ("select extract(year from day) y, extract(month from day) m, max(day) d from docs group by 1, 2", "min(id)"),
    ("select id, day from docs where day between date '2023-01-01' and date '2023-01-31'", "id"),
    ("select length(tags) n, tags[1] a, array_has(tags, 2) b from docs", "id"),
    ("select sum(length(tags)) n from docs where length(tags) > 1", ""),
    ("select meta['site'] s, sum(meta['depth']) d from docs group by 1", "min(id)"),
    ("select lang, bool_and(tokens > 1) a, bool_or(text = '') o from docs group by lang", "min(id)"),
    ("select tokens, string_agg(lang, ',' order by id desc) s from docs group by tokens", "min(id)"),
    ("select sum(tokens) over (order by id rows between 2 preceding and current row) s from docs", "id"),
    ("select dense_rank() over (partition by lang order by day desc) r from docs", "id"),
    ("select id from docs qualify row_number() over (partition by text order by score desc, id) <= 2", "id"),
    ("select id from docs d where score = (select max(score) from docs e where e.lang = d.lang)", "id"),
    ("select first_value(tokens) over (order by tokens groups 1 preceding) f from docs", "id"),
    ("select id, k from docs join langs on tokens < k", "id, k"),
    ("select id, k from docs d right join langs l on d.lang = l.lang and id < 20", "id nulls last, k"),
]

# Queries whose result SQL leaves open, each with a DuckDB query that spells out the promise.
OPEN_ENDED = [
    ("select id from docs limit 7 offset 1000", "select id from docs order by id limit 7 offset 1000"),
    ("select id from docs order by score limit 9", "select id from docs order by score, id limit 9"),
    ("select distinct lang, tokens from docs", "select lang, tokens from docs group by all order by min(id)"),
    ("select distinct on (tokens) id from docs", "select min(id) id from docs group by tokens order by 1"),
    (
        "select lang, array_agg(id) ids, first_value(score) s from docs group by lang",
        "select lang, list(id order by id) ids, arg_min(score, id) s from docs group by lang order by min(id)",
    ),
    (
        "select row_number() over (partition by lang order by score) r, lag(id) over () p from docs",
        "select row_number() over (partition by lang order by score, id) r, lag(id) over (order by id) p "
        "from docs order by id",
    ),
    (
        "select k from langs union all select id from docs where id < 900",
        "select k from (select 0 b, k from langs union all select 1, id from docs where id < 900) order by b, k",
    ),
    (
        "select id, unnest(tags) tag from docs",
        "select * from (select id, unnest(tags) tag from docs) order by id, tag desc",
    ),
    (
        "select id from docs where id in (select id from docs where id > 1500 limit 3)",
        "select id from docs where id between 1501 and 1503 order by id",
    ),
    (
        "select id from docs where id in (select distinct on (tokens) id from docs)",
        "select min(id) id from docs group by tokens order by 1",
    ),
    (
        "select id from docs where id in (select first_value(id) from docs group by tokens)",
        "select min(id) id from docs group by tokens order by 1",
    ),
    (
        "select first_value(id) over (order by tokens) f from docs",
        "select first_value(id) over (order by tokens, id) f from docs order by id",
    ),
    (
        "select lang, count(*) n from docs group by rollup (lang)",
        "select lang, count(*) n from docs group by rollup (lang) order by min(id), lang nulls last, grouping(lang)",
    ),
    (
        "select tokens from docs except select k from langs",
        "select tokens from docs where tokens is null or tokens > 3 group by 1 order by min(id)",
    ),
    (
        "select lang from docs intersect select lang from langs",
        "select lang from docs where lang in (select lang from langs) group by 1 order by min(id)",
    ),
    (
        "select lang from langs union select lang from docs",
        "select lang from (select k - 9 id, lang from langs union all select id, lang from docs) "
        "group by 1 order by min(id)",
    ),
]

# Chains of verbs on `docs` and `langs`, and the same in DuckDB.
c = af.col
CHAINS = [
    (
        lambda docs, _: docs.filter(c("text").str.len_chars() > 0).distinct(["text", "lang"]).select("id"),
        "select min(id) from docs where text <> '' group by text, lang order by 1",
    ),
    (
        lambda docs, _: docs.sort("lang", "score", descending=[False, True]).skip(5).limit(900).select("id"),
        "select id from docs order by lang nulls last, score desc, id limit 900 offset 5",
    ),
    (
        lambda docs, _: docs.group_by("lang").agg(af.len(), c("tokens").sum(), c("score").median(), c("day").max()),
        "select lang, count(*), sum(tokens), median(score), max(day) from docs group by lang order by min(id)",
    ),
    (
        lambda docs, _: docs.group_by("tokens").agg(c("text").first(), c("lang").last(), c("id")),
        "select tokens, first(text order by id), last(lang order by id), list(id order by id) from docs "
        "group by tokens order by min(id)",
    ),
    (
        lambda docs, _: docs.group_by(c("day").dt.weekday()).agg(high=(c("score") > 0.5).sum()).sort("high"),
        "select isodow(day), count(*) filter (where score > 0.5) n from docs group by 1 order by n, min(id)",
    ),
    (
        lambda docs, _: docs.map(word=c("text").str.split(" ")).explode("word").group_by("word").len().sort("word"),
        "select word, count(*) from (select unnest(string_split(text, ' ')) word from docs) group by 1 order by 1",
    ),
    (
        lambda docs, _: docs.unnest("meta").group_by("site", "depth").agg(n="count(distinct day)"),
        "select meta.site, meta.depth, count(distinct day) from docs group by 1, 2 order by min(id)",
    ),
    (
        lambda docs, langs: docs.join(langs, "lang", how="left").map(Name=c("Name").fill_null("?")).select("Name"),
        "select coalesce(Name, '?') from docs left join langs using (lang) order by id, k",
    ),
    (
        lambda docs, langs: docs.join(langs, "lang", how="anti").sort(c("tags").list.len()).select("id"),
        "select id from docs anti join langs using (lang) order by len(tags), id",
    ),
    (
        lambda docs, _: (
            docs.join(docs.group_by("lang").agg(top=c("score").max()), "lang").filter("score = top").select("id")
        ),
        "select id from docs where lang is not null qualify score = max(score) over (partition by lang) order by id",
    ),
    (
        lambda docs, _: af.concat([docs.filter("id >= 2000"), docs]).distinct("tokens").select("id"),
        "select id from docs qualify row_number() over (partition by tokens order by id < 2000, id) = 1 "
        "order by id < 2000, id",
    ),
    (
        lambda docs, _: docs.group_by(size=af.when(c("tokens") > 25).then(af.lit("long")).otherwise("lang")).len(),
        "select case when tokens > 25 then 'long' else lang end, count(*) from docs group by 1 order by min(id)",
    ),
]


def with_order(query, order):
    return query + (order if order.startswith(",") or not order else f" order by {order}")


@pytest.fixture
def docs(tmp_path):
    pq.write_table(DOCS, tmp_path / "docs.parquet", row_group_size=700)
    return af.open(tmp_path / "docs.parquet")


def assert_equals_duckdb(make, reference, monkeypatch, tmp_path):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.register("docs", DOCS)
    connection.register("langs", LANGS)
    expected = connection.sql(reference).fetchall()
    assert expected
    for threads in "127":
        monkeypatch.setenv("ARROWFEED_THREADS", threads)
        # So that no run can be answered from an earlier one.
        monkeypatch.setenv("ARROWFEED_CACHE", str(tmp_path / threads))
        assert_lists([tuple(row.values()) for row in make(af.from_arrow(LANGS))], expected, f"{threads} threads")


@pytest.mark.parametrize(("query", "reference"), [(q, with_order(q, order)) for q, order in QUERIES] + OPEN_ENDED)
def test_equals_duckdb_in_one_order_at_any_thread_count(query, reference, docs, monkeypatch, tmp_path):
    assert_equals_duckdb(lambda langs: af.sql(query, docs=docs, langs=langs), reference, monkeypatch, tmp_path)


@pytest.mark.parametrize(("chain", "reference"), CHAINS, ids=[reference for _, reference in CHAINS])
def test_verbs_equal_duckdb_in_one_order_at_any_thread_count(chain, reference, docs, monkeypatch, tmp_path):
    assert_equals_duckdb(lambda langs: chain(docs, langs), reference, monkeypatch, tmp_path)


def test_a_result_is_a_dataset_like_any_other(docs):
    source = docs.filter("id % 2 = 0").shuffle(3)
    result = af.sql("select id from source where id < 100", source=source)
    assert result["id"].to_pylist() == [id for id in source["id"].to_pylist() if id < 100]
    batches = list(pickle.loads(pickle.dumps(result)).filter("id > 9").shuffle(0).batch(8).loader())
    assert sorted(np.concatenate([batch["id"] for batch in batches])) == list(range(10, 100, 2))
    assert "select id from source" in result.explain()


def test_unused_maps_are_not_computed(docs):
    risky = docs.map(boom="1 / (id - id)")
    assert af.sql("select count(id) n from risky", risky=risky)[0] == {"n": ROWS}
    with pytest.raises(af.Error, match="boom"):
        af.sql("select sum(boom) n from risky", risky=risky).to_arrow()


def test_a_sort_larger_than_the_memory_limit_spills(monkeypatch):
    monkeypatch.setenv("ARROWFEED_MEMORY_LIMIT", "64MB")
    monkeypatch.setenv("ARROWFEED_THREADS", "2")
    keys = random.permutation(260_000)
    wide = af.from_dict({"key": keys}).map(filler="repeat('x', 1000)").cache()
    assert af.sql("select * from wide order by key", wide=wide)["key"].to_pylist() == sorted(keys)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select nope from docs", "nope"),
        ("select * from nowhere", "nowhere"),
        ("select unnest(unnest([[3, 1], [2]]))", "put the inner one in a subquery"),
        ("selec 1", "not valid SQL"),
        ("select a.id, b.id from docs a, docs b", "duplicate"),
        ("copy docs to 'out.csv'", "only queries"),
        ("drop table docs", "only queries"),
    ],
)
def test_a_wrong_query_fails_at_the_call(query, message, docs):
    with pytest.raises(af.Error, match=message):
        af.sql(query, docs=docs)
