"""How a dataset was made. Pickling sends this, so paths and a plan travel and the data of files does not."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import InvalidError, StorageError
from .._secrets import REMEDY

if TYPE_CHECKING:
    from .._pickling import Pickled
    from ._dataset import Dataset


class Step(NamedTuple):
    """One call of a method of `Dataset`."""

    verb: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]


class Recipe(NamedTuple):
    """The call that made the first dataset, and the verbs since."""

    source: Callable[..., Dataset]
    arguments: tuple[Any, ...]
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> Recipe:
        """The recipe with one more step."""
        return self._replace(steps=(*self.steps, step))


def dumps(recipe: Recipe) -> Pickled:
    """Pickles the recipe. Unlike plain pickle, this takes lambdas and closures along."""
    from .. import _pickling

    try:
        return _pickling.dumps(recipe)
    except Exception as error:
        raise InvalidError(
            f"the dataset cannot be pickled ({error}); if a function of it holds a lock, a connection or "
            "an open file, let the function make that on first use"
        ) from error


def replay(pickled: Pickled) -> Dataset:
    """Makes the dataset again from the result of `dumps`."""
    recipe: Recipe = pickled.load()
    try:
        dataset = recipe.source(*recipe.arguments)
        for step in recipe.steps:
            dataset = getattr(dataset, step.verb)(*step.arguments, **step.options)
    except StorageError as error:
        if not any(access.lacks_keys for access in pickled.accesses):
            raise
        tried = "No pickle holds the keys of storage_options, so the environment's were tried"
        raise StorageError(f"{error}. {tried}; {REMEDY}", file=error.file) from None
    return dataset
