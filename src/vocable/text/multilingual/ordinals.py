"""Ordinals, however they are written, and what is made of them: fractions, and the numerals of kings and centuries."""

import re
from decimal import Decimal

from vocable.text.multilingual.amounts import Amount, counted, signed
from vocable.text.multilingual.language import Language, Match, folded, word_after, word_before
from vocable.text.numbers import roman, rule_sets, vulgar_sides


def with_suffix(language: Language, match: Match) -> str | None:
    """By the rule set whose word ends as the written suffix does."""
    grammar = language.grammar
    written = match["number"]
    suffix = folded(match["suffix"])
    is_counted = language.is_noun(word_after(match))
    if suffix in grammar.joined_suffixes.split() and written.isdecimal():
        return language.year(written).removesuffix("s") + suffix
    if suffix == "°":
        is_day = word_after(match).lower() in language.months or match.string.startswith(" de ", match.end())
        if not (grammar.degree_ordinals and (is_counted or (is_day and written == "1"))):
            return None
        suffix = "o"
    is_roman = written[0] in "IVX"
    if is_roman and suffix not in map(folded, grammar.roman_suffixes.split()):
        return None
    number = roman(written) if is_roman else int(re.sub(r"\D", "", written))
    if not number:
        return None
    names = [name for name in rule_sets(language.numbers) if name.startswith("ordinal")]
    names.sort(key=lambda name: ("adjective" in name, "plural" in name))
    for name in names:
        words = language.spell(number, name)
        if folded(words).endswith(suffix):
            is_short = is_counted and name == "ordinal-masculine" and f"{name}-adjective" in names
            return language.spell(number, f"{name}-adjective") if is_short else words
    return None


def rules_after(language: Language, match: Match) -> str | None:
    """The rule set that the one or two words before `match`, or before the range that it ends, call for."""
    before = match.string[max(0, match.start() - 30) : match.start()]
    words = re.sub(r"\d+\.[-–]$", "", before).lower().split()
    phrases = "_".join(words[-2:]), "".join(words[-1:])
    after = language.grammar.ordinal_after.items()
    return next((rules for phrase in phrases for rules, cues in after if phrase in cues.split()), None)


def with_dot(language: Language, match: Match) -> str | None:
    rules = rules_after(language, match)
    is_last = match.end() == len(match.string)
    ends_sentence = is_last and match.start() and (not rules or len(match["number"]) > 3)
    if not language.grammar.dotted_ordinals or ends_sentence:
        return None
    noun = word_after(match)
    if not rules and language.is_feminine(noun) and noun.lower() not in language.months:
        rules = "ordinal"
    return language.spell(int(match["number"]), rules or language.grammar.ordinal) + "." * is_last


def _regnal(language: Language, number: int, name: str) -> str:
    grammar = language.grammar
    is_queen = name.endswith("a") or name in grammar.queens.split()
    if grammar.regnal:
        forms = grammar.regnal.split("/")
        return forms[-1 if is_queen else 0].format(language.spell(number, grammar.regnal_rules))
    rules = "ordinal-feminine" if is_queen else grammar.ordinal
    return language.spell(number, rules if number <= grammar.ordinal_romans else "numbering")


def roman_numeral(language: Language, match: Match) -> str | None:
    grammar = language.grammar
    written = match["number"]
    before = word_before(match)
    is_label = before.lower() in grammar.labels.split()
    number = roman(written.upper())
    if not number or not (is_label or not written.strip("IVXL")):
        return None
    is_small = not written.strip("IVXivx")
    if is_label and (is_small or len(written) > 3 or written.startswith("X")) and written not in ("i", "vi"):
        is_ordinal = number <= grammar.ordinal_romans and grammar.ordinal_romans > 10
        return language.spell(number, grammar.ordinal if is_ordinal else "numbering") + (match["dot"] or "")
    is_letter = written in ("X", "L", "XL") or written.islower() or (len(written) == 1 and not before.istitle())
    if not grammar.labels or is_letter:
        return None
    if before.istitle() and len(before) > 3:
        return _regnal(language, number, before)
    noun = word_after(match)
    if not (len(written) > 1 and grammar.degree_ordinals and language.is_noun(noun.lower())):
        return None
    if language.is_feminine(noun):
        return language.spell(number, "ordinal-feminine")
    short = f"{grammar.ordinal}-adjective"
    return language.spell(number, short if short in rule_sets(language.numbers) else grammar.ordinal)


def _denominator(language: Language, bottom: int, is_plural: bool) -> str:
    forms = language.grammar.denominator
    if str(bottom) in language.grammar.fractions:
        return language.grammar.fractions[str(bottom)].split("/")[is_plural]
    if "large" in forms and bottom > 10 and bottom % 100:
        pattern: str = forms["large"].split("/")[is_plural]
        words = language.spell(bottom)
        if " " not in pattern:  # Spanish makes one word: treinta y uno, treintaiunavo.
            words = folded(re.sub("[ao]$", "", words.replace(" y ", "i").replace(" ", "")))
            words += "o" * words.endswith("och")
        return pattern.format(words)
    if is_plural and "plural_rules" in forms:
        return language.spell(bottom, forms["plural_rules"])
    words = language.spell(bottom, forms["rules"])
    if bottom == 10 ** (len(str(bottom)) - 1):  # A hundredth, and not a one hundredth.
        words = re.sub("^(?:eine? ?|um |un )", "", words)
    return str(forms["plural" if is_plural else "singular"]).format(words)


def _half(language: Language, match: Match) -> str | None:
    """A half that counts something, or that follows a whole number."""
    grammar = language.grammar
    whole = match["whole"]
    unit = match["unit"] and language.unit(match["unit"], Decimal(2 if whole and not grammar.of else 1))
    noun = unit.replace("{}", "").split()[0] if unit else word_after(match)
    if not whole:
        if not (unit or language.is_noun(noun)):
            return None
        words = language.gendered(grammar.half, noun)
    elif unit and grammar.of:  # Dos litros y medio.
        measure = counted(language, match, Amount(whole), lambda count: language.unit(match["unit"], count) or "")
        return language.gendered(grammar.and_a_half, noun).format(measure)
    elif whole == "1" and grammar.one_and_a_half:
        words = grammar.one_and_a_half
    else:
        noun = noun if language.is_noun(noun) else ""
        number = language.whole(whole, language.agreeing(noun) if noun and grammar.of else "numbering")
        words = language.gendered(grammar.and_a_half, noun).format(number)
    return signed(language, match, unit.replace("{}", words) if unit else words)


def fraction(language: Language, match: Match) -> str | None:
    grammar = language.grammar
    if match["vulgar"]:
        top, bottom = vulgar_sides(match["vulgar"])
    elif match["bottom"].startswith("0"):
        return None
    else:
        top = int(match["top"])
        bottom = int(re.sub(r"\D", "", match["bottom"]))
    if not grammar.denominator or bottom < 2 or top > 1000 or (top >= bottom and top > 10):
        return None
    if word_after(match).lower() in language.months:  # Two of its days.
        return None
    half = _half(language, match) if (top, bottom) == (1, 2) and grammar.half else None
    if half:
        return half
    whole = match["whole"]
    symbol = match["unit"]
    rules = "cardinal-feminine" if grammar.denominator.get("feminine") else "cardinal-masculine"
    is_feminine = grammar.nouns_have_capitals and top == 1 and language.is_feminine(word_after(match))
    numerator = language.whole(str(top), "cardinal-feminine" if is_feminine else rules)
    words = f"{folded(numerator) if numerator == grammar.one else numerator} {_denominator(language, bottom, top != 1)}"
    if symbol and whole and grammar.of:
        measure = counted(language, match, Amount(whole), lambda count: language.unit(symbol, count) or "")
        return f"{measure} {grammar.mixed} {words}"
    if whole:
        first = language.whole(whole, "numbering" if grammar.of else rules)
        words = " ".join(filter(None, [first, grammar.mixed, words]))
    if symbol:
        words += f" {grammar.of}" * bool(grammar.of)
        words = (language.unit(symbol, Decimal(2 if whole else 1)) or "").replace("{}", words)
    return signed(language, match, words)
