"""A module's plan trains as PyTorch does, and its state comes back as a state_dict."""

import copy
import json

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn import functional

import fl_client
from fl_client import InvalidArgumentError, read_checkpoint
from fl_client.authoring.torch import update_rules
from tests.modules.training import SPARSE, assert_same, build, normalised, own_round, pictures, serialized, update_of
from tests.support.cli import WITHOUT_TENSORFLOW, finish, in_process, python


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return build(normalised().eval(), pictures(1), tmp_path_factory.mktemp("plain"), metrics="accuracy")


@pytest.mark.parametrize("count", [1, 6, 9])
def test_a_round_is_pytorch_s_own_whatever_the_last_batch(count, plain, engine):
    update = update_of(plain, pictures(count), engine=engine)
    assert_same(update, *own_round(normalised(), pictures(count)))
    assert update["weight"] == count


def test_the_checkpoint_is_the_state_dict(plain):
    np.testing.assert_equal(
        read_checkpoint(plain.checkpoint), {k: x.numpy() for k, x in normalised().state_dict().items()}
    )
    assert (plain.has_tflite, plain.unsupported_ops) == (False, ())


def test_a_device_without_examples_sends_nothing_that_counts(plain):
    update = update_of(plain, pictures(0))
    assert [name for name, x in update.items() if x.any()] == []


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head, self.unused = nn.Embedding(5, 4), nn.Linear(4, 5), nn.Linear(1, 1)
        self.head.weight = self.embed.weight
        self.register_buffer("seen", torch.zeros(()))
        self.register_buffer("scale", torch.tensor(0.5), persistent=False)

    def forward(self, tokens, mask):
        self.seen = self.seen + mask.sum()
        return self.head(self.embed(tokens) * mask[..., None] * self.scale)


@pytest.mark.parametrize("by_name", [False, True])
def test_several_inputs_tied_weights_and_buffers(by_name, tmp_path):
    module = Tied()
    rows = {"mask": torch.rand(6, 3) > 0.3, "tokens": torch.randint(5, [6, 3]).int(), "y": torch.randint(5, [6, 3])}
    sample = {"mask": rows["mask"], "tokens": rows["tokens"]} if by_name else (rows["tokens"], rows["mask"])
    built = build(module, rows, tmp_path, sample_input=sample)

    def loss(module, batch):
        return functional.cross_entropy(module(batch["tokens"], batch["mask"]).mT, batch["y"])

    deltas, mean = own_round(module, rows, loss)
    del deltas["delta/head.weight"]
    assert_same(update_of(built, rows), deltas, mean)

    too_large = serialized(rows | {"tokens": rows["tokens"].long() + (1 << 32)})
    result = fl_client.run_plan(built.plan, checkpoint=built.checkpoint, examples=too_large)
    assert "tokens does not fit int32" in result.message

    other = fl_client.export_model(Tied(), built.server_state, output=tmp_path / "out.safetensors")
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "out.safetensors"), module.state_dict())
    assert other.head.weight is other.embed.weight
    assert torch.equal(other.head.weight, module.head.weight)


def test_the_module_and_its_optimizer_are_left_as_they_were(tmp_path):
    module = nn.Sequential(normalised(), nn.Dropout(0.5), nn.BatchNorm1d(3).eval())
    optimizer, rows = torch.optim.SGD(module.parameters(), momentum=0.5), pictures(2)
    before, tensors, random = copy.deepcopy(module), list(module.parameters()), torch.get_rng_state()
    update = update_of(build(module, rows, tmp_path, optimizer=optimizer), rows)
    torch.testing.assert_close(module.state_dict(), before.state_dict(), rtol=0, atol=0)
    assert [x.training for x in module.modules()] == [x.training for x in before.modules()]
    assert all(new is old and new.grad is None for new, old in zip(module.parameters(), tensors, strict=True))
    assert (optimizer.state, optimizer.param_groups[0]["lr"]) == ({}, 0.001)
    assert torch.equal(torch.get_rng_state(), random)
    assert "delta/2.running_mean" not in update, "its user had put that layer in evaluation mode"


def test_dropout_draws_anew_in_each_step_and_round(tmp_path):
    module, rows = nn.Sequential(nn.Dropout(0.5), nn.Linear(400, 1, bias=False)), {"x": torch.ones(2, 400)}
    options = {"loss": lambda output, _: -output.sum(), "batch_size": 1, "learning_rate": 0.5}
    built, rows = build(module, rows, tmp_path, **options), rows | {"y": torch.zeros(2, 1)}
    kept = update_of(built, rows)["delta/1.weight"].round()
    assert [np.mean(kept == times) for times in range(3)] == pytest.approx([0.25, 0.5, 0.25], abs=0.08)
    later = read_checkpoint(built.checkpoint) | {"seed/0": np.array([1, 1_000_003])}
    assert np.mean(update_of(built, rows, checkpoint=later)["delta/1.weight"].round() == kept) < 0.5


def test_a_wrong_plan_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setitem(update_rules.RULES, "SGD", update_rules.Rule(lambda _, gradient, *rest: 1.05 * gradient, ()))
    with pytest.raises(InvalidArgumentError, match=r"what PyTorch does, so it was not written: its change in weight"):
        build(nn.Linear(2, 3), {"x": torch.ones(1, 2)}, tmp_path / "plan")
    assert not (tmp_path / "plan").exists()


@pytest.fixture
def script(tmp_path):
    (tmp_path / "model.py").write_text("import torch\n\ndef make():\n    return torch.nn.Linear(2, 3)\n")
    np.save(tmp_path / "x.npy", np.ones((1, 2)))
    return tmp_path / "model.py"


def test_the_commands_need_no_tensorflow(script, tmp_path):
    model, plan, output = f"{script}:make", tmp_path / "plan", tmp_path / "trained.safetensors"
    building = ["build-plan", model, "--sample-input", f"{tmp_path}/x.npy", "--loss", SPARSE, "--output", str(plan)]
    exporting = ["export-model", model, "--state", f"{plan}/server_state.ckp", "--output", str(output)]
    program = f"from fl_client import cli; sys.exit(cli.run({building}) or cli.run({[*exporting, '--json']}))"
    printed = finish(python(WITHOUT_TENSORFLOW + program))
    assert (printed.code, printed.err) == (0, "")
    assert "checked against PyTorch  yes" in printed.out
    assert json.loads(printed.out[printed.out.index("{") :])["weights"] == 2
    exported = {key: x.numpy() for key, x in safetensors.torch.load_file(output).items()}
    np.testing.assert_equal(exported, read_checkpoint(plan / "checkpoint.ckp"))


@pytest.mark.parametrize(
    ("model", "sample", "problem"),
    [
        ("model.pt", "x.npy", "unpickles nothing"),
        ("model.py", "x.npy", "Give FILE.py:FUNCTION"),
        ("absent.py:make", "x.npy", "no file"),
        ("model.py:other", "x.npy", "has no other"),
        ("model.py:make", "pickled.npy", "Cannot read a sample"),
        ("model.keras", "x.npy", "Leave --sample-input"),
    ],
)
def test_files_that_are_refused(model, sample, problem, script, monkeypatch, capsys):
    monkeypatch.chdir(script.parent)
    np.save("pickled.npy", np.array([{}]))
    output = in_process(capsys, "build-plan", model, "--sample-input", sample, "--loss", "mse", "--output", "plan")
    assert output.code == 3
    assert problem in output.err


def test_without_the_extra_the_command_is_given(script):
    program = "import sys; sys.modules['torch'] = None; from fl_client.cli import main; main()"
    assert "[torch]" in finish(python(program, "build-plan", f"{script}:make", "--output", script.parent / "plan")).err


def hooked():
    module = nn.Linear(2, 3)
    module.bias.register_hook(lambda gradient: gradient.clamp(-1, 1))
    return module


def with_buffer(name):
    module = nn.Linear(2, 3)
    module.register_buffer(name, torch.zeros(1))
    return module


@pytest.mark.parametrize(
    ("module", "options", "problem"),
    [
        (nn.Linear(2, 3), {"sample_input": None}, "`sample_input=`"),
        (nn.Linear(2, 3), {"sample_input": [1.0, 2.0]}, "must be a tensor or array"),
        (nn.Linear(2, 3), {"sample_input": torch.ones(1, 5)}, "fails on `sample_input=`"),
        (nn.Linear(2, 3), {"sample_input": torch.ones(2)}, "first axis must be the batch's"),
        (nn.Linear(2, 3), {"preprocess": print}, "Do that work in forward"),
        (nn.Linear(2, 3), {"lora": 2}, "is for a pretrained model"),
        (nn.Linear(2, 3), {"label": "x"}, "two features"),
        (nn.Linear(2, 3).half(), {}, "weight is float16"),
        (nn.Linear(2, 3).requires_grad_(False), {}, "no weight that requires a gradient"),
        (nn.LazyLinear(3), {}, "has no shape yet"),
        (hooked(), {}, "bias has a hook"),
        (with_buffer("round"), {}, "another use for the name 'round'"),
    ],
)
def test_builds_that_are_refused(module, options, problem, tmp_path):
    with pytest.raises(InvalidArgumentError, match=problem):
        build(module, {"x": torch.ones(1, 2)}, tmp_path / "plan", **options)
    assert not (tmp_path / "plan").exists()


@pytest.mark.parametrize(
    ("change", "name", "problem"),
    [
        (lambda module: module, "out.pt", "must end in .safetensors"),
        (lambda module: module[:4], "out.safetensors", "which the module lacks"),
        (lambda module: module.append(nn.Linear(1, 1)), "out.safetensors", "lacks the module's 5.weight"),
        (lambda module: module.double(), "out.safetensors", "but the module's is float64"),
    ],
)
def test_exports_that_are_refused(change, name, problem, plain, tmp_path):
    with pytest.raises(InvalidArgumentError, match=problem):
        fl_client.export_model(change(normalised()), plain.server_state, output=tmp_path / name)
    assert not (tmp_path / name).exists()
