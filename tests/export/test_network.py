"""A network of what torch lacks runs without poolgpu, after every kind of export."""

import torch

from poolgpu import nn
from tests import recorders
from tests.dispatch.families import sample
from tests.processes import python
from tests.watch import FULL

SIZES = [(2, 3, 16, 16), (2, 3, 21, 18)]

WITHOUT_POOLGPU = """
import sys, warnings
sys.modules["poolgpu"] = None  # An import of it now fails.
warnings.simplefilter("ignore")
import torch

file = {file!r}
if file.endswith(".onnx"):
    import onnxruntime
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    def model(x, mask):
        return torch.from_numpy(session.run(None, dict(input0=x.numpy(), input1=mask.numpy()))[0])
else:
    model = torch.export.load(file).module() if file.endswith(".pt2") else torch.jit.load(file)
for x, mask, expected in torch.load({cases!r}):
    with torch.jit.optimized_execution({is_optimized}) if file.endswith(".pt") else torch.no_grad():
        y = model(x, mask)
    assert y.shape == expected.shape and y.allclose(expected, 1.3e-6, 1e-5), (y, expected)
    print(tuple(x.shape))
"""


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.average = nn.AvgPool2d(3, 2, "same")
        self.body = torch.nn.Sequential(
            torch.nn.Conv2d(3, 4, 1),
            nn.MedianPool2d(3, 1, 1, padding_mode="reflect"),
            nn.MinPool2d(2, 2, "same"),
            torch.nn.Softplus(),
            nn.GeM(),
            torch.nn.Flatten(),
        )

    def forward(self, x, mask):
        return self.body(self.average(x, mask))


def operands(shape):
    return sample(shape), sample((shape[0], 1, *shape[2:]), seed=1) > -0.5


def save(record, model, example, folder):
    dynamic = [(2, 3)] * 2
    if record in (recorders.exported, recorders.strictly_exported):
        made = recorders.program(model, example, dynamic, record is recorders.strictly_exported)
        torch.export.save(made, file := folder / "model.pt2")
    elif record in (recorders.to_onnx, recorders.to_onnx_by_tracing):
        file = folder / "model.onnx"
        file.write_bytes(recorders.onnx_bytes(model, example, dynamic, record is recorders.to_onnx))
    else:
        record(model, example).save(file := folder / "model.pt")
    return str(file)


@recorders.each_recorder(
    recorders.traced,
    recorders.scripted,
    recorders.to_onnx_by_tracing,
    *[recorders.exported, recorders.strictly_exported, recorders.to_onnx] * FULL,
    *[recorders.scripted_after_fx] * FULL,
)
def test_a_network_needs_no_poolgpu(record, tmp_path):
    torch.manual_seed(0)
    model, cases = Network().eval(), str(tmp_path / "cases.pt")
    with torch.no_grad():
        torch.save([(*each, model(*each)) for each in map(operands, SIZES)], cases)
    file = save(record, model, operands(SIZES[0]), tmp_path)
    done = python(WITHOUT_POOLGPU.format(file=file, cases=cases, is_optimized=FULL))
    assert done.stdout.splitlines() == [str(shape) for shape in SIZES]
