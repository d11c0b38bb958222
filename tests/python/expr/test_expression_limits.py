"""Long chains work or are refused at once, and no expression overflows a stack."""

import functools
import operator
import pickle
import time
from concurrent.futures import ThreadPoolExecutor

import arrowfeed as af
import pytest
from support import ids, numbers

ID = af.col("id")
LONG, MAX_DEPTH = 10_000, 400


def nested(levels, wrap, start=ID):
    return functools.reduce(lambda inner, _: wrap(inner), range(levels), start)


def multiples_of_three(join, term, count=LONG):
    terms = (term(3 * nth) for nth in range(count))
    return join.join(terms) if isinstance(join, str) else functools.reduce(join, terms)


def survives_everything(dataset, folder):
    """The rows, which are the same from a loader's threads, a pickle and a saved plan."""
    dataset.save_plan(folder / "plan.json")
    rows = dataset.to_arrow().to_pydict()
    assert next(iter(dataset.batch(len(dataset)).loader("arrow", threads=2))).to_pydict() == rows
    for copy in (pickle.loads(pickle.dumps(dataset)), af.load_plan(folder / "plan.json")):
        assert copy.to_arrow().to_pydict() == rows
    assert "compute" in dataset.explain() or "filter" in dataset.explain()
    return rows


def in_a_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.mark.parametrize(
    ("join", "term", "kept"),
    [
        (operator.or_, lambda value: value == ID, [0, 3, 6]),
        (operator.and_, lambda value: value + 1 != ID + 1, [1, 2, 4, 5]),
        (" or ", "id = {}".format, [0, 3, 6]),
    ],
    ids=["python or", "python and", "sql or"],
)
def test_a_long_chain_of_conditions_works(join, term, kept, tmp_path):
    def work():
        return survives_everything(numbers(7).filter(multiples_of_three(join, term)), tmp_path)

    assert in_a_thread(work) == {"id": kept}


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        (multiples_of_three(" and ", "id + 1 != {} + 1".format, 3000), [1, 2, 4, 5]),
        (f"not ({multiples_of_three(' or ', 'id + 1 = {} + 1'.format, 3000)})", [1, 2, 4, 5]),
    ],
    ids=["and", "not or"],
)
def test_a_long_chain_in_a_query_works(condition, kept):
    assert ids(af.sql(f"select id from t where {condition}", t=numbers(7))) == kept


@pytest.mark.parametrize(
    ("value_of", "otherwise"), [(lambda nth: nth, -1), (lambda _: False, True)], ids=["int", "bool"]
)
def test_many_branches_work(value_of, otherwise):
    choice = af.when(ID == 0).then(value_of(0))
    for nth in range(1, LONG):
        choice = choice.when(3 * nth == ID).then(value_of(nth))
    choice = pickle.loads(pickle.dumps(choice.otherwise(otherwise)))
    assert len(repr(choice)) < 3000
    assert numbers(4).map(y=choice)["y"].to_pylist() == [value_of(0), otherwise, otherwise, value_of(1)]


@pytest.mark.parametrize(
    ("wrap", "levels", "expected"),
    [
        (lambda inner: inner + 1, MAX_DEPTH - 1, [399, 400]),
        (lambda inner: af.when(ID < 0).then(0).otherwise(inner), MAX_DEPTH - 2, [0, 1]),
    ],
    ids=["operators", "choices"],
)
def test_the_deepest_expression_works(wrap, levels, expected, tmp_path):
    rows = in_a_thread(lambda: survives_everything(numbers(2).map(id=nested(levels, wrap)), tmp_path))
    assert rows == {"id": expected}
    with pytest.raises(af.InvalidError, match="400 operations deep"):
        nested(levels + 1, wrap)


@pytest.mark.parametrize("suffix", [" + 1", "::bigint", " is null", " || 'a'"])
@pytest.mark.parametrize(
    "use",
    [lambda sql: numbers(1).map(y=sql), lambda sql: af.sql(f"select {sql} from t", t=numbers(1))],
    ids=["map", "query"],
)
def test_too_long_a_chain_in_sql_is_refused(use, suffix):
    with pytest.raises(af.InvalidError, match="at most"):
        in_a_thread(lambda: use("id" + suffix * 50_000))


def test_too_many_unions_are_refused():
    with pytest.raises(af.InvalidError, match="joins and unions"):
        af.sql(" union all ".join(["select 1"] * LONG))


@pytest.mark.parametrize(
    ("wrap", "start"),
    [
        (lambda inner: inner + inner, ID),
        (lambda inner: inner**2, ID),
        (lambda inner: inner.is_between(False, True), ID > 0),
        (lambda inner: af.coalesce(inner, 0), ID),
        (lambda inner: abs(af.when(ID > 0).then(inner)), ID),
    ],
    ids=["as written", "when bound", "when built", "when simplified", "when typed"],
)
def test_what_doubles_at_each_step_is_refused(wrap, start):
    with pytest.raises(af.InvalidError, match=r"map\(\) first"):
        numbers(1).map(y=nested(40, wrap, start))


def test_integer_division_and_filling_do_not_double():
    rows = af.from_dict({"id": [5, None]})
    hashed = nested(12, lambda inner: (inner * 31 + 7) % 1009 // 1)
    expected = nested(12, lambda inner: (inner * 31 + 7) % 1009, 5)
    assert ids(rows.map(id=hashed)) == [expected, None]
    assert ids(rows.map(id=nested(40, lambda inner: inner.fill_null(9)))) == [5, 9]


@pytest.mark.parametrize("plus_one", ["{} + 1".format, lambda name: af.col(name) + 1], ids=["sql", "python"])
def test_the_time_to_bind_is_linear_in_the_columns(plus_one):
    def seconds(width):
        rows = af.from_dict({f"c{nth}": [nth] for nth in range(width)})
        start = time.process_time()
        mapped = rows.map(**{name: plus_one(name) for name in rows.schema.names})
        taken = time.process_time() - start
        assert mapped.select(f"c{width - 1}")[0] == {f"c{width - 1}": width}
        return taken

    # Ten times the columns would take a hundred times as long if it were quadratic.
    assert seconds(5000) < 25 * seconds(500)
