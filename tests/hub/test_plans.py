"""Plans for the three tasks, from the command to the export, against transformers and peft themselves."""

import csv
import functools
import io
import json
import os

import attrs
import numpy as np
import peft
import pytest
import torch
import transformers
from PIL import Image

import fl_client
from fl_client import cli
from fl_client.common.errors import InvalidArgumentError
from tests.hub import tiny
from tests.support.cli import finish, in_process, python
from tests.support.docs import blocks, commands
from tests.support.paths import ROOT
from tests.support.plans import succeeded

RATE, BATCH = 0.25, 2
CLASSES = ["spam", "ham", "später"]
NOTES = [{"text": text, "label": CLASSES[at % 3]} for at, text in enumerate(tiny.TEXTS)]
PHOTOS = [{"image": tiny.picture(20 + 9 * at, 30, kind="JPEG", seed=at), "label": CLASSES[at % 3]} for at in range(3)]


@attrs.frozen
class Case:
    make: object
    task: str
    auto_class: str
    rows: list
    lora: int | None = 2

    @property
    def classes(self):
        return {} if self.task == "causal-lm" else {"id2label": dict(enumerate(CLASSES))}


CASES = {
    "bert": Case(tiny.bert, "text-classification", "AutoModelForSequenceClassification", NOTES),
    "gpt2": Case(tiny.gpt2, "causal-lm", "AutoModelForCausalLM", NOTES),
    "resnet": Case(tiny.resnet, "image-classification", "AutoModelForImageClassification", PHOTOS),
}
IS_THOROUGH = bool(os.environ.get("FL_CLIENT_THOROUGH"))
if IS_THOROUGH:
    CASES["whole gpt2"] = attrs.evolve(CASES["bert"], make=tiny.gpt2, lora=None)


@attrs.frozen
class Project:
    """A model, its plan, and a state in which no adapter is zero any more."""

    case: Case
    folder: object

    def build(self):
        tiny.saved(self.case.make, self.folder / "model")
        flags = ["--task", self.case.task, "--learning-rate", RATE, "--batch-size", BATCH]
        flags += ["--labels", ",".join(CLASSES)] if self.case.classes else []
        flags += ["--lora", self.case.lora] if self.case.lora else []
        assert cli.run(list(map(str, ["build-plan", self.folder / "model", *flags, "--output", self.folder]))) == 0
        rng, weights = np.random.default_rng(0), fl_client.read_checkpoint(self.folder / "checkpoint.ckp")
        changed = {name: rng.normal(0, 0.2, x.shape).astype(x.dtype) for name, x in weights.items() if "lora_B" in name}
        for name in ("checkpoint.ckp", "server_state.ckp"):
            fl_client.write_checkpoint(self.folder / name, fl_client.read_checkpoint(self.folder / name) | changed)
        fl_client.export_model(self.folder / "model", self.folder / "server_state.ckp", output=self.folder / "export")
        return self

    def run(self, rows=None, **options):
        files = {"checkpoint": self.folder / "checkpoint.ckp", "examples": rows or self.case.rows}
        return fl_client.run_plan(self.folder / "plan.pb", **files, **options)

    def load(self, folder):
        auto_class = getattr(transformers, self.case.auto_class)
        return auto_class.from_pretrained(self.folder / folder, **self.case.classes, ignore_mismatched_sizes=True)

    def trainable(self):
        if self.case.lora is None:
            return self.load("export")
        return peft.PeftModel.from_pretrained(self.load("model"), self.folder / "export", is_trainable=True).eval()

    def batch(self, rows):
        if "image" in rows[0]:
            processor = transformers.AutoImageProcessor.from_pretrained(self.folder / "export", backend="pil")
            batch = processor([Image.open(io.BytesIO(row["image"])) for row in rows], return_tensors="pt")
        else:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder / "export")
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            texts = [row["text"] for row in rows]
            batch = tokenizer(texts, padding=True, truncation=True, max_length=tiny.LENGTH, return_tensors="pt")
        if self.case.task == "causal-lm":
            return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}
        return {**batch, "labels": torch.tensor([CLASSES.index(row["label"]) for row in rows])}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return functools.cache(lambda name: Project(CASES[name], tmp_path_factory.mktemp("project")).build())


def own_round(built):
    model, rows = built.trainable(), built.case.rows
    weights = {name: x for name, x in model.named_parameters() if x.requires_grad}
    before = {name: x.detach().clone() for name, x in weights.items()}
    optimizer, total = torch.optim.SGD(weights.values(), lr=RATE), 0.0
    for start in range(0, len(rows), BATCH):
        loss = model(**built.batch(some := rows[start : start + BATCH])).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        total += loss.item() * len(some)
    return {f"delta/{name}": (x - before[name]).detach().numpy() for name, x in weights.items()}, total / len(rows)


@pytest.mark.parametrize("name", CASES)
def test_a_round_is_transformers_own(name, project, engine):
    """The texts are of different lengths, one is too long, and the last batch is short."""
    update, (deltas, loss) = succeeded(project(name).run(engine=engine)).update, own_round(project(name))
    assert {key for key in update if key.startswith("delta/")} == deltas.keys()
    assert update["metrics/loss"] == pytest.approx(loss, rel=1e-4)
    for key, expected in deltas.items():
        np.testing.assert_allclose(update[key], expected, atol=1e-3 * np.abs(expected).max() + 1e-6, err_msg=key)


@pytest.mark.parametrize("name", CASES)
def test_transformers_loads_the_export_and_predicts_as_the_plan_does(name, project):
    built = project(name)
    rows = built.case.rows[:BATCH]
    update, batch = succeeded(built.run(rows)).update, built.batch(rows)
    with torch.no_grad():
        own = built.load("export")(**batch)
    guesses, labels = own.logits.argmax(-1), batch["labels"]
    if built.case.task == "causal-lm":
        guesses, labels = guesses[:, :-1], labels[:, 1:]
    assert update["metrics/loss"] == pytest.approx(own.loss.item(), rel=1e-5)
    assert update["metrics/accuracy"] == pytest.approx((guesses == labels)[labels >= 0].float().mean().item())


def test_rounds_of_the_server_end_in_an_adapter_that_has_learnt(project, tmp_path, capsys):
    built = project("bert")
    fl_client.simulate(
        built.folder / "server_plan.pb",
        state=built.folder / "server_state.ckp",
        examples=NOTES,
        clients=1,
        clients_per_round=1,
        rounds=8,
        workers=1,
        output=tmp_path / "run",
    )
    files = ["--state", tmp_path / "run" / "server_state.ckp", "--output", tmp_path / "adapter"]
    assert in_process(capsys, "export-model", built.folder / "model", *files).code == 0
    config = json.loads((tmp_path / "adapter" / "adapter_config.json").read_text())
    assert (config["r"], config["base_model_name_or_path"]) == (2, str(built.folder / "model"))
    before, after = (built.load(each)(**built.batch(NOTES)).loss for each in ("export", tmp_path / "adapter"))
    assert after < 0.9 * before


def test_only_the_adapter_and_the_head_travel(project):
    names = fl_client.read_checkpoint(project("bert").folder / "checkpoint.ckp")
    assert [name for name in names if "lora_" not in name and "modules_to_save" not in name] == []


def test_texts_without_a_next_token_change_nothing(project):
    update = succeeded(project("gpt2").run([{"text": ""}, {"text": "a"}])).update
    assert update["metrics/loss"] == 0
    assert [name for name, x in update.items() if name.startswith("delta/") and x.any()] == []


def test_a_labels_case_and_surrounding_spaces_do_not_count(project):
    untidy = [{**note, "label": f" {note['label'].capitalize()} "} for note in NOTES]
    clean, got = (succeeded(project("bert").run(rows)).update_bytes for rows in (NOTES, untidy))
    assert got == clean


@pytest.mark.parametrize("name", CASES)
def test_the_predictor_gives_transformers_logits_without_labels(name, project):
    built = project(name)
    rows, feature = built.case.rows, "image" if "image" in built.case.rows[0] else "text"
    predictor = fl_client.Predictor(built.folder / "plan.pb", checkpoint=built.folder / "checkpoint.ckp")
    batch = built.batch(rows)
    expected = built.trainable().eval()(**batch).logits.detach()
    if built.case.task == "causal-lm":
        expected *= batch["attention_mask"][..., None]
    np.testing.assert_allclose(predictor.predict({feature: [row[feature] for row in rows]}), expected, atol=1e-4)
    assert predictor.classes == (tuple(CLASSES) if built.case.classes else None)


def test_an_unknown_label_is_an_error_that_does_not_quote_it(project, engine):
    result = project("bert").run([{"text": "private", "label": "secret"}], engine=engine)
    assert result.outcome is fl_client.Outcome.TENSORFLOW_ERROR
    assert ("label is none of spam, ham, später" if engine == "lite" else "unknown_label") in result.message
    assert "secret" not in result.message


def test_inspect_names_the_op_that_only_we_have(project, capsys):
    plan = project("bert").folder / "plan.pb"
    assert "only fl-client has TokenizeText" in in_process(capsys, "inspect", plan).out
    report = in_process(capsys, "inspect", plan, "--json").json
    assert (report["own_ops"], sorted(x["name"] for x in report["features"])) == (["TokenizeText"], ["label", "text"])
    assert in_process(capsys, "inspect", ROOT / "plans" / "digits" / "plan.pb", "--json").json["own_ops"] == []


def on_a_device(built, examples, *absent):
    absent = ("torch", "transformers", "peft", "tensorflow", "huggingface_hub", *absent)
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); from fl_client.cli import main; main()"
    output = examples.with_name("update.ckp")
    return finish(python(code, "run-plan", built.folder / "plan.pb", "--examples", examples, "--output", output))


@pytest.fixture
def notes(tmp_path):
    with (tmp_path / "notes.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *(row.values() for row in NOTES)])
    return tmp_path / "notes.csv"


def test_a_device_trains_on_a_csv_file_without_pytorch(project, notes):
    output = on_a_device(project("bert"), notes)
    assert output.code == 0, output.err
    got, expected = fl_client.read_checkpoint(notes.with_name("update.ckp")), project("bert").run(isolate=True).update
    np.testing.assert_equal(got, expected)


def test_without_the_text_extra_the_command_is_given(project, notes):
    output = on_a_device(project("bert"), notes, "tokenizers")
    assert "The text extra has TokenizeText" in output.out + output.err
    assert "[text]" in output.out + output.err


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"task": None}, "`task=`"),
        ({"loss": "mse"}, "Leave `loss=`"),
        ({"class_weight": {0: 2}}, "Leave `class_weight=`"),
        ({"label": "text"}, "The input is called 'text'"),
    ],
)
def test_builds_that_are_refused(options, problem, project, tmp_path):
    settings = {"task": "text-classification", "labels": CLASSES} | options
    with pytest.raises(InvalidArgumentError, match=problem):
        fl_client.build_plan(project("bert").folder / "model", output=tmp_path / "plan", **settings)
    assert not (tmp_path / "plan").exists()


def test_a_model_that_sees_ahead_is_no_causal_one(tmp_path):
    def masked():
        model, tokenizer = tiny.bert()
        return transformers.BertForMaskedLM(model.config), tokenizer

    with pytest.raises(InvalidArgumentError, match="sees the tokens that it is to predict"):
        fl_client.build_plan(tiny.saved(masked, tmp_path), task="causal-lm", output=tmp_path / "plan")


def test_exports_that_are_refused(project, tmp_path):
    folder = project("bert").folder
    other = tiny.saved(tiny.bert, tmp_path / "other", initializer_range=0.1)
    with pytest.raises(InvalidArgumentError, match="frozen weights"):
        fl_client.export_model(other, folder / "server_state.ckp", output=tmp_path / "adapter")
    with pytest.raises(InvalidArgumentError, match="not the server state"):
        fl_client.export_model(folder / "model", folder / "checkpoint.ckp", output=tmp_path / "adapter")
    with pytest.raises(InvalidArgumentError, match="holds another model"):
        fl_client.export_model(folder / "model", folder / "server_state.ckp", output=folder / "model")
    assert not (tmp_path / "adapter").exists()


@pytest.mark.skipif(not IS_THOROUGH, reason="another build; set FL_CLIENT_THOROUGH=1")
def test_the_manuals_examples_run(project, notes, monkeypatch, capsys):
    """With a tiny model in the place of the hub's."""
    monkeypatch.chdir(notes.parent)
    notes.write_text("text,label\n" + "win now,spam\nat nine,ham\n" * 2)
    page = (ROOT / "docs" / "pretrained.md").read_text()
    page = page.replace("hf://sentence-transformers/all-MiniLM-L6-v2", str(project("bert").folder / "model"))
    for program, *arguments in commands("".join(block for _, block in blocks(page, "bash"))):
        if program == "fl-client":
            output = in_process(capsys, *arguments)
            assert output.code == 0, output.err
    exec("".join(block for _, block in blocks(page, "py")), {})
    assert capsys.readouterr().out in ("spam\n", "ham\n")
