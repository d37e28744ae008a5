"""What a plan from build-plan says about its model."""

from fl_client.common.errors import InvalidArgumentError
from fl_client.plan.loading import Plan
from fl_client.proto.plan_pb2 import InferenceSpec, ModelSpec

FORMAT_VERSION = 1


def model_spec(plan: Plan) -> ModelSpec:
    if not plan.phase.tensorflow_spec.HasField("model"):
        raise InvalidArgumentError(
            "The plan does not describe its model: an older fl-client built it, or another tool did. "
            "Rebuild it from the model with `build_plan()`, or ask its author to."
        )
    spec = plan.phase.tensorflow_spec.model
    if spec.version > FORMAT_VERSION:
        raise InvalidArgumentError("A newer fl-client built the plan. This one can only run it. Upgrade fl-client.")
    return spec


def inference_spec(plan: Plan) -> InferenceSpec:
    spec = model_spec(plan)
    if not spec.HasField("inference"):
        raise InvalidArgumentError(f"The plan was built without an inference graph. {spec.why_no_inference}".strip())
    return spec.inference
