"""Find drivers, checks and dataset formats by their entry points. Ours are listed in setup.py."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import TypeVar

from rigsync.spec.errors import UsageError

T = TypeVar("T")


class Plugins(Mapping[str, T]):
    """One group by name. Each is imported on use, so a rig needs only its own devices' SDKs."""

    def __init__(self, group: str) -> None:
        self._group = group

    def __getitem__(self, name: str) -> T:
        """Import and return the plug-in of this name.

        Raise a `KeyError` if there is none, and a `UsageError` if it is ambiguous or cannot be
        loaded.
        """
        targets = sorted({point.value for point in self._points[name]})
        if len(targets) > 1:
            cause = f"'{name}' in {self._group} is both {' and '.join(targets)}"
            raise UsageError(cause, "Rename one, or uninstall its package.")
        try:
            loaded: T = self._points[name][0].load()
        except (ImportError, AttributeError) as error:
            cause = f"The plug-in '{name}' ({targets[0]}) cannot be loaded: {error}"
            raise UsageError(cause, "Repair or uninstall its package.") from error
        return loaded

    @cached_property
    def versions(self) -> dict[str, str]:
        """Return the version of the package that gives each plug-in."""
        return {name: getattr(self._points[name][0].dist, "version", "") for name in self}

    def __contains__(self, name: object) -> bool:
        """Tell whether a plugin of this name is installed, without loading it."""
        return name in self._points

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._points))

    def __len__(self) -> int:
        return len(self._points)

    @cached_property
    def _points(self) -> dict[str, list[EntryPoint]]:
        """Return the installed entry points of the plugin group, by name."""
        points: dict[str, list[EntryPoint]] = {}
        for point in entry_points(group=self._group):
            points.setdefault(point.name, []).append(point)
        return points
