"""A file that is given to the wrong reader is named for what it is."""

import gzip
import io
import json
import pickle
import tarfile
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.numpy
from onnx_support import parsed

import tensorplay as tp
from tensorplay.cli.main import main

ARRAYS = {"layer/w": np.arange(300.0)}
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0a' * 32}\nsize 548105171\n"


def written(write):
    """A function of a path, from one that writes to a stream."""

    def to_path(path):
        with open(path, "wb") as file:
            write(file)

    return to_path


def holding(content):
    return lambda path: path.write_bytes(content)


def zipped(member):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(member, pickle.dumps(ARRAYS, 2))

    return write


def tarred(path):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"), io.BytesIO())


def onnx_model(path):
    onnx.save(parsed("g (float[2] x) => (float[2] y) { y = Neg(x) }"), path)


FILES = [
    ("a TensorPlay graph file", lambda path: tp.Graph().save(path)),
    ("a safetensors checkpoint", lambda path: safetensors.numpy.save_file(ARRAYS, path)),
    ("an ONNX model", onnx_model),
    ("a Git LFS pointer", holding(POINTER.encode())),
    ("a NumPy .npz archive", written(lambda file: np.savez(file, **ARRAYS))),
    ("a NumPy .npz archive", written(lambda file: np.savez_compressed(file, np.ones(2)))),
    ("a NumPy .npy array", written(lambda file: np.save(file, np.ones(2)))),
    ("a PyTorch zip archive", zipped("pytorch_model/data.pkl")),
    ("a zip archive", zipped("metadata.json")),
    ("a Python pickle", holding(pickle.dumps(ARRAYS, 2))),
    ("a Python pickle", holding(pickle.dumps(ARRAYS, 5))),
    ("an HDF5 file", holding(b"\x89HDF\r\n\x1a\n" + bytes(800))),
    ("a GGUF model", holding(b"GGUF\3" + bytes(99))),
    ("compressed with gzip", holding(gzip.compress(b"model"))),
    ("a tar archive", tarred),
    ("an HTML page", holding(b"\n\n<!DOCTYPE html>\n<html lang='en'></html>")),
    ("an HTML page", holding("<html>é</html>".encode("utf-8-sig"))),
    ("JSON text", holding(json.dumps({"architectures": ["Llama"]}, indent=2).encode())),
    ("plain text", holding(b"Entry not found")),
    ("empty", holding(b"")),
]
READERS = {
    "a TensorPlay graph file": tp.Graph.load,
    "a safetensors checkpoint": lambda path: tp.Session().restore(path),
    "an ONNX model": tp.onnx.load,
}


@pytest.mark.parametrize(("kind", "write"), FILES, ids=[kind for kind, _ in FILES])
def test_each_reader_says_what_another_file_is(kind, write, tmp_path):
    write(tmp_path / "model")
    for read in (read for own, read in READERS.items() if own != kind):
        with pytest.raises(tp.TensorPlayError, match=f"model' is not .*: it is {kind}") as caught:
            read(tmp_path / "model")
        assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
def test_a_folder(read, tmp_path):
    with pytest.raises(tp.TensorPlayError, match="directory.*folder|folder.*directory"):
        read(tmp_path)


def test_bytes_and_files_too_large_for_onnx_are_named_too(tmp_path):
    with pytest.raises(ValueError, match="the data is not an ONNX model: it is a Git LFS pointer"):
        tp.onnx.load(POINTER.encode())
    with open(tmp_path / "model", "wb") as file:
        file.write(safetensors.numpy.save(ARRAYS))
        file.truncate(2**32)
    with pytest.raises(ValueError, match="it is a safetensors checkpoint"):
        tp.onnx.load(tmp_path / "model")


def test_a_truncated_checkpoint_whose_length_looks_like_a_pickle(tmp_path):
    (tmp_path / "model").write_bytes((0x280).to_bytes(8, "little") + b'{"w":')
    with pytest.raises(ValueError, match="truncated.*does not begin with a whole header"):
        tp.Session().restore(tmp_path / "model")


def test_the_command_line(tmp_path, capsys):
    for name in ("model.tpg", "model.onnx"):
        (tmp_path / name).write_text(POINTER)
        assert main(["inspect", str(tmp_path / name)]) == 1
        assert "git lfs pull" in capsys.readouterr().err


@pytest.mark.oracle
def test_files_that_pytorch_wrote(tmp_path):
    import torch

    for is_zip, kind in [(True, "a PyTorch zip archive"), (False, "an older PyTorch file")]:
        torch.save({"w": torch.ones(2)}, tmp_path / "m.pt", _use_new_zipfile_serialization=is_zip)
        with pytest.raises(ValueError, match=kind):
            tp.Session().restore(tmp_path / "m.pt")
