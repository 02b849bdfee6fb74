"""Train, evaluate and run language models over speech, music and phoneme tokens.

Only the names exported here are public.
"""

from vocable.api import check, demo, evaluate, export, generate, load, prepare, report, segment, serve, train
from vocable.errors import RunError, UserError, VocableError

__all__ = [
    "RunError",
    "UserError",
    "VocableError",
    "check",
    "demo",
    "evaluate",
    "export",
    "generate",
    "load",
    "prepare",
    "report",
    "segment",
    "serve",
    "train",
]
