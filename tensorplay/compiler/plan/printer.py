"""A plan as text: its buffers, `m0`, `m1` and so on, and then its steps."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tensorplay.compiler.frontend.program import Program, user_node
from tensorplay.compiler.kernel_ir.accesses import accesses_of
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.notation import Names, call_text, commented, indented, listing, type_text
from tensorplay.compiler.plan.steps import (
    Buffer,
    ExecutionPlan,
    HostCall,
    Launch,
    LoopStep,
    PluginCall,
    RoutineCall,
    Step,
)


def format_plan(plan: ExecutionPlan, program: Program, kernel_names: Mapping[Kernel, str]) -> str:
    """The plan, with the names of the user's nodes from the program that it was made for."""
    printer = _Printer(program, kernel_names, len(plan.devices) > 1)
    lines = list(printer.steps(plan.steps))
    if plan.commit:
        lines += ["commit:", *indented(printer.steps(plan.commit))]
    if plan.results:
        lines.append(f"return {printer.names.listed(plan.results)}")
    counts = (
        f"{symbol} = {call_text('parts', [], count._asdict())}"
        for symbol, count in plan.part_counts.items()
    )
    return listing([*counts, *printer.buffers(), *lines])


class _Printer:
    def __init__(
        self, program: Program, kernel_names: Mapping[Kernel, str], shows_devices: bool
    ) -> None:
        self.names = Names("m")
        self._program, self._kernel_names = program, kernel_names
        self._shows_devices = shows_devices

    def buffers(self) -> Iterator[str]:
        """Those that have been named so far."""
        for buffer, name in self.names.items():
            assert isinstance(buffer, Buffer)
            line = f"{buffer.role.value} {name}: {type_text(buffer.dtype, buffer.shape)}"
            yield self._line(line, buffer.device, [] if buffer.node is None else [buffer.node])

    def steps(self, steps: Sequence[Step]) -> Iterator[str]:
        names = self.names
        for step in steps:
            if isinstance(step, Launch):
                stored = accesses_of(step.kernel).stored
                buffers = ("out " * (i in stored) + names[x] for i, x in enumerate(step.buffers))
                line = f"{self._kernel_names[step.kernel]}({', '.join([*buffers, *step.sizes])})"
                yield self._line(f"launch {line}", step.device, step.nodes)
            elif isinstance(step, LoopStep):
                trips = names[step.trips] if isinstance(step.trips, Buffer) else step.trips
                yield f"repeat {trips} times, carrying ({names.listed(step.states)}):"
                yield from indented(self.steps(step.steps))
            elif isinstance(step, HostCall | PluginCall | RoutineCall):
                yield self._line(self._call(step), step.device, [step.node])
            else:
                yield f"transfer {names[step.source]} to {names[step.destination]}"

    def _call(self, step: HostCall | PluginCall | RoutineCall) -> str:
        names, op = self.names, self._program.numbered[step.node].op
        if isinstance(step, PluginCall):
            return f"plugin {op}({names.listed(step.buffers)})"
        if isinstance(step, RoutineCall):
            sizes = ("*".join(map(str, size)) or "1" for size in step.sizes)
            return f"routine {step.routine}({', '.join([names.listed(step.buffers), *sizes])})"
        inputs = [names[buffer] for buffer in step.inputs]
        outputs = (f"out {names[buffer] if buffer else '_'}" for buffer in step.outputs)
        return f"host {op}({', '.join([*inputs, *outputs])})"

    def _line(self, text: str, device: str, nodes: Iterable[int]) -> str:
        origins = (repr(user_node(self._program.numbered[number]).name) for number in nodes)
        place = f" on {device}" if self._shows_devices and device else ""
        return commented(text + place, *dict.fromkeys(origins))
