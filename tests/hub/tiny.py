"""Tiny pretrained models, made from configurations and saved as transformers saves them."""

import io

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image

TEXTS = ["Win a FREE prize now!", "See you at lunch, Zoë", "ok", "call now to win " * 9, "the meeting is at nine"]
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 12}
LENGTH = 24
SPREAD = {"initializer_range": 0.3}  # at the usual 0.02, so small a model would hardly depend on its input


def word_pieces():
    letters = "abcdefghijklmnopqrstuvwxyz"
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "win", "now", "the", "at", *letters]
    tokens += [f"##{letter}" for letter in letters]
    return transformers.BertTokenizer(vocab={token: at for at, token in enumerate(tokens)}, model_max_length=LENGTH)


def byte_pairs():
    merges = [("n", "o"), ("no", "w"), ("Ġ", "now"), ("i", "n"), ("t", "h"), ("th", "e")]
    tokens = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges), "<|endoftext|>"]
    return transformers.GPT2Tokenizer(vocab={token: at for at, token in enumerate(tokens)}, merges=merges)


def bert(**settings):
    tokenizer = word_pieces()
    options = {"max_position_embeddings": LENGTH, **SIZES, **NO_DROPOUT, **SPREAD, **settings}
    return transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), **options)), tokenizer


def gpt2():
    tokenizer, dropouts = byte_pairs(), dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    ends = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id)
    sizes = {"vocab_size": len(tokenizer), "n_positions": LENGTH, "n_embd": 8, "n_layer": 1, "n_head": 2}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **ends, **dropouts, **SPREAD)), tokenizer


def resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic", num_labels=5)
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}, image_std=[0.2, 0.3, 0.4])
    return transformers.ResNetForImageClassification(config), processor


def saved(make, folder, **settings):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        parts = make(**settings)
    for part in parts:
        part.save_pretrained(folder)
    return folder


def picture(height, width, mode="RGB", kind="PNG", seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 4), np.uint8)
    image = Image.fromarray(pixels if mode in ("RGBA", "LA") else pixels[..., :3]).convert(mode)
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()
