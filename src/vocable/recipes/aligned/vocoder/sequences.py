"""From ids to symbols, and from symbols to hops, in tensor operations that every ONNX runtime has.

Shapes: S symbols, K states of a symbol, H hops. Rows may lie end to end, with gaps of pad symbols between them.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vocable.text import symbols as signs
from vocable.text.symbols import MOST_MODIFIERS, Alphabet, Units, is_modifier

PAD, BEGIN, END, SPACE = Alphabet().encode(signs.PAD + signs.BEGIN + signs.END + signs.SPACE)
SOUND, STRESS, MODIFIER, PAUSE = range(1, 5)
"""The kinds of id."""
PLACE_FEATURES, TIMING_FEATURES = 11, 12
_LONGEST_HOPS = 40
"""A longer sound or pause is described to the network as this long, so that it meets nothing new."""


def id_kinds(alphabet: Alphabet, units: Units) -> np.ndarray:
    kinds = np.array([MODIFIER if is_modifier(point, units) else SOUND for point in alphabet.points])
    kinds[alphabet.encode(signs.STRESS_MARKS)] = STRESS
    kinds[[BEGIN, END, SPACE, *alphabet.encode(signs.MARKS)]] = PAUSE
    kinds[PAD] = 0
    return kinds


def positions(values: Tensor) -> Tensor:
    return torch.arange(values.shape[0], device=values.device)


def previous(flags: Tensor) -> Tensor:
    """Return, for each position, the latest flagged one up to it, or 0."""
    flags = flags.long()
    numbers = flags.cumsum(0)
    return functional.pad(torch.zeros_like(flags), (0, 1)).scatter(0, numbers * flags, positions(flags) * flags)[
        numbers
    ]


def following(flags: Tensor) -> Tensor:
    """Return, for each position, the next flagged one from it on, or the last."""
    return positions(flags).flip(0)[previous(flags.flip(0))].flip(0)


def group_symbols(ids: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
    """Return the symbols [S, 4] of one text's ids, and the position of each among those.

    The columns are a sound or a pause's first id, its stress, and its modifiers. The last symbol's modifier is END.
    """
    padded = functional.pad(ids, (1, MOST_MODIFIERS))
    kind, kind_before = kinds[ids], kinds[padded[: -1 - MOST_MODIFIERS]]
    starts = ((kind == SOUND) | ((kind == PAUSE) & (kind_before != PAUSE))).nonzero()[:, 0]
    before, first, second = padded[starts], padded[starts + 2], padded[starts + 3]
    is_sound = kind[starts] == SOUND
    stress = before * (is_sound & (kinds[before] == STRESS)).long()
    first = first * (is_sound & (kinds[first] == MODIFIER)).long()
    second = second * ((first != PAD) & (kinds[second] == MODIFIER)).long()
    return torch.stack([ids[starts], stress, functional.pad(first[:-1], (0, 1), value=END), second], 1), starts


class Text(NamedTuple):
    """What the networks read of some symbols."""

    symbols: Tensor
    speakers: Tensor
    """[S]"""
    mask: Tensor
    """[S, 1]"""
    is_pause: Tensor
    next_mark: Tensor
    """[S]: the id of the punctuation that ends each symbol's clause."""
    places: Tensor
    """[S, PLACE_FEATURES]: where each symbol stands in its text, its word and its clause."""


def describe(symbols: Tensor, speakers: Tensor, kinds: Tensor) -> Text:
    bases, place = symbols[:, 0], positions(symbols)
    is_pause = kinds[bases] == PAUSE
    is_mark = is_pause & (bases != SPACE)
    since = (place - previous(bases == BEGIN)).float()
    until = (following(symbols[:, 2] == END) - place).float() + 1
    features = [2 * since / (since + until) - 1, (-since / 8).exp(), (-until / 8).exp()]
    for flags, scales in ((is_pause, (2, 5)), (is_mark, (4, 16))):
        distances = ((place - previous(flags)).float(), (following(flags) - place).float())
        features += [(-(distance / scale).clamp(max=30)).exp() for distance in distances for scale in scales]
    mask = (bases != PAD).float()[:, None]
    return Text(symbols, speakers, mask, is_pause, bases[following(is_mark)], torch.stack(features, 1))


class Timeline(NamedTuple):
    states: Tensor
    """[H]: each hop's state, among the S * K."""
    symbols: Tensor
    """[H]"""
    timing: Tensor
    """[H, TIMING_FEATURES]: where each hop stands in its state and in its symbol, and their lengths."""


def regulate_length(durations: Tensor, hops: int) -> Timeline:
    """The length regulator. `durations` [S, K] add up to `hops`."""
    lengths, hop = durations.flatten(), torch.arange(hops, device=durations.device)
    starts = lengths.cumsum(0) - lengths
    slots = torch.where(lengths > 0, starts, lengths.sum())  # States of no length go to a spare slot at the end.
    marks = functional.pad(torch.zeros_like(hop), (0, 1)).scatter(0, slots, positions(lengths) + 1)[:-1]
    states = marks[previous(marks > 0)] - 1
    symbols = torch.div(states, durations.shape[1], rounding_mode="trunc")
    features = []
    for units, unit_lengths in ((states, lengths), (symbols, durations.sum(1))):
        length = unit_lengths[units].float()
        since = (hop - (unit_lengths.cumsum(0) - unit_lengths)[units]).float() + 0.5
        features += [2 * since / length - 1, length.clamp(max=_LONGEST_HOPS).log() - 1.5]
        features += [(-(gone / scale).clamp(max=30)).exp() for scale in (2, 8) for gone in (since, length - since)]
    return Timeline(states, symbols, torch.stack(features, 1))
