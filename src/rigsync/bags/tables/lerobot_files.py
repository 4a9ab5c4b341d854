"""Find the files of a LeRobot dataset's episodes, whatever its lists and path templates say."""

from __future__ import annotations

import math
import re
import string
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.compute as pc
import pyarrow.parquet as pq

from rigsync.bags.tables.table import is_lfs_pointer
from rigsync.spec.errors import DataError

Listed = dict[str, Any]

_VIDEO_SUFFIXES = (".mp4", ".mkv", ".avi", ".mov", ".webm")
_USUAL_TEMPLATES = {
    "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
}


class VideoPlace(NamedTuple):
    path: Path
    start_s: float = 0.0
    end_s: float = math.inf


class LeRobotFiles:
    """The files on disk outrank the pointers in `listed`, which is the episode list by number."""

    def __init__(self, root: Path, info: dict[str, Any], listed: dict[int, Listed]) -> None:
        self._root, self._info, self._listed = root, info, listed
        self._videos: dict[str, dict[int, VideoPlace]] = {}

    @cached_property
    def has_file_per_episode(self) -> bool:
        """Tell whether the template of the data paths gives each episode its own Parquet file."""
        return "episode" in map(_meaning, self._keys_of("data_path"))

    @cached_property
    def data(self) -> dict[int, Path]:
        """Return the Parquet file of each episode whose rows are here, by episode number.

        Episodes that the episode list does not name are included.
        """
        files = self._files_under("data_path", (".parquet",))
        if self.has_file_per_episode:
            return self._by_number(files, "data_path", "data")
        by_episode: dict[int, Path] = {}
        for path in files:
            for number in self._episodes_in(path):
                if number not in by_episode or path == self._named("data_path", "data", number):
                    by_episode[number] = path
        return by_episode

    def videos(self, key: str) -> dict[int, VideoPlace]:
        """Return the video file and the span of time in it for the camera `key`, by episode number.

        An episode whose video is absent, empty or a Git LFS pointer is left out.
        """
        if key not in self._videos:
            files = [
                path
                for path in self._files_under("video_path", _VIDEO_SUFFIXES)
                if re.search(rf"(^|[/_-]){re.escape(key)}(/|[_-]episode|\.\w+$)", path.as_posix())
            ]
            if "episode" in map(_meaning, self._keys_of("video_path")):
                by_number = self._by_number(files, "video_path", f"videos/{key}", key)
                self._videos[key] = {n: VideoPlace(path) for n, path in by_number.items()}
            else:
                self._videos[key] = self._shared_videos(key, files)
        return self._videos[key]

    def expected_video(self, key: str, number: int) -> Path:
        """Return the path that the dataset names for a video, which need not exist."""
        return self._named("video_path", f"videos/{key}", number, key)

    def expected_data(self, number: int) -> Path:
        """Return the path at which the metadata puts an episode's rows."""
        return self._named("data_path", "data", number)

    def _shared_videos(self, key: str, files: list[Path]) -> dict[int, VideoPlace]:
        """Find each episode's file and span of time in the videos that episodes share, by number.

        Each episode ends where the next one in its file begins, at the latest, and two that begin
        together both get an empty span. One whose file is not here is left out.
        """
        numbers_in: dict[Path, list[int]] = defaultdict(list)
        for number in self._listed:
            numbers_in[self.expected_video(key, number)].append(number)
        if len(numbers_in) == len(files) == 1:  # Whatever the pointer says, it can mean no other.
            numbers_in = {files[0]: list(self._listed)}
        places = {}
        for path, numbers in numbers_in.items():
            if not _is_here(path):
                continue
            spans, end_s = [], 0.0
            for number in sorted(numbers):
                listed = self._listed[number]
                start_s = _first_given(listed.get(f"videos/{key}/from_timestamp"), end_s)
                length_s = listed.get("length", math.inf) / self._info["fps"]
                end_s = _first_given(listed.get(f"videos/{key}/to_timestamp"), start_s + length_s)
                spans.append((start_s, end_s, number))
            spans.sort()
            for index, (start_s, end_s, number) in enumerate(spans):
                if index + 1 < len(spans):
                    end_s = min(end_s, spans[index + 1][0])
                if index and spans[index - 1][0] == start_s:  # Two claim it, so neither gets it.
                    end_s = start_s
                places[number] = VideoPlace(path, start_s, end_s)
        return places

    def _by_number(
        self, files: list[Path], template: str, prefix: str, key: str = ""
    ) -> dict[int, Path]:
        """Return each episode's file by its number: the one that the path template names, if here.

        A file that lies in another chunk, or is padded otherwise, is known by the last number in
        its name, unless several of `files` have that number.
        """
        candidates: dict[int, list[Path]] = defaultdict(list)
        for path in files:
            if digits := re.findall(r"\d{1,9}", path.stem.replace(key, "") if key else path.stem):
                candidates[int(digits[-1])].append(path)
        by_episode = {n: paths[0] for n, paths in candidates.items() if len(paths) == 1}
        for number in {*candidates, *self._listed}:
            if _is_here(path := self._named(template, prefix, number, key)):
                by_episode[number] = path
        return by_episode

    def _episodes_in(self, path: Path) -> list[int]:
        """Return the episode numbers in a Parquet file, or those expected in a damaged one."""
        try:
            with pq.ParquetFile(path) as file:
                column = file.read(["episode_index"], use_threads=False)["episode_index"]
            return list(map(int, pc.unique(column).to_pylist()))
        except (OSError, ValueError, LookupError, TypeError):
            # Reading each of these episodes then says what is wrong with the file.
            return [number for number in self._listed if self.expected_data(number) == path]

    def _files_under(self, template: str, suffixes: tuple[str, ...]) -> list[Path]:
        """List the files with these suffixes in the folder that a path template begins with.

        `template` is that template's key in `info.json`. The search goes to any depth, and leaves
        out hidden and empty files and Git LFS pointers.
        """
        folder = self._inside(self._template(template).partition("{")[0].rpartition("/")[0])
        paths = (path for path in folder.rglob("*") if path.suffix.lower() in suffixes)
        return sorted(path for path in paths if not path.name.startswith(".") and _is_here(path))

    def _named(self, template: str, prefix: str, number: int, key: str = "") -> Path:
        """Fill in one of the path templates of `info.json` for an episode and a camera.

        `template` is "data_path" or "video_path", and `key` is the camera. `prefix` begins the keys
        in the episode list that give the chunk and the file, such as `data`.
        """
        listed = self._listed.get(number, {})
        chunk = number // (self._info.get("chunks_size") or 1000)
        values = {
            "episode": number,
            "chunk": int(_first_given(listed.get(f"{prefix}/chunk_index"), chunk)),
            "file": int(_first_given(listed.get(f"{prefix}/file_index"), 0)),
            "camera": key,
        }
        filling = {name: values[_meaning(name)] for name in self._keys_of(template)}
        return self._inside(self._template(template).format(**filling))

    def _inside(self, relative: str) -> Path:
        """Join a path to the dataset's root. Raise a `DataError` if it is absolute or has `..`."""
        if Path(relative).is_absolute() or ".." in Path(relative).parts:
            cause = f"{self._root}/meta/info.json names {relative}, outside the dataset"
            raise DataError(cause, "Correct it.")
        return self._root / relative

    def _template(self, template: str) -> str:
        """Return a path template of `info.json`, or the usual one if it has none."""
        return str(self._info.get(template) or _USUAL_TEMPLATES[template]).replace("\\", "/")

    def _keys_of(self, template: str) -> list[str]:
        """Return the placeholders in the path template that `info.json` has under this key.

        Raise a `DataError` for one that is not known.
        """
        parts = string.Formatter().parse(self._template(template))
        keys = [key for _, key, _, _ in parts if key is not None]
        for key in keys:
            if not _meaning(key):
                cause = f"{self._root}/meta/info.json: `{template}` uses the unknown key `{key}`"
                remedy = "Known keys: episode_index, chunk_index, file_index, video_key."
                raise DataError(cause, remedy)
        return keys


def _meaning(template_key: str) -> str:
    """Tell what a key of a path template stands for: a chunk, file, camera or episode, or ''.

    Writers name the keys as they like, as in `episode_chunk`, `chunk_index` or `chunk`.
    """
    words = {"chunk": "chunk", "file": "file", "key|cam|video|image": "camera", "ep": "episode"}
    if not template_key.isidentifier():
        return ""
    return next((meaning for word, meaning in words.items() if re.search(word, template_key)), "")


def _is_here(path: Path) -> bool:
    """Tell whether a file has its content.

    An interrupted download leaves empty files, and a clone without Git LFS leaves pointers.
    """
    size_bytes = path.stat().st_size if path.is_file() else 0
    return size_bytes > 0 and not (size_bytes < 1024 and is_lfs_pointer(path))


def _first_given(value: float | None, otherwise: float) -> float:
    """Return `value`, unless it is None."""
    return otherwise if value is None else value
