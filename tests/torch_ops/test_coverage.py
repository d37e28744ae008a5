"""A step's results, gradients and buffers are PyTorch's, on our runtime and on TensorFlow."""

import functools
import os

import pytest
import torch

from tests.torch_ops import cases
from tests.torch_ops.stepping import BATCH_SIZE, InGraph

CASES = cases.CASES | (cases.MORE_CASES if os.environ.get("FL_CLIENT_THOROUGH") else {})


@functools.cache
def in_graph(name):
    torch.manual_seed(0)
    case = CASES[name]
    return InGraph(case.make(), case.inputs(2), free_length=case.has_tokens)


@pytest.mark.parametrize("name", CASES)
def test_a_step_is_pytorchs_at_other_sizes_than_the_samples(name, engine):
    graph = in_graph(name)
    torch.manual_seed(1)
    graph.assert_same(CASES[name].inputs(BATCH_SIZE, longer=3), engine)
    graph.assert_same(CASES[name].inputs(1, longer=-1), engine)
