"""A module's forward and backward pass, recorded by PyTorch and written into a graph."""

from fl_client.authoring.torch.tracing.draws import same_draws
from fl_client.authoring.torch.tracing.recording import state_of
from fl_client.authoring.torch.tracing.step import Step, StepResult, trace

__all__ = ["Step", "StepResult", "same_draws", "state_of", "trace"]
