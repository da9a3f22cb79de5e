"""The `onnx` package's own node cases: a right value or a refusal, and nothing else."""

import random
from collections import Counter

import pytest
from onnx_cases import PASSED, node_cases, outcome

SHARES = 8


def outcomes(cases, device):
    counts = Counter()
    for case in cases:
        try:
            counts[outcome(case, device)[0]] += 1
        except Exception as error:
            error.add_note(f"in {case.name}")
            raise
    return counts


def test_a_seeded_slice():
    cases = random.Random(0).sample(node_cases(), 240)
    assert outcomes(cases[:40], "cpu")[PASSED] >= 25
    assert outcomes(cases[40:], "reference")[PASSED] >= 140


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_every_case(share):
    counts = outcomes(node_cases()[share::SHARES], "cpu")
    assert counts[PASSED] >= 0.7 * counts.total() >= 1000 / SHARES


@pytest.mark.slow
def test_a_seeded_slice_on_opencl(opencl):
    assert outcomes(random.Random(1).sample(node_cases(), 100), opencl)[PASSED] >= 65
