"""One step of a module, in a graph and in PyTorch."""

import copy

import numpy as np
import torch

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Graph
from fl_client.authoring.torch.tracing import same_draws, state_of, trace
from tests.support.runtime import run_context
from tests.support.sessions import OurSession, TensorFlowSession

SEED = np.array([5, 7], np.int64)
BATCH_SIZE = 3


def scored(module, batch):
    """Its gradient differs from element to element, so that a mistaken layout shows."""
    results = [x for x in torch.utils._pytree.tree_leaves(module(batch["x"])) if x is not None]
    loss = sum((x * 1.5 + 0.5).sin().sum() for x in results if x.is_floating_point())
    return loss, {str(at): x for at, x in enumerate(results)}


class InGraph:
    def __init__(self, module, x, *, free_length=False, function=scored):
        self.module, self.function = module, function
        lengths = {"x": "length"} if free_length else {}
        self.step = trace(module, function, {"x": x}, batch_size=BATCH_SIZE, lengths=lengths)
        with Graph() as graph:
            state = {key: ops.constant(self.stored(key, value)) for key, value in state_of(module).items()}
            self._x = ops.placeholder(x.numpy().dtype, None, "x")
            self._results = by_name(*self.step(state, {"x": self._x}, ops.constant(SEED)))
        self._content = graph.graph_def().SerializeToString()

    def stored(self, key, tensor):
        return (
            tensor.numpy(force=True).transpose(self.step.orders.get(key))
            if key in self.step.orders
            else tensor.numpy(force=True)
        )

    def run(self, x, engine="lite"):
        with run_context() as context:
            session = OurSession(self._content, context) if engine == "lite" else TensorFlowSession(self._content)
            got = session.run([each.name for each in self._results.values()], feeds={self._x.name: x.numpy()})
        return dict(zip(self._results, got, strict=True))

    def in_pytorch(self, x):
        module = copy.deepcopy(self.module)
        with same_draws(SEED):
            loss, outputs = self.function(module, {"x": x})
        loss.backward()
        state, before = state_of(module), state_of(self.module)
        gradients = {key: self.stored(key, each.grad) for key, each in state.items() if each.grad is not None}
        buffers = {k: each for k, each in state.items() if k in self.step.changed or not each.equal(before[k])}
        results = by_name(loss, outputs, gradients, buffers)
        return {name: each.numpy(force=True) if torch.is_tensor(each) else each for name, each in results.items()}

    def assert_same(self, x, engine="lite"):
        got, expected = self.run(x, engine), self.in_pytorch(x)
        assert got.keys() == expected.keys()
        for name, want in expected.items():
            tolerance = 1e-4 * np.abs(want).max() + 3e-5 if want.dtype.kind == "f" else 0
            np.testing.assert_allclose(got[name], want, 0, tolerance, equal_nan=False, err_msg=name, strict=True)


def by_name(loss, outputs, gradients, buffers):
    kinds = {"output": outputs, "gradient": gradients, "buffer": buffers}
    return {"loss": loss} | {f"{kind} {key}": x for kind, each in kinds.items() for key, x in each.items()}
