"""Bags and datasets on the Hugging Face Hub, as `hf://datasets/USER/NAME[@REVISION][/FOLDER]`."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from rigsync.bags.sidecar import digest
from rigsync.bags.sidecar_places import REVIEW_FOLDER
from rigsync.spec.errors import RigsyncError, StoreError, UsageError
from rigsync.spec.home import cache
from rigsync.spec.secrets import without_credentials

if TYPE_CHECKING:
    from huggingface_hub import HfApi

# A Path keeps only one of the two slashes.
_ADDRESS = re.compile(r"hf://?(?:datasets/)?([\w.-]+/[\w.-]+)(?:@([^/]+))?(?:/(.*))?")


def is_on_hub(path: object) -> bool:
    """Tell whether `path` is written as an hf:// address. The Hub itself is not asked."""
    return str(path).startswith("hf:/")


def hub_address(text: str) -> tuple[str, str | None, str]:
    """Split a Hugging Face address into the repository, the revision, and the folder in it.

    The `hf://` and `datasets/` prefixes are optional. An absent revision is None, and an absent
    folder is ''. Raise a `UsageError` if it names no dataset, or holds a `..`.
    """
    match = _ADDRESS.fullmatch(text if is_on_hub(text) else f"hf://{text}")
    if not match or ".." in text.split("/"):
        raise UsageError(f"{text} names no dataset on the Hub", "Write hf://datasets/USER/NAME.")
    return match[1], match[2], match[3] or ""


@contextlib.contextmanager
def hub(repository: str) -> Iterator[HfApi]:
    """Yield a Hugging Face Hub client, and turn any other error in the block into a `StoreError`.

    rigsync's own errors pass unchanged. `repository` serves only for the message. Raise a
    `UsageError` if `huggingface_hub` is not installed.
    """
    try:
        import huggingface_hub
    except ImportError:
        remedy = "In rigsync's source folder, run: pip install '.[hub]'"
        raise UsageError("The Hub needs the extra 'hub'", remedy) from None
    try:
        yield huggingface_hub.HfApi()
    except RigsyncError:
        raise
    except Exception as error:  # The client's errors share no base.
        message = without_credentials(" ".join(str(error).split()), "")
        remedy = "Check its name, the network, and your token (`hf auth login`)."
        raise StoreError(f"The Hub fails on {repository} ({message:.300})", remedy) from None


def fetched(path: Path) -> Path:
    """Download or update the dataset that an hf:// `path` names, and return its path in the cache.

    Every file in the cached copy that the Hub does not list is deleted, except people's decisions.
    Any other `path` is returned as it is. Raise a `StoreError` if the Hub fails, even if a copy is
    cached.
    """
    if not is_on_hub(path):
        return path
    repository, revision, folder = hub_address(str(path))
    with hub(repository) as client:
        root = cache() / "hub" / digest(client.endpoint, repository, revision) / repository
        about = client.dataset_info(repository, revision=revision)
        names = set(client.list_repo_files(repository, revision=about.sha, repo_type="dataset"))
        # An episode of a LeRobot dataset is no file, and needs the dataset around it.
        part = re.sub(r"(^|/)episode_\d+$", "", folder)
        client.snapshot_download(
            repository,
            repo_type="dataset",
            revision=about.sha,
            local_dir=root,  # The client's own cache is of links, into which a sidecar would write.
            allow_patterns=[part, f"{part}/*"] if part else None,
        )
    for file in root.rglob("*"):  # What was taken off the Hub may have been withdrawn.
        name = file.relative_to(root).as_posix()
        is_local = name.startswith(".cache/") or REVIEW_FOLDER in name.split("/")
        if file.is_file() and name not in names and not is_local:
            file.unlink()
    return root / folder
