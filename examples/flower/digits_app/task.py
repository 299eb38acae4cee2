"""The model and the rows. `eranos value-run DIR --validation task.py:validation` uses this too."""

import torch
from sklearn.datasets import load_digits

from eranos import horizontal


def model() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))


def rows(part: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Part 0 is the server's. Half of part 2's labels are wrong."""
    x, y = (torch.tensor(column[part::3]) for column in load_digits(return_X_y=True))
    if part == 2:
        y[::2] = y[::2].roll(1)
    return x.float() / 16, y


def validation() -> horizontal.Validation:
    return horizontal.Validation(model(), *rows(0))
