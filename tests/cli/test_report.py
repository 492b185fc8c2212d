"""Reports and plots, of a stored file that must open in every release and of made-up figures."""

import json
import re
from pathlib import Path

import pytest

from poolgpu._cli import machine
from poolgpu._cli.bench.plot import plot
from poolgpu._cli.bench.report import report
from poolgpu._cli.main import main


@pytest.fixture
def stored():
    return json.loads(Path(__file__).with_name("bench_format_1.json").read_text())


def rows(text):
    lines = [line for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def test_a_stored_file_can_be_reported_and_plotted(stored):
    assert "software adapter" in machine.summary(stored)
    names = {entry["name"] for entry in stored["workloads"]}
    assert names <= {row[0] for row in rows(report(stored))}
    drawn = set(re.findall(r"<!-- (.*) -->", plot(stored, "svg").decode()))
    assert {"Inception", "erosion", "ONNX Runtime CPU", "poolgpu, with backward", "255"} <= drawn


def test_each_workload_can_be_reported_and_plotted_alone(stored):
    for entry in {entry["group"]: entry for entry in stored["workloads"]}.values():
        alone = stored | {"workloads": [entry]}
        assert entry["name"] in report(alone)
        assert b"<svg" in plot(alone, "svg")


def test_a_new_file_has_every_key_of_the_stored_one(stored, tmp_path):
    def paths(value, path=()):
        # Which packages, variables and peers there are is up to the machine.
        if isinstance(value, dict) and path[-1:] not in [
            ("versions",),
            ("environment",),
            ("peers",),
        ]:
            return {found for key in value for found in paths(value[key], (*path, key))}
        return {(*path, type(value) if value is not None and path[-1] != "cuda_device" else None)}

    assert main(["bench", "tiny", "--json", str(tmp_path / "new.json")]) == 0
    new = json.loads((tmp_path / "new.json").read_text())
    assert paths(stored) <= paths(new)
    [tiny] = [entry for entry in stored["workloads"] if entry["group"] == "tiny"]
    assert paths(tiny) <= paths(new["workloads"][0])


def test_the_figures_follow_from_the_times(stored):
    def entry(name, cells, ours, torch, baseline):
        times = {
            "poolgpu": {"seconds": ours, "kernel_seconds": ours / 2},
            "baseline": {"seconds": baseline},
            "peers": {"torch": {"seconds": torch}},
            "least_bytes": 1_000_000,
        }
        described = {"group": "g", "name": name, "call": "c", "shape": [cells, 2]}
        return described | {"baseline": {"name": "o", "shape": [2]}, "times": {"forward": times}}

    workloads = [entry("a", 1, 0.004, 0.008, 0.001), entry("b", 10, 0.02, 0.64, 0.002)]
    table = rows(report(stored | {"copy_bytes_per_second": 2e9, "workloads": workloads}))
    assert ["a", "c", "1x2", "4.00", "2.00", "25%", "8.00 (2.00x)", "o", "1.00", "4.00x"] in table
    assert ["b", "c", "10x2", "20.0", "10.0", "5%", "640 (32.0x)", "o", "2.00", "1.00x"] in table
    assert ["g", "torch", "8.00x", "2.00x", "", ""] in table
    assert ["g", "2.00x", "4.00x", "", ""] in table
