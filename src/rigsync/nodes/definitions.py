"""The ros2msg text that lets a bag be read where its message types are not installed."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from ament_index_python.packages import get_package_share_directory

from rigsync.nodes.raw import message_class

_IDL_TO_MSG = {"boolean": "bool", "octet": "byte", "float": "float32", "double": "float64"}


@functools.cache
def definition_of(type_name: str) -> str:
    """Return the ros2msg definition of a message type, followed by those of the types in it.

    A type whose .msg file is not installed is described from its Python class.
    """
    package, *_, name = type_name.split("/")
    names = [f"{package}/{name}"]
    sections: list[str] = []
    for current in names:
        fields = message_class(current).get_fields_and_field_types()
        for field_type in fields.values():
            names += [
                nested for nested in re.findall(r"\w+/\w+", field_type) if nested not in names
            ]
        heading = f"{'=' * 80}\nMSG: {current}\n" if sections else ""
        lines = "".join(f"{_msg_type(kind)} {field}\n" for field, kind in fields.items())
        sections.append(heading + (_installed_text(current) or lines))
    return "".join(sections)


def _installed_text(name: str) -> str:
    """Read a type's installed .msg file, or return the empty text.

    The .msg file also has constants and comments, but ROS from wheels ships none.
    """
    package, message = name.split("/")
    try:
        path = Path(get_package_share_directory(package), "msg", f"{message}.msg")
        return path.read_text(encoding="utf-8").rstrip() + "\n"
    except (OSError, KeyError):
        return ""


def _msg_type(idl_type: str) -> str:
    """Spell a field's type as a `.msg` file does, given its spelling in IDL."""
    if match := re.fullmatch(r"sequence<(.+?)(?:, (\d+))?>", idl_type):
        bound = f"<={match[2]}" if match[2] else ""
        return f"{_msg_type(match[1])}[{bound}]"
    if match := re.fullmatch(r"(.+)(\[\d+\])", idl_type):
        return _msg_type(match[1]) + match[2]
    return _IDL_TO_MSG.get(idl_type) or re.sub(r"<(\d+)>", r"<=\1", idl_type)
