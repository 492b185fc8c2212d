"""Parses the command line, and turns expected failures into one message."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from poolgpu._cli import demo, devices, info
from poolgpu._cli.bench import command as bench
from poolgpu._cli.bench.workloads.table import GROUPS
from poolgpu._cli.errors import CommandError
from poolgpu._cli.tune import command as tune
from poolgpu._errors import ArgumentError, DeviceError

# What a shell reports for a process that the signal killed.
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns the exit status."""
    arguments = _parser().parse_args(argv)
    try:
        if arguments.command == "bench":
            bench.run(
                arguments.filters,
                devices.chosen(arguments.device),
                arguments.json,
                arguments.plot,
                arguments.keep_memory,
            )
        elif arguments.command == "tune":
            tune.run(arguments.minutes)
        elif arguments.command == "demo":
            demo.run(devices.chosen(arguments.device))
        else:
            info.run()
        sys.stdout.flush()
    except (CommandError, ArgumentError, DeviceError) as error:
        print(f"poolgpu: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\npoolgpu: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes stdout once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m poolgpu", description="Pooling for PyTorch on WebGPU.", allow_abbrev=False
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    command("info", "list the devices, the adapters and the profile, or say how to get a driver")
    training = command("demo", "train a small network through poolgpu, beside torch")
    command("tune", "measure the adapter, and store the profile that suits it").add_argument(
        "--minutes",
        type=float,
        default=tune.MINUTES,
        metavar="N",
        help="the most time to take (default: %(default)g)",
    )
    options = command("bench", "check and time each backend against torch and other peers")
    options.add_argument(
        "filters",
        nargs="*",
        metavar="NAME",
        help=f"a group ({', '.join(GROUPS)}) or any part of a workload's group/name; "
        "without one, everything runs, which takes minutes",
    )
    options.add_argument("--json", type=Path, metavar="FILE", help="write the figures as JSON")
    options.add_argument(
        "--plot", type=Path, metavar="FILE", help="draw the ratios and the sweep (needs matplotlib)"
    )
    options.add_argument(
        "--keep-memory",
        action="store_true",
        help="make glibc keep freed memory, so that no call pays for page faults",
    )
    for each in training, options:
        each.add_argument(
            "--device",
            default="cpu",
            help="where the tensors live, such as cuda, cuda:1, mps or xpu (default: cpu)",
        )
    return parser
