"""Adaptive and fractional pooling modules, which take torch's arguments and no others."""

from torch import Tensor, nn

from poolgpu import functional as F
from poolgpu.nn._base import Pool


class _AdaptiveAvg(Pool):
    def forward(self, input: Tensor, weight: Tensor | None = None) -> Tensor:
        if weight is None:  # A converted module's function may hand this call to torch.
            return self._function(input, self.output_size)
        return self._function(input, self.output_size, weight=weight)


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
