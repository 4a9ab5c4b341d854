"""Make a repository on the Hugging Face Hub hold a dataset, and nothing else."""

from __future__ import annotations

import contextlib
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from rigsync.bags.hub import hub
from rigsync.bags.opening import LEROBOT_INFO
from rigsync.datasets.dataset import listed_files
from rigsync.datasets.manifest import MANIFEST, load_index
from rigsync.spec.errors import UsageError

if TYPE_CHECKING:
    from huggingface_hub import HfApi

_OF_AN_EMPTY_REPOSITORY = {".gitattributes", "README.md"}


def push(root: Path, repository: str, is_public: bool, may_replace: bool) -> str:
    """Make a repository on the Hugging Face Hub hold the dataset in `root`, and return its address.

    A new repository is private, and `is_public` makes it public after the upload. Files there that
    are not the dataset's are deleted. With `may_replace`, the repository's whole history is erased,
    so that nothing replaced stays in it.

    Raise a `UsageError` if it holds something other than a rigsync dataset, is public without
    `is_public`, or would lose or change episodes without `may_replace`.
    """
    manifest = load_index(root)
    with hub(repository) as client:
        url = client.create_repo(repository, repo_type="dataset", private=True, exist_ok=True)
        is_private = client.dataset_info(repository).private
        if not (is_private or is_public):
            raise UsageError(f"{repository} is public", "Add --public, or choose another name.")
        there = _episodes_in(client, repository)
        gone = (there or set()) - {
            (episode.id, episode.fingerprint) for episode in manifest.episodes
        }
        if gone and not may_replace:
            cause = f"{len(gone)} of the episodes in {repository} have changed or left {root}"
            remedy = "To remove them there, along with the repository's history, add --replace."
            raise UsageError(f"{cause}, such as {min(gone)[0]}", remedy)
        if there is None:  # So that a push that is cut short is known for ours.
            _upload_manifest(client, repository, root)
        _upload(client, repository, root, may_replace)
        if is_public and is_private:
            client.update_repo_settings(repository, private=False, repo_type="dataset")
    return str(url)


def _upload(client: HfApi, repository: str, root: Path, may_replace: bool) -> None:
    """Upload a dataset's files, delete all others from the repository, and send the manifest last.

    Until then the old manifest names the episodes that must leave the history, so a push that is
    cut short is finished by the next. With `may_replace`, the history is squashed. A LeRobot
    dataset's version tag is moved to the new commit.
    """
    from huggingface_hub import CommitOperationDelete
    from huggingface_hub.errors import RevisionNotFoundError

    manifest = load_index(root)
    files = listed_files(root, manifest) - {MANIFEST}
    with tempfile.TemporaryDirectory() as folder:
        for name in files:
            (link := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to((root / name).resolve())
        message = f"Hold {len(manifest.episodes)} episodes"
        client.upload_folder(
            repo_id=repository, folder_path=folder, repo_type="dataset", commit_message=message
        )
    there = set(client.list_repo_files(repository, repo_type="dataset"))
    if stale := sorted(there - files - {MANIFEST, ".gitattributes"}):
        operations = [CommitOperationDelete(name, is_folder=False) for name in stale]
        client.create_commit(
            repository, operations, repo_type="dataset", commit_message="Remove what has left"
        )
    # lerobot loads only the commit with this tag. Meanwhile it would keep the old one alive.
    is_lerobot = manifest.format.startswith("lerobot")
    tag = json.loads((root / LEROBOT_INFO).read_bytes())["codebase_version"] if is_lerobot else None
    if tag:
        with contextlib.suppress(RevisionNotFoundError):
            client.delete_tag(repository, tag=tag, repo_type="dataset")
    if may_replace:
        client.super_squash_history(repository, repo_type="dataset")
    _upload_manifest(client, repository, root)
    if may_replace:  # The old manifest goes too.
        client.super_squash_history(repository, repo_type="dataset")
    if tag:
        client.create_tag(repository, tag=tag, repo_type="dataset")


def _upload_manifest(client: HfApi, repository: str, root: Path) -> None:
    """Upload the manifest, in a commit of its own."""
    client.upload_file(
        path_or_fileobj=root / MANIFEST,
        path_in_repo=MANIFEST,
        repo_id=repository,
        repo_type="dataset",
    )


def _episodes_in(client: HfApi, repository: str) -> set[tuple[str, str]] | None:
    """Return the ids and fingerprints of a Hub repository's episodes, or None if it is empty.

    Raise a `UsageError` if it holds something other than a rigsync dataset.
    """
    names = set(client.list_repo_files(repository, repo_type="dataset"))
    if names <= _OF_AN_EMPTY_REPOSITORY:
        return None
    if MANIFEST not in names:
        cause = f"{repository} holds something that is not a rigsync dataset"
        raise UsageError(cause, "Choose another name.")
    with tempfile.TemporaryDirectory() as folder:
        client.hf_hub_download(repository, MANIFEST, repo_type="dataset", local_dir=folder)
        return {(episode.id, episode.fingerprint) for episode in load_index(Path(folder)).episodes}
