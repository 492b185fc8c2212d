"""`scripts/check-gpu`: all that there is to learn from ten minutes on a GPU, in one JSON file.

Each stage is a process of its own, so that a driver which crashes or hangs costs only that stage.
This file imports nothing of poolgpu, and so reports a missing package like any other failure.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

_PROFILE = "tune.json"
_ROOT = str(Path(__file__).resolve().parents[2])


class Stage(NamedTuple):
    name: str
    arguments: str
    """Python's. `{file}` is where it leaves its JSON, and `{minutes}` what it may plan to take."""
    ends: float
    """The share of the whole time at which it is stopped. The next stage gets what it leaves."""


STAGES = [
    Stage("info", "-m poolgpu info", 0.1),
    Stage("variants", "-m tests.tools.sweep --short", 0.25),
    Stage("tune", "-m poolgpu tune --minutes {minutes}", 0.6),
    *(
        Stage(f"bench {group}", f"-m poolgpu bench {group} --json {{file}}", 1)
        for group in ("large", "small", "reduce", "layout")
    ),
]
DEVICE_GROUPS = ("tiny", "amp", "small", "large", "regions", "reduce", "statistics")
"""With `--device`. Those that have targets, and the slow one last."""


def device_stages(device):
    bench = "-m poolgpu bench {group} --device {device} --json {{file}}"
    return [
        Stage(f"bench {group}", bench.format(group=group, device=device), 1)
        for group in DEVICE_GROUPS
    ]


def run(stage, seconds, folder, record):
    """Fills in the stage's `record`, also when Ctrl-C ends it."""
    file, log, start = folder / f"{stage.name}.json", folder / "log", time.monotonic()
    # A tenth is left for Python to start, and for a last compile.
    fields = {"file": file, "minutes": f"{0.9 * seconds / 60:.3g}"}
    arguments = [word.format(**fields) for word in stage.arguments.split()]
    profile = folder / _PROFILE
    named = str(profile) if profile == file or profile.exists() else "none"
    record.update(status="interrupted", command=arguments, is_tuned=profile.exists())
    path = os.pathsep.join(filter(None, [_ROOT, os.environ.get("PYTHONPATH")]))
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            env=os.environ | {"POOLGPU_PROFILE": named, "PYTHONPATH": path},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        record["exit_status"] = process.wait(seconds)
        record["status"] = "failed" if process.returncode else "passed"
    except subprocess.TimeoutExpired:
        record["status"] = "timed out"
    finally:
        process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # A driver can hold even a killed one.
            process.wait(2)
        record["seconds"] = round(time.monotonic() - start, 1)
        record["output"] = log.read_text(errors="replace").splitlines()
        if file.exists():  # poolgpu writes a file whole or not at all.
            record["data"] = json.loads(file.read_bytes())


def save(path, records):
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(json.dumps({"format": 1, "stages": records}, indent=1) + "\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def main(argv=None):
    parser = argparse.ArgumentParser("scripts/check-gpu", description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path, metavar="FILE")
    parser.add_argument("--minutes", type=float, default=9.5, metavar="N", help="default: 9.5")
    parser.add_argument(
        "--device", metavar="D", help="only run the benchmark, with tensors on D, such as cuda"
    )
    options, start = parser.parse_args(argv), time.monotonic()
    if not 0 < options.minutes <= 1440:
        parser.error(f"--minutes must be above 0 and at most 1440, got {options.minutes:g}")
    if options.device is not None and not re.fullmatch(r"\w+(:\d+)?", options.device):
        parser.error(f"--device must name a device, such as cuda or cuda:1, got {options.device!r}")
    stages = device_stages(options.device) if options.device else STAGES
    path, records = options.file.resolve(), {stage.name: {"status": "not run"} for stage in stages}
    if path.exists() and not path.is_file():
        parser.error(f"FILE must be a regular file, got {options.file}")
    try:
        save(path, records)
    except OSError as error:
        parser.error(f"cannot write {options.file}: {error.strerror}")

    with tempfile.TemporaryDirectory() as folder:
        for stage in stages:
            record = records[stage.name]
            seconds = start + 60 * options.minutes * stage.ends - time.monotonic()
            try:
                if seconds > 0:
                    run(stage, seconds, Path(folder), record)
            except KeyboardInterrupt:
                return 130
            finally:
                save(path, records)
            print(*record.get("output", ()), f"== {stage.name}: {record['status']}\n", sep="\n")
            sys.stdout.flush()
    return int(any(record["status"] != "passed" for record in records.values()))


if __name__ == "__main__":
    sys.exit(main())
