"""The verbs that run an expression or a user's function on each row."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Literal, overload

import pyarrow as pa

from .. import _arguments, _calls, _native
from .._dataset_base import DatasetBase
from .._errors import InvalidError
from ..expr._expr import Expr, as_expr
from ..functions import _adapters, _inference, _seeded
from ..functions._adapters import Function
from ..functions._user_function import UserFunction

if TYPE_CHECKING:
    from typing_extensions import Self

# The adapter for each verb, by whether the function is batched.
_ADAPTERS = {
    ("map", False): _adapters.row_map,
    ("map", True): _adapters.batch_map,
    ("flat_map", False): _adapters.row_flat_map,
    ("flat_map", True): _adapters.batch_flat_map,
}


class MappingVerbs(DatasetBase):
    """The part of `Dataset` that computes on one row at a time."""

    __slots__ = ()

    def filter(
        self,
        condition: Expr | str | Callable[[dict[str, Any]], Any],
        *,
        inputs: Sequence[str] | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        key: str | None = None,
        threads: int | None = None,
    ) -> Self:
        """Keeps the rows for which the condition is true. Later verbs never see the others.

        Args:
            condition: An expression, a SQL string, or a function from a row's dict to a bool.
            inputs: The columns that a function is given. By default all are read, which is slow on wide data.
            on_error: "skip" leaves out the rows on which the condition fails, and warns with their number and places.
            key: Names this version of the function. Only with a key, here or on a later `cache`, does another run use
                what was cached from it. Change the key whenever the results would change.
            threads: How many calls may run at once, for a function that is thread-safe and releases the GIL. By
                default, one call of any function runs at a time.
        """
        _arguments.raise_or_skip(on_error)
        if isinstance(condition, Expr | str):
            if inputs is not None:
                raise InvalidError("inputs= is only for a function: an expression reads just the columns it names")
            if key is not None or threads is not None:
                raise InvalidError("key= and threads= are only for a function: an expression needs neither")
            return self._wrap(self._native.filter(native_expr(condition), on_error))
        if not callable(condition):
            raise _arguments.wrong_type("a condition", "an expression, a SQL string or a function", condition)
        _seeded.refuse_rng(condition, "a filter keeps the same rows in every epoch", "for random rows, use sample()")
        user = UserFunction.checked(condition, key, threads)
        return self._wrap(_calls.call(_filtered, user, self._inputs(inputs), on_error, inputs=[self._native]))

    @overload
    def map(
        self,
        function: Callable[..., Any],
        /,
        *,
        batched: bool = False,
        inputs: Sequence[str] | None = None,
        schema: pa.Schema | Mapping[str, Any] | None = None,
        key: str | None = None,
        threads: int | None = None,
    ) -> Self: ...

    @overload
    def map(self, /, **columns: Expr | str | float) -> Self: ...

    def map(self, function: Callable[..., Any] | None = None, /, **keywords: Any) -> Self:
        """Adds or replaces columns. Only the columns and rows that are read are computed.

        `map(name=expression, ...)` takes expressions, SQL strings and constant numbers.

        `map(function)` merges the dict that the function returns for a row's dict into that row. Rows come
        to it in any order. A result that does not fit the schema is an error, never a silent cast.
        A row function with a parameter `rng` gets a NumPy generator, seeded as the draws of `random` are.

        Args:
            function: The function, if no columns are named.
            batched: Whether it takes a `pyarrow.RecordBatch`, and returns a batch or dict of the same length.
            inputs: The columns that it is given; by default, all.
            schema: The columns that it returns, as a `pyarrow.Schema` or a dict of types. Without this, it is
                tried on the first rows now.
            key: Names this version of the function. Only with a key, here or on a later `cache`, does another run use
                what was cached from it. Change the key whenever the results would change.
            threads: How many calls may run at once, for a function that is thread-safe and releases the GIL. By
                default, one call of any function runs at a time.
        """
        if function is not None:
            if unknown := sorted(keywords.keys() - {"batched", "inputs", "schema", "key", "threads"}):
                raise InvalidError(
                    f"map(function) has no option {unknown[0]}=; give named columns a map() of their own"
                )
            if not callable(function):
                raise _arguments.wrong_type("map()'s unnamed argument", "a function (or write map(name=...))", function)
            user = UserFunction.checked(function, keywords.pop("key", None), keywords.pop("threads", None))
            return self._apply("map", user, **keywords)
        if not keywords:
            raise InvalidError("map() needs a function, or columns such as map(y='x + 1')")
        return self._wrap(self._native.map(native_columns(keywords)))

    def flat_map(
        self,
        function: Function,
        /,
        *,
        batched: bool = False,
        inputs: Sequence[str] | None = None,
        schema: pa.Schema | Mapping[str, Any] | None = None,
        key: str | None = None,
        threads: int | None = None,
    ) -> Self:
        """Replaces each row by any number of rows, in order. The result has only the function's columns.

        It runs once, over epoch 0, on first use. A result that does not fit the schema is an error.

        Args:
            function: Given a row's dict, it yields dicts or returns a list of them.
            batched: Whether it takes a `pyarrow.RecordBatch`, and returns a batch or dict of any length.
            inputs: The columns that it is given; by default, all.
            schema: The columns that it returns, as a `pyarrow.Schema` or a dict of types. Without this, it is
                tried on the first rows now.
            key: Names this version of the function. Only with a key, here or on a later `cache`, does another run use
                what was cached from it. Change the key whenever the results would change.
            threads: How many calls may run at once, for a function that is thread-safe and releases the GIL. By
                default, one call of any function runs at a time.
        """
        if not callable(function):
            raise _arguments.wrong_type(
                "flat_map()'s argument", "a function (for a list column, see explode)", function
            )
        return self._apply("flat_map", UserFunction.checked(function, key, threads), batched, inputs, schema)

    def _apply(
        self,
        verb: Literal["map", "flat_map"],
        user: UserFunction,
        batched: bool = False,
        inputs: Sequence[str] | None = None,
        schema: Any = None,
    ) -> Self:
        batched = _arguments.flag("batched", batched)
        names = self._inputs(inputs)
        flat = verb == "flat_map"
        function = user.function
        if flat:
            _seeded.refuse_rng(function, "flat_map() runs only once", "draw in a map() after it")
        elif batched:
            _seeded.refuse_rng(function, "its draws would depend on the batch", "map a column of af.random first")
        source = self._native
        keys = None
        if _seeded.rng_parameter(function) is not None:
            keys = _seeded.key_column(self.schema.names)
            source = source.map([(keys, _native.random_bits())])
            names.append(keys)
        if schema is None:
            call = _with_keys(function, keys)
            output = _inference.output_schema(source, call, names, batched=batched, flat=flat, threads=user.threads)
        elif not len(output := _arguments.schema("schema", schema)):
            raise InvalidError("schema must name the columns that the function returns, but is empty")
        mapped = self._wrap(_calls.call(_applied, verb, user, batched, names, output, keys, inputs=[source]))
        return mapped if keys is None else mapped._then("drop", [keys])

    def _inputs(self, inputs: Sequence[str] | None) -> list[str]:
        schema = self.schema
        names = list(dict.fromkeys(_arguments.names("inputs", schema.names if inputs is None else inputs)))
        _arguments.require_columns(names, schema)
        return names


def _filtered(rows: _native.Dataset, user: UserFunction, inputs: list[str], on_error: str) -> _native.Dataset:
    return user.apply(rows.filter_function, _adapters.row_filter(user.function), inputs, on_error=on_error)


def _applied(
    rows: _native.Dataset,
    verb: str,
    user: UserFunction,
    batched: bool,
    inputs: list[str],
    output: pa.Schema,
    keys: str | None,
) -> _native.Dataset:
    adapter = _ADAPTERS[verb, batched](_with_keys(user.function, keys), output)
    return user.apply(
        rows.flat_map_function if verb == "flat_map" else rows.map_function, adapter, inputs, output=output
    )


def _with_keys(function: Function, keys: str | None) -> Function:
    """The function, given its `rng` from the column `keys` if it takes one."""
    parameter = _seeded.rng_parameter(function)
    return function if parameter is None or keys is None else _seeded.with_rng(function, parameter, keys)


def native_expr(expression: Expr | str) -> _native.Expr | str:
    """An expression or a SQL string, as the native module takes it."""
    return expression if isinstance(expression, str) else expression._build()


def native_columns(columns: Mapping[str, Any]) -> list[tuple[str, _native.Expr | str]]:
    """Named expressions, SQL strings and constants, as the native module takes them."""
    for name, value in columns.items():
        if callable(value):
            raise InvalidError(f"{name}= takes an expression; for a function, use map(lambda row: {{{name!r}: ...}})")
        if _is_many(value):
            raise InvalidError(
                f"{name}= takes an expression, not a value for each row: give such a column to from_dict(). "
                f"To put this whole {type(value).__name__} in every row, write {name}=af.lit(...)"
            )
    # A random expression that several columns share is built once, which makes it one draw.
    done: dict[object, _native.Expr] = {}
    return [(name, value if isinstance(value, str) else as_expr(value)._build(done)) for name, value in columns.items()]


def _is_many(value: object) -> bool:
    is_one = isinstance(value, str | bytes | bytearray | Mapping | pa.Scalar) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Sized) and not is_one
