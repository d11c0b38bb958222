"""How a dataset was made. Pickling sends this, so paths and a plan travel and the data of files does not."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ._errors import InvalidError

if TYPE_CHECKING:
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


def dumps(recipe: Recipe) -> bytes:
    """The recipe as bytes. Unlike plain pickle, this takes lambdas and closures along."""
    from . import _pickling

    try:
        return _pickling.dumps(recipe)
    except Exception as error:
        raise InvalidError(
            f"the dataset cannot be pickled ({error}); if a function of it holds a lock, a connection or "
            "an open file, let the function make that on first use"
        ) from error


def replay(pickled: bytes) -> Dataset:
    """Makes the dataset again from the result of `dumps`."""
    recipe: Recipe = pickle.loads(pickled)
    dataset = recipe.source(*recipe.arguments)
    for step in recipe.steps:
        dataset = getattr(dataset, step.verb)(*step.arguments, **step.options)
    return dataset
