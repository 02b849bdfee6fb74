"""What the codecs with published weights share: loading, and a pin that finds the same weights again."""

import hashlib
import shutil
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, Self

import torch

from vocable import hub
from vocable.errors import UserError
from vocable.files import read_json
from vocable.nn.weights import read_tensors
from vocable.speech.codecs.base import Codec


def _weights_digest(files: Sequence[Path]) -> str:
    """Return a digest of the values alone.

    That is one codec comes under several names and file formats, and inside other checkpoints.
    """
    tensors = (tensor for path in files for tensor in read_tensors(path).values())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        digests = set(pool.map(lambda tensor: hashlib.sha256(tensor.float().contiguous().numpy()).digest(), tensors))
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]


class PretrainedCodec(Codec):
    """Weights from the hub are saved as an id and a commit; weights from a folder are copied, so models can move."""

    default_source: ClassVar[str]
    files: ClassVar[tuple[str, ...]] = ("config.json", "*.safetensors")
    pin: dict[str, Any] | None = None

    def __init__(
        self,
        folder: Path,
        codebooks: int | None,
        device: torch.device,
        keep_alive: object = None,
        identity: str | None = None,
    ) -> None:
        """`keep_alive` is the owner of a temporary `folder`, which saving will copy from.

        `identity` spares reading all the weights, where it is known already.
        """
        self.device, self._folder, self._keep_alive = device, folder, keep_alive
        self._files = sorted({path for pattern in self.files for path in folder.glob(pattern)})
        if not (folder / "config.json").is_file():
            raise UserError(f"{folder} has no config.json, so it is not a {self.name} codec. Check codec_path.")
        available = self.load_model(folder)
        files = self.weight_files()
        if codebooks is not None and codebooks > available:
            raise UserError(f"codebooks={codebooks}, but {self.name} has only {available}.")
        self.codebooks = codebooks or available
        self.identity = identity or f"{self.name}-{_weights_digest(files)}-{self.codebooks}"

    def weight_files(self) -> list[Path]:
        """An error if there are none: weights in a file of another kind would not be saved."""
        if files := [path for path in self._files if path.suffix != ".json"]:
            return files
        raise UserError(f"{self._folder} has no {' or '.join(self.files[1:])}. Copy the {self.name} weights there.")

    @abstractmethod
    def load_model(self, folder: Path) -> int:
        """Load the network onto `self.device`, set the rates and `codebook_size`, and return its codebook count."""

    @classmethod
    def fetch(cls, source: str, revision: str | None, hint: str) -> tuple[Path, str | None]:
        """Return the folder with the codec's files, and its commit if it came from the hub."""
        folder = hub.fetch(source, cls.files, revision=revision, hint=hint)
        return folder, hub.revision_of(folder)

    @classmethod
    def pretrained(
        cls,
        source: str | None,
        codebooks: int | None,
        device: torch.device,
        revision: str | None = None,
        hint: str = "To work with no download, set codec=builtin; for a local copy, set codec_path=FOLDER.",
        identity: str | None = None,
    ) -> Self:
        source = source or cls.default_source
        folder, commit = cls.fetch(source, revision, hint)
        codec = cls(folder, codebooks, device, identity=identity if revision and commit == revision else None)
        if not Path(source).expanduser().is_dir():
            codec.pin = {"source": source, "revision": commit}
        return codec

    def published(self) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        """The config and the weights, named as in their files."""
        config = read_json(next(path for path in self._files if path.name == "config.json"))
        files = (read_tensors(path) for path in self.weight_files())
        return config, {name: tensor for tensors in files for name, tensor in tensors.items()}

    def write(self, folder: Path) -> dict[str, Any]:
        if self.pin is None:
            for path in self._files:
                shutil.copyfile(path, folder / path.name)
        return {"codebooks": self.codebooks, "pin": self.pin}

    @classmethod
    def read(cls, folder: Path, saved: dict[str, Any], device: torch.device) -> Self:
        if pin := saved["pin"]:
            hint = f"{folder.parent} was made with this codec, and needs it."
            return cls.pretrained(pin["source"], saved["codebooks"], device, pin["revision"], hint, saved["identity"])
        return cls(folder, saved["codebooks"], device)
