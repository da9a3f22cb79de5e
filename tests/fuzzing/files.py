"""Graph files with nonsense in them, sealed with a good checksum."""

import json
import signal
import warnings
from contextlib import contextmanager, suppress

import numpy as np

import tensorplay as tp
from fuzzing.guards import guarded
from tensorplay.files import envelope
from tensorplay.graph.dtypes import SUPPORTED_NAMES
from tensorplay.registry.table import all_ops

_STRANGE = [-1, 0, 1, 2, 7, 2**31, 2**47, 2**62, 2**70, 1.5, True, None, "", "n", "a:1", "\ud800"]
_STRANGE += [[], [0], [[0, 0]], {}, {"float": "nan"}, {"dtype": "bool"}, {"mapping": {}}]
# What these hold has no bearing on a run, and they are a large part of a file.
_LABELS = {"source", "name", "gradient_of", "ops", "files"}
_MEMORY_LIMIT = 2**26
_LONGEST_RUN = 2


class _EndlessLoop(BaseException):
    pass


def check_mutant(graph, seed, path):
    """An altered file is refused, or is a graph that can be used, or that says why it cannot.

    Any other error is raised. The result is "refused", "loaded" or "ran".
    """
    graph.save(path)
    text, data = envelope.unsealed(path)
    description, rng = json.loads(text), np.random.default_rng(seed)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        _mutate(description, rng)
    path.write_bytes(b"".join(envelope.sealed(json.dumps(description).encode(), [data])))
    with warnings.catch_warnings(action="ignore"):
        try:
            loaded = tp.Graph.load(path)
        except tp.TensorPlayError as error:
            assert path.name in str(error)
            return "refused"
        tp.inspect.summary(loaded)
        loaded.save(path)
        assert len(tp.Graph.load(path)) == len(loaded)
        return "ran" if _runs(loaded) else "loaded"


def _places(holder, trail=()):
    """The container and the key of everything in a description, with the keys that lead there."""
    keys = list(holder) if isinstance(holder, dict) else range(len(holder))
    for key in keys:
        yield holder, key, trail
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key], (*trail, key) if isinstance(key, str) else trail)


def _mutate(description, rng):
    def choose(options):
        return options[rng.integers(len(options))]

    places = list(_places(description))
    if rng.random() < 0.9:
        places = [place for place in places if not _LABELS & {place[1], *place[2]}] or places
    if rng.random() < 0.7:
        places = [p for p in places if not isinstance(p[0][p[1]], dict | list)] or places
    holder, key, trail = choose(places)
    old, how = holder[key], rng.random()
    if how < 0.08:
        del holder[key]
    elif how < 0.13 and isinstance(holder, list):
        holder.insert(key, _copied(old))
    elif how < 0.3:
        holder[key] = _copied(choose(_STRANGE))
    elif how < 0.75 and type(old) is int:
        holder[key] = choose([old - 1, old + 1, old + 1, old * 2, None, "n"])
    elif how < 0.75 and isinstance(old, str | bool):
        names = [op.name for op in all_ops() if not op.ordered] if key == "op" else SUPPORTED_NAMES
        holder[key] = choose(names) if isinstance(old, str) else not old
    else:  # What stands in such a place elsewhere is the likeliest to be taken for right.
        alike = [h[k] for h, k, t in places if t == trail and (k == key or isinstance(k, int))]
        holder[key] = _copied(choose(alike))


def _copied(value):
    return json.loads(json.dumps(value))


def _runs(graph):
    tensors = [tensor for node in graph.nodes for tensor in node.outputs]
    read = {tensor for node in graph.nodes for tensor in node.inputs}
    fetches = [tensor for tensor in tensors if tensor not in read]
    feeds = {x: _zeros(x) for x in tensors if x.node.op == "placeholder"}
    with suppress(tp.TensorPlayError), graph:
        tp.gradients([y for y in fetches if y.node.op != "group"], list(feeds))
    finished = 0
    for device in ("reference", "cpu"):
        with guarded("cpu"), suppress(tp.TensorPlayError, _EndlessLoop), _time_limit():
            tp.Session(graph, device, threads=1, memory_limit=_MEMORY_LIMIT).run(fetches, feeds)
            finished += 1
    return finished == 2


def _zeros(x):
    return np.broadcast_to(x.dtype.type(0), [n if isinstance(n, int) else 3 for n in x.shape])


@contextmanager
def _time_limit():
    def stop(*_):
        raise _EndlessLoop

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _LONGEST_RUN)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
