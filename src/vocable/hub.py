"""Finding a model's files, in a folder or on the Hugging Face hub."""

import re
from collections.abc import Sequence
from pathlib import Path

from vocable.errors import UserError

MODEL_FILES = ("*.json", "*.safetensors", "*.txt", "*.model", "*.jinja")

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def fetch(name: str, patterns: Sequence[str] = MODEL_FILES, *, revision: str | None = None, hint: str = "") -> Path:
    """The folder that holds `name`. Of a hub id, files that match `patterns` are downloaded first.

    `hint` tells the user what else to do if that fails.
    """
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise UserError(f"{name} is a file. Give the folder that holds the model, or a hub id.")
    if not _HUB_ID.fullmatch(name):
        raise UserError(f"There is no folder {name}, and that is not a hub id. {hint}".rstrip())

    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise UserError(
            f"There is no folder {name}, and it could not be downloaded from the hub: {reason}\n"
            f"If the model is gated, accept its terms at https://huggingface.co/{name} and run `hf auth login`. "
            f"{hint}".rstrip()
        ) from error


def fetch_weights(name: str, *, hint: str = "") -> Path:
    """`fetch`, for models that may be published with a torch file alone. That is taken only if there is no other."""
    folder = fetch(name, hint=hint)
    if any(folder.glob("*.safetensors")):
        return folder
    return fetch(name, ["pytorch_model*.bin"], revision=revision_of(folder), hint=hint)


def revision_of(folder: Path) -> str | None:
    """The commit that a folder from `fetch` holds, if it came from the hub."""
    return folder.name if folder.parent.name == "snapshots" else None
