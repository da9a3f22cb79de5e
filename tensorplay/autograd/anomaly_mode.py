"""Whether runs look for NaN and infinity."""

from tensorplay.autograd.switches import Immediate, Switch
from tensorplay.graph.modes import anomalies_detected

__all__ = ["detect_anomaly", "is_anomaly_enabled", "set_detect_anomaly"]


def detect_anomaly() -> Switch:
    """A context manager or decorator over the runs made inside it.

    A run that would give or assign a NaN or an infinity changes nothing, and raises a
    `tp.AnomalyError` that names the node, feed or variable where that began.
    """
    return Switch(anomalies_detected, True)


def set_detect_anomaly(mode: bool) -> Immediate:
    """Turn `detect_anomaly` on or off from now on, or as a context manager, for a while."""
    return Immediate(anomalies_detected, bool(mode))


def is_anomaly_enabled() -> bool:
    """Whether a run made now looks for NaN and infinity."""
    return anomalies_detected.get()
