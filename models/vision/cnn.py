"""A convolutional classifier with one layer that `GroupPenalty` can cut into slices."""

from collections.abc import Sequence

from torch import Tensor, nn

from monoreg.errors import InputError
from monoreg.models.assembled import Assembled


class ConvClassifier(Assembled):
    """Images in, logits out: `head(body(x))`.

    The body has one stage for each of `widths`: a convolution with that many channels and its
    entry of `strides`, batch normalisation and ReLU, after which come `blocks` residual blocks.
    The head averages over positions and applies two dense layers, with `hidden` units between
    them. Its weights are all free: nothing ties a channel to a class.

    >>> import torch
    >>> ConvClassifier(channels=1, classes=10)(torch.rand(2, 1, 28, 28)).shape
    torch.Size([2, 10])
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        widths: Sequence[int] = (16, 32, 32, 30),
        strides: Sequence[int] = (2, 2, 1, 1),
        blocks: int = 0,
        hidden: int = 64,
    ) -> None:
        super().__init__(
            channels=channels,
            classes=classes,
            widths=list(widths),
            strides=list(strides),
            blocks=blocks,
            hidden=hidden,
        )
        if not widths or len(widths) != len(strides) or min(*widths, *strides, hidden) < 1:
            raise InputError(
                "Give one positive stride for each positive width, and a positive hidden size. "
                f"Got widths {list(widths)}, strides {list(strides)} and hidden {hidden}."
            )
        self.body = nn.Sequential()
        for stage, (width, stride) in enumerate(zip(widths, strides, strict=True)):
            kernel = 3 if stage else 5
            self.body.append(nn.Sequential(*_normed(channels, width, kernel, stride), nn.ReLU()))
            self.body.extend(nn.Sequential(*(_Residual(width) for _ in range(blocks))))
            channels = width
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(channels, hidden),
            nn.ReLU(),
            nn.Linear(hidden, classes),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(*_normed(width, width), nn.ReLU(), *_normed(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.branch(x)).relu()


def _normed(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]
