"""Counts, measures and money, each in the form that agrees with what it counts."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import regex

from vocable.text.multilingual.language import Language, Match, folded, word_after, word_before
from vocable.text.numbers import MAX_DIGITS

_MANY = Decimal(1000)


class Amount(NamedTuple):
    whole: str
    decimals: str = ""

    @property
    def value(self) -> Decimal:
        return Decimal(f"{self.whole[-MAX_DIGITS:]}.{self.decimals[:6]}")


def parse(language: Language, text: str) -> Amount | None:
    """None for a list or a version. The other mark is a decimal point too, where it cannot group thousands."""
    point, group = (".٫", ",٬ '’") if language.decimal_mark == "." else (",٫", ".٬ '’")
    grouped = rf"([^\D0]\d{{0,2}}(?:[{group}]\d{{2,3}})*[{group}]\d{{3}})(?:[{point}](\d+))?"
    number = re.fullmatch(grouped, text) or re.fullmatch(r"(\d+)(?:[.,٫](\d+))?", text)
    return number and Amount(re.sub(r"\D", "", number[1]), number[2] or "")


def _say(language: Language, amount: Amount, rules: str = "numbering") -> str:
    if not amount.decimals:
        return language.whole(amount.whole, rules)
    is_number = language.grammar.whole_decimals and len(amount.decimals) <= 3
    decimals = language.whole(amount.decimals) if is_number else language.digits(amount.decimals)
    return language.gap.join([language.whole(amount.whole), language.point, decimals])


def _list(language: Language, text: str) -> str:
    numbers = (language.whole(piece.lstrip("0") or "0") for piece in re.findall(r"\d+", text))
    return (", " if "," in text else " ").join(numbers)


def signed(language: Language, match: Match, words: str) -> str:
    """With the minus sign, and the start of the range, that `match` has."""
    groups = match.groupdict()
    if groups.get("low"):
        low = parse(language, match["low"])
        first = _say(language, low) if low else _list(language, match["low"])
        if language.grammar.has_years and re.fullmatch(r"1[1-9]\d\d", match["low"]) and "unit" not in groups:
            first = language.year(match["low"])
        words = f"{first} {language.grammar.range or '-'} {words}"
    return language.negative(words) if groups.get("minus") else words


def _rules_before(language: Language, noun: str, amount: Amount, match: Match) -> str:
    """The rule set of an amount that counts `noun`."""
    if amount == Amount("1"):
        return language.agreeing(noun, word_before(match))
    # In German, only "one" itself agrees, and the ending of a plural does not show its gender.
    return "cardinal-masculine" if language.grammar.cardinal_after else language.agreeing(noun)


def _scaled(language: Language, match: Match, amount: Amount, scale: str) -> str:
    """As "2.5 million"."""
    is_plural = language.locale.plural_form(amount.value) != "one"
    forms = language.grammar.short_scales.get(scale, scale).split("/")
    name = forms[-1] if is_plural else forms[0]
    if name in language.grammar.thousands.split():
        return _say(language, Amount(str(int(amount.value * 1000))), "cardinal-masculine")
    noun = "Million" if language.grammar.nouns_have_capitals else name
    return f"{_say(language, amount, _rules_before(language, noun, amount, match))} {name}"


def counted(language: Language, match: Match, amount: Amount, name: Callable[[Decimal], str]) -> str:
    """An amount, its scale if it has one, and the thing that it counts. `name` has `{}` for the amount."""
    grammar = language.grammar
    scale = match.groupdict().get("scale")
    template = name(_MANY if scale else amount.value)
    if scale:
        words = _scaled(language, match, amount, scale)
    else:
        noun = next(iter(regex.findall(r"\p{L}+", template)), "")
        words = _say(language, amount, _rules_before(language, noun, amount, match))
    if grammar.of and template != "{}" and re.fullmatch(grammar.scales, words.rpartition(" ")[2].lower()):
        template = name(_MANY)
        is_elided = grammar.elided_of and folded(template[3:4]) in "aeiouh"
        template = template.replace("{} ", "{} " + (grammar.elided_of if is_elided else f"{grammar.of} "))
    return signed(language, match, template.replace("{}", words))


def measure(language: Language, match: Match) -> str | None:
    symbol = match["unit"].replace(" ", "")
    amount = parse(language, match["number"])
    following = word_after(match)
    is_verb = symbol in ("ha", "d", "t") and following.islower() and following not in language.function_words
    if not amount or is_verb or not language.unit(symbol, _MANY):
        return None
    if symbol == "s" and match.string[match.start("unit") - 1] != " " and amount.whole.endswith("0"):
        return None  # A decade, as in "les 80s".
    if symbol == "h":
        amount = amount._replace(whole=amount.whole.lstrip("0") or "0")
    return counted(language, match, amount, lambda count: language.unit(symbol, count) or "")


def _price(language: Language, match: Match, amount: Amount) -> str:
    sign = match["sign"]

    def name(count: Decimal) -> str:
        return "{}" + language.gap + language.currency(sign, count)

    if not amount.decimals.strip("0"):
        amount = Amount(amount.whole)
    cents = language.grammar.cents.get(language.currencies[sign]) or language.grammar.cents.get("")
    groups = match.groupdict()
    if groups.get("scale") or groups.get("low") or not cents or not 0 < len(amount.decimals) <= 2:
        return counted(language, match, amount, name)
    count = int(amount.decimals.ljust(2, "0"))
    cent = language.inflected(cents, Decimal(count))
    small = f"{language.spell(count, language.agreeing(cent))} {cent}"
    if not int(amount.whole[-MAX_DIGITS:]):
        return signed(language, match, small)
    return language.grammar.price.format(counted(language, match, Amount(amount.whole), name), small)


def money(language: Language, match: Match) -> str | None:
    groups = match.groupdict()
    amount = Amount(match["number"], match["cents"]) if "cents" in groups else parse(language, match["number"])
    if not amount:
        return None
    words = _price(language, match, amount)
    if not groups.get("per"):
        return words
    divisor = (language.unit(match["per"], Decimal(1)) or match["per"]).replace("{}", "").strip()
    return f"{words} {language.grammar.per or '/'} {divisor}"


def _special_form(language: Language, match: Match, amount: Amount) -> str | None:
    """By the language's `before` forms, or as a year."""
    grammar = language.grammar
    number = int(amount.whole)
    following = match.string[match.end() : match.end() + 20].lstrip()
    word_ends = r"\b" if language.gap else ""
    for form in grammar.before:
        is_excepted = match.string[max(0, match.start() - 1) : match.start()] == form.get("unless_after")
        fits = form.get("least", 0) <= number <= form.get("most", number) and not is_excepted
        if fits and re.match(f"(?:{form['next']}){word_ends}", following):
            rules = form.get("rules", "numbering")
            words = language.digits(amount.whole) if rules == "digits" else language.whole(amount.whole, rules)
            return str(form.get("pattern", "{}")).format(words)
    cues = [*grammar.before_years.split(), *language.months]
    is_dated = not grammar.before_years or word_before(match).lower() in cues
    if grammar.has_years and is_dated and match["number"].isdecimal() and 1100 <= number < 2000:
        return language.spell(number, "numbering-year")
    return None


def count(language: Language, match: Match) -> str:
    """Any other number."""
    amount = parse(language, match["number"])
    if not amount:
        return signed(language, match, _list(language, match["number"]))
    if match.groupdict().get("scale"):
        return counted(language, match, amount, lambda _: "{}")
    words = _special_form(language, match, amount) if not amount.decimals and len(amount.whole) <= 4 else None
    if not words:
        noun = word_after(match)
        is_counted = language.is_noun(noun) and match.string[match.end()] == " "
        is_label = word_before(match).lower() in language.grammar.labels.split()
        rules = _rules_before(language, noun, amount, match) if is_counted and not is_label else "numbering"
        words = _say(language, amount, rules)
    return signed(language, match, words)
