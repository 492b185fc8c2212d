"""The table of workloads: its filters, and that each row's spellings are one computation."""

from dataclasses import replace

import pytest

import poolgpu
from poolgpu._cli.bench import check
from poolgpu._cli.bench.peers import peers
from poolgpu._cli.bench.workloads import GROUPS, WORKLOADS, Workload, select


def shrunken(workload):
    """The workload on few planes with short sides, but for those whose ONNX node fixes them."""
    sides = workload.shape[2:]
    if workload.group != "reduce":
        sides = [min(side, 60 if len(sides) < 3 else 8) for side in sides]
    return replace(workload, shape=(1, 2, *sides))


LACKING = {f"GlobalLpPool, opset 22, {level} optimisations" for level in ("all", "basic")}
DISTINCT = {
    (w.call, w.dtype, w.channels_last): w
    for w in reversed(WORKLOADS)
    if isinstance(w, Workload) and w.peers != "too slow"
}


@pytest.mark.parametrize("workload", DISTINCT.values(), ids=lambda workload: workload.label)
def test_every_spelling_agrees_with_the_reference(workload):
    workload = shrunken(workload)
    problems = check.problems(workload)
    wanted = check.expected(workload, problems)
    for problem, results in zip(problems, wanted, strict=True):
        with poolgpu.backend("webgpu"):
            check.verify(problem.step(workload.call.resident or workload.call.ours)(), results)
    # In float64, so that the bar can be poolgpu's and not the looser one for peers.
    direct = replace(workload, call=replace(workload.call, reference=workload.call.theirs))
    check.verify(check.expected(direct, problems)[-1], wanted[-1])
    for peer, ways in peers(workload, problems[0]).items():
        for name, prepare in ways.items():
            # `theirs` is checked above. The WebGPU provider is slow, and has the CPU's graphs.
            if name != "torch.nn.functional" and peer != "ORT WebGPU" and name not in LACKING:
                check.verify(prepare()(), wanted[0])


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
        "large/YOLO SPP",
        "cliffs/VGG, one cell more",
    ]
