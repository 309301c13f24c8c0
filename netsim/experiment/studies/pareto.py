"""The Pareto front of networks that are ranked by cost."""

import numpy as np
from numpy.typing import ArrayLike


def on_pareto_front(losses: ArrayLike) -> np.ndarray:
    """Mark, among losses from the cheapest network on, those that are lower than all before them."""
    losses = np.asarray(losses, float)
    return losses < np.minimum.accumulate([np.inf, *losses[:-1]])
