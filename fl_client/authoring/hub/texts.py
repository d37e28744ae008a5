"""Text as a model's input: by the `TokenizeText` op in a plan, and by transformers' tokenizer in its check."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from fl_client.authoring.graphs import ops
from fl_client.authoring.graphs.graph import Symbol, op
from fl_client.authoring.hub.inputs import run_op
from fl_client.authoring.hub.settings import DEFAULT_MAX_LENGTH
from fl_client.authoring.hub.source import Source
from fl_client.common.errors import InvalidArgumentError
from fl_client.common.tensors import INT64
from fl_client.runtime import tokenizing
from fl_client.runtime.kernels.pretrained import PADDING, TOKENIZE_TEXT

_SENTENCES = (
    "Shall we meet at the station, or is 9:30 too early?",
    "Thank you!",
    "  The CAFÉ's naïve menu:\n\tsoup,  bread & 茶 🙂 ",
    "It rained all day, so we stayed in and read.",
)


class Texts:
    feature = "text"
    lengths: Mapping[str, str] = {"input_ids": "length", "attention_mask": "length"}

    def __init__(self, source: Source, max_length: int | None) -> None:
        self.preprocessor = tokenizer = source.load(transformers.AutoTokenizer, "the tokenizer")
        if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise InvalidArgumentError(
                f"{source.name} has no tokenizer for the tokenizers library. Save its tokenizer.json beside the model."
            )
        config = source.load(transformers.AutoConfig, "the configuration")
        choices = (getattr(config, "pad_token_id", None), tokenizer.pad_token_id, tokenizer.eos_token_id)
        self.pad_token_id: int = next((each for each in choices if isinstance(each, int) and each >= 0), 0)
        most = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or np.inf)
        self.max_length = int(max_length or min(most, DEFAULT_MAX_LENGTH))
        if self.max_length > most:
            raise InvalidArgumentError(f"{source.name} takes at most {most} tokens. Lower `max_length=`.")
        self._attributes = self._op_attributes()
        self._check_op(source)

    def made_up(self) -> list[bytes]:
        return [sentence.encode() for sentence in _SENTENCES]

    def prepare(self, texts: Symbol) -> dict[str, Symbol]:
        ids = op(TOKENIZE_TEXT, texts, **self._attributes).with_shape((None, None))
        is_token = ops.not_equal(ids, PADDING)
        return {"input_ids": ops.where(is_token, ids, self.pad_token_id), "attention_mask": ops.cast(is_token, INT64)}

    def read(self, texts: Sequence[bytes]) -> dict[str, Any]:
        rows = self.preprocessor([text.decode() for text in texts], truncation=True, max_length=self.max_length)
        ids = torch.full((len(texts), max(1, *map(len, rows["input_ids"]))), PADDING)
        for padded, row in zip(ids, rows["input_ids"], strict=True):
            padded[: len(row)] = torch.tensor(row)
        return {"input_ids": ids.where(ids != PADDING, self.pad_token_id), "attention_mask": (ids != PADDING).long()}

    def _op_attributes(self) -> dict[str, Any]:
        encoded = self.preprocessor(_SENTENCES[0], return_special_tokens_mask=True, return_token_type_ids=True)
        ids, added = encoded["input_ids"], encoded["special_tokens_mask"]
        if any(encoded["token_type_ids"]):
            raise InvalidArgumentError("This tokenizer gives one text several token types, which a plan cannot.")
        prefix, suffix = ids[: added.index(0)], ids[len(ids) - added[::-1].index(0) :]
        if self.max_length <= len(prefix) + len(suffix):
            raise InvalidArgumentError("The special tokens leave no room for text. Raise `max_length=`.")
        whole = json.loads(self.preprocessor.backend_tokenizer.to_str())
        used = {part: whole[part] for part in tokenizing.PARTS}
        return {
            "tokenizer": json.dumps(used, ensure_ascii=False, separators=(",", ":")),
            "max_length": self.max_length,
            "prefix": prefix,
            "suffix": suffix,
            "keep_end": self.preprocessor.truncation_side == "left",
            "split_special_tokens": bool(self.preprocessor.split_special_tokens),
        }

    def _check_op(self, source: Source) -> None:
        """A tokenizer's class may do things in Python that its description does not tell."""
        special = " a ".join(self.preprocessor.all_special_tokens[:8]).encode()
        texts = [*self.made_up(), b"", special, b" ".join(self.made_up()) * (self.max_length // 20 + 1)]
        ids, expected = run_op(TOKENIZE_TEXT, texts, self._attributes), self.read(texts)
        if not np.array_equal(ids, expected["input_ids"].where(expected["attention_mask"] == 1, PADDING)):
            raise InvalidArgumentError(f"A device would not tokenize as {source.name} does. Choose another model.")
