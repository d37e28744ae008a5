"""What a step cannot do is refused, with its cause. Tracing leaves the module as it was."""

import random

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from fl_client.authoring.torch.tracing import state_of
from fl_client.common.errors import FlClientError, InvalidArgumentError
from tests.torch_ops.cases import CASES, Uses
from tests.torch_ops.stepping import InGraph


def after_linear(*functions):
    return nn.Sequential(nn.Linear(4, 4), *map(Uses, functions))


def test_one_error_lists_the_ops_that_are_left_with_their_modules():
    module = after_linear(torch.special.i0, lambda x: x.cummax(1).values, torch.special.i0, lambda x: x.half().float())
    with pytest.raises(InvalidArgumentError) as raised:
        InGraph(module, torch.ones(2, 4))
    forward = "i0 in 1 (Uses), 3 (Uses); cummax in 2 (Uses); _to_copy with torch.float16 in 4 (Uses)"
    assert forward in str(raised.value)
    assert "special_i1 in 3 (Uses), 1 (Uses)" in str(raised.value)


class Counting(nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * min(self.calls / 100, 1)


def with_unsaved_total():
    module = after_linear(lambda x: x + module.total.add_(1))
    module.register_buffer("total", torch.zeros(4), persistent=False)
    return module


def with_kept_reference():
    module = after_linear(lambda x: x + biases[0])
    biases = [module[0].bias]
    return module


def with_hook():
    module = nn.Linear(4, 4)
    module.bias.register_hook(torch.zeros_like)
    return module


def packed(x):
    return nn.utils.rnn.pack_padded_sequence(x, (x > 0).sum(1), batch_first=True, enforce_sorted=False).data


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: after_linear(lambda x: x if x.sum() > 0 else -x), r"In 1 \(Uses\), Python decides by the values"),
        (lambda: after_linear(lambda x: x * x.sum().item()), r"item\(\).* in 1 \(Uses\)"),
        (lambda: after_linear(lambda x: x[x > 0]), r"mask.* in 1 \(Uses\)"),
        (lambda: after_linear(lambda x: x if x.size(0) > 1 else -x), r"batch size > 1, at line \d+ of .*refusals"),
        (lambda: after_linear(lambda x: torch.stack([row for row in x])), "batch size == 3"),  # noqa: C416
        (lambda: after_linear(packed), "Packed sequences"),
        (lambda: nn.Sequential(nn.Linear(5, 2)), r"It fails in 0 \(Linear\)"),
        (lambda: Counting(4, 4), "changes the attribute calls"),
        (with_hook, "bias has a hook"),
        (lambda: after_linear(lambda x: x * random.random()), "Python's or NumPy's random numbers"),
        (lambda: after_linear(lambda x: x * torch.rand(4, generator=torch.Generator())), "Generator"),
        (lambda: after_linear(lambda x: checkpoint(nn.Dropout(), x, use_reentrant=False)), "activation checkpointing"),
        (with_unsaved_total, "forward changes total"),
        (with_kept_reference, "reaches 0.bias through a reference"),
        (lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4).bfloat16()), "bfloat16"),
    ],
)
def test_steps_that_are_refused(make, problem):
    with pytest.raises(InvalidArgumentError, match=problem):
        InGraph(make(), torch.ones(2, 4))


def test_a_length_that_takes_another_branch_fails_the_run():
    module = nn.Sequential(nn.Embedding(3, 2), Uses(lambda x: x if x.size(1) < 6 else -x))
    graph = InGraph(module, torch.ones(2, 4).long(), free_length=True)
    graph.assert_same(torch.ones(2, 5).long())
    with pytest.raises(FlClientError, match="needs length < 6"):
        graph.run(torch.ones(2, 6).long())


def test_len_leaves_the_batch_free():
    class Flattening(nn.Linear):
        def forward(self, x):
            return super().forward(x.view(len(x), -1))

    InGraph(Flattening(4, 2), torch.ones(2, 2, 2)).assert_same(torch.rand(2, 2, 2))
    assert "len" not in globals()


def test_the_module_is_left_as_it_was():
    module = CASES["buffers"].make()
    tensors, attributes, generator = state_of(module), dict(vars(module)), torch.get_rng_state()
    values = {key: each.clone() for key, each in tensors.items()}
    step = InGraph(module, torch.ones(2, 4)).step
    assert (step.trained, step.changed) == (["linear.weight", "linear.bias"], ["calls", "average"])
    assert [
        key for key, each in state_of(module).items() if each is not tensors[key] or not each.equal(values[key])
    ] == []
    assert [key for key, each in vars(module).items() if each is not attributes[key]] == []
    assert not module._forward_hooks
    assert torch.get_rng_state().equal(generator)
