"""Adaptive and fractional pooling modules, which take torch's arguments and no others."""

from collections.abc import Sequence

from torch import Tensor, nn

from poolgpu import functional as F
from poolgpu._checks.values import Ints
from poolgpu._errors import ArgumentError
from poolgpu.nn._base import Pool

__all__ = ["AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d"]
__all__ += ["AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AdaptiveMaxPool3d"]
__all__ += ["FractionalMaxPool2d", "FractionalMaxPool3d"]


class _AdaptiveAvg(Pool):
    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvg, nn.AdaptiveAvgPool1d, function=F.adaptive_avg_pool1d): ...


class AdaptiveAvgPool2d(_AdaptiveAvg, nn.AdaptiveAvgPool2d, function=F.adaptive_avg_pool2d): ...


class AdaptiveAvgPool3d(_AdaptiveAvg, nn.AdaptiveAvgPool3d, function=F.adaptive_avg_pool3d): ...


class _AdaptiveMax(Pool):
    # With no return annotation, TorchScript infers a tensor or a pair from `return_indices`.
    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        return self._function(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMax, nn.AdaptiveMaxPool1d, function=F.adaptive_max_pool1d): ...


class AdaptiveMaxPool2d(_AdaptiveMax, nn.AdaptiveMaxPool2d, function=F.adaptive_max_pool2d): ...


class AdaptiveMaxPool3d(_AdaptiveMax, nn.AdaptiveMaxPool3d, function=F.adaptive_max_pool3d): ...


class _Fractional(Pool):
    def __init__(
        self,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: float | Sequence[float] | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        try:
            super().__init__(
                kernel_size, output_size, output_ratio, return_indices, _random_samples
            )
        except ValueError as error:
            raise ArgumentError(str(error)) from None

    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        return self._function(
            input,
            self.kernel_size,
            self.output_size,
            self.output_ratio,
            self.return_indices,
            self._random_samples,
        )


class FractionalMaxPool2d(
    _Fractional, nn.FractionalMaxPool2d, function=F.fractional_max_pool2d
): ...


class FractionalMaxPool3d(
    _Fractional, nn.FractionalMaxPool3d, function=F.fractional_max_pool3d
): ...
