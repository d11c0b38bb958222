"""Seeded tables and queries for comparing SQL and the dataframe verbs with DuckDB.

The tables are small, and their few values repeat, so that most queries meet ties, nulls, both zeros and both NaNs.
The documented differences of dialect are never generated: `/` of integers, `^`, and the default place of nulls.
"""

import datetime
import math
import random
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import arrowfeed as af
import duckdb
import pyarrow as pa

NAN, INF = math.nan, math.inf
FLOATS = [0.0, -0.0, NAN, math.copysign(NAN, -1), INF, -INF, 0.5, 1.0, -2.0]
TEXTS = ["", "a", "A", "ab", "ba", "a%", "a_b", "a.b", "\\", "a\\b", "\\\\", "a\nb", "é", "É", "it's", "1"]
DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 3, 5)]

# The type of each column, and the values that it holds beside nulls.
COLUMNS = {
    "i": (pa.int64(), [-1, 0, 1, 2, 3]),
    "j": (pa.int32(), [0, 1, 2, 5]),
    "tiny": (pa.uint8(), [0, 1, 2, 255]),
    "f": (pa.float64(), FLOATS),
    "g": (pa.float64(), FLOATS),
    "h": (pa.float32(), FLOATS),
    # A running sum that once held 1e17 has lost its small terms.
    "wide": (pa.float64(), [1e17, 1e100, 0.25, 0.5, 1.0, 1.0, 3.0, 7.0]),
    "ok": (pa.bool_(), [True, False]),
    "yes": (pa.bool_(), [True, False]),
    "s": (pa.string(), TEXTS),
    "tag": (pa.dictionary(pa.int32(), pa.string()), TEXTS[:4]),
    "day": (pa.date32(), DAYS),
    "stamp": (pa.timestamp("us"), [datetime.datetime(2024, 1, day, hour) for day in (1, 2) for hour in (0, 12)]),
    "price": (pa.decimal128(6, 2), [Decimal(text) for text in ("-2", "0", "0.5", "1", "1.25")]),
    "ints": (pa.list_(pa.int64()), [[], [1], [1, 2], [2, 1], [None], [1, None]]),
    "floats": (pa.list_(pa.float64()), [[], [None], [1.0, -0.0], [1.0, 0.0], *([value] for value in FLOATS[:5])]),
    "point": (pa.struct({"x": pa.float32()}), [{"x": value} for value in [*FLOATS[:5], None]]),
}
ROWS = {"t": 24, "u": 8}
ROW_GROUP_ROWS = 3


def make_tables(seed):
    """The tables `t` and `u`. Values come in runs, so that some row groups are all null, all NaN or all one value."""
    rng = random.Random(seed)

    def column(type_, values, rows):
        drawn = []
        while len(drawn) < rows:
            drawn += [None if rng.random() < 0.15 else rng.choice(values)] * rng.choice([1, 1, 1, 1, 1, 2, 4])
        return pa.array(drawn[:rows], type_)

    def table(rows):
        return pa.table({"id": range(rows)} | {name: column(*COLUMNS[name], rows) for name in COLUMNS})

    return {name: table(rows) for name, rows in ROWS.items()}


def connect(tables):
    """DuckDB with copies of the tables, and without the optimiser, whose rewrites could share a fault with ours."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1})
    for name, table in tables.items():
        connection.from_arrow(table).create(name)
    connection.execute("pragma disable_optimizer")
    return connection


@dataclass
class Case:
    text: str
    run: Callable[..., af.Dataset]
    """Takes the datasets `t` and `u`."""
    reference: str
    """The query for DuckDB, which gives the rows in the order that is promised."""


def spelled(ours, theirs):
    """A piece of SQL that the two dialects write differently."""
    return f"«{_ours(ours)}¦{_theirs(theirs)}»"


def _ours(sql):
    return re.sub("«(.*?)¦(.*?)»", r"\1", sql, flags=re.DOTALL)


def _theirs(sql):
    return re.sub("«(.*?)¦(.*?)»", r"\2", sql, flags=re.DOTALL)


def query(sql, order=None):
    """A case for `af.sql`. Only DuckDB is told the `order`."""
    reference = _theirs(sql) + (f" order by {order}" if order else "")
    return Case(_ours(sql), lambda t, u: af.sql(_ours(sql), t=t, u=u), reference)


def verbs(code, reference):
    """A case for a chain of verbs, which is given as source text so that a failure can print it."""
    names = {"af": af, "col": af.col, "nan": NAN, "inf": INF, "datetime": datetime, "Decimal": Decimal}
    return Case(code, lambda t, u: eval(code, names, {"t": t, "u": u}), _theirs(reference))


def quoted(text):
    return "'" + text.replace("'", "''") + "'"


@dataclass
class Kind:
    """Values that can be compared with each other."""

    columns: list[str]
    computed: list[str]
    literals: list[str]


SPECIAL_FLOATS = [f"cast('{name}' as double)" for name in ("NaN", "inf", "-inf")]
INTEGER = Kind(
    ["i", "j", "tiny"],
    ["(i + 1)", "(i * 0)", "(j - j)", "coalesce(i, j)", "abs(i)", "nullif(j, 1)", "(i % 2)", "cast(j as bigint)"],
    ["-1", "0", "1", "2", "3", "5", "255", "300", "5000000000"],
)
FLOAT = Kind(
    ["f", "g", "h"],
    ["(f - f)", "(f - g)", "(f * 0)", "(-f)", "(-h)", "(h - h)", "cast(h as double)", "coalesce(f, g)", "point['x']"],
    ["0.0", "-0.0", "0", "0.5", "1", "-2.0", "7.5", *SPECIAL_FLOATS],
)
BOOLEAN = Kind(["ok", "yes"], ["(not ok)", "(i > 0)", "(ok and yes)", "(s is null)"], ["true", "false"])
TEXT = Kind(["s", "tag"], ["lower(s)", "(s || 'b')", "coalesce(s, 'a')"], [quoted(text) for text in TEXTS[:9]])
DATE = Kind(["day"], ["cast(stamp as date)"], [f"date '2024-01-0{day}'" for day in range(1, 6)])
TIMESTAMP = Kind(
    ["stamp"],
    ["cast(day as timestamp)", "date_trunc('day', stamp)"],
    [f"timestamp '2024-01-0{day} {hour}:00:00'" for day in (1, 2) for hour in ("00", "12")],
)
DECIMAL = Kind(["price"], ["(price + 1)"], ["0", "1", "-2", "0.5", "1.25", "1.125"])
# Whole numbers beside fractions, which a cast of the literal to the column's type would round.
MIXED = Kind(["i", "j"], ["cast(i as double)"], ["0", "1", "0.5", "1.0", "1.5", "-0.0", "-0.5"])
PLAIN_KINDS = [INTEGER, INTEGER, BOOLEAN, BOOLEAN, TEXT, DATE, TIMESTAMP, DECIMAL, MIXED]
KINDS = [*PLAIN_KINDS, FLOAT, FLOAT]
NESTED = ["floats", "point", "ints", spelled("make_array(f - f)", "[f - f]"), "{'a': h, 'b': ok}"]
COMPARISONS = ["=", "<>", "<", "<=", ">", ">="]

LIKE_PIECES = ["a", "b", "A", "é", "%", "%", "_", ".", "\\\\", "\\%", "\\_"]
REGEX_PIECES = ["a", "a", "b", "A", "é", "%", "_", ".", ".*", "\\\\", "\\\\", "\\.", "[ab]", "a?", "(a|b)", "(ab|\\\\)"]


class Generator:
    """Each public method gives one `Case`."""

    def __init__(self, seed):
        self._rng = random.Random(seed)

    def _pick(self, *options):
        return self._rng.choice(options)

    def _chance(self, probability):
        return self._rng.random() < probability

    def _not(self):
        return self._pick("", "not ")

    def _operand(self, kind):
        return self._pick(*(kind.computed if self._chance(0.3) else kind.columns))

    def _literal(self, kind, nulls=0.1):
        return "null" if self._chance(nulls) else self._pick(*kind.literals)

    def _other(self, kind):
        return self._operand(kind) if self._chance(0.3) else self._literal(kind)

    def _direction(self):
        return f"{self._pick('asc', 'desc')} nulls {self._pick('first', 'last')}"

    def _float_key(self):
        return self._pick(*NESTED) if self._chance(0.3) else self._operand(FLOAT)

    def _key(self):
        return self._float_key() if self._chance(0.5) else self._operand(self._pick(*PLAIN_KINDS))

    def _in_list(self, kind, operand):
        # DataFusion expands up to three items into comparisons, and has other lookups for longer lists.
        size, nulls = self._pick(1, 1, 2, 3, 4, 6, 40), self._pick(0, 0, 0.4)
        items = [self._literal(kind, nulls) for _ in range(size)]
        if self._chance(0.15):
            items[-1] = self._operand(kind)
        return f"{operand} {self._not()}in ({', '.join(items)})"

    def _predicate(self, kind, operand):
        other, another, operator = self._other(kind), self._other(kind), self._pick(*COMPARISONS)
        return self._pick(
            f"{operand} {operator} {other}",
            f"{operand} {operator} {other}",
            f"{other} {operator} {operand}",
            self._in_list(kind, operand),
            self._in_list(kind, operand),
            f"{operand} {self._not()}between {other} and {another}",
            f"{operand} is {self._not()}distinct from {other}",
            f"{operand} is {self._not()}null",
            f"case {operand} when {other} then true when {another} then false end",
            f"nullif({operand}, {self._literal(kind, 0)}) is null",
        )

    def _logic(self, atom, depth):
        if depth == 0:
            return f"({atom()})"
        a, b, c = (self._logic(atom, self._rng.randrange(depth)) for _ in range(3))
        truth = self._pick("true", "false", "null")
        forms = [
            *[f"{a} and {b}", f"{a} or {b}"] * 4,
            *[f"not {a}"] * 2,
            f"{a} or not {a}",
            f"{a} and not {a}",
            f"{a} or ({a} and {b})",
            f"{a} {self._pick('and', 'or', '=', '<>')} {truth}",
            f"{a} is {self._not()}{truth}",
            f"coalesce({a}, {b})",
            f"case when {a} then {b} else {c} end",
            f"case when {a} then {truth} when {b} then {self._pick('true', 'false')} end",
        ]
        return f"({self._pick(*forms)})"

    def _condition(self, kinds, depth):
        """Its predicates mostly share an operand, as those are the ones that an optimiser merges."""
        kind = self._pick(*kinds)
        operand = self._operand(kind)
        return self._logic(lambda: self._predicate(kind, operand if self._chance(0.8) else self._operand(kind)), depth)

    def _use(self, condition):
        """The condition in one of the places that evaluate one, each of which has its own rewrites."""
        kept, values = f"select id from t where {condition}", f"select id, {condition} as v from t"
        text = _ours(condition)
        return self._pick(
            query(kept, "id"),
            query(kept, "id"),
            query(values, "id"),
            query(f"select count(*) filter (where {condition}) n, count({condition}) known from t"),
            verbs(f"t.filter({text!r}).select('id')", f"{kept} order by id"),
            verbs(f"t.map(v={text!r}).select('id', 'v')", f"{values} order by id"),
        )

    def in_lists(self):
        kind = self._pick(*KINDS)
        operand = self._operand(kind)
        return self._use(self._logic(lambda: self._in_list(kind, operand), self._pick(0, 0, 1)))

    def three_valued_logic(self):
        return self._use(self._condition(PLAIN_KINDS, self._pick(0, 1, 1, 2, 3)))

    def float_conditions(self):
        return self._use(self._condition([FLOAT], self._pick(0, 0, 1)))

    def pruned_scans(self):
        """Conditions on stored columns, which Parquet's statistics can decide for a row group."""
        kind = self._pick(*KINDS, FLOAT, FLOAT)
        column = self._pick(*kind.columns)
        condition = self._condition([Kind([column], [column], kind.literals)], self._pick(0, 1))
        kept = f"select id from t where {condition}"
        return self._pick(query(kept, "id"), verbs(f"t.filter({condition!r}).select('id')", f"{kept} order by id"))

    def subqueries(self):
        kind = self._pick(*KINDS)
        outer, inner = self._pick(*kind.columns), self._pick(*kind.columns)
        rows = self._pick("true", "true", f"u.{inner} is not null", "u.id < 0", "u.id < 3", "u.s = t.s", "u.id < t.id")
        source = f"from u where {rows}"
        member = f"t.{outer} {self._not()}in (select u.{inner} {source})"
        condition = self._pick(
            *[member] * 4,
            f"{self._not()}exists (select 1 {source} and u.{inner} = t.{outer})",
            f"t.{outer} {self._pick(*COMPARISONS)} {self._pick('any', 'all')} (select u.{inner} {source})",
            f"(select count(*) from u where u.{inner} = t.{outer}) {self._pick('= 0', '> 0', '< 2')}",
        )
        condition = self._pick(
            *[condition] * 3, f"not ({condition})", f"({condition}) or t.ok", f"({condition}) is null"
        )
        return query(f"select id from t where {condition}", "id")

    def _window(self, units):
        """The window's text, and the order of its rows with ties settled."""
        key = self._pick("id", "id", "i", "j", "j", "price", "f", "h")
        order = f"{key} {self._direction()}"
        bounds = ["unbounded preceding", "3 preceding", "1 preceding", "current row", "1 following", "2 following"]
        start = self._pick(0, *range(len(bounds)))
        end = self._pick(*bounds[max(start, 1) :], "unbounded following")
        partition = self._pick("", "", "partition by ok ")
        ties = spelled("", ", id") if units == "rows" else ""
        return f"({partition}order by {order}{ties} {units} between {bounds[start]} and {end})", f"{order}, id"

    def _window_rows(self):
        """Over rows that are sorted the other way already, DataFusion runs a window backwards."""
        return self._pick("t", "t", "(select * from t order by id limit 99)")

    def moving_aggregates(self):
        window, _ = self._window(self._pick("rows", "rows", "range", "groups"))
        value = self._pick("f", "h", "wide", "wide", "(f - g)", "i", "price")
        name = self._pick("sum", "sum", "avg", "min", "max", "count", "stddev", "var_samp", "var_pop", "median")
        if name in ("min", "max", "count") and self._chance(0.3):
            value = self._pick("s", "day", "ok")
        # An average of decimals is a rounded decimal here, and a float in DuckDB.
        if name == "median" or (name, value) == ("avg", "price"):
            value = "wide"
        distinct = "distinct " if name in ("sum", "count") and self._chance(0.2) else ""
        over = f"{'filter (where yes) ' if self._chance(0.15) else ''}over {window}"
        call = f"{name}({distinct}{value}) {over}"
        if name.startswith(("stddev", "var")):
            # DuckDB raises an error where a variance is not finite.
            finite = f"{name}(case when not isfinite({value}::double) then 0 else {value} end)"
            spoiled = f"bool_or(not isfinite({value}::double)) {over} and {finite} {over} is not null"
            call = spelled(call, f"case when {spoiled} then 'NaN'::double else {finite} {over} end")
        return query(f"select id, {call} as v from {self._window_rows()}", "id")

    def window_ties(self):
        """Functions that see the order of their frame. Among tied rows the earlier one comes first."""
        window, order = self._window(self._pick("rows", "range", "range", "groups"))
        value = self._pick("id", "i", "s", "f")
        items = f"(list({value} order by {order}) over {window})"
        present = f"(list({value} order by {order}) filter (where {value} is not null) over {window})"
        ours, theirs = self._pick(
            (f"first_value({value})", f"{items}[1]"),
            (f"last_value({value})", f"{items}[-1]"),
            (f"nth_value({value}, 2)", f"{items}[2]"),
            (f"first_value({value}) ignore nulls", f"{present}[1]"),
            (f"last_value({value}) ignore nulls", f"{present}[-1]"),
            (f"array_agg({value})", items),
            ("string_agg(s, ',')", f"string_agg(s, ',' order by {order}) over {window}"),
        )
        call = spelled(f"{ours} over {window}", theirs)
        return query(f"select id, {call} as v from {self._window_rows()}", "id")

    def correlated_ties(self):
        """Correlated subqueries whose answer depends on the order of the inner rows."""
        key, direction = self._pick("i", "j", "ok"), self._direction()
        matches = f"t.{key} = u.{key}"
        source = f"from t where {matches}"
        ties = spelled("", ", t.id")
        in_order = spelled("", " order by t.id")
        scalars = [
            f"(select {spelled('first_value', 'first')}(t.id{in_order}) {source})",
            f"(select {spelled('last_value', 'last')}(t.id order by t.yes {direction}{ties}) {source})",
            f"(select array_agg(t.id{in_order}) {source})",
            f"(select string_agg(t.s, ','{in_order}) {source})",
        ]
        numbered = f"select t.id, t.{key}, row_number() over (order by t.yes {direction}{ties}) n from t"
        first_rows = f"select * from t{in_order} limit 3"
        return self._pick(
            *(query(f"select id, {scalar} as v from u", "id") for scalar in scalars),
            query(f"select id from u where exists (select 1 from ({numbered}) t where {matches} and n < 3)", "id"),
            query(f"select id from u where exists (select 1 from ({first_rows}) t where {matches})", "id"),
            query(f"select u.id, v from u, lateral (select array_agg(t.id{in_order}) v {source}) x", "u.id"),
        )

    def grouping_sets(self):
        keys = self._rng.sample(["i", "j", "ok", "s", "tag", "day", "f", "h"], self._pick(1, 2, 2, 3))
        listed = ", ".join(keys)
        subsets = [keys, *(self._rng.sample(keys, self._rng.randrange(len(keys) + 1)) for _ in range(2))]
        sets = self._pick(
            f"rollup ({listed})",
            f"cube ({listed})",
            f"grouping sets ({', '.join('(' + ', '.join(subset) + ')' for subset in subsets)})",
            f"{keys[0]}, rollup ({', '.join(keys[1:] or keys)})",
        )
        total = self._pick("sum(tiny)", "count(distinct yes)", "max(price)", "sum(id) filter (where yes)", "min(g)")
        flags = self._pick("0", f"grouping({keys[-1]})", f"grouping({listed})", f"grouping({', '.join(keys[::-1])})")
        rows = self._pick("", "", "", " where yes", " where id < 0")
        having = self._pick("", "", "", f" having {keys[0]} is {self._not()}null", f" having grouping({keys[0]}) = 0")
        groups = f"select {listed}, {flags} as flags, count(*) n, {total} as v from t{rows} group by {sets}{having}"
        order = ", ".join(f"{name} nulls last" for name in [*keys, "flags", "n", "v"])
        return query(f"select * from ({groups}) order by {order}")

    def float_keys(self):
        """Floats wherever rows are sorted, grouped or matched."""
        key, direction = self._float_key(), self._direction()
        if key in NESTED:
            # DuckDB puts the nulls inside a list or struct last, and Arrow puts them where the outer nulls go.
            direction = self._pick("asc nulls last", "desc nulls first")
        number = self._operand(FLOAT)
        keyed, order = f"(select id, {key} as k from t)", f"{key} {direction}{spelled('', ', id')}"
        return self._pick(
            query(f"select id from t order by {order}"),
            query(f"select id from t order by {order} limit {self._pick(1, 4, 9)}"),
            query(f"select {key} as k, count(*) n from t group by 1", "min(id)"),
            query(f"select {key} as k, ok, count(*) n from t group by 1, 2", "min(id)"),
            query(spelled(f"select distinct k from {keyed}", f"select k from {keyed} group by k"), "min(id)"),
            query(spelled(f"select distinct on (k) id from {keyed}", f"select min(id) from {keyed} group by k"), "1"),
            query(f"select count(distinct {key}) n from t"),
            query(f"select ok, count(distinct {key}) n, count(distinct i) m from t group by ok", "min(id)"),
            query(f"select id, count(*) over (partition by {key}) n from t", "id"),
            query(
                f"select id, {self._pick('rank', 'dense_rank')}() over (order by {number} {direction}) n from t", "id"
            ),
            query(f"select min({number}) low, max({number}) high from t where id >= {self._rng.randrange(20)}"),
            query(f"select j, min({number}) low, max({number}) high from t group by j", "min(id)"),
            query(f"select j, array_agg(id order by {order}) v from t group by j", "min(id)"),
            query(f"select id, greatest({number}, g) high, least({number}, g) low from t", "id"),
        )

    def _keyed_pair(self):
        """Subqueries of `t` and of `u` with the columns `id` and `k`, whose keys can be compared."""
        if self._chance(0.25):
            left = right = self._pick(*NESTED)
        else:
            kind = self._pick(FLOAT, FLOAT, FLOAT, INTEGER, TEXT, BOOLEAN)
            left, right = self._operand(kind), self._operand(kind)
        return f"(select id, {left} as k from t)", f"(select id, {right} as k from u)", left in NESTED

    def joins(self):
        left, right, is_nested = self._keyed_pair()
        how = self._pick("inner", "left", "right", "full")
        matches = ["a.k = b.k", "a.k = b.k", "(a.k is not distinct from b.k)", "a.k = b.k and a.id > b.id"]
        on = self._pick(*matches, *([] if is_nested else ["a.k < b.k", "a.k = b.k or a.id = b.id"]))
        sql = f"select a.id, b.id other from {left} a {how} join {right} b on {on}"
        return query(sql, "a.id nulls last, b.id nulls last")

    def set_operations(self):
        left, right, _ = self._keyed_pair()
        rows = f"select k from {left} {self._pick('union', 'intersect', 'except')} select k from {right}"
        return query(f"select count(*) n, count(k) known from ({rows})")

    def list_functions(self):
        """Functions that compare the items of lists of floats."""
        items = spelled("make_array(f, g, f - f)", "[f, g, f - f]")
        item = self._pick("0.0", "-0.0", SPECIAL_FLOATS[0], "coalesce(g, 1)")
        value = self._pick(
            f"array_has({self._pick(items, 'floats')}, cast({item} as double))",
            f"array_position({items}, cast({item} as double))",
            spelled("array_sort(make_array(f, g, f - f), 'ASC', 'NULLS LAST')", "list_sort([f, g, f - f])"),
            spelled("length(array_distinct(make_array(f, -f, f - f)))", "len(list_distinct([f, -f, f - f]))"),
            spelled("array_max(make_array(f, g, f - f))", "list_max([f, g, f - f])"),
            spelled("array_min(make_array(f, g, f - f))", "list_min([f, g, f - f])"),
            f"{spelled('make_array(f)', '[f]')} {self._pick(*COMPARISONS)} {spelled('make_array(-f)', '[-f]')}",
        )
        present = "f is not null and g is not null"
        reference = f"select id, {value} as v from t where {present}"
        chain = f"t.filter({present!r}).map(v={_ours(value)!r}).select('id', 'v')"
        return self._pick(query(reference, "id"), verbs(chain, f"{reference} order by id"))

    def integer_arithmetic(self):
        """Counts and positions, which DataFusion makes unsigned, stay integers beside signed ones."""
        over = "over (order by j nulls last, id)"
        per_row = [
            "length(s)",
            "length(ints)",
            "array_length(ints)",
            "strpos(s, 'a')",
            "array_position(ints, 1)",
            spelled("cardinality(ints)", "len(ints)"),
        ]
        windows = [f"{call} {over}" for call in ("row_number()", "rank()", "dense_rank()", "ntile(3)", "count(i)")]
        count, other = self._pick(*per_row, *windows), self._pick("1", "30", "i", "j", self._pick(*per_row))
        value = self._pick(
            f"{count} {self._pick('+', '-', '-', '*')} {other}",
            f"{other} - {count}",
            f"{count} % 2",
            f"-{count}",
            f"coalesce({count}, -1)",
            f"case when ok then {count} else {other} end",
            f"greatest({count}, {other})",
        )
        sql = f"select id, {value} as v from t"
        if count in per_row and self._chance(0.4):
            return verbs(f"t.map(v={_ours(value)!r}).select('id', 'v')", f"{sql} order by id")
        return self._pick(query(sql, "id"), query(sql, "id"), query(f"select sum(v) - 1 as v from ({sql})"))

    def _regex(self):
        def branch():
            pieces = "".join(self._pick(*REGEX_PIECES) for _ in range(self._pick(0, 1, 1, 1, 2, 3)))
            return self._pick("", "", "^") + pieces + self._pick("", "", "$")

        return quoted("|".join(branch() for _ in range(self._pick(1, 1, 1, 2, 3))))

    def patterns(self):
        text, regex, negation = self._pick("s", "s", "s", "tag", "(s || 'b')"), self._regex(), self._not()
        pattern = quoted("".join(self._pick(*LIKE_PIECES) for _ in range(self._pick(0, 1, 1, 2, 2, 3))))
        # DuckDB has no escape character unless it is given one.
        escape = self._pick(" escape '\\'", spelled("", " escape '\\'"))
        like = f"{text} {negation}{self._pick('like', 'ilike')} {pattern}{escape}"
        sign = "!" if negation else ""
        condition = self._pick(
            *[like] * 3,
            f"{negation}{spelled('regexp_like', 'regexp_matches')}({text}, {regex})",
            f"{negation}{spelled('regexp_like', 'regexp_matches')}({text}, {regex}, 'i')",
            spelled(f"{text} {sign}~ {regex}", f"{negation}regexp_matches({text}, {regex})"),
            spelled(f"{text} {sign}~* {regex}", f"{negation}regexp_matches({text}, {regex}, 'i')"),
            f"regexp_replace({text}, {regex}, 'b') = 'b'",
            f"{self._pick('starts_with', 'ends_with', 'contains')}({text}, {quoted(self._pick(*TEXTS))})",
        )
        return self._use(f"({condition})")

    def dataframe_verbs(self):
        key = self._pick("f", "f", "h", "floats", "point", "f - f", "-h", "i", "ok", "s", "tag")
        t, u = (f"{name}.map(k={key!r}).select('id', 'k')" for name in "tu")
        left, right = (f"(select id, {key} as k from {name})" for name in "tu")
        how, descending = self._pick("inner", "left", "right", "full"), key not in NESTED and self._chance(0.5)
        semi = self._pick("semi", "anti")
        unique = "count(distinct k) + max((k is null)::int)"
        return self._pick(
            verbs(
                f"{t}.sort('k', descending={descending}).select('id')",
                f"select id from {left} order by k {'desc' if descending else 'asc'} nulls last, id",
            ),
            verbs(f"{t}.distinct('k').select('id')", f"select min(id) from {left} group by k order by 1"),
            verbs(f"{t}.select('k').distinct()", f"select k from {left} group by k order by min(id)"),
            verbs(f"{t}.group_by('k').len()", f"select k, count(*) from {left} group by k order by min(id)"),
            verbs(f"{t}.group_by().agg(col('k').n_unique())", f"select {unique} from {left}"),
            verbs(
                f"{t}.group_by(odd=col('id') % 2).agg(col('k').n_unique())",
                f"select id % 2, {unique} from {left} group by 1 order by 1",
            ),
            verbs(
                f"{t}.join({u}, 'k', how={how!r}).select('id', 'id_right')",
                f"select a.id, b.id from {left} a {how} join {right} b using (k) order by 1 nulls last, 2 nulls last",
            ),
            verbs(
                f"{t}.join({u}, 'k', how={semi!r}).select('id')",
                f"select id from {left} a {semi} join {right} b using (k) order by id",
            ),
        )

    def is_in(self):
        name = self._pick("f", "f", "h", "i", "tiny", "ok", "ok", "s", "tag", "day", "stamp", "price")
        values = self._rng.choices(COLUMNS[name][1], k=self._pick(1, 1, 2, 3, 5, 40))
        sql_type = {"f": "double", "h": "float"}.get(name)
        items = [quoted(str(value)) + (f"::{sql_type}" if sql_type else "") for value in values]
        negation = self._not()
        ours = f"{'~' if negation else ''}col({name!r}).is_in({values!r})"
        theirs = f"{name} {negation}in ({', '.join(items)})"
        return self._pick(
            verbs(f"t.filter({ours}).select('id')", f"select id from t where {theirs} order by id"),
            verbs(f"t.map(v={ours}).select('v')", f"select {theirs} from t order by id"),
        )
