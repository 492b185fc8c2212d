"""A recorded average has the range of an eager one."""

import torch
from torch.testing import assert_close

from poolgpu import functional as P
from tests import recorders
from tests.functional.test_overflow import ENDS, STAMP
from tests.watch import FULL


class Means(torch.nn.Module):
    def forward(self, x, tiny):
        kept = torch.arange(tiny.shape[-1]) > 0
        return (
            P.avg_pool1d(x, 3, 2, 1),
            P.avg_pool(x, (4,), divisor_override=-(2**40) - 1),
            P.avg_pool1d(tiny, 64, mask=kept),
        )


@recorders.each_recorder(
    recorders.scripted, recorders.to_onnx_by_tracing, *[recorders.to_onnx] * FULL
)
def test_a_recorded_average_neither_overflows_nor_loses_small_numbers(record):
    x = torch.tensor([[STAMP, *[ENDS[1]] * 3, -7, *[ENDS[0]] * 3, 5]])
    tiny = torch.full((1, 64), 1.2345 * 2.0**-125)
    *whole, small = record(Means(), (x, tiny), [(), ()])(x, tiny)
    assert [each.tolist() for each in whole] == [each.tolist() for each in Means()(x, tiny)[:2]]
    assert_close(small, tiny[:, :1], rtol=1e-6, atol=0)


@recorders.each_recorder(recorders.to_onnx_by_tracing, *[recorders.to_onnx] * FULL)
def test_a_recorded_mean_of_segments_does_not_overflow(record):
    x, lengths = torch.tensor([*[STAMP] * 8, ENDS[0], ENDS[0], -1]), torch.tensor([8, 0, 3])
    model = recorders.Model(lambda x, lengths: P.segment_pool(x, "mean", lengths=lengths))
    means = record(model, (x, lengths), [(), ()])(x, lengths)
    assert means.tolist() == [STAMP, 0, -((2**64 + 1) // 3)]
