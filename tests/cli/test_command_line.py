import re
import sys

import pytest

import tensorplay as tp
from tensorplay.backends.opencl import discovery
from tensorplay.cli import demo
from tensorplay.cli.main import main


def accuracies(output):
    return [float(found) for found in re.findall(r"held-out accuracy +([\d.]+)%", output)]


def test_the_demo_trains_on_the_cpu_and_then_on_opencl(opencl, capsys):
    assert main(["demo"]) == 0
    output, progress = capsys.readouterr()
    assert re.findall(r"^(\w+) \(add_n\)", output, re.MULTILINE) == ["cpu", "opencl"]
    assert min(accuracies(output)) >= 96
    assert output.count("time per step") == output.count("peak memory") == 2
    assert "100%" in progress


def test_the_demo_with_accumulate_n_and_no_opencl(monkeypatch, capsys):
    monkeypatch.setattr(tp, "devices", lambda: ["cpu", "reference"])
    assert main(["demo", "--aggregation", "accumulate_n"]) == 0
    output = capsys.readouterr().out
    (accuracy,) = accuracies(output)
    assert accuracy >= 96
    assert "no OpenCL device" in output


def test_the_demo_has_no_host_nodes(compiled_device):
    model, (training, _) = demo.build_model("add_n"), demo.load_digits()
    feeds = {model.images: training.images, model.labels: training.labels}
    assert tp.Session(device=compiled_device).plan(model[2:], feeds).host_nodes == []


@pytest.mark.parametrize("option", ["--device", "--aggregation"])
def test_a_bad_option_gets_one_line(option, capsys):
    assert main(["demo", option, "nonsense"]) == 1
    assert re.fullmatch(r"tensorplay: unknown .*'nonsense'.*\n", capsys.readouterr().err)


def test_the_demo_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert main(["demo"]) == 1
    assert "pip install" in capsys.readouterr().err


def test_devices(opencl, capsys):
    assert main(["devices"]) == 0
    rows = capsys.readouterr().out.split("\n\n")[0].splitlines()
    assert [row.split()[0] for row in rows if "NOT USED" not in row] == tp.devices()
    assert any(row.endswith("passed the self-test") for row in rows)


def test_without_opencl_there_is_advice(monkeypatch, capsys):
    monkeypatch.setattr(discovery, "_discover", lambda: ((), discovery.os.getpid()))
    assert main(["devices"]) == 0
    assert "pocl" in capsys.readouterr().out
    with pytest.raises(tp.TensorPlayError, match="(?s)no OpenCL device.*pocl"):
        tp.Session(device="opencl")
