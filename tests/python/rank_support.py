"""Several ranks in one process, and what they see together."""

import itertools
import json


def loaders(batched, world_size, state=None, **options):
    """An Arrow loader for each rank. A state reaches them as JSON, as it would from a checkpoint."""
    options = {"remainder": "uneven"} | options
    made = [batched.loader("arrow", rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    for loader in made if state is not None else ():
        loader.load_state_dict(json.loads(json.dumps(state)))
    return made


def steps(ranks):
    """The next epoch: for each step, the rows of each rank that has a batch in it."""
    for batches in itertools.zip_longest(*ranks):
        yield [batch.to_pylist() for batch in batches if batch is not None]


def rows_of(some_steps):
    """The global sequence of samples."""
    return [row for step in some_steps for batch in step for row in batch]


def epoch_rows(dataset, epoch=0, **options):
    """The rows of any epoch of a dataset that has no batches."""
    [loader] = loaders(dataset.batch(1000), 1, **options)
    loader.set_epoch(epoch)
    return rows_of(steps([loader]))


def column(rows, name="id"):
    return [row[name] for row in rows]
