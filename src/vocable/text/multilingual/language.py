"""One language's words for numbers, units, money and dates: the CLDR's, with grammar.toml for what that lacks."""

import re
import tomllib
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import time
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import regex
from babel import Locale, UnknownLocaleError
from babel.numbers import get_currency_name, get_decimal_symbol, list_currencies
from babel.units import format_compound_unit, format_unit

from vocable.text.languages import language_code, language_tag, word_table
from vocable.text.numbers import UNSPACED_NUMBERS, has_numbers, is_code, roman, rule_sets, spell, spell_digits

Match: TypeAlias = regex.Match[str]

_WORD = regex.compile(r" ?([\p{L}\p{M}]{1,40})")
_LAST_WORD = regex.compile(r"([\p{L}\p{M}]{1,40}) ", regex.REVERSE)
_UNITS = {
    "km": "kilometer", "m": "meter", "dm": "decimeter", "cm": "centimeter", "mm": "millimeter", "µm": "micrometer",
    "μm": "micrometer", "nm": "nanometer", "ft": "foot", "yd": "yard", "km²": "square-kilometer", "m²": "square-meter",
    "cm²": "square-centimeter", "m³": "cubic-meter", "cm³": "cubic-centimeter", "km³": "cubic-kilometer",
    "ha": "hectare", "l": "liter", "L": "liter", "hl": "hectoliter", "dl": "deciliter", "cl": "centiliter",
    "ml": "milliliter", "t": "tonne", "kg": "kilogram", "g": "gram", "mg": "milligram", "µg": "microgram",
    "μg": "microgram", "lb": "pound", "oz": "ounce", "d": "day", "h": "hour", "min": "minute", "s": "second",
    "seg": "second", "sec": "second", "ms": "millisecond", "km/h": "kilometer-per-hour", "mph": "mile-per-hour",
    "°": "degree", "°C": "celsius", "℃": "celsius", "°F": "fahrenheit", "K": "kelvin", "W": "watt", "kW": "kilowatt",
    "MW": "megawatt", "GW": "gigawatt", "kWh": "kilowatt-hour", "V": "volt", "mA": "milliampere", "Ω": "ohm",
    "Hz": "hertz", "kHz": "kilohertz", "MHz": "megahertz", "GHz": "gigahertz", "kB": "kilobyte", "MB": "megabyte",
    "GB": "gigabyte", "TB": "terabyte", "kcal": "kilocalorie", "kJ": "kilojoule", "hPa": "hectopascal",
    "PS": "horsepower", "%": "percent", "％": "percent", "٪": "percent", "‰": "permille",
}  # fmt: skip
"""International symbols, and the ends of the CLDR's names for them. A language adds its own short forms."""
_CATEGORIES = {
    "meter": "length", "foot": "length", "pound": "mass", "ounce": "mass", "second": "duration", "minute": "duration",
    "hour": "duration", "degree": "angle", "liter": "volume", "gram": "mass", "watt": "power", "volt": "electric",
    "hertz": "frequency", "yard": "length", "kilometer": "length", "centimeter": "length", "day": "duration",
    "kilowatt-hour": "energy", "kilogram": "mass", "milligram": "mass",
}  # fmt: skip
"""For the names that end several units' names."""
_CURRENCY_SIGNS = {
    "$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₩": "KRW", "₽": "RUB", "₺": "TRY", "₴": "UAH",
    "₪": "ILS", "₫": "VND", "฿": "THB", "₡": "CRC", "₱": "PHP", "₦": "NGN", "R$": "BRL", "US$": "USD", "Mex$": "MXN",
}  # fmt: skip
_LEADING_CODES = ("CHF", "CAD", "AUD", "SEK", "NOK", "DKK", "PLN", "CZK", "HUF", "CNY", "ARS", "COP", "CLP")
"""With those of the signs, the codes that count before an amount. Others may be words there, as in "TOP 10"."""
_NAMESAKES = (
    ("USD", "CAD", "AUD"), ("MXN", "ARS", "COP", "CLP", "UYU", "DOP"), ("GBP", "EGP"), ("INR", "PKR"), ("RUB", "BYN"),
    ("KRW", "KPW"), ("SEK", "NOK", "DKK"),
)  # fmt: skip
"""What their names share is what people call each of them: "dollars", and not "US dollars"."""


@dataclass(frozen=True)
class Grammar:
    """A section of grammar.toml. Lists of words have spaces between them, and `a/b` is a singular and a plural."""

    point: str = ""
    percent: str = ""
    """If the CLDR has only the sign."""
    joined_suffixes: str = ""
    """Those that make no ordinal, but one word with the number."""
    one: str = ""
    """The number, if the CLDR's word would be read as the article."""
    whole_decimals: bool = False
    """Up to three decimals are said as a number."""
    has_years: bool = False
    """1984 is nineteen hundred and eighty-four."""
    before_years: str = ""
    """If given, a number is a year only after one of these or a month."""
    scales: str = "(?!)"
    """A pattern of the words for a million and more, which take `of` before a noun."""
    short_scales: dict[str, str] = field(default_factory=dict)
    """The singular and the plural of each abbreviation of a scale."""
    thousands: str = ""
    """The words for a thousand that follow a number in a price."""
    of: str = ""
    elided_of: str = ""
    range: str = ""
    ratio: str = ""
    per: str = ""
    feminine: str = "(?!)"
    """A pattern of the nouns that are likely to be feminine."""
    neuter: str = "(?!)"
    nouns_have_capitals: bool = False
    function_words: str = ""
    """After a number, these are not what it counts."""
    cardinal_after: dict[str, str] = field(default_factory=dict)
    """The masculine and the feminine rule set of "one", each with the prepositions that it follows."""
    before: list[dict[str, Any]] = field(default_factory=list)
    """The `rules` and `pattern` of a number from `least` to `most`, before text that matches `next`."""
    ordinal: str = "ordinal-masculine"
    ordinal_after: dict[str, str] = field(default_factory=dict)
    """Other rule sets for ordinals, each with the words that it follows. `_` joins two words."""
    dotted_ordinals: bool = False
    degree_ordinals: bool = False
    """People type 1° for 1º."""
    ordinal_romans: int = 0
    """The highest Roman numeral that is an ordinal after a name."""
    regnal: str = ""
    regnal_rules: str = ""
    """With `regnal`, for a language whose kings are "the fourteenth"."""
    queens: str = ""
    """The names of those that do not end in -a."""
    roman_suffixes: str = ""
    labels: str = ""
    """The words that a Roman numeral numbers."""
    fractions: dict[str, str] = field(default_factory=dict)
    denominator: dict[str, Any] = field(default_factory=dict)
    """How the other denominators are made from ordinals, and those over ten from cardinals if they are `large`."""
    mixed: str = ""
    """Between a whole number and a fraction."""
    half: str = ""
    """Before a noun, as `masculine/feminine/neuter`."""
    and_a_half: str = ""
    """Likewise, with `{}` for the whole number."""
    one_and_a_half: str = ""
    day: str = "cardinal"
    """Or `ordinal`, or `first` if only the first of a month is an ordinal."""
    date_year: dict[str, str] = field(default_factory=dict)
    clock: str = "{hours} {minutes}"
    full_hour: str = "{hours} {minutes}"
    hour_rules: str = ""
    clock_words: str = "(?!)"
    """A pattern of what is written after a time."""
    before_clock: str = ""
    """After these, 14.30 is a time."""
    copulas: str = ""
    before_codes: str = ""
    before_phones: str = ""
    """Soon after these, a code of four digits or a phone number of seven is said digit by digit."""
    units: dict[str, str] = field(default_factory=dict)
    """The international symbol for each of the language's own that the CLDR lacks."""
    price: str = "{} {}"
    cents: dict[str, str] = field(default_factory=dict)
    currencies: dict[str, str] = field(default_factory=dict)
    currency_symbols: dict[str, str] = field(default_factory=dict)
    symbols: dict[str, str] = field(default_factory=dict)
    titles: str = ""
    """Abbreviations that never end a sentence, as `short words, short words`."""
    abbreviations: str = ""


@cache
def _grammars() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("grammar.toml").read_text(encoding="utf-8"))


def folded(text: str) -> str:
    """Without accents, and with raised letters on the line."""
    return "".join(letter for letter in unicodedata.normalize("NFKD", text) if not "\u0300" <= letter <= "\u036f")


def word_before(match: Match) -> str:
    word = _LAST_WORD.match(match.string, max(0, match.start() - 41), match.start())
    return word[1] if word else ""


def word_after(match: Match) -> str:
    word = _WORD.match(match.string, match.end())
    return word[1] if word else ""


def _template(formatted: str) -> str:
    """The CLDR's text for a count, with `{}` in place of the count."""
    return re.sub(r"[\d.,]*\d", "{}", " ".join(formatted.split()), count=1)


class Language:
    def __init__(self, tag: str) -> None:
        self.code = language_code(tag)
        self._tag = tag
        self._unit_words: dict[tuple[str, str], str] = {}
        regional = f"{self.code}_{tag.rpartition('-')[2].upper()}"
        self.numbers = regional if has_numbers(regional) else self.code
        """Its name among the CLDR's rules for spelling numbers."""
        self.grammar = Grammar(**_grammars().get(self.code, {}))
        self.gap = "" if self.code in UNSPACED_NUMBERS else " "
        self.titles = word_table(self.grammar.titles)
        self.abbreviations = self.titles | word_table(self.grammar.abbreviations)
        self.short_forms = {short.lower(): short for short in self.abbreviations}
        self.function_words = frozenset(self.grammar.function_words.split())

    @cached_property
    def locale(self) -> Locale:
        for name in (self._tag, self.code):
            with suppress(UnknownLocaleError, ValueError):
                return Locale.parse(name, sep="-")
        return Locale("root")

    @cached_property
    def decimal_mark(self) -> str:
        return get_decimal_symbol(self.locale)

    def spell(self, number: int, rules: str = "numbering") -> str:
        """By one of the CLDR's rule sets, or by counting if the language lacks it."""
        words = spell(number, self.numbers, rules if rules in rule_sets(self.numbers) else "numbering")
        return self.grammar.one if self.grammar.one and number == 1 and "ordinal" not in rules else words

    def digits(self, text: str) -> str:
        return spell_digits(text, self.numbers)

    def whole(self, digits: str, rules: str = "numbering") -> str:
        return self.digits(digits) if is_code(digits) else self.spell(int(digits), rules)

    def year(self, digits: str) -> str:
        form = self.grammar.date_year
        if form:
            return form["pattern"].format(self.whole(digits, form["rules"]))
        if self.code in ("zh", "yue"):
            return self.digits(digits)
        return self.whole(digits, "numbering-year" if self.grammar.has_years else "numbering")

    @cached_property
    def point(self) -> str:
        """The word for the decimal point, from a rule set that has one."""
        three = self.spell(3)
        five = self.spell(5)
        names = (name for name in rule_sets(self.numbers) if name.startswith(("numbering", "cardinal")))
        for words in (spell("3.5", self.numbers, name) for name in names if "year" not in name):
            point = (
                words.split()[1] if len(words.split()) >= 3 else words.removeprefix(three).removesuffix(five).strip()
            )
            if point:
                return self.grammar.point or point
        return self.grammar.point

    def day_period(self, hour: int) -> str:
        """As "in the afternoon"."""
        from babel.dates import format_time

        return format_time(time(hour, 1), "BBBB", locale=self.locale)

    def negative(self, words: str) -> str:
        return self.spell(-3).replace(self.spell(3), words)

    def is_noun(self, word: str) -> bool:
        """Whether a number before `word` is likely to count it."""
        if self.grammar.nouns_have_capitals:
            return word.istitle()
        return word.islower() and bool(self.function_words) and word not in self.function_words

    def is_feminine(self, noun: str) -> bool:
        return re.fullmatch(self.grammar.feminine, noun.lower()) is not None

    def gendered(self, forms: str, noun: str) -> str:
        """One of `masculine/feminine/neuter`, of which the later may be missing."""
        choices = forms.split("/")
        gender = 2 if re.fullmatch(self.grammar.neuter, noun.lower()) else int(self.is_feminine(noun))
        return choices[min(gender, len(choices) - 1)]

    def agreeing(self, noun: str, preposition: str = "") -> str:
        """The rule set of a number that counts `noun`."""
        if self.grammar.feminine == "(?!)" or noun in self.function_words:
            return "numbering"
        is_feminine = self.is_feminine(noun)
        if self.grammar.cardinal_after:
            rules, prepositions = list(self.grammar.cardinal_after.items())[is_feminine]
            if preposition.lower() in prepositions.split() and noun.lower() != "uhr":
                return rules
        return "cardinal-feminine" if is_feminine else "cardinal-masculine"

    def inflected(self, forms: str, count: Decimal) -> str:
        """One of `singular/plural`, or of `one/few/many`."""
        choices = forms.split("/")
        return choices[{"one": 0, "many": -1}.get(self.locale.plural_form(count), 1 if choices[1:] else 0)]

    @cached_property
    def months(self) -> dict[str, int]:
        """The number of each month's name in a date, in lower case."""
        return {name.lower(): number for number, name in self.locale.months["format"]["wide"].items()}

    @cached_property
    def short_months(self) -> dict[str, str]:
        """Each start of a name that belongs to one month."""
        names = [name for name in self.locale.months["format"]["wide"].values() if name.isalpha()]
        starts = [(name[:size].lower(), name) for name in names for size in (3, 4, 5) if size < len(name)]
        return {start: name for start, name in starts if sum(other == start for other, _ in starts) == 1}

    @cached_property
    def is_month_first(self) -> bool:
        pattern = self.locale.date_formats["short"].pattern
        return pattern.find("M") < pattern.find("d")

    @cached_property
    def units(self) -> dict[str, str]:
        """The CLDR's name for each symbol."""
        units = {symbol: f"{_CATEGORIES.get(name, '')}-{name}" for symbol, name in _UNITS.items()}
        for name in set(units.values()):
            short = _template(format_unit(5, name, "short", locale=self.locale)).replace("{}", "").strip()
            if 1 < len(short) < 7 and " " not in short and short != self._long(name, Decimal(5)).strip("{} "):
                units.setdefault(short.removesuffix("."), name)
        spellings = {symbol.lower(): name for symbol, name in units.items() if len(symbol) > 2 or symbol[0] == "°"}
        spellings |= {
            symbol[:-1] + "23"[symbol[-1] == "³"]: name for symbol, name in units.items() if symbol[-1] in "²³"
        }
        spellings |= {own: units[symbol] for own, symbol in self.grammar.units.items()}
        return spellings | {"ºC": units["°C"], "ºF": units["°F"], "KB": units["kB"], "mL": units["ml"]} | units

    def _long(self, name: str, count: Decimal) -> str:
        if name == "-percent" and self.grammar.percent:
            return self.grammar.percent
        key = name, self.locale.plural_form(count)
        if key not in self._unit_words:
            words = _template(format_unit(count, name, "long", "0", self.locale))
            self._unit_words[key] = words.replace("{} ", "{}" + self.gap)
        return self._unit_words[key]

    def unit(self, symbol: str, count: Decimal) -> str | None:
        """The words of `count` units, with `{}` for the count."""
        if symbol in self.units:
            return self._long(self.units[symbol], count)
        top, _, bottom = symbol.partition("/")
        if bottom not in self.units or (top and top not in self.units):
            return None
        both = format_compound_unit(
            count if top else "{}", self.units.get(top), 1, self.units[bottom], "long", "0", self.locale
        )
        return _template(both) if top and both else both

    @cached_property
    def currencies(self) -> dict[str, str]:
        """The ISO code of each sign and code."""
        own = {sign: code for code, sign in self.locale.currency_symbols.items() if len(sign) > 1 or not sign.isalpha()}
        codes = {code: code for code in list_currencies() if get_currency_name(code, locale=self.locale) != code}
        # In lower case, only those that cannot be words.
        lower = {
            sign.lower(): code
            for sign, code in (codes | _CURRENCY_SIGNS).items()
            if not re.search("[AEIOU]", sign) or "$" in sign
        }
        names = dict.fromkeys(["eur", "euro", "euros", "Euro"] if self.grammar.cents else ["eur"], "EUR")
        return codes | lower | names | {"usd": "USD"} | _CURRENCY_SIGNS | own | self.grammar.currency_symbols

    @cached_property
    def leading_currencies(self) -> list[str]:
        """The signs and codes that may stand before an amount."""
        common = (*_CURRENCY_SIGNS.values(), *_LEADING_CODES)
        words = [sign for sign in self.currencies if sign.isascii() and sign.isalpha() and len(sign) > 2]
        return list(self.currencies.keys() - {sign for sign in words if sign.upper() not in common})

    def currency(self, sign: str, count: Decimal) -> str:
        """Its name after `count`. A sign that many countries share is said without the country."""
        code = self.currencies[sign]
        if code in self.grammar.currencies:
            return self.inflected(self.grammar.currencies[code], count)
        name = get_currency_name(code, count, self.locale)
        for family in _NAMESAKES if len(sign) == 1 or sign.startswith("kr") else ():
            if code in family:
                other = get_currency_name(family[family[0] == code], count, self.locale)
                shared = [
                    word for word in re.split(r"[\s-]", name) if word.lower() in re.split(r"[\s-]", other.lower())
                ]
                return shared[0] if shared else name
        return name


@lru_cache(64)
def language_of(name: str) -> Language:
    return Language(language_tag(name) or name)


def is_dotted_word(before: str, word: str, following: str, language: str) -> bool:
    """Whether the full stop after `word` is an ordinal's or an abbreviation's, and the sentence goes on."""
    own = language_of(language)
    if word.isdecimal() or (roman(word) and before.istitle()):
        is_month = following.lower() in own.months or following.lower() in own.short_months
        has_article = any(before.lower() in words.split() for words in own.grammar.ordinal_after.values())
        return own.grammar.dotted_ordinals and len(word) <= 4 and (is_month or (has_article and len(word) < 4))
    short = f"{word.lower()}."
    if short in map(str.lower, own.titles) and short not in ("on.", "es.", "art."):
        return True
    if f"{word}." in own.grammar.short_scales:  # What it counts comes next.
        return True
    both = f"{short}{following.lower()}."
    if any(other.startswith(both) for other in own.short_forms):
        return True
    return following[:1].isdigit() and word.lower() in own.short_months
