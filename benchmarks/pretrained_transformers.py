"""transformers' own training of an exported adapter. As a program it times rounds, and prints the seconds as JSON.

It has the easier task: its model is loaded before the clock starts, and it writes no file.
"""

import io
import json
import sys
import time
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from PIL import Image

from benchmarks.measuring import own_peak_megabytes
from benchmarks.pretrained_data import MAX_LENGTH, WORKLOADS, Row, Workload

RUNS = 3
_AUTO_CLASSES = {
    "text-classification": "AutoModelForSequenceClassification",
    "causal-lm": "AutoModelForCausalLM",
    "image-classification": "AutoModelForImageClassification",
}


class Adapted:
    def __init__(self, workload: Workload, adapter: Path, dtype: str = "float32") -> None:
        transformers.logging.set_verbosity_error()
        self._workload = workload
        classes = {"num_labels": len(workload.labels), "ignore_mismatched_sizes": True} if workload.labels else {}
        base = getattr(transformers, _AUTO_CLASSES[workload.task]).from_pretrained(
            peft.PeftConfig.from_pretrained(str(adapter)).base_model_name_or_path, **classes
        )
        # eval() keeps the frozen batch norms' statistics, as a plan does.
        self._model = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True).eval()
        self._dtype = getattr(torch, dtype)
        self._model.to(self._dtype)
        self._prepare: Any
        if workload.task == "image-classification":
            self._prepare = transformers.AutoImageProcessor.from_pretrained(adapter, backend="pil")
        else:
            self._prepare = transformers.AutoTokenizer.from_pretrained(adapter)
            self._prepare.pad_token = self._prepare.pad_token or self._prepare.eos_token

    def _batch(self, rows: list[Row]) -> dict[str, Any]:
        if "image" in rows[0]:
            batch = self._prepare(
                [Image.open(io.BytesIO(x["image"])).convert("RGB") for x in rows], return_tensors="pt"
            ).to(self._dtype)
        else:
            texts = [row["text"] for row in rows]
            batch = self._prepare(texts, padding=True, truncation=True, max_length=MAX_LENGTH, return_tensors="pt")
        if labels := self._workload.labels:
            return {**batch, "labels": torch.tensor([labels.index(row["label"]) for row in rows])}
        return {**batch, "labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}

    def round(self, rows: list[Row]) -> dict[str, Any]:
        """How much each trained weight changes."""
        trained = {name: x for name, x in self._model.named_parameters() if x.requires_grad}
        received = {name: x.detach().clone() for name, x in trained.items()}
        optimizer = torch.optim.SGD(trained.values(), lr=self._workload.learning_rate)
        for start in range(0, len(rows), self._workload.batch_size):
            self._model(**self._batch(rows[start : start + self._workload.batch_size])).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return {name: (x.detach() - received[name]).numpy() for name, x in trained.items()}

    def score(self, rows: list[Row]) -> str:
        with torch.no_grad():
            output = self._model(**(batch := self._batch(rows)))
        if self._workload.labels is None:
            return f"perplexity {output.loss.exp():.0f}"
        return f"loss {output.loss:.2f}, accuracy {(output.logits.argmax(-1) == batch['labels']).float().mean():.0%}"


def main() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    workload, seconds = WORKLOADS[sys.argv[1]], []
    adapted = Adapted(workload, Path(sys.argv[2]))
    rows = workload.rows()[: workload.batch_size * workload.steps]
    for _ in range(RUNS):
        started = time.process_time()
        adapted.round(rows)
        seconds.append(time.process_time() - started)
    print(json.dumps({"seconds": seconds, "peak_megabytes": own_peak_megabytes()}))


if __name__ == "__main__":
    main()
