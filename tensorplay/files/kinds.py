"""Recognising a file by its first bytes, to say what was given to the wrong reader."""

import re
from dataclasses import dataclass

# How much of a file `kind_of` needs.
HEAD_BYTES = 512


@dataclass(frozen=True)
class FileKind:
    """A kind of file. `signature` is a regular expression that matches at its first byte."""

    signature: bytes
    name: str
    advice: str

    def __str__(self) -> str:
        return f"it is {self.name}; {self.advice}"


GRAPH = FileKind(rb"\x89TPG", "a TensorPlay graph file (.tpg)", "tp.Graph.load reads those")
SAFETENSORS = FileKind(
    rb".{4}\0{4}\{", "a safetensors checkpoint", "session.restore reads those into variables"
)
# A protobuf message whose first field is a small IR version, followed by another of a model's.
ONNX = FileKind(
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "an ONNX model", "tp.onnx.load reads those"
)
LFS_POINTER = FileKind(
    rb"version https://git-lfs",
    "a Git LFS pointer",
    "`git lfs pull` fetches the file that it stands for",
)

# What comes before the name of a zip archive's first member.
_ZIP = rb"PK\x03\x04.{26}"
# A byte order mark and white space, which may come before any text.
_BLANK = rb"(\xef\xbb\xbf)?\s*"
_ASSIGN = "and give the arrays to session.assign"
JSON = FileKind(
    _BLANK + rb'\{\s*"',
    "JSON text",
    "a model's configuration or index only describes the files that hold its weights",
)

# The first match holds. A safetensors file begins with a length, which may look like any signature.
_KINDS = (
    SAFETENSORS,
    GRAPH,
    ONNX,
    LFS_POINTER,
    FileKind(rb"\Z", "empty", "a download or a write may have been truncated"),
    FileKind(
        _ZIP + rb"[^/\0]+/(data\.pkl|data/|code/|byteorder|version|\.format_version)",
        "a PyTorch zip archive",
        "read it with PyTorch, and convert it with safetensors.torch or torch.onnx.export",
    ),
    FileKind(_ZIP + rb"[^\0]*\.npy", "a NumPy .npz archive", f"read it with np.load, {_ASSIGN}"),
    FileKind(rb"PK(\x03\x04|\x05\x06)", "a zip archive", "unpack it"),
    FileKind(rb"\x93NUMPY", "a NumPy .npy array", "read it with np.load"),
    FileKind(
        rb"\x80[\x02-\x05]",
        "a Python pickle, such as an older PyTorch file",
        "loading one can run any code, so convert it with the library that wrote it",
    ),
    FileKind(rb"\x89HDF\r\n", "an HDF5 file, as Keras writes", f"read it with h5py, {_ASSIGN}"),
    FileKind(rb"GGUF", "a GGUF model", "use the model's safetensors or ONNX release"),
    FileKind(rb"\x1f\x8b\x08", "compressed with gzip", "unpack it"),
    FileKind(rb".{257}ustar", "a tar archive", "unpack it"),
    FileKind(
        rb"(?i)" + _BLANK + rb"<(!doctype\s+html|html|head|body|!--)",
        "an HTML page",
        "a download may have fetched the page about the file, or an error page, in its place",
    ),
    JSON,
    FileKind(_BLANK + rb"[\s!-~]+\Z", "plain text", "open it to see what it says"),
)


def kind_of(head: bytes) -> FileKind | None:
    """The kind of a file that begins with these bytes, if it is a known one."""
    matches = (kind for kind in _KINDS if re.match(kind.signature, head[:HEAD_BYTES], re.DOTALL))
    return next(matches, None)


def other_kind(head: bytes, expected: FileKind) -> FileKind | None:
    """`kind_of`, unless that is the expected one, in which case the file is merely damaged."""
    kind = kind_of(head)
    return None if kind is expected else kind
