"""Parsing the command line, and turning errors into messages."""

import argparse
import os
import sys
from collections.abc import Sequence

from tensorplay import __version__
from tensorplay.cli.demo import run_demo
from tensorplay.cli.devices import print_devices
from tensorplay.graph.errors import TensorPlayError


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    options = _parser().parse_args(arguments)
    try:
        options.command(options)
        sys.stdout.flush()
    except TensorPlayError as error:
        print(f"tensorplay: {error.args[0]}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tensorplay", description="Define-then-run automatic differentiation."
    )
    parser.add_argument("--version", action="version", version=f"tensorplay {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="train a classifier on handwritten digits")
    demo.add_argument(
        "--device",
        metavar="D",
        help="cpu, opencl, opencl:N or reference (default: cpu, then opencl if there is one)",
    )
    demo.add_argument(
        "--aggregation",
        metavar="A",
        default="add_n",
        help="how gradient terms are summed: add_n (default) or accumulate_n",
    )
    demo.set_defaults(command=lambda options: run_demo(options.device, options.aggregation))

    devices = commands.add_parser("devices", help="list the devices that a session can use")
    devices.set_defaults(command=lambda options: print_devices())
    return parser
