"""Printing results to stdout, for people or as JSON."""

import json
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _lines(result: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in result.items():
        if isinstance(value, Mapping):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        elif isinstance(value, list | tuple):
            yield f"{indent}{name}:"
            yield from (f"{indent}  {item}" for item in value)
        elif value is not None:
            yield f"{indent}{name}: {round(value, 4) if isinstance(value, float) else value}"


def print_result(result: Mapping[str, Any], as_json: bool) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(json.dumps(_finite(result)) if as_json else "\n".join(_lines(result)))


def print_check(report: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        print_result(report, as_json)
        return
    print_result({name: value for name, value in report.items() if name != "problems"}, as_json)
    for problem in report["problems"]:
        print(f"{problem['severity']}: {problem['where']}: {problem['message']}")
    if not report["problems"]:
        print("No problems found.")
