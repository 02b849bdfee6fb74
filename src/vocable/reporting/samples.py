"""The report's samples: each through time, or across runs, beside its references."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from pathlib import Path

from vocable.reporting.media import AUDIO, PICTURES, TEXT, embed, read_text
from vocable.reporting.runs import Run

_MOST_SAMPLES = 16
_MOST_STEPS = 12
MOST_BYTES = 20 << 20


@dataclass(frozen=True)
class _Card:
    label: str
    files: Sequence[Path]
    order: tuple[int, int]
    priority: int
    """When there is no room for all, the lowest stay."""
    is_reference: bool = False

    def html(self) -> str:
        """Pictures, sounds, downloads, then text."""
        ranks = {**dict.fromkeys(PICTURES, 0), **dict.fromkeys(AUDIO, 1), **dict.fromkeys(TEXT, 3)}
        return "".join(map(embed, sorted(self.files, key=lambda path: ranks.get(path.suffix, 2))))


@dataclass
class _Sample:
    name: str
    title: str
    cards: list[_Card] = field(default_factory=list)
    steps_left_out: int = 0


def _references(files: Sequence[Path]) -> tuple[str, list[_Card]]:
    """NAME.txt is the sample's title, and NAME.LABEL.* is shown under that label."""
    title, labelled = "", defaultdict(list)
    for path in files:
        label = path.stem.partition(".")[2].replace("_", " ")
        if not label and path.suffix == ".txt":
            title = read_text(path).strip()
        else:
            labelled[label or "reference"].append(path)
    return title, [_Card(label, paths, (-1, n), 1, True) for n, (label, paths) in enumerate(labelled.items())]


def _natural(name: str) -> list[tuple[str, int]]:
    return [(text, int(digits or 0)) for text, digits in re.findall(r"([^0-9]*)([0-9]*)", name)]


def _gather(runs: Sequence[Run]) -> list[_Sample]:
    """Runs share a row where a sample has the same name and title."""
    samples: dict[tuple[str, str], _Sample] = {}
    for index, run in enumerate(runs):
        steps_of = defaultdict(list)
        for step, found in run.samples.items():
            for name in found:
                steps_of[name].append(step)
        for name in sorted(steps_of, key=lambda name: (steps_of[name][0], _natural(name))):
            title, references = _references(run.references.get(name, ()))
            sample = samples.setdefault((name, title), _Sample(name, title, references))
            shown = run.shown_steps(steps_of[name], _MOST_STEPS if len(runs) == 1 else 1)
            sample.steps_left_out += (len(steps_of[name]) - len(shown)) * (len(runs) == 1)
            for rank, step in enumerate(shown):
                label = f"{run.name}, " * (len(runs) > 1) + run.step_label(step)
                sample.cards.append(_Card(label, run.samples[step][name], (index, step), 2 * rank))
    return list(samples.values())


def _render(sample: _Sample, number: int, room: int) -> str:
    """Sounds stand side by side. Pictures and text need the page's width, so they get a tab for each step."""
    kept: list[tuple[_Card, str]] = []
    for card in sorted(sample.cards, key=lambda card: card.priority):
        if len(html := card.html()) <= room:
            kept.append((card, html))
            room -= len(html)
    kinds = {path.suffix for card in sample.cards for path in card.files}
    audible = not kinds.isdisjoint(AUDIO) and kinds.isdisjoint(PICTURES)
    parts = []
    for place, (card, html) in enumerate(sorted(kept, key=lambda pair: pair[0].order)):
        if audible:
            style = ' class="reference"' * card.is_reference
            parts.append(f"<figure{style}><figcaption>{escape(card.label)}</figcaption><div>{html}</div></figure>")
        else:
            key, chosen = f"tab-{number}-{place}", " checked" * (card is kept[0][0])
            parts.append(f'<input type="radio" name="tabs-{number}" id="{key}"{chosen}>')
            parts.append(f'<label for="{key}">{escape(card.label)}</label><div class="panel">{html}</div>')
    left_out = sample.steps_left_out + len(sample.cards) - len(kept)
    note = f'<p class="note">{left_out:,} more in the samples folder.</p>' if left_out else ""
    heading = f"<bdi>{escape(sample.title)}</bdi> <small>{escape(sample.name)}</small>"
    return (
        f"<article><h3>{heading if sample.title else escape(sample.name)}</h3>"
        f'<div class="{"sounds" if audible else "tabs"}">{"".join(parts)}</div>{note}</article>'
    )


def sample_section(runs: Sequence[Run]) -> str:
    samples = _gather(runs)
    shown, parts, room = samples[:_MOST_SAMPLES], [], MOST_BYTES
    for number, sample in enumerate(shown):
        parts.append(_render(sample, number, room // (len(shown) - number)))
        room -= len(parts[-1])
    if len(shown) < len(samples):
        parts.append(f'<p class="note">{len(samples) - len(shown):,} more samples are in the samples folder.</p>')
    return "".join(parts)
