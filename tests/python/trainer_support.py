"""A tiny model that notes the samples that it sees, and its data."""

import arrowfeed as af
import numpy as np
import torch

ROWS = 23
# The models are so small that more threads would only wait for each other.
torch.set_num_threads(1)


def samples(count=ROWS):
    """Rows whose `label` is 2 * x + 1."""
    x = np.linspace(-1, 1, count, dtype=np.float32)
    return af.from_dict({"id": np.arange(count), "x": x, "label": 2 * x + 1, "note": ["unused"] * count})


def order(rows, epoch, column="id"):
    """A column over one epoch, read by a plain loader."""
    loader = rows.batch(64).loader(rank=0, world_size=1)
    loader.set_epoch(epoch)
    return [value for batch in loader for value in batch[column].tolist()]


class Line(torch.nn.Module):
    """Takes its arguments as a model of transformers does. Its dropout shows whether the generators are restored."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Dropout(0.1), torch.nn.Linear(8, 1))
        self.seen = []

    def forward(self, id, x, labels=None):
        if self.training:
            self.seen.extend(id.tolist())
        predicted = self.layers(x[:, None])[:, 0]
        return {"loss": torch.nn.functional.mse_loss(predicted, labels), "id": id}
