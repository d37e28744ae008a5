"""Connectionist temporal classification, where it arrives as one op. Logits are (time, batch, classes)."""

import itertools

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.activations import log_softmax
from fl_client.runtime.kernels.indexing import all_below
from fl_client.runtime.kernels.registry import DATA, computes


def _check_lengths(logits: Tensor, lengths: Tensor) -> None:
    if logits.ndim != 3 or lengths.shape != logits.shape[1:2] or not all_below(lengths, len(logits) + 1):
        raise KernelError("each example needs a length, of at most the number of time steps")


@computes(
    "CTCLoss",
    takes=["preprocess_collapse_repeated", "ctc_merge_repeated", "ignore_longer_outputs_than_inputs"],
    returns_many=True,
)
def ctc_loss(
    logits: Tensor,
    label_indices: Tensor,
    label_values: Tensor,
    lengths: Tensor,
    *,
    preprocess_collapse_repeated: bool,
    ctc_merge_repeated: bool,
    ignore_longer_outputs_than_inputs: bool,
) -> tuple[Tensor, Tensor]:
    """Each example's loss, and the gradient. The last class is the blank."""
    _check_lengths(logits, lengths)
    losses, gradient = np.zeros(len(lengths), logits.dtype), np.zeros(logits.shape, logits.dtype)
    for example, length in enumerate(lengths.tolist()):
        given = label_values[label_indices[:, 0] == example].tolist()
        labels = _without_padding(given, logits.shape[-1] - 1)
        if preprocess_collapse_repeated:
            labels = [label for label, _ in itertools.groupby(labels)]
        if not length or (len(given) > length and ignore_longer_outputs_than_inputs):
            continue
        if len(labels) > length:
            raise KernelError("an example has more labels than time steps. Set ignore_longer_outputs_than_inputs")
        losses[example], gradient[:length, example] = _loss(logits[:length, example], labels, ctc_merge_repeated)
    return losses, gradient


def _without_padding(labels: list[int], blank: int) -> list[int]:
    real = list(itertools.takewhile(lambda label: label < blank, labels))
    if min(real, default=0) < 0 or min(labels[len(real) :], default=blank) < blank:
        raise KernelError(f"a label is outside the range [0, {blank}). The last class is the blank")
    return real


def _loss(logits: Tensor, labels: list[int], merges_repeats: bool) -> tuple[float, Tensor]:
    """The forward-backward algorithm, over states that are the labels with a blank around each."""
    log_probabilities = log_softmax(logits.astype(np.float64))
    states = np.full(2 * len(labels) + 1, logits.shape[-1] - 1)
    states[1::2] = labels
    emitted = log_probabilities[:, states]
    before = _arrivals(emitted, states, merges_repeats)
    after = _arrivals(emitted[::-1, ::-1], states[::-1], merges_repeats)[::-1, ::-1]
    through = before + emitted + after
    total, gradient = np.logaddexp.reduce(through[0]), np.exp(log_probabilities)
    if total > -np.inf:
        np.subtract.at(gradient.T, states, np.exp(through - total).T)
    return -total, gradient


def _arrivals(emitted: Tensor, states: Tensor, merges_repeats: bool) -> Tensor:
    """For each time and state, the log probability of all the paths that lead to it."""
    is_blank = np.arange(len(states)) % 2 == 0
    may_stay = is_blank | merges_repeats
    may_skip_blank = states[2:] != states[:-2] if merges_repeats else ~is_blank[2:]
    arrivals = np.full(emitted.shape, -np.inf)
    arrivals[0, :2] = 0
    for time in range(1, len(emitted)):
        earlier, now = arrivals[time - 1] + emitted[time - 1], arrivals[time]
        np.copyto(now, earlier, where=may_stay)
        np.logaddexp(now[1:], earlier[:-1], out=now[1:])
        np.logaddexp(now[2:], earlier[:-2], out=now[2:], where=may_skip_blank)
    return arrivals


@computes("CTCGreedyDecoder", shaped_by=DATA, takes=["merge_repeated", "blank_index"], returns_many=True)
def ctc_greedy_decode(logits: Tensor, lengths: Tensor, *, merge_repeated: bool, blank_index: int) -> tuple[Tensor, ...]:
    """The best class of each step as a sparse tensor, and the negated sum of their logits."""
    _check_lengths(logits, lengths)
    best, is_within = logits.argmax(-1).T, np.arange(len(logits)) < lengths[:, None]
    kept = is_within & (best != range(logits.shape[-1])[blank_index])
    if merge_repeated:
        kept &= np.diff(best, prepend=-1) != 0
    indices = np.stack([kept.nonzero()[0], kept.cumsum(1)[kept] - 1], -1)
    shape = np.array([len(lengths), kept.sum(1).max(initial=0)])
    scores = -logits.max(-1).T.sum(1, where=is_within, keepdims=True)
    return indices.astype(np.int64), best[kept].astype(np.int64), shape.astype(np.int64), scores
