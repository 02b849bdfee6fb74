"""What is wrong with a data set, and what to do about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from vocable.console import warn
from vocable.errors import UserError

_SHOWN = 20


@dataclass(frozen=True)
class Problem:
    """An `error` makes its record unusable; a `warning` does not. The message says the cause and the fix."""

    severity: Literal["error", "warning"]
    where: str
    message: str

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"


def _listing(problems: Sequence[Problem]) -> str:
    lines = [str(problem) for problem in problems[:_SHOWN]]
    if len(problems) > _SHOWN:
        lines.append(f"... and {len(problems) - _SHOWN} more; `vocable check` lists them all.")
    return "\n".join(lines)


def settle(problems: Sequence[Problem], skip_bad: bool) -> None:
    """Refuse data that has errors or, with `skip_bad`, say which records are left out. Print the warnings."""
    errors = [problem for problem in problems if problem.severity == "error"]
    count = len({problem.where for problem in errors})
    if errors and not skip_bad:
        raise UserError(
            f"{count} record(s) cannot be used:\n{_listing(errors)}\n"
            "Fix them, or set data.skip_bad=true to go on without them."
        )
    if errors:
        warn(f"skipping {count} record(s), as data.skip_bad=true:\n{_listing(errors)}")
    if warnings := [problem for problem in problems if problem.severity == "warning"]:
        warn(f"{len(warnings)} thing(s) to look at in the data:\n{_listing(warnings)}")
