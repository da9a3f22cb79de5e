"""The index of a sharded checkpoint: JSON whose "weight_map" names the file of each tensor."""

import json
from pathlib import Path

from tensorplay.files.kinds import HEAD_BYTES, JSON, kind_of
from tensorplay.graph.atomic import file_errors
from tensorplay.graph.errors import FileFormatError

_MAX_INDEX_BYTES = 100_000_000


def read_index(path: Path) -> dict[Path, set[str]] | None:
    """The names that each shard holds, or None if the file is not an index."""
    with file_errors("read", path), open(path, "rb") as file:
        if kind_of(head := file.read(HEAD_BYTES)) is not JSON:
            return None
        text = head + file.read(_MAX_INDEX_BYTES)
    try:
        weight_map = json.loads(text)["weight_map"]
    except (LookupError, RecursionError, ValueError):
        return None
    if not (isinstance(weight_map, dict) and all(map(_is_beside, weight_map.values()))):
        raise FileFormatError(
            f"{str(path)!r} is a damaged index: its weight_map must give, for each tensor, the "
            "name of a file in the index's own folder"
        )
    shards: dict[Path, set[str]] = {}
    for name, file_name in weight_map.items():
        shards.setdefault(path.parent / file_name, set()).add(name)
    return shards


def _is_beside(name: object) -> bool:
    """The file may still be a link, as in a hub's cache."""
    return isinstance(name, str) and Path(name).name == name != ".." and "\0" not in name
