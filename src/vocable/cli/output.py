"""Printing results to stdout, for people or as JSON."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

_SPEAKERS_SHOWN = 20
_GROUPS_ACROSS = 3


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _lines(result: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in result.items():
        if isinstance(value, Mapping) and "f1" in value:
            yield f"{indent}{name}: " + ", ".join(_lines(value))
        elif isinstance(value, Mapping):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list | tuple):
            yield f"{indent}{name}:"
            yield from (f"{indent}  {item}" for item in value)
        elif isinstance(value, float):
            yield f"{indent}{name}: {f'{value:.2g}' if 0 < abs(value) < 1e-3 else round(value, 4)}"
        elif value is not None:
            yield f"{indent}{name}: {value}"


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(_finite(result)) if as_json else "\n".join(_lines(result)))


def print_sweep(result: Mapping[str, Any], as_json: bool) -> None:
    """The table, a few columns at a time, then the files."""
    if not as_json:
        names, *columns = (
            [cell.ljust(max(map(len, cells))) for cell in cells] for cells in zip(*result["table"], strict=True)
        )
        for start in range(0, len(columns), _GROUPS_ACROSS):
            rows = zip(names, *columns[start : start + _GROUPS_ACROSS], strict=True)
            print("".join("  ".join(row).rstrip() + "\n" for row in rows))
        result = {name: value for name, value in result.items() if not isinstance(value, list)}
    print_result(result, as_json)


def _bars(counts: Mapping[str, int]) -> list[str]:
    most = max(counts.values(), default=0) or 1
    width = max(map(len, counts), default=0)
    return [
        f"{name:<{width}} {count:>8} {'#' * math.ceil(40 * count / most)}".rstrip() for name, count in counts.items()
    ]


def print_check(report: Mapping[str, Any], as_json: bool) -> None:
    """Warnings, errors, then the summary: what matters most is left on the screen."""
    if as_json:
        print_result(report, as_json)
        return
    counts = []
    for severity in ("warning", "error"):
        problems = [problem for problem in report["problems"] if problem["severity"] == severity]
        counts.append(len(problems))
        for problem in problems:
            print(f"{severity}: {problem['where']}: {problem['message']}")
    summary = {name: value for name, value in report.items() if name != "problems"}
    if "first_records" in summary:
        from vocable.corpus.preview import KEYS, preview_lines

        print("\n".join(preview_lines({key: summary.pop(key) for key in KEYS})))
    speakers = summary.get("speakers")
    if isinstance(speakers, Mapping) and len(speakers) > _SPEAKERS_SHOWN:
        rest = {f"({len(speakers) - _SPEAKERS_SHOWN} more)": sum(list(speakers.values())[_SPEAKERS_SHOWN:])}
        summary["speakers"] = dict(list(speakers.items())[:_SPEAKERS_SHOWN]) | rest
    lengths = summary.get("lengths")
    if isinstance(lengths, Mapping) and all(type(n) is int for n in lengths.values()):
        summary["lengths"] = _bars(lengths)
    print_result(summary, as_json)
    print(f"{counts[1]} error(s), {counts[0]} warning(s)." if any(counts) else "No problems found.")
