"""What the server can tell from a cohort's sum, if build-plan quantised the updates in it."""

import math
from collections.abc import Mapping

import numpy as np

from fl_client.common.tensors import Tensor
from fl_client.plan.update_names import CLIENTS, DELTA_PREFIX, SECURE_PREFIX, WEIGHT
from fl_client.proto import plan_pb2
from fl_client.server.phase import BadUpdateError

_SLACK = 1.002
"""An honest client's norm may exceed the bound by the rounding of its floats, which may be float16."""
_ROUNDING_VARIANCE = 1 / 6
"""In steps squared, of a value that is as likely to lie anywhere between two steps."""
_ACCURACY = 0.01


def check_quantized_sum(
    plan: plan_pb2.Plan, sums: Mapping[str, Tensor], largest_inputs: Mapping[str, int], clients: int
) -> str:
    """Raises BadUpdateError if honest clients cannot have sent it. Returns a warning, or nothing."""
    if sums[f"{SECURE_PREFIX}{CLIENTS}:0"].item() != clients:
        raise BadUpdateError(f"A cohort's sum is not that of its {clients} devices.")
    deltas = [name for name in largest_inputs if name.startswith(SECURE_PREFIX + DELTA_PREFIX)]
    if not deltas:
        return ""
    weight, is_noisy = sums[f"{SECURE_PREFIX}{WEIGHT}:0"].item(), plan.privacy.noise_multiplier > 0
    if not weight:
        raise BadUpdateError("No device of a cohort had examples: its sum has weight 0.")
    if is_noisy and weight != clients:
        raise BadUpdateError("A cohort's weight is not 1 for each device, as a plan with noise needs.")
    size = sum(sums[name].size for name in deltas)
    norm = math.hypot(*(_norm_about(sums[name], clients * (largest_inputs[name] + 1) // 2) for name in deltas))
    if norm > weight * plan.quantization.steps_per_norm * _SLACK + clients * math.sqrt(size):
        raise BadUpdateError("A cohort's sum has a greater norm than the plan's clipping allows.")
    # With noise, rounding does not matter, and a word about the exact sum would not be private.
    if not is_noisy and math.sqrt(clients * size * _ROUNDING_VARIANCE) > _ACCURACY * norm:
        return (
            f"The updates are so far below the clipping norm that rounding may be over {_ACCURACY:.0%} of their sum. "
            "Build the plan with a lower `clip_norm=`, or with `adaptive_clip=`."
        )
    return ""


def _norm_about(values: Tensor, zero: int) -> float:
    return float(np.linalg.norm(values.astype(np.int64) - zero))
