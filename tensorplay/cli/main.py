"""Parsing the command line, and turning errors into messages."""

import argparse
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn, TypeAlias

from tensorplay import __version__
from tensorplay.cli import check, demo, devices, graphs, ops
from tensorplay.graph.errors import ArgumentError, TensorPlayError, UnknownNameError
from tensorplay.graph.text import printable
from tensorplay.inspect.catalogue import STATUSES
from tensorplay.inspect.stages import STAGES


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}; see --help\n")


_Commands: TypeAlias = "argparse._SubParsersAction[_Parser]"


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return the exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: _complain(f"warning: {message}")
            for module in getattr(options, "modules", ()):
                _import(module)
            has_failed = options.command(options)
        sys.stdout.flush()
    except TensorPlayError as error:
        _complain(error.args[0])
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has what it wanted. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return int(getattr(options, "needs_every_line", False))
    except OSError as error:
        _complain(f"cannot write the output: {error.strerror}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return int(bool(has_failed))


def _complain(message: str) -> None:
    print(f"tensorplay: {printable(' '.join(message.split()))}", file=sys.stderr)


def _import(module: str) -> None:
    sys.path.append(os.getcwd())
    try:
        importlib.import_module(module)
    except Exception as error:
        raise UnknownNameError(
            f"cannot import {module!r}: {type(error).__name__}: {error}"
        ) from None


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tensorplay", description="Define-then-run automatic differentiation.")
    parser.add_argument("--version", action="version", version=f"tensorplay {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for add in (_add_demo, _add_devices, _add_ops, _add_check, _add_inspect, _add_view, _add_diff):
        add(commands)
    return parser


def _command(
    commands: _Commands, name: str, purpose: str, uses_ops: bool = True
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(name, help=purpose, description=purpose)
    if uses_ops:
        parser.add_argument(
            "--import",
            dest="modules",
            metavar="MODULE",
            action="append",
            default=[],
            help="first import a module that declares ops and is not a plugin",
        )
    return parser


def _add_forms(
    parser: argparse.ArgumentParser, **purposes: str
) -> argparse._MutuallyExclusiveGroup:
    group = parser.add_mutually_exclusive_group()
    for form, purpose in purposes.items():
        group.add_argument(f"--{form}", dest="form", action="store_const", const=form, help=purpose)
    parser.set_defaults(form="text")
    return group


def _add_run(parser: argparse.ArgumentParser, default_size: str) -> None:
    parser.add_argument(
        "--fetch",
        metavar="NAME",
        action="append",
        default=[],
        help="plan a run of this tensor, and not of everything; may be repeated",
    )
    parser.add_argument(
        "--size",
        metavar="[NAME=]N",
        action="append",
        default=[],
        help=f"the size of unknown dimensions, or of a named one (default: {default_size})",
    )
    parser.add_argument(
        "--device", metavar="D", default="cpu", help="what to plan for (default: cpu)"
    )


def _add_demo(commands: _Commands) -> None:
    parser = _command(commands, "demo", "train a classifier on handwritten digits", uses_ops=False)
    parser.add_argument(
        "--device",
        metavar="D",
        help="cpu, opencl, opencl:N or reference (default: cpu, then opencl if it works)",
    )
    parser.add_argument(
        "--aggregation",
        metavar="A",
        default="add_n",
        help="how gradient terms are summed: add_n (default) or accumulate_n",
    )
    parser.set_defaults(command=lambda o: demo.run_demo(o.device, o.aggregation))


def _add_devices(commands: _Commands) -> None:
    parser = _command(
        commands, "devices", "list the devices that a session can use", uses_ops=False
    )
    parser.add_argument(
        "--retest", action="store_true", help="run the OpenCL drivers' self-tests again"
    )
    parser.add_argument(
        "--check",
        metavar="DEVICE",
        nargs="?",
        const="opencl",
        help="compare every kind of kernel with NumPy, measure speed, and print a report for a "
        "bug; it takes a few minutes (default: opencl)",
    )
    parser.set_defaults(command=_devices)


def _devices(options: argparse.Namespace) -> int:
    if options.check is None:
        devices.print_devices(options.retest)
        return 0
    from tensorplay.cli.device_report import print_report  # It loads SciPy, and makes its cases.

    options.needs_every_line = True
    return print_report(options.check, options.retest)


def _add_ops(commands: _Commands) -> None:
    parser = _command(commands, "ops", "list every op with its forward and backward formulas")
    parser.add_argument(
        "name", nargs="?", metavar="NAME", help="show one op; a unique start will do"
    )
    parser.add_argument("--status", choices=STATUSES, help="only ops in this state")
    parser.add_argument("--provider", help="only the ops of tensorplay, or of a plugin")
    _add_forms(parser, json="print JSON", markdown="print a reference page")
    parser.set_defaults(command=lambda o: ops.print_ops(o.name, o.status, o.provider, o.form))


def _add_check(commands: _Commands) -> None:
    parser = _command(commands, "check", "check ops' values, gradients and batching")
    parser.add_argument("names", nargs="*", metavar="OP", help="default: every op")
    parser.add_argument("--provider", help="only the ops of tensorplay, or of a plugin")
    parser.add_argument(
        "--device", metavar="D", action="append", help="default: cpu; may be repeated"
    )
    parser.set_defaults(command=lambda o: check.check_ops(o.names, o.provider, o.device or ["cpu"]))
    parser.set_defaults(needs_every_line=True)


def _add_inspect(commands: _Commands) -> None:
    parser = _command(
        commands, "inspect", "summarise a graph or .onnx file: nodes, parameters, FLOPs, memory"
    )
    parser.add_argument("file", metavar="FILE")
    _add_run(parser, default_size="1; 2 with --stage")
    forms = _add_forms(
        parser, json="print JSON", source="print the run's generated LLVM IR or OpenCL C"
    )
    forms.add_argument(
        "--stage",
        metavar="NAME",
        choices=STAGES,
        help=f"print the run at a stage of the compiler: {', '.join(STAGES)}",
    )
    parser.set_defaults(command=_inspect)


def _inspect(options: argparse.Namespace) -> None:
    show = graphs.print_stage if options.stage else graphs.print_summary
    show(options.file, options.fetch, options.size, options.device, options.stage or options.form)


def _add_view(commands: _Commands) -> None:
    parser = _command(
        commands, "view", "draw a graph or .onnx file, as a web page or for other tools"
    )
    parser.add_argument("file", metavar="FILE")
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="default: a browser, or standard output if that is a pipe",
    )
    parser.add_argument(
        "--format", choices=list(graphs.FORMATS), help="default: by OUT's suffix, or html"
    )
    parser.add_argument(
        "--plan", action="store_true", help="shade the page by memory, and mark host nodes"
    )
    parser.add_argument(
        "--profile", action="store_true", help="run on made-up feeds, and shade by time as well"
    )
    _add_run(parser, default_size="1")
    parser.set_defaults(command=_view)


def _view(options: argparse.Namespace) -> None:
    run = None
    if options.plan or options.profile:
        run = graphs.Run(options.fetch, options.size, options.device, is_timed=options.profile)
    elif options.fetch or options.size or options.device != "cpu":
        raise ArgumentError("--fetch, --size and --device choose the run for --plan or --profile")
    graphs.write_view(options.file, options.output, options.format, run)


def _add_diff(commands: _Commands) -> None:
    parser = _command(commands, "diff", "list the nodes in which two graph or .onnx files differ")
    parser.add_argument("first", metavar="A")
    parser.add_argument("second", metavar="B")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if they differ")
    parser.set_defaults(command=lambda o: graphs.print_diff(o.first, o.second) and o.exit_code)
