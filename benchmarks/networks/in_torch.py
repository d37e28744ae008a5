"""The twins of `in_keras.py`, in plain PyTorch."""

import functools
import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.networks.workloads import ADAPTER_RANK, Workload

# The expansion, the channels, the number of blocks, and the first block's stride.
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class Lambda(nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = function


class Branches(nn.Module):  # type: ignore[misc]
    """Gives its input to each branch, and their results to `join`."""

    def __init__(self, join: Callable[..., Tensor], *branches: nn.Module) -> None:
        super().__init__()
        self.join = join
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(*(branch(x) for branch in self.branches))


def _residual(*layers: nn.Module) -> nn.Module:
    return Branches(torch.add, nn.Sequential(*layers), nn.Identity())


def _convolution(before: int, after: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Conv2d(before, after, size, stride, padding=size // 2, groups=groups, bias=False)


def _pooled_classifier(width: int, workload: Workload) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, workload.classes))


def cnn(workload: Workload) -> nn.Module:
    network = nn.Sequential()
    for before, after in ((1, 32), (32, 64)):
        network.extend([nn.Conv2d(before, after, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)])
    return network.extend([nn.Flatten(), nn.Linear(7 * 7 * 64, 512), nn.ReLU(), nn.Linear(512, workload.classes)])


def resnet18(workload: Workload) -> nn.Module:
    def normed(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
        return nn.Sequential(_convolution(before, after, size, stride), nn.GroupNorm(2, after))

    network = nn.Sequential(normed(3, 64, 7, stride=2), nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1))
    for before, after in itertools.pairwise((64, 64, 64, 128, 128, 256, 256, 512, 512)):
        stride = 1 if before == after else 2
        shortcut = nn.Identity() if stride == 1 else normed(before, after, 1, stride)
        block = nn.Sequential(normed(before, after, 3, stride), nn.ReLU(), normed(after, after, 3))
        network.extend([Branches(torch.add, block, shortcut), nn.ReLU()])
    return network.append(_pooled_classifier(512, workload))


def mobilenet_v2(workload: Workload) -> nn.Module:
    def activated(before: int, after: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
        convolution = _convolution(before, after, size, stride, groups)
        return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU6(inplace=True))

    network, before = nn.Sequential(activated(3, 32, 3, stride=2)), 32
    for expansion, after, blocks, first_stride in _MOBILENET_STAGES:
        for index in range(blocks):
            hidden = expansion * before
            block = nn.Sequential(
                nn.Identity() if expansion == 1 else activated(before, hidden, 1),
                activated(hidden, hidden, 3, stride=first_stride if index == 0 else 1, groups=hidden),
                _convolution(hidden, after, 1),
                nn.BatchNorm2d(after),
            )
            network.append(block if index == 0 else _residual(block))
            before = after
    return network.extend([activated(before, 1280, 1), _pooled_classifier(1280, workload)])


def next_word(workload: Workload) -> nn.Module:
    lstm = nn.LSTM(96, 670, batch_first=True)
    # Keras's LSTM has one bias, so the second becomes a constant.
    del lstm.bias_hh_l0
    lstm.bias_hh_l0 = torch.zeros_like(lstm.bias_ih_l0)
    return nn.Sequential(
        nn.Embedding(workload.vocabulary, 96),
        lstm,
        Lambda(lambda outputs_and_state: outputs_and_state[0]),
        nn.Linear(670, 96),
        nn.Linear(96, workload.classes),
    )


def encoder_lora(workload: Workload) -> nn.Module:
    return _adapted_transformer(workload, width=384).append(_mean_classifier(384, workload))


def decoder_lora(workload: Workload) -> nn.Module:
    output = nn.Linear(768, workload.classes, bias=False).requires_grad_(False)
    return _adapted_transformer(workload, width=768).append(output)


def _adapted_transformer(workload: Workload, width: int) -> nn.Sequential:
    def projection() -> nn.Module:
        return nn.Linear(width, width).requires_grad_(False)

    def adapted_projection() -> nn.Module:
        adapter = nn.Sequential(nn.Linear(width, ADAPTER_RANK, bias=False), nn.Linear(ADAPTER_RANK, width, bias=False))
        return Branches(torch.add, projection(), adapter)

    attend = functools.partial(_attend, heads=12, is_causal=workload.is_language_model)
    network = nn.Sequential(nn.Embedding(workload.vocabulary, width).requires_grad_(False))
    for _ in range(6):
        attention = Branches(attend, adapted_projection(), projection(), adapted_projection())
        network.append(_residual(attention, projection()))
        rest = nn.Sequential(nn.LayerNorm(width), _residual(_feed_forward(width)), nn.LayerNorm(width))
        network.append(rest.requires_grad_(False))
    return network


def _attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, is_causal: bool = False) -> Tensor:
    batch, length, width = queries.shape
    queries, keys, values = (x.view(batch, length, heads, -1).swapaxes(1, 2) for x in (queries, keys, values))
    attended = functional.scaled_dot_product_attention(queries, keys, values, is_causal=is_causal)
    return attended.swapaxes(1, 2).reshape(batch, length, width)


def _feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


def _mean_classifier(width: int, workload: Workload) -> nn.Module:
    return nn.Sequential(Lambda(lambda tokens: tokens.mean(dim=1)), nn.Linear(width, workload.classes))


def vgg(workload: Workload) -> nn.Module:
    network = nn.Sequential()
    for before, after in itertools.pairwise((3, 32, 64, 128)):
        for width in (before, after):
            network.extend([_convolution(width, after, 3), nn.BatchNorm2d(after), nn.ReLU(inplace=True)])
        network.extend([nn.MaxPool2d(2), nn.Dropout(0.25)])
    hidden = [nn.Flatten(), nn.Linear(4 * 4 * 128, 256), nn.ReLU(inplace=True), nn.Dropout(0.5)]
    return network.extend([*hidden, nn.Linear(256, workload.classes)])


def separable_se(workload: Workload) -> nn.Module:
    """A signal is an image of one row here, because only 2-D convolutions run channels-last."""
    network = nn.Sequential(
        Lambda(lambda signals: signals.unsqueeze(1).permute(0, 3, 1, 2)),
        nn.Conv2d(workload.input_shape[-1], 64, (1, 5), stride=(1, 2), padding=(0, 2)),
        nn.SiLU(),
    )
    for before, after in itertools.pairwise((64, 64, 64, 128, 128, 256, 256)):
        stride = 1 if before == after else 2
        squeeze = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(after, after // 4, 1), nn.SiLU()]
        block = nn.Sequential(
            nn.Conv2d(before, before, (1, 9), stride=(1, stride), padding=(0, 4), groups=before, bias=False),
            _convolution(before, after, 1),
            nn.BatchNorm2d(after),
            nn.SiLU(),
            Branches(torch.mul, nn.Identity(), nn.Sequential(*squeeze, nn.Conv2d(after // 4, after, 1), nn.Sigmoid())),
        )
        network.append(_residual(block) if stride == 1 else block)
    return network.append(_pooled_classifier(256, workload))


def bi_gru(workload: Workload) -> nn.Module:
    def last_states(outputs_and_states: tuple[Tensor, Tensor]) -> Tensor:
        *_, forward, backward = outputs_and_states[1]
        return torch.cat([forward, backward], dim=1)

    return nn.Sequential(
        nn.Embedding(workload.vocabulary, 128),
        nn.GRU(128, 128, num_layers=2, bidirectional=True, batch_first=True),
        Lambda(last_states),
        nn.Linear(2 * 128, workload.classes),
    )


def vit(workload: Workload) -> nn.Module:
    width = 128
    network = nn.Sequential(nn.Conv2d(3, width, 4, stride=4), _PatchesWithPositions(64, width))
    for _ in range(4):
        attention = Branches(functools.partial(_attend, heads=4), *(nn.Linear(width, width) for _ in range(3)))
        network.append(_residual(nn.LayerNorm(width), attention, nn.Linear(width, width)))
        network.append(_residual(nn.LayerNorm(width), _feed_forward(width)))
    return network.extend([nn.LayerNorm(width), _mean_classifier(width, workload)])


class _PatchesWithPositions(nn.Module):  # type: ignore[misc]
    def __init__(self, patches: int, width: int) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.05 * torch.randn(patches, width))

    def forward(self, features: Tensor) -> Tensor:
        return features.flatten(2).swapaxes(1, 2) + self.positions


NETWORKS: dict[str, Callable[[Workload], nn.Module]] = {
    "cnn": cnn,
    "resnet18": resnet18,
    "mobilenet-v2": mobilenet_v2,
    "next-word": next_word,
    "encoder-lora": encoder_lora,
    "decoder-lora": decoder_lora,
    "vgg": vgg,
    "separable-se": separable_se,
    "bi-gru": bi_gru,
    "vit": vit,
    "decoder-lora-int8": decoder_lora,
}
