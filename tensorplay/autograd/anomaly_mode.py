"""Whether runs look for NaN and infinity."""

from __future__ import annotations

from tensorplay.autograd.switches import Immediate, Switch
from tensorplay.graph.modes import anomalies_detected

__all__ = ["detect_anomaly", "is_anomaly_enabled", "set_detect_anomaly"]


def detect_anomaly() -> Switch:
    """Make the runs inside a block look for NaN and infinity.

    A run that would give or assign one changes nothing, and raises a `tp.AnomalyError` that names
    the node, feed or variable where it began.

    Returns
    -------
    Switch
        A context manager, which also decorates a function.

    Examples
    --------
    >>> with tp.autograd.detect_anomaly():
    ...     tp.log(tp.constant(-1.0)).eval()
    Traceback (most recent call last):
    tensorplay.graph.errors.AnomalyError: ...
    """
    return Switch(anomalies_detected, True)


def set_detect_anomaly(mode: bool) -> Immediate:
    """Turn `detect_anomaly` on or off from now on.

    Parameters
    ----------
    mode
        Whether runs look for NaN and infinity.

    Returns
    -------
    Switch
        Used as a context manager or a decorator, it limits the change to that block or function.
    """
    return Immediate(anomalies_detected, bool(mode))


def is_anomaly_enabled() -> bool:
    """Whether a run made now looks for NaN and infinity.

    Returns
    -------
    bool
        True under `detect_anomaly`.
    """
    return anomalies_detected.get()
