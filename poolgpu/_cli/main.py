"""Parses the command line, and turns expected failures into one message."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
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
    try:
        arguments = vars(_parser().parse_args(argv))
        arguments.pop("run")(**arguments)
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
        prog="python -m poolgpu", description="Fast, exact pooling for PyTorch.", allow_abbrev=False
    )
    commands = parser.add_subparsers(required=True)

    def command(name: str, run: Callable[..., None], text: str) -> argparse.ArgumentParser:
        """`run` gets the command's arguments by name."""
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(run=run)
        return added

    command("info", info.run, "list the devices, adapters and profile, or say how to get a driver")
    training = command("demo", demo.run, "train a small network through poolgpu, beside torch")
    command("tune", tune.run, "measure the adapter, and store its profile").add_argument(
        "--minutes",
        type=float,
        default=tune.MINUTES,
        metavar="N",
        help="the most time to take (default: %(default)g)",
    )
    options = command("bench", bench.run, "check and time each backend against torch and others")
    options.add_argument(
        "filters",
        nargs="*",
        metavar="NAME",
        help=f"a group ({', '.join(GROUPS)}) or any part of a workload's group/name; "
        "without one, they all run, which takes minutes. "
        f"`{bench.AUDIT}` times random calls beside torch's, and lists those that lose",
    )
    options.add_argument(
        "--seed", type=int, metavar="N", help="which calls the audit draws (default: a fresh seed)"
    )
    file = partial(options.add_argument, type=Path, metavar="FILE")
    file("--json", dest="json_file", help="write the figures as JSON")
    file("--plot", dest="plot_file", help="draw the ratios and the sweep (needs matplotlib)")
    options.add_argument(
        "--keep-memory",
        action="store_true",
        help="make glibc keep freed memory, so that no call pays for page faults",
    )
    options.add_argument(
        "--counts",
        dest="only_counts",
        action="store_true",
        help="time nothing, and count the triton backend's kernels and traffic, which needs no GPU",
    )
    for each, chosen in (training, devices.chosen), (options, devices.chosen_or_counted):
        each.add_argument(
            "--device",
            type=chosen,
            default="cpu",
            help="where the tensors live, such as cuda, cuda:1, mps or xpu (default: cpu)",
        )
    return parser
