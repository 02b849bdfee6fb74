"""The Hugging Face hub: finding a model's files there or in a folder, model cards, and what may be uploaded."""

import glob
import html
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from vocable.errors import RunError, UserError, first_line
from vocable.files import write_text

MODEL_FILES = ("*.json", "*.safetensors", "*.onnx", "*.txt", "*.model", "*.jinja")

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
CARD_FILE = "README.md"
REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
"""The owner is never guessed."""
LOCAL_BASE = "./base"
"""Stands for a base model that is a folder on its owner's machine."""
_PATH_START = re.compile(r"(~|\.\.?|[A-Za-z]:)[/\\]|[/\\]+[^/\\]+[/\\][^/\\]")


@contextmanager
def _bounded_waits() -> Iterator[None]:
    """The hub client would wait for a repository's description for ever, on a network that never answers."""
    from huggingface_hub import constants, get_session

    def bound(request: Any) -> None:
        if request.method == "GET":  # A push may be under way in another thread.
            limits = request.extensions["timeout"].items()
            request.extensions["timeout"] = {kind: limit or constants.HF_HUB_ETAG_TIMEOUT for kind, limit in limits}

    hooks = get_session().event_hooks["request"]
    hooks.append(bound)
    try:
        yield
    finally:
        hooks.remove(bound)


def download_bars() -> type:
    """Return a `tqdm_class` for one `snapshot_download`, whose bars appear only once there are bytes to fetch."""
    from huggingface_hub.utils import tqdm

    class Bar(tqdm):
        downloading = False

        def __init__(self, *arguments: Any, **options: Any) -> None:
            self.counts_bytes = options.get("unit") == "B"
            super().__init__(*arguments, **options)

        def refresh(self, *arguments: Any, **options: Any) -> Any:
            Bar.downloading |= self.counts_bytes and bool(self.total)
            return super().refresh(*arguments, **options)

        def display(self, *arguments: Any, **options: Any) -> Any:
            return Bar.downloading and super().display(*arguments, **options)

        def close(self) -> None:
            self.leave = Bar.downloading
            super().close()

    return Bar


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

    if find_spec("huggingface_hub") is None:  # The light install is a tenth smaller without it.
        raise UserError(f"There is no folder {name}. If that is a hub id, run `pip install huggingface-hub` first.")

    from huggingface_hub import snapshot_download

    try:
        with _bounded_waits():
            bars = download_bars()
            return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns), tqdm_class=bars))
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise UserError(
            f"There is no folder {name}, and it could not be downloaded from the hub: {reason}\n"
            f"If the model is gated, accept its terms at https://huggingface.co/{name} and run `hf auth login`. "
            f"{hint}".rstrip()
        ) from error


def fetch_weights(name: str, *, hint: str = "") -> Path:
    """`fetch`, for a model of transformers, with one copy of its weights.

    Variants, such as `model.fp32-*`, are left there, and a torch file is taken only if there is no other.
    """
    descriptions = [pattern for pattern in MODEL_FILES if pattern not in ("*.safetensors", "*.onnx")]
    folder = fetch(name, [*descriptions, "*model.safetensors", "*model-[0-9]*.safetensors"], hint=hint)
    if any(folder.glob("*.safetensors")):
        return folder
    return fetch(name, ["pytorch_model.bin", "pytorch_model-*.bin"], revision=revision_of(folder), hint=hint)


def revision_of(folder: Path) -> str | None:
    """The commit that a folder from `fetch` holds, if it came from the hub."""
    return folder.name if folder.parent.name == "snapshots" else None


def files_of(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def is_local_path(text: str) -> bool:
    """Whether `text` tells where a file lies on this machine, or once lay."""
    return bool(_PATH_START.match(text) or (os.sep in text.rstrip(os.sep) and os.path.exists(text)))


def public_base(name: str) -> str:
    """`name` if it is a hub id, else `LOCAL_BASE`."""
    return name if _HUB_ID.fullmatch(name) and not os.path.exists(name) else LOCAL_BASE


def without_paths(settings: Any, stand_in: Callable[[str], str]) -> Any:
    """Nested settings, with what `stand_in` makes of each local path."""
    if isinstance(settings, Mapping):
        return {key: without_paths(value, stand_in) for key, value in settings.items()}
    if isinstance(settings, list):
        return [without_paths(value, stand_in) for value in settings]
    return stand_in(settings) if isinstance(settings, str) and is_local_path(settings) else settings


def remove_paths(folder: Path) -> None:
    """In a model's JSON files, put `./KEY` in place of each local path. Lists hold names and tokens, and stay."""

    def cleaned(fields: dict[str, Any]) -> dict[str, Any]:
        paths = (key for key, value in fields.items() if isinstance(value, str) and is_local_path(value))
        return fields | {key: f"./{key.strip('_')}" for key in paths if fields[key] != LOCAL_BASE}

    for path in folder.rglob("*.json"):
        if path.name != "tokenizer.json":
            text = path.read_bytes()
            content = json.loads(text, object_hook=cleaned)
            if content != json.loads(text):
                write_text(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def as_text(text: str) -> str:
    """Users' text as Markdown that shows just that, on one line."""
    return html.escape(re.sub(r"[\\`*_\[\]#~|$!]", r"\\\g<0>", " ".join(text.split())), quote=False)


def as_code(text: str) -> str:
    """Users' text as a Markdown code span, on one line."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " * ("`" in text)
    return f"{fence}{padding}{' '.join(text.split())}{padding}{fence}"


def model_card(title: str, metadata: Mapping[str, Any], parts: Sequence[str]) -> str:
    """`metadata` is the hub's: `tags`, `base_model` and so on. No licence is stated, as only the owner knows it."""
    header = yaml.safe_dump({key: value for key, value in metadata.items() if value}, sort_keys=False)
    return "\n\n".join([f"---\n{header}---", f"# {as_text(title)}", *filter(None, parts)]) + "\n"


class Repository:
    """A model repository. One that does not exist yet is made private, and a public one is written only if allowed.

    `option` is how the user allows that.
    """

    def __init__(self, name: str, allow_public: bool, option: str) -> None:
        from huggingface_hub import HfApi

        self.name = name
        self._api = HfApi()
        self._allow_public = allow_public
        self._option = option

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The hub client lets its HTTP library's errors through.
            raise RunError(
                f"Could not push to {self.name}: {first_line(error)}\nCheck the network, and that `hf auth login` has "
                "a token that may write there."
            ) from error

    def _refuse_public(self) -> None:
        if self._allow_public:
            return
        with self._errors():
            is_private = self._api.model_info(self.name, timeout=30).private
        if not is_private:
            raise UserError(
                f"{self.name} is public, so anyone could download what is pushed there. Name another repository, which "
                f"is then made private; or, to publish the model, add {self._option}."
            )

    def check(self) -> None:
        """Refuse a public repository before any work. Each upload asks again, so no answer is no fault yet."""
        with suppress(RunError):
            self._refuse_public()

    def create(self) -> str:
        """Returns its address."""
        with self._errors():
            return str(self._api.create_repo(self.name, private=True, exist_ok=True))

    def upload(self, folder: Path, files: Sequence[str], message: str, card: str | None = None) -> str:
        """Add or replace `files` of `folder`, and nothing else. `card` is added only if there is none."""
        address = self.create()
        self._refuse_public()
        with self._errors():
            chosen = [glob.escape(name) for name in files]
            self._api.upload_folder(
                repo_id=self.name, folder_path=folder, allow_patterns=chosen, commit_message=message
            )
            if card is not None and not self._api.file_exists(self.name, CARD_FILE):
                self._api.upload_file(repo_id=self.name, path_or_fileobj=card.encode(), path_in_repo=CARD_FILE)
        return address

    def tag(self, name: str) -> None:
        """Tag the latest commit. A tag of that name moves to it, and its old commit stays in the history."""
        with self._errors():
            if any(tag.name == name for tag in self._api.list_repo_refs(self.name).tags):
                self._api.delete_tag(self.name, tag=name)
            self._api.create_tag(self.name, tag=name)
