"""A written word among its neighbours, which is what each rule of the English normaliser is given."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from vocable.text.english import words as en
from vocable.text.languages import HELD
from vocable.text.numbers import VULGAR

LONGEST_FORM = 200
"""A longer word has no form of its own, and is read piece by piece."""


@dataclass
class Token:
    """A written word, or the part of one on either side of a dash. An empty one stands beyond a sentence's ends."""

    lead: str = ""
    """The punctuation before `core`."""
    core: str = ""
    trail: str = ""
    """The punctuation after `core`."""
    shouted: bool = False
    is_quoted: bool = False
    """Whether a quotation may be open."""
    spoken: str | None = None
    """The words for `core`. A rule that reads several tokens sets those of the later ones."""
    before: "Token" = field(init=False, repr=False)
    after: "Token" = field(init=False, repr=False)

    @property
    def dotted(self) -> bool:
        return self.trail.startswith(".") and not self.trail.startswith("..")

    @property
    def named(self) -> bool:
        return bool(re.match(f"[{HELD}]", self.core)) or self.core[:1].isupper()

    @property
    def next(self) -> str:
        """The next word, unless punctuation comes between."""
        return "" if self.trail else self.after.core

    @property
    def last(self) -> str:
        """The word before, unless punctuation other than an abbreviation's comes between."""
        return self.before.core if self.before.trail in ("", ".") else ""

    def earlier(self, count: int) -> Iterator["Token"]:
        """The `count` tokens before it, the nearest first."""
        token = self
        for _ in range(count):
            token = token.before
            yield token

    def later(self, count: int) -> Iterator["Token"]:
        token = self
        for _ in range(count):
            token = token.after
            yield token

    def drop_dot(self) -> None:
        """An abbreviation's full stop stays only where it also ends the sentence."""
        if self.dotted and (self.after.core or self.trail[1:2] in tuple("?!,;:")):
            self.trail = self.trail[1:]


def is_month(word: str) -> bool:
    """In lower case, those that are other words too do not count."""
    return word.capitalize() in en.MONTH_NAMES and word not in ("may", "march", "mar", "dec", "sep")


def is_amount(word: str) -> bool:
    return bool(re.fullmatch(rf"[-−~±]?(?:[\d.][\d.,/–-]*)?[\d{VULGAR}]", word[:LONGEST_FORM]))
