"""The errors that end a command with a message instead of a traceback."""

import importlib
from importlib.util import find_spec
from types import ModuleType
from typing import Any


class VocableError(Exception):
    """Base of every error whose message is written for the user."""

    exit_code = 1


class UserError(VocableError):
    """Bad input or settings. The message names the place and the fix."""

    exit_code = 2


class RunError(VocableError):
    """Work that cannot continue (a full disk, a diverged loss). Saved state is unharmed."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional package, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(
            f"{purpose} needs the package {module}, from Vocable's '{extra}' extra ({error}).\n"
            f'Install it from your checkout: pip install ".[{extra}]"'
        ) from error


def is_light_install() -> bool:
    """Whether the libraries of training are absent, as after `pip install ./speak`."""
    return not all(map(find_spec, ("torch", "transformers", "pyarrow")))


def needs_full_install(purpose: str) -> UserError:
    return UserError(
        f"{purpose} needs the full install of Vocable. This is the light one, which speaks with ONNX voices alone.\n"
        "From your checkout, run `pip uninstall vocable-speak` and then `pip install .`"
    )


def missing_library(error: ModuleNotFoundError, purpose: str) -> Exception:
    """Return what to raise. In the light install, a missing library is the user's to add, and no bug."""
    return needs_full_install(purpose) if is_light_install() else error


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


class CutOffError(RunError):
    """Generation reached a limit that the user did not set. `result` is what was made, except from a stream."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
