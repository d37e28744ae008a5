"""Small modules that use what people write. A case has many ops, since tracing one has a fixed cost."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F  # noqa: N812
from torch.utils.checkpoint import checkpoint


class Case(NamedTuple):
    make: Callable
    shape: tuple
    """Of an example. With tokens, its first size is free."""
    has_tokens: bool = False

    def inputs(self, count, longer=0):
        if self.has_tokens:
            tokens = torch.randint(0, 9, (count, self.shape[0] + longer))
            return torch.cat([tokens[:, :1] % 8 + 1, tokens[:, 1:]], 1)  # 0 pads, and no text is all padding
        return torch.randn(count, *self.shape)


class Uses(nn.Module):
    """`function(x, *parts)`, where a tensor among the parts is a weight."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function = function
        self.parts = nn.ParameterList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def each(shape, *makers):
    """Every layer or function gets the input, times a weight that shows the input's gradient."""

    def make():
        made = [
            maker() if getattr(maker, "__code__", None) and not maker.__code__.co_argcount else maker
            for maker in makers
        ]
        return Uses(lambda x, weight, *layers: [layer(x * weight) for layer in layers], torch.rand(shape) + 0.5, *made)

    return Case(make, shape)


def text(function, *makers):
    """`function(embedded, tokens, *layers)`."""

    def forward(tokens, embedding, *layers):
        return function(embedding(tokens), tokens, *layers)

    return Case(lambda: Uses(forward, nn.Embedding(9, 4, padding_idx=0), *(make() for make in makers)), (5,), True)


def _tied():
    embedding, output = nn.Embedding(9, 4), nn.Linear(4, 9)
    output.weight = embedding.weight
    return nn.Sequential(embedding, nn.Linear(4, 4).requires_grad_(False), output)


class _Buffers(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.unused, self.plain = nn.Linear(4, 4), nn.Linear(1, 1), torch.rand(4)
        self.register_buffer("calls", torch.tensor(2))
        self.register_buffer("average", torch.rand(4))
        self.register_buffer("fixed", torch.rand(4))
        self.register_buffer("hidden", torch.rand(4), persistent=False)

    def forward(self, x):
        self.calls += 1
        self.average = 0.9 * self.average + 0.1 * x.mean(0)
        return self.linear(x - self.average) * self.calls + self.fixed * self.hidden - self.plain


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.view_as(x)

    @staticmethod
    def backward(context, gradient):
        return -0.5 * gradient


def _in_place(x):
    x = x.clone()
    x[:, 0] = 2
    x[:, 1:3] *= x[:, 3:].sum(1, keepdim=True)
    x[x > 1.5] = 0.25
    return x.transpose(1, 2).add_(1).relu_()


def _classes(x):
    return (x[:, 0].detach().abs() * 100).long() % x.shape[1]


def _encoder(**options):
    return nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, **options)


def _causal(x):
    return nn.Transformer.generate_square_subsequent_mask(x.shape[1])


CASES = {
    "convolutions": each(
        (4, 7, 6),
        lambda: nn.Sequential(nn.Conv2d(4, 3, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(36, 2)),
        lambda: nn.Conv2d(4, 8, 3, padding=1, groups=4, bias=False),
        lambda: nn.Conv2d(4, 6, (2, 3), dilation=2, stride=(2, 1), groups=2),
        lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1, output_padding=1),
    ),
    "normalisation": each(
        (4, 3, 5),
        lambda: nn.Sequential(nn.BatchNorm2d(4), nn.ReLU6(inplace=True)),
        lambda: nn.BatchNorm2d(4).eval(),
        lambda: nn.GroupNorm(2, 4),
        lambda: nn.LayerNorm([3, 5]),
    ),
    "pooling": each(
        (2, 7, 6),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: F.max_pool2d(x + (x.sign() - x).detach(), 3, 2, 1),  # with ties
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveAvgPool2d((3, 2)),
        nn.AdaptiveMaxPool2d(1),
    ),
    "dropout": each(
        (4, 3, 2), nn.Dropout(0.3), nn.Dropout2d(0.5), nn.Dropout(0.5).eval(), lambda x: x + torch.randn_like(x)
    ),
    "lstm": text(lambda x, _, lstm: lstm(x), lambda: nn.LSTM(4, 3, 2, batch_first=True, dropout=0.25)),
    "gru": text(lambda x, _, gru: gru(x.transpose(0, 1)), lambda: nn.GRU(4, 3, bidirectional=True)),
    "encoder": text(lambda x, tokens, layer: layer(x, src_key_padding_mask=tokens == 0), _encoder),
    "tied and frozen weights": Case(_tied, (5,), has_tokens=True),
    "buffers": Case(_Buffers, (4,)),
    "cross-entropy": each(
        (4, 3),
        lambda x: F.cross_entropy(x, _classes(x)),
        lambda x: F.cross_entropy(x, _classes(x), torch.tensor([1.0, 2, 3, 4]), ignore_index=1, reduction="sum"),
    ),
}

MORE_CASES = {
    "1-D convolutions": text(
        lambda x, _, *layers: [layer(x.transpose(1, 2)) for layer in layers],
        lambda: nn.Sequential(nn.Conv1d(4, 3, 3, padding="same"), nn.MaxPool1d(2), nn.AdaptiveMaxPool1d(1)),
        lambda: nn.Sequential(nn.Conv1d(4, 4, 2, 2, groups=4), nn.BatchNorm1d(4), nn.AdaptiveAvgPool1d(1)),
        lambda: nn.Sequential(nn.Conv1d(4, 2, 2, dilation=3, padding=1), nn.AvgPool1d(2)),
        lambda: nn.ConvTranspose1d(4, 2, 3, 2),
    ),
    "3-D layers": each(
        (2, 4, 5, 4),
        lambda: nn.Sequential(nn.Conv3d(2, 3, 2, (1, 2, 1), 1, bias=False), nn.BatchNorm3d(3), nn.MaxPool3d(2)),
        lambda: nn.ConvTranspose3d(2, 2, 2, 2),
        nn.AvgPool3d(2),
        lambda x: F.max_pool3d(x + (x.sign() - x).detach(), (2, 3, 2), 1, 1),  # with ties
        nn.AdaptiveAvgPool3d(2),
    ),
    "rarer convolutions": each(
        (4, 6, 5),
        lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"),
        lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="replicate"),
        lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="circular"),
        lambda: nn.Conv2d(4, 2, 1, stride=2, padding=2),
        lambda: nn.Conv2d(4, 4, 3, (1, 2), 1, groups=4),
        lambda: nn.Conv2d(4, 4, (6, 2), (1, 2), groups=4),
        lambda: nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=4),
        lambda: nn.ConvTranspose2d(4, 4, 2, 2, groups=2, dilation=2, output_padding=1),
        lambda: nn.ConvTranspose2d(4, 4, 3, 2, groups=4),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 2)),
    ),
    "rarer normalisation": each(
        (4, 3, 5),
        lambda: nn.InstanceNorm2d(4, affine=True),
        lambda: nn.InstanceNorm2d(4, track_running_stats=True),
        lambda: nn.BatchNorm2d(4, affine=False, track_running_stats=False),
        lambda: nn.RMSNorm(5),
        lambda: nn.LayerNorm(5, elementwise_affine=False),
        lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(5, 2)),
        nn.LocalResponseNorm(2),
        F.normalize,
    ),
    "resizing": each(
        (4, 3, 4),
        nn.Upsample(scale_factor=2),
        nn.Upsample(size=(5, 3), mode="bilinear"),
        nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
        nn.PixelShuffle(2),
        nn.Unfold(2),
        nn.ZeroPad2d((1, -1, 0, 2)),
        nn.AdaptiveMaxPool2d(2),
    ),
    "activations": each(
        (6,),
        *(nn.ELU(), nn.SELU(), nn.CELU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.LeakyReLU(), nn.GLU()),
        *(nn.Hardswish(), nn.Hardsigmoid(), nn.Hardtanh(), nn.Softplus(), nn.Softsign(), nn.LogSigmoid(), nn.Tanh()),
        *(nn.Sigmoid(), nn.Softmax(0), nn.LogSoftmax(1), nn.Softshrink(), nn.Threshold(0.1, 2), nn.AlphaDropout(0.3)),
        lambda: nn.PReLU(6),
    ),
    "losses": each(
        (4, 3),
        *(
            lambda x, loss=loss: loss(x, x.detach().flip(1))
            for loss in (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.huber_loss)
        ),
        lambda x: F.binary_cross_entropy_with_logits(x, (x.flip(1) > 0).float(), pos_weight=torch.ones(3) * 2),
        lambda x: F.binary_cross_entropy(x.sigmoid(), (x.flip(1) > 0).float()),
        lambda x: F.nll_loss(x.log_softmax(1), _classes(x)),
        lambda x: F.nll_loss(x[..., 0].log_softmax(1), _classes(x[..., 0])),
        lambda x: F.cross_entropy(x[..., 0], _classes(x[..., 0]), label_smoothing=0.1),
        lambda x: F.cross_entropy(x, x.detach().flip(1).softmax(1)),
        lambda x: F.kl_div(x.log_softmax(1), x.detach().flip(1).softmax(1), reduction="batchmean"),
        lambda x: F.cosine_similarity(x, x.flip(2)),
        lambda x: F.triplet_margin_loss(x[:, 0], x[:, 1], x[:, 2]),
    ),
    "reductions": each(
        (4, 3),
        *(lambda x: x.max(1), lambda x: x.amin((0, 2)), lambda x: x.max(), lambda x: x.argmax(-1), lambda x: x.std(1)),
        *(lambda x: x.var(), lambda x: x.logsumexp(1), lambda x: x.norm(dim=2), lambda x: x.cumsum(1)),
        *(lambda x: x.topk(2, 1), lambda x: x.sort(-1), lambda x: (x > 0).any(1), lambda x: (x > 0).sum()),
        lambda x: x.sum(0) / len(x),
    ),
    "arithmetic": each(
        (4, 3),
        *(lambda x: x.abs().sqrt() + x**2 - 2**x, lambda x: x.clamp(-0.5, 0.7), lambda x: x.maximum(x.flip(1))),
        *(lambda x: 1 / (1 - x.exp().neg()), lambda x: (x.square().log1p() + x.erf()).floor(), lambda x: x % 0.7),
        *(lambda x: torch.where(x > 0, x, 0.1), lambda x: x.lerp(x.cos(), 0.3), lambda x: x.double().tanh().float()),
        *(lambda x: torch.einsum("bij,bkj->bik", x, x), lambda x: x @ x[0, 0], lambda x: x[0, 0] @ x[0, 1]),
        lambda: Uses(lambda x, layer: layer(x, x), nn.Bilinear(3, 3, 2)),
    ),
    "rearranging": each(
        (4, 3),
        *(lambda x: x.permute(2, 0, 1).reshape(3, -1), lambda x: torch.cat(x.chunk(2, 1)), lambda x: x.unbind(2)),
        *(lambda x: torch.stack([x, -x], -1), lambda x: x.repeat(2, 1, 2), lambda x: x.roll(1, 1), lambda x: x.tril()),
        *(lambda x: x[:, ::2, -1], lambda x: x[:, [3, 0, 0]], lambda x: x[:, None].expand(-1, 2, -1, -1)),
        *(lambda x: x.gather(1, _classes(x)[:, None]), lambda x: x[torch.arange(x.size(0)), _classes(x)[:, 0]]),
        *(lambda x: x.index_select(2, torch.tensor([2, 2])), lambda x: x * F.one_hot(_classes(x), 4).mT),
        *(lambda x: x.repeat_interleave(2, 1), lambda x: x.diagonal(-2, 1, 2), lambda x: x.unfold(1, 2, 1), _in_place),
    ),
    "rarer recurrence": text(
        lambda x, _, lstm, rnn, relu, cell: [
            lstm(x, (x[:, 0].expand(2, -1, -1),) * 2),
            rnn(x),
            relu(x),
            cell(x[:, -1]),
        ],
        lambda: nn.LSTM(4, 4, bidirectional=True, batch_first=True, bias=False),
        lambda: nn.RNN(4, 2, batch_first=True),
        lambda: nn.RNN(4, 2, nonlinearity="relu"),
        lambda: nn.GRUCell(4, 3),
    ),
    "unrolled recurrence": each(
        (3, 4),
        lambda: nn.LSTM(4, 3, proj_size=2, batch_first=True),
        lambda: Uses(lambda x, cell: cell(x[:, 0]), nn.LSTMCell(4, 2)),
    ),
    "attention": text(
        lambda x, tokens, attention: [
            attention(x, x, x, key_padding_mask=tokens == 0),
            F.scaled_dot_product_attention(x, x, x, is_causal=True),
            F.scaled_dot_product_attention(*[x[:, None]] * 3, attn_mask=tokens[:, None, :, None] > 3, dropout_p=0.2),
        ],
        lambda: nn.MultiheadAttention(4, 2, dropout=0.2, batch_first=True),
    ),
    "transformer": text(
        lambda x, _, transformer: transformer(x, x, tgt_mask=_causal(x), tgt_is_causal=True),
        lambda: nn.Transformer(4, 2, 1, 1, 6, batch_first=True, activation="gelu"),
    ),
    "causal encoder": text(
        lambda x, _, encoder: encoder(x, mask=_causal(x)),
        lambda: nn.TransformerEncoder(_encoder(norm_first=True), 1, enable_nested_tensor=False),
    ),
    "gradients of one's own": each(
        (4,),
        _Reversal.apply,
        lambda: Uses(lambda x, layer: checkpoint(layer, x.sin(), use_reentrant=False), nn.Linear(4, 2)),
    ),
    "bag of embeddings": text(
        lambda _, tokens, *bags: [bag(tokens) for bag in bags],
        lambda: nn.EmbeddingBag(9, 3),
        lambda: nn.EmbeddingBag(9, 3, mode="sum", padding_idx=0),
    ),
}
"""For FL_CLIENT_THOROUGH=1."""
