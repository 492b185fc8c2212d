"""The table of workloads: its filters, and that each row's spellings are one computation."""

from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch

import poolgpu
from poolgpu._cli import devices
from poolgpu._cli.bench.measuring import check
from poolgpu._cli.bench.peers.table import peers
from poolgpu._cli.bench.results import WITHOUT_TORCH
from poolgpu._cli.bench.workloads import by_hand, inputs
from poolgpu._cli.bench.workloads.table import GROUPS, WORKLOADS, select
from poolgpu._cli.bench.workloads.workload import Workload
from tests.watch import FULL


def shrunken(workload):
    """The workload on few planes with short sides, but for those whose ONNX node fixes them."""
    sides = workload.shape[2:]
    if workload.group != "reduce":
        sides = [min(side, 60 if len(sides) < 3 else 8) for side in sides]
    return replace(workload, shape=(1, 2, *sides))


LACKING = {f"GlobalLpPool, opset 22, {level} optimisations" for level in ("all", "basic")}
DISTINCT = {
    (w.call, w.dtype, w.layout): w
    for w in reversed(WORKLOADS)
    if isinstance(w, Workload) and w.peers != "too slow" and w.group not in WITHOUT_TORCH
    if w.call.theirs or w.group != "everyday"
}


@pytest.mark.parametrize("workload", DISTINCT.values(), ids=lambda workload: workload.label)
def test_every_spelling_agrees_with_the_reference(workload):
    workload = shrunken(workload)
    cases = check.on_device(workload, devices.CPU).values()
    for problem, wanted in cases:
        # Each window would compile shaders of its own, and those have their own tests.
        with poolgpu.backend("webgpu" if FULL or workload.call.resident else "torch"):
            check.verify(problem.step(workload.call.resident or workload.call.ours)(), wanted)
    # In float64, so that the bar can be poolgpu's and not the looser one for peers.
    wide = problem.map(lambda x: x.double() if x.is_floating_point() else x)
    check.verify(wide.step(workload.call.theirs)(), wanted)
    problem, wanted = next(iter(cases))
    for peer, ways in peers(workload, problem).items():
        for name, prepare in ways.items():
            # `theirs` is checked above. The WebGPU provider is slow, and has the CPU's graphs.
            if name != "torch.nn.functional" and peer != "ORT WebGPU" and name not in LACKING:
                check.verify(prepare()(), wanted)


PLANES, ONE_PLANE = (1, 2, 36, 41), (1, 1, 36, 41)
STATISTICS = {
    "disk 31": (ONE_PLANE, {"OpenCV", "scipy"}),
    "std 31": (PLANES, {"torch", "two avg_pool2d"}),
    "std 101": (PLANES, {"torch"}),
    "logsumexp 31": (PLANES, set()),
    "soft 31": (PLANES, set()),
    "median 5": (ONE_PLANE, {"OpenCV", "scipy"}),
    "median 7, float64": (PLANES, {"scipy"}),
    "median 5x5x5": ((1, 1, 9, 8, 7), {"scipy"}),
    "quantile 3": (PLANES, {"scipy"}),
    "quantile 15": (ONE_PLANE, {"scipy"}),
    "rolling 51": ((1, 3, 200), {"pandas"}),
    "blur": (PLANES, {"torch"}),
    "label map": (PLANES, {"torch"}),
}
SEGMENT_PEERS = {"segment_reduce", "scatter_reduce"}
REGIONS = {
    "box head": ((1, 2, 50, 60), {"torchvision"}),
    "mask head": ((2, 2, 50, 60), {"torchvision"}),
    "Fast R-CNN": ((1, 2, 38, 50), {"torchvision"}),
    "graph mean": ((9000, 2), SEGMENT_PEERS),
    "graph max, half in one": ((9000, 2), set()),
    "point pillars": ((30_000, 2), SEGMENT_PEERS),
}
SAMPLES = {f"statistics/{name}": sample for name, sample in STATISTICS.items()}
SAMPLES |= {f"regions/{name}": sample for name, sample in REGIONS.items()}
SAMPLES["everyday/mean of tokens"] = SAMPLES["everyday/max of tokens"] = (3, 20, 16), {"by hand"}
SAMPLES["everyday/price series"] = (1, 1, 900), {"pandas"}
SAMPLES["everyday/graph readout"] = (2000, 2), {"scatter_add"}
SAMPLES["everyday/graph logsumexp"] = (9000, 2), {"scatter_reduce"}
SAMPLES["everyday/graph std"] = (80_000, 1), {"scatter_reduce"}
SAMPLES["everyday/superpixels"] = (6000, 2), {"scipy", "pandas"}


@pytest.mark.parametrize("label", SAMPLES)
def test_every_peer_of_a_call_that_torch_lacks_agrees_with_the_reference(label, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    shape, names = SAMPLES[label]
    [workload] = [replace(w, shape=shape) for w in WORKLOADS if w.label == label]
    cases = check.on_device(workload, devices.CPU)
    assert {name for name in peers(workload, cases["forward"][0]) if "CUDA" not in name} == names
    for problem, results in cases.values():
        with poolgpu.backend("torch"):
            check.verify(problem.step(workload.call.ours)(), results, noise=workload.call.noise)
        for peer, ways in peers(workload, problem).items():
            if peer.startswith("torchvision") and not find_spec("torchvision"):
                continue
            for prepare in ways.values():
                check.verify(prepare()(), results, peer=True, part=workload.call.agreed)


@pytest.mark.parametrize(
    "name", [name for name in STATISTICS if "torch" not in STATISTICS[name][1]]
)
def test_each_way_to_write_a_statistic_by_hand_agrees_with_the_reference(name, monkeypatch):
    monkeypatch.setattr(by_hand, "_SLAB_CELLS", 30_000)
    shape = (2, *STATISTICS[name][0][1:])
    workload = replace(select([f"statistics/{name}"])[0], shape=shape)
    problem, wanted = check.on_device(workload, devices.CPU)["with_backward"]
    assert list(peers(workload, problem.map(lambda x: x.to("meta")))) == ["torch"]
    for way in workload.call.by_hand.values():
        check.verify(problem.step(way)(), wanted)


def test_a_skewed_draw_gives_one_segment_half_the_cells_and_leaves_none_empty():
    _, lengths, index = inputs.segments(40, (100, 2), torch.Generator(), True, is_skewed=True)
    assert len(lengths) == 40 and lengths.min() >= 1 and lengths.max() >= 50
    assert torch.equal(index, torch.repeat_interleave(lengths))


def labels(*filters):
    return [workload.label for workload in select(filters)]


def test_no_filter_runs_everything_once():
    assert len(set(labels())) == len(WORKLOADS)
    assert labels(*GROUPS) == labels()


def test_a_groups_name_matches_that_group_alone():
    assert labels("tiny") == labels("TINY") == ["tiny/call overhead"]
    assert labels("tiny planes") == ["cliffs/tiny planes, max", "cliffs/tiny planes, avg"]


def test_filters_add_up_in_the_tables_order():
    assert labels("large/yolo", "vgg", "small/VGG") == [
        "small/VGG",
        "amp/VGG",
        "large/YOLO SPP",
        "cliffs/VGG, one cell more",
    ]
