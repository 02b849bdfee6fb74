"""Checking and preparing data."""

from typing import Any

from vocable.api.arguments import AnyPath, SettingsArgument, as_path
from vocable.config import nest
from vocable.data.in_memory import Data, data_path
from vocable.errors import UserError
from vocable.training.resolving import resolve_settings


def check(
    recipe: str,
    data: Data,
    *,
    manifest: AnyPath | None = None,
    report: AnyPath | None = None,
    settings: SettingsArgument = None,
) -> dict[str, Any]:
    """What is in `data` and what is wrong with it: `records` (usable), `problems` and the recipe's summary.

    For speech, `manifest` gets the usable records, and `report` an HTML page of the doubtful clips.
    """
    definition, resolved = resolve_settings(recipe, nest(settings or {}))
    check_config = getattr(resolved, "check", None)
    if report is not None:
        if check_config is None:
            raise UserError("--report is for speech data. Leave it out.")
        check_config = check_config.model_copy(update={"report": str(as_path(report))})
        resolved = resolved.model_copy(update={"check": check_config})
    path = data_path(data)
    result = definition.check(path, resolved, as_path(manifest) if manifest is not None else None)
    if check_config and (check_config.quality or check_config.report) and "sample_rates" not in result:
        raise UserError(f"{path} holds no audio to listen to. Leave out check.quality and --report.")
    return result


def prepare(recipe: str, data: Data, *, out: AnyPath, settings: SettingsArgument = None) -> dict[str, Any]:
    """Tokenise `data` into the store `out`. What the store already holds is not encoded again."""
    from vocable.data.store import is_store
    from vocable.training.preparing import prepare_into

    path = data_path(data)
    definition, resolved = resolve_settings(recipe, nest(settings or {}), data=path)
    if is_store(path):
        raise UserError(f"{path} is a store already. Give it to `vocable train` as --data.")
    return prepare_into(definition, resolved, as_path(out))
