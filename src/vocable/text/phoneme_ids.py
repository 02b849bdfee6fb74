from vocable.text.symbols import (
    BEGIN,
    END,
    MARKS,
    MOST_MODIFIERS,
    PAD,
    SPACE,
    STRESS_MARKS,
    Alphabet,
    is_modifier,
    spelling,
    split_sounds,
)

__all__ = [
    "BEGIN",
    "END",
    "MARKS",
    "MOST_MODIFIERS",
    "PAD",
    "SPACE",
    "STRESS_MARKS",
    "Alphabet",
    "is_modifier",
    "spelling",
    "split_sounds",
]
