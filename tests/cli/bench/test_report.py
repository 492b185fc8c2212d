"""Reports and plots, of stored files that must open in every release and of made-up figures."""

import json
import re
from pathlib import Path

from poolgpu._cli import machine
from poolgpu._cli.bench.reporting.figures import failures
from poolgpu._cli.bench.reporting.plot import plot
from poolgpu._cli.bench.reporting.report import report
from poolgpu._cli.bench.workloads.table import select
from poolgpu._cli.main import main
from tests.cli.conftest import TOY_MODEL, row, rows
from tests.watch import FULL

FIRST, WITH_ENGINES = "bench_format_1.json", "bench_format_1_with_engines.json"


def load(name):
    return json.loads(Path(__file__).with_name(name).read_text())


def drawn(results):
    return set(re.findall(r"<!-- (.*) -->", plot(results, "svg").decode()))


def test_the_first_files_time_is_reported_and_plotted_as_the_shaders():
    stored = load(FIRST)
    assert "software adapter" in machine.summary(stored)
    text = report(stored)
    assert {entry["name"] for entry in stored["workloads"]} <= {cells[0] for cells in rows(text)}
    assert "auto" not in text and not failures(stored)
    assert {
        "shaders": "18.3 / 30.3",
        "torch": "41.8 / 95.1",
        "ORT WebGPU NCHW": "191",
        "shaders over torch": "2.29x / 3.14x",
    }.items() <= row(text, "Inception").items()
    assert ["small", "ORT CPU", "0.33x (0.33x)", ""] in rows(text)
    labels = drawn(stored)
    assert {"Inception", "erosion", "ONNX Runtime CPU", "shaders, with backward", "255"} <= labels
    assert "auto" not in labels


def test_a_file_with_engines_and_models_is_reported_and_plotted():
    stored = load(WITH_ENGINES)
    text = report(stored)
    assert {
        "auto": "2.19",
        "shaders": "2.20",
        "tensor ops": "82.6",
        "OpenCV": "0.24",
    }.items() <= row(text, "erosion").items()
    assert row(text, "call overhead")["auto"] == "203 / 537"
    assert row(text, "squeeze-excite block")["plain"] == "4.00"
    assert {"auto", "tensor ops", "OpenCV", "override", "auto, with backward"} <= drawn(stored)


def test_each_workload_can_be_reported_and_plotted_alone():
    stored = load(FIRST)
    for entry in {entry["group"]: entry for entry in stored["workloads"]}.values():
        alone = stored | {"workloads": [entry]}
        assert entry["name"] in report(alone)
        if FULL or entry["group"] in ("tiny", "sweep"):
            assert b"<svg" in plot(alone, "svg")
    assert "squeeze-excite block" in drawn(load(WITH_ENGINES) | {"workloads": []})


def test_a_new_file_has_every_key_of_the_stored_ones(only, tmp_path):
    def paths(value, path=()):
        # Which packages, variables, peers and ways there are is up to the machine.
        if isinstance(value, dict) and path[-1:] not in [
            ("versions",),
            ("environment",),
            ("peers",),
            ("ways",),
        ]:
            return {found for key in value for found in paths(value[key], (*path, key))}
        return {(*path, type(value) if value is not None and path[-1] != "cuda_device" else None)}

    def parts(results):
        [tiny] = [entry for entry in results["workloads"] if entry["group"] == "tiny"]
        peer = tiny["times"]["forward"]["peers"]["ORT CPU"]
        return [results, tiny, peer, *results.get("models", [])]

    only(*select(["tiny"]), TOY_MODEL)
    assert main(["bench", "--json", str(tmp_path / "new.json")]) == 0
    new = json.loads((tmp_path / "new.json").read_text())
    for name in (FIRST, WITH_ENGINES):
        for old_part, new_part in zip(parts(load(name)), parts(new), strict=False):
            assert paths(old_part) <= paths(new_part)


def test_the_figures_follow_from_the_times():
    def entry(group, name, cells, *milliseconds):
        auto, shaders, tensor_ops, torch = ({"seconds": each / 1e3} for each in milliseconds)
        times = {
            "auto": auto,
            "poolgpu": shaders | {"kernel_seconds": shaders["seconds"] / 2},
            "tensor_ops": tensor_ops,
            "auto_baseline": {"seconds": 0.002},
            "baseline": {"seconds": 0.001},
            "peers": {"torch": torch},
            "least_bytes": 1_000_000,
        }
        described = {"group": group, "name": name, "call": "c", "shape": [cells, 2]}
        return described | {"baseline": {"name": "o", "shape": [2]}, "times": {"forward": times}}

    def model_times(*seconds):
        times = ({"seconds": each, "noise": each / 100} for each in seconds)
        return dict(zip(("plain", "convert", "override"), times, strict=True))

    phases = {"inference": model_times(2, 1, 4), "training": model_times(3, 4, 3)}
    results = load(WITH_ENGINES) | {
        "copy_bytes_per_second": 2e9,
        "workloads": [
            entry("g", "a", 1, 2, 4, 1, 8),
            entry("g", "b", 10, 10, 20, 80, 640),
            entry("tiny", "t", 1, 0.02, 0.5, 0.001, 0.005),
        ],
        "models": [{"name": "m", "shape": [1], "times": phases}],
    }
    table = [" | ".join(cells) for cells in rows(report(results))]
    assert {
        "a | c on 1x2 | o | 2.00 | 4.00 | 1.00 | 8.00 | 4.00x | 0.50x | 1.00x | 4.00x | 25%",
        "b | c on 10x2 | o | 10.0 | 20.0 | 80.0 | 640 | 64.0x | 2.00x | 0.50x | 2.00x | 5%",
        "m | 1 | inference | 2000 | 2.00x +-3% | 0.50x +-6%",
        "g | torch | 16.0x (4.00x) |  | 8.00x (2.00x) | ",
        "g | faster engine | 1.00x (0.50x) |  |  | ",
        "g | 0.71x (1.00x) |  | 2.83x (4.00x) | ",
        "torch | forward | g/a | 4.00x",
        "faster engine | forward | g/a | 0.50x",
        "plain model | inference | models/m, override | 0.50x +-6%",
        "plain model | training | models/m, convert | 0.75x +-7%",
        "forward | 20.0 | 5.00 | +15.0 | 4.00x",
    } <= set(table)


def test_an_accelerators_figures_follow_from_its_times_and_its_copy_rate():
    def entry(name, auto, triton):
        times = {
            "auto": {"seconds": auto, "kernels": 2, "peak_bytes": 3 << 20},
            "triton": triton,
            "peers": {"torchvision": {"seconds": 0.016, "kernels": 1}},
            "least_bytes": 2_000_000,
        }
        described = {"group": "regions", "name": name, "call": f"{name} to 7", "shape": [1]}
        return described | {"times": {"forward": times}}

    results = load(WITH_ENGINES) | {"device": "cuda", "device_name": "card", "models": []}
    results["copy_bytes_per_second"] = 2e9
    results["workloads"] = [
        entry("roi_align", 0.002, {"seconds": 0.00125}),
        entry("roi_pool", 0.008, {"missing": "not served: no kernel"}),
    ]
    text = report(results)
    assert row(text, "roi_align")["of floor"] == "50%" and "2.00 GB/s" in text
    assert row(text, "roi_pool")["triton"] == "not served" and not failures(results)
    assert "- triton, on roi_pool: no kernel" in text and "of copy" not in text
    assert {
        "regions/roi_align | 2 (3) | 1",
        "regions | torchvision | 4.00x (2.00x) |  | 12.8x (12.8x, 1 of 2) | ",
        "roi_align | torchvision | 8.00x (8.00x) |  | 12.8x (12.8x) | ",
        "regions | 25% (12%) |  | 80% (80%, 1 of 2) | ",
    } <= {" | ".join(cells) for cells in rows(text)}


def test_a_group_that_torch_lacks_is_set_against_its_fastest_peer_and_drawn_as_times():
    def entry(name, **peers):
        times = {
            "auto": {"seconds": 0.002, "peak_bytes": 3 << 20},
            "poolgpu": {"seconds": 0.004},
            "peers": peers,
        }
        described = {"group": "statistics", "name": name, "call": "c", "shape": [1]}
        return described | {"times": {"forward": times}}

    entries = [
        entry("a", scipy={"seconds": 1}, OpenCV={"seconds": 0.01}, pandas={"missing": "absent"}),
        entry("no peer"),
    ]
    stored = load(WITH_ENGINES)
    results = stored | {"workloads": entries, "models": []}
    text = report(results)
    assert row(text, "a")["auto over fastest peer"] == "5.00x" and row(text, "a")["peak MiB"] == "3"
    assert row(text, "no peer")["auto over fastest peer"] == ""
    labels = drawn(results)
    assert {"a", "no peer", "scipy", "ms: further left is faster"} <= labels
    assert "speed over torch's" not in labels
