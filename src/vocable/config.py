"""Typed settings: merging the layers (defaults, preset, file, command line) and checking the result."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from vocable.data.text_files import read_text
from vocable.errors import UserError

MAX_YAML_BYTES = 1 << 20
MAX_DEPTH = 16

Layer = dict[str, Any]


class Config(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()
    )


class Free:
    """In `Annotated[..., Free]`: a setting that may change when a run resumes, as it does not alter the run."""


C = TypeVar("C", bound=Config)


class _Loader(yaml.SafeLoader):
    """Leaves each scalar but null as text, for its setting's type to read. YAML's own guesses make `2:1` 121."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|Null|NULL|)$"), ["~", "n", "N", ""])


def _parse_yaml(text: str, where: str) -> Any:
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise UserError(f"{where}: the settings are nested over {MAX_DEPTH} deep. None needs so many levels.")
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line}: not valid YAML settings: {error.problem}.") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # A bad `!!tag` raises the last three.
        raise UserError(f"{where}: not valid YAML settings: {error}") from error


def read_yaml(path: Path) -> Layer:
    if path.is_file() and path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path} is over {MAX_YAML_BYTES >> 20} MB, too large for a settings file.")
    content = _parse_yaml(read_text(path), str(path))
    if not isinstance(content, dict | None):
        raise UserError(f"{path}: expected `key: value` settings.")
    return nest(content or {}, str(path))


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def parse_assignments(arguments: Iterable[str]) -> Layer:
    """Command-line `key=value` words as a layer."""
    flat: Layer = {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals or not key:
            raise UserError(f"Unexpected argument {argument!r}. Settings are written key=value, like train.steps=200.")
        structured = value[:1] in ("[", "{") or value in ("", "null")
        flat[key] = _parse_yaml(value, key) if structured else value
    return nest(flat)


def nest(settings: Mapping[Any, Any], where: str = "settings") -> Layer:
    """Expand dotted keys: `{"train.lr": 1}` becomes `{"train": {"lr": 1}}`. Paths become text."""
    budget = 100_000  # YAML aliases can make a small file huge, or endless.

    def expand(value: Any, depth: int) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > MAX_DEPTH:
            raise UserError(f"{where}: the settings are too many or nested too deeply.")
        if isinstance(value, list | tuple):
            return [expand(item, depth + 1) for item in value]
        if not isinstance(value, Mapping):
            return str(value) if isinstance(value, Path) else value
        layer: Layer = {}
        for key, item in value.items():
            head, dot, rest = str(key).partition(".")
            _merge_into(layer, {head: expand({rest: item} if dot else item, depth + 1)})
        return layer

    return expand(settings, 0)


def _merge_into(target: Layer, layer: Mapping[str, Any]) -> None:
    for key, value in layer.items():
        if isinstance(value, Mapping):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            _merge_into(target[key], value)
        else:
            target[key] = value


def merge(*layers: Mapping[str, Any]) -> Layer:
    """Later layers win, key by key."""
    merged: Layer = {}
    for layer in layers:
        _merge_into(merged, layer)
    return merged


def _known_keys(kind: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield prefix + name
        for option in get_args(field.annotation) or (field.annotation,):
            if isinstance(option, type) and issubclass(option, BaseModel):
                yield from _known_keys(option, f"{prefix}{name}.")


def validate(kind: type[C], layer: Mapping[str, Any]) -> C:
    """Build settings of `kind`, or name each key that is wrong."""
    try:
        return kind.model_validate(layer)
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                value = fault["input"]
                while isinstance(value, dict) and value:
                    child, value = next(iter(value.items()))
                    key += f".{child}"
                known = list(_known_keys(kind))
                same_end = [name for name in known if name.endswith(f".{key}")]
                close = same_end or difflib.get_close_matches(key.lower(), known, 1)
                lines.append(f"Unknown setting {key}." + (f" Did you mean {close[0]}?" if close else ""))
            else:
                given = "" if isinstance(fault["input"], dict) else f"={fault['input']!r}"
                lines.append(f"Setting {key}{given}: {fault['msg'].removeprefix('Value error, ')}.")
        raise UserError("\n".join(lines)) from None


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """Describe each setting that differs and is not marked `Free`."""
    if isinstance(old, BaseModel) and type(old) is type(new):
        for name, field in type(old).model_fields.items():
            if Free not in field.metadata:
                yield from differences(getattr(old, name), getattr(new, name), f"{key}.{name}" if key else name)
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}")
    elif old != new:
        yield f"{key}: was {old}, now {new}"
