"""Change values in YAML that people typed, and keep their comments."""

from __future__ import annotations

import io
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from rigsync.spec.yaml_file import YamlFile


def with_values(file: YamlFile, values: Mapping[tuple[str, ...], object]) -> str:
    """Return a YAML file's text with values set at these paths of keys, and its comments kept.

    None removes a key, and missing parents are made. A mapping that is shared through an anchor is
    copied first, so that its other users keep their values. Nothing is written to disk.
    """
    editor, text = YAML(), io.StringIO(newline="\r\n" if "\r\n" in file.text else "\n")
    editor.preserve_quotes, editor.width = True, 1 << 16
    root = editor.load(file.text.replace("\r\n", "\n"))
    for (*parents, key), value in values.items():
        holder = root
        for parent in parents:
            holder[parent] = _unshared(holder, parent)
            holder = holder[parent]
        holder[key] = value
        if value is None:
            del holder[key]
    editor.dump(root, text)
    return text.getvalue()


def _unshared(holder: CommentedMap, key: str) -> CommentedMap:
    """Return a shallow copy of the mapping `holder[key]`, or an empty one if there is none.

    It keeps the comments and merges. The anchor stays with the original, for those that share it.
    """
    child = holder.get(key) or CommentedMap()
    own = CommentedMap(child.non_merged_items())
    own.ca.comment, own.ca.end = child.ca.comment, child.ca.end
    own.ca.items.update(child.ca.items)
    if child.merge:
        own.add_yaml_merge(child.merge)
    if child.fa.flow_style():
        own.fa.set_flow_style()
    return own


def replace_text(path: Path, text: str) -> None:
    """Replace the content of an existing file atomically.

    Its encoding, its permissions and symbolic links to it stay. Raise an `OSError` if it is missing
    or read-only.
    """
    path = path.resolve()
    with path.open("r+b") as old:  # Fails if it is read-only, which a rename would not.
        encoding = json.detect_encoding(old.read(4))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        with Path(folder, path.name).open("wb") as new:
            new.write(text.encode(encoding))
            new.flush()
            os.fsync(new.fileno())
        shutil.copymode(path, new.name)
        Path(new.name).replace(path)
