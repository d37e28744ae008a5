"""Which of the sums behind its metrics a device sends, and what the server reports of them."""

import math
from collections.abc import Mapping

import numpy as np

from fl_client.authoring.front_end import FrontEnd
from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol
from fl_client.authoring.quantization import TOTAL_LIMIT, all_below
from fl_client.authoring.recipe import Recipe
from fl_client.plan.update_names import METRICS_PREFIX, TOTALS_PREFIX

_LEFT_OUT = f"{TOTALS_PREFIX}left_out"


def to_send(totals: Mapping[str, Symbol], recipe: Recipe) -> dict[str, Symbol]:
    if recipe.withhold_metrics:
        return {}
    if not recipe.noise_multiplier:
        return dict(totals)
    # The server divides the noisy sum by the number of clients, which their data must not change. So a client whose
    # totals cannot be added up still takes part, and is only left out of the metrics.
    fit = all_below(totals.values(), TOTAL_LIMIT if recipe.secure_aggregation else math.inf)
    usable = {name: ops.where(fit, total, ops.zeros_like(total)) for name, total in totals.items()}
    return usable | {_LEFT_OUT: ops.where(fit, 0.0, 1.0)}


def to_report(totals: Mapping[str, Symbol], front_end: FrontEnd, recipe: Recipe) -> dict[str, Symbol]:
    """The metrics of one client's totals or of a round's, by their full names."""
    if recipe.withhold_metrics:
        return {}
    metrics = {METRICS_PREFIX + name: value for name, value in front_end.metrics(totals).items()}
    if _LEFT_OUT in totals:
        metrics["server/left_out"] = ops.cast(totals[_LEFT_OUT], np.int64)
    return metrics
