"""Which models and settings are taken, and what is said of the others."""

import json
import shutil

import huggingface_hub
import pytest
import torch
import transformers

from fl_client.authoring.hub import is_pretrained, source
from fl_client.authoring.hub.pretrained import Pretrained
from fl_client.authoring.hub.settings import Settings
from fl_client.common.errors import InvalidArgumentError
from tests.hub import tiny

CLASSIFY = {"task": "text-classification", "labels": "spam,ham"}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return tiny.saved(tiny.bert, tmp_path_factory.mktemp("bert"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def load(model, **settings):
    with source.discreetly():
        return Pretrained.load(model, Settings(**(CLASSIFY | settings)))


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def as_pickle(folder):
    (folder / "model.safetensors").unlink()
    torch.save({}, folder / "pytorch_model.bin")


def with_pickled_shard(folder):
    as_pickle(folder)
    edit(folder / "model.safetensors.index.json", weight_map={"a": "pytorch_model.bin"})


def configured(**changes):
    return lambda folder: edit(folder / "config.json", **changes)


DAMAGE = {
    "a pickle": (as_pickle, "does not have its weights as safetensors"),
    "a pickled shard": (with_pickled_shard, "does not have its weights as safetensors"),
    "a named pickle": (configured(transformers_weights="adapter_model.bin"), "may be a pickle"),
    "quantised": (configured(quantization_config={"bits": 4}), "is for quantised weights"),
    "its own code": (configured(model_type="mine", auto_map={"AutoConfig": "mine.Config"}), "is never run"),
    "another size": (configured(intermediate_size=13), "no weights of the right shape for bert.encoder"),
    "more layers": (configured(num_hidden_layers=2), "no weights of the right shape for bert.encoder"),
    "an adapter": (lambda folder: edit(folder / "adapter_config.json"), "holds an adapter"),
    "no configuration": (lambda folder: (folder / "config.json").unlink(), "has no config.json"),
    "a damaged configuration": (lambda folder: (folder / "config.json").write_text("{"), "Cannot read the model"),
    "damaged weights": (lambda folder: (folder / "model.safetensors").write_text("x"), "Cannot load a model for"),
    "no tokenizer": (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "has no tokenizer"),
}


@pytest.mark.parametrize(("damage", "problem"), DAMAGE.values(), ids=DAMAGE)
def test_folders_that_are_refused(damage, problem, folder):
    damage(folder)
    with pytest.raises(InvalidArgumentError, match=problem):
        load(folder)


def test_code_beside_a_known_model_is_not_run(folder):
    (folder / "mine.py").write_text("raise SystemExit")
    classes = dict.fromkeys(("AutoConfig", "AutoModelForSequenceClassification"), "mine.Mine")
    edit(folder / "config.json", auto_map=classes, attn_implementation="someone/kernel")
    model = load(folder).module
    assert (type(model), model.config._attn_implementation) == (transformers.BertForSequenceClassification, "eager")


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"task": "translation"}, "`task=` must be one of"),
        ({"labels": "spam"}, "`labels=` must be 2 or more names"),
        ({"labels": "spam,spam"}, "each given once"),
        ({"labels": "spam,,ham"}, "`labels=` must be"),
        ({"labels": None}, "names no classes"),
        ({"task": "causal-lm"}, "Leave `labels=`"),
        ({"task": "image-classification"}, "is a bert model, which cannot do image-classification"),
        ({"task": "image-classification", "max_length": 9}, "Leave `max_length=`"),
        ({"max_length": 25}, "at most 24 tokens"),
        ({"max_length": 2}, "no room for text"),
        ({"lora": 0}, "`lora=` must be"),
        ({"lora_targets": "query"}, "Give its rank"),
        ({"lora": 2, "lora_targets": "query,valve"}, "no layer 'valve' for LoRA. Its layers are named dense, key"),
    ],
)
def test_settings_that_are_refused(settings, problem, original):
    with pytest.raises(InvalidArgumentError, match=problem):
        load(original, **settings)


def test_a_trained_head_keeps_its_classes_in_their_order(folder):
    load(folder).module.save_pretrained(folder)
    assert load(folder, labels=None).module.config.id2label == {0: "spam", 1: "ham"}
    with pytest.raises(InvalidArgumentError, match="in the order spam,ham"):
        load(folder, labels="HAM,SPAM")


def test_lora_trains_its_targets_and_the_head(original):
    trained = {
        name for name, x in load(original, lora=2, lora_targets="key").module.named_parameters() if x.requires_grad
    }
    assert {name.removeprefix("base_model.model.") for name in trained} == {
        *(f"bert.encoder.layer.0.attention.self.key.lora_{part}.default.weight" for part in "AB"),
        *(f"classifier.modules_to_save.default.{part}" for part in ("weight", "bias")),
    }


def test_new_weights_are_always_the_same_and_take_none_of_the_callers_draws(original):
    first = load(original, lora=2).module.state_dict()
    torch.rand(1)
    before = torch.get_rng_state()
    torch.testing.assert_close(load(original, lora=2).module.state_dict(), first, rtol=0, atol=0)
    assert torch.get_rng_state().tolist() == before.tolist()


def test_a_name_is_downloaded_without_telemetry_code_or_pickles(original, monkeypatch):
    asked = {}

    def download(name, *, revision, tqdm_class, **patterns):
        offered = ["config.json", "model.safetensors", "tokenizer.json", "pytorch_model.bin", "tokenizer_mine.py"]
        files = huggingface_hub.utils.filter_repo_objects([*offered, "onnx/vocab.txt"], **patterns)
        asked.update(name=name, revision=revision, files=list(files))
        asked["agent"] = huggingface_hub.utils.build_hf_headers(token=False)["user-agent"]
        return original

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    adapter = load("hf://someone/model@v2", lora=2).module.peft_config["default"]
    assert "torch" not in asked.pop("agent")
    assert asked == {
        "name": "someone/model",
        "revision": "v2",
        "files": ["config.json", "model.safetensors", "tokenizer.json"],
    }
    assert (adapter.base_model_name_or_path, adapter.revision) == ("someone/model", "v2")
    assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY is False


def test_a_name_that_cannot_be_downloaded():
    with pytest.raises(InvalidArgumentError, match=r"Cannot download hf://someone/absent: .* or give a folder"):
        load("hf://someone/absent")


def test_what_counts_as_pretrained(original, tmp_path):
    assert [is_pretrained(x) for x in ("hf://a/b", original, str(original))] == [True] * 3
    assert [is_pretrained(x) for x in ("model.keras", tmp_path, torch.nn.Linear(1, 1))] == [False] * 3


def test_a_download_reports_its_bytes_as_a_step_and_draws_nothing(caplog, capsys):
    caplog.set_level("DEBUG", "fl_client.progress")
    with source._Download(desc="Downloading bytes", unit="B", total=5_000_000) as bar:
        bar.update(2_000_000)
    assert caplog.messages[-1] == "Downloading the model: 2.00MB of 5.00MB"
    assert capsys.readouterr().err == ""
