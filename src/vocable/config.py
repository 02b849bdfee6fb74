"""Typed settings: merging the defaults with their overrides (preset, file, command line), and checking the result."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from vocable.errors import UserError
from vocable.text_files import open_text

MAX_YAML_BYTES = 1 << 20
MAX_DEPTH = 16

Overrides = dict[str, Any]

_OTHER_NAMES = {
    "learning_rate": "lr",
    "r": "rank",
    "batch_size": "rows_per_step",
    "num_epochs": "epochs",
    "max_steps": "steps",
}
"""What other libraries call a setting."""
_ELSEWHERE = {"precision": " Only speech models that decode step by step have it. Leave it out."}
"""What to say of a setting that other models have."""
_ASSIGNMENT = re.compile(r"\s*([\w.-]+)\s*=(.*)")


class Config(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=()
    )


class MayChangeOnResume:
    """In `Annotated[...]`: marks a setting that does not alter a run."""


C = TypeVar("C", bound=Config)


def plain(name: object) -> str:
    """One spelling for `Save-Every` and `save_every`."""
    return re.sub(r"[\s-]+", "_", str(name).strip()).lower()


class _Loader(yaml.CSafeLoader):
    """Leaves each scalar but null as text, for its setting's type to read. YAML's own guesses make `2:1` 121."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def flatten_mapping(self, node: Any) -> None:
        """Refuses a key that is set twice. Merged keys may be overridden, and each is kept once."""
        seen = set()
        for key, _ in node.value:
            name = plain(key.value) if isinstance(key, yaml.ScalarNode) else key
            if name in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(name)
        super().flatten_mapping(node)
        node.value = list(
            {plain(k.value) if isinstance(k, yaml.ScalarNode) else k: (k, v) for k, v in node.value}.values()
        )


_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"^<<$"), ["<"])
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
        advice = " Indent with spaces: YAML allows no tabs there." if re.search(r"(?m)^ *\t", text) else ""
        raise UserError(f"{where}{line}: not valid YAML settings: {error.problem}.{advice}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
        raise UserError(f"{where}: not valid YAML settings: {error}") from error


def _assignments(lines: Iterable[tuple[int, str]], path: Path) -> Overrides:
    settings: Overrides = {}
    names = set()
    for number, line in lines:
        assignment = _ASSIGNMENT.match(line)
        if not assignment:
            raise UserError(f"{path}:{number}: expected key = value, as on the first line. Write train.lr = 3e-4, say.")
        key = assignment[1]
        value = assignment[2].strip()
        if plain(key) in names:
            raise UserError(f"{path}:{number}: {key} is set twice. Remove one of the lines.")
        names.add(plain(key))
        if value.startswith(("'", '"')):
            settings[key] = _parse_yaml(value, f"{path}: {key}")
        else:
            settings[key] = read_assignment(f"{key}={assignment[2].partition(' #')[0].strip()}")[1]
    return settings


def read_yaml(path: Path) -> Overrides:
    """The settings of a YAML file, or of one that has a `key = value` on each line, as the command line has them."""
    too_large = UserError(f"{path} is over {MAX_YAML_BYTES >> 20} MB, too large for a settings file.")
    if path.is_file() and path.stat().st_size > MAX_YAML_BYTES:
        raise too_large
    with open_text(path) as file:
        text = file.read(MAX_YAML_BYTES + 1)
    if len(text) > MAX_YAML_BYTES:
        raise too_large
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.partition("#")[0].strip()]
    is_assignments = lines and _ASSIGNMENT.match(lines[0][1])
    content = _assignments(lines, path) if is_assignments else _parse_yaml(text, str(path))
    if not isinstance(content, dict | None):
        raise UserError(f"{path}: expected `key: value` settings.")
    return nest(content or {}, str(path))


def to_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True, width=MAX_YAML_BYTES)


def read_assignment(argument: str) -> tuple[str, Any]:
    key, equals, value = argument.partition("=")
    if not equals or not key:
        raise UserError(f"Unexpected argument {argument!r}. Settings are written key=value, like train.steps=200.")
    structured = value[:1] in ("[", "{") or value in ("", "null")
    return key, _parse_yaml(value, key) if structured else value


def parse_assignments(arguments: Iterable[str]) -> Overrides:
    """Command-line `key=value` words as overrides."""
    return nest(dict(map(read_assignment, arguments)))


def nest(settings: Mapping[Any, Any], where: str = "settings") -> Overrides:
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
        overrides: Overrides = {}
        for key, item in value.items():
            head, dot, rest = str(key).partition(".")
            _merge_into(overrides, {head: expand({rest: item} if dot else item, depth + 1)})
        return overrides

    return expand(settings, 0)


def _merge_into(target: Overrides, overrides: Mapping[str, Any]) -> None:
    for key, value in overrides.items():
        if isinstance(value, Mapping):
            if not isinstance(target.get(key), dict):
                target[key] = {}
            _merge_into(target[key], value)
        else:
            target[key] = value


def merge(*sources: Mapping[str, Any]) -> Overrides:
    """Later overrides win, key by key."""
    merged: Overrides = {}
    for overrides in sources:
        _merge_into(merged, overrides)
    return merged


def without_section(settings: Mapping[str, Any] | None, section: str) -> Overrides:
    """Where a command takes one section's keys, `generate.top_k=5` means `top_k=5`, as it does in training."""
    overrides = nest(settings or {})
    return merge(overrides.pop(section) if isinstance(overrides.get(section), dict) else {}, overrides)


def _known_keys(kind: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in kind.model_fields.items():
        yield prefix + name
        for option in get_args(field.annotation) or (field.annotation,):
            if isinstance(option, type) and issubclass(option, BaseModel):
                yield from _known_keys(option, f"{prefix}{name}.")


def _nearest_keys(key: str, known: list[str]) -> list[str]:
    """What `key` may stand for, with its section left out or wrong, `_` for a dot, or a slip of the hand."""
    section, dot, last = plain(key).rpartition(".")
    last = _OTHER_NAMES.get(last, last)
    whole = section + dot + last
    candidates = [
        name for name in known if name.replace(".", "_") == whole.replace(".", "_") or name.endswith(f".{whole}")
    ]
    candidates = candidates or [name for name in known if name.rpartition(".")[2] == last]
    close = difflib.get_close_matches(whole, candidates or known, 1, 0.85)
    if len(candidates) != 1 and close:
        return close
    ends = difflib.get_close_matches(last, {name.rpartition(".")[2] for name in known}, 1, 0.75)
    candidates = candidates or [name for name in known if name.rpartition(".")[2] in ends]
    return candidates[:3] or difflib.get_close_matches(whole, known, 1)


def _options(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in get_args(annotation) if get_origin(annotation) not in (Literal, dict) else ():
        yield from _options(inner)


def respell(kind: Any, value: Any) -> Any:
    """`value` with its keys and choices in the letter case of `kind`. The user's own names and texts are kept."""
    for option in _options(kind):
        if get_origin(option) is Literal and isinstance(value, str):
            value = next((choice for choice in get_args(option) if plain(choice) == plain(value)), value)
        elif get_origin(option) is dict and isinstance(value, Mapping):
            return {key: respell(get_args(option)[1], item) for key, item in value.items()}
        elif isinstance(value, Mapping) and isinstance(option, type) and issubclass(option, BaseModel):
            overrides: Overrides = {}
            for key, item in value.items():
                name = plain(key)
                field = option.model_fields.get(name)
                _merge_into(overrides, {name: respell(field.annotation, item)} if field else {key: item})
            return overrides
    return value


def validate(kind: type[C], overrides: Mapping[str, Any]) -> C:
    """Build settings of `kind`, or name each key that is wrong."""
    try:
        return kind.model_validate(respell(kind, overrides))
    except ValidationError as error:
        lines = []
        for fault in error.errors():
            key = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                value = fault["input"]
                while isinstance(value, dict) and value:
                    child, value = next(iter(value.items()))
                    key += f".{child}"
                close = " or ".join(_nearest_keys(key, list(_known_keys(kind))))
                advice = _ELSEWHERE.get(key, f" Did you mean {close}?" if close else "")
                lines.append(f"Unknown setting {key}.{advice}")
            else:
                shown_value = "" if isinstance(fault["input"], dict) else f"={fault['input']!r}"
                lines.append(f"Setting {key}{shown_value}: {fault['msg'].removeprefix('Value error, ')}.")
        raise UserError("\n".join(lines)) from None


def differences(old: Any, new: Any, key: str = "") -> Iterator[str]:
    """Describe each setting that differs and is not marked `MayChangeOnResume`."""
    if isinstance(old, BaseModel) and type(old) is type(new):
        for name, field in type(old).model_fields.items():
            if MayChangeOnResume not in field.metadata:
                yield from differences(getattr(old, name), getattr(new, name), f"{key}.{name}" if key else name)
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}")
    elif old != new:
        yield f"{key}: was {old}, now {new}"


def flatten(overrides: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in overrides.items():
        is_section = isinstance(value, Mapping) and value
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat


def as_word(value: Any) -> str:
    """A value as it is typed after `key=`."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
