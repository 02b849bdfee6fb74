"""LaTeX: its mathematics as the plain signs that the normaliser reads, and its text without commands."""

import re

_MATH = re.compile(
    r"\$\$([^$]{1,500})\$\$|\\\(([^\n]{1,300}?)\\\)|\\\[(?=[^\]]{0,500}[=^_+]|\s*\\[a-z])([^$]{1,500}?)\\\]"
    r"|\\begin\{(?:equation|align|gather|displaymath)\*?\}([^$]{1,500}?)\\end\{(?:equation|align|gather|displaymath)\*?\}"
    # By Pandoc's rule, so that "$5 and $10" are prices.
    r"|(?<![\w\\$])\$(?=[^\s$])([^$\n]{1,300})(?<=[^\s\\])\$(?![\w$])"
)
_REFERENCE = re.compile(r"[~ ]?\\(?:cite[pt]?|(?:eq)?ref|label|begin|end)(?:\[[^\]\n]{0,40}\])?\{[^{}\n]{0,200}\}")
_STYLED_TEXT = re.compile(r"\\(text[a-z]{2}|emph|underline|chapter|(?:sub){0,2}section)\*?\{([^{}]{0,500})\}")
_SIGNS = {
    "times": "×", "cdot": "×", "div": "÷", "pm": "±", "le": "≤", "leq": "≤", "ge": "≥", "geq": "≥", "ne": "≠",
    "neq": "≠", "approx": "≈", "infty": "∞", "sqrt": "√", "to": "→", "rightarrow": "→", "circ": "°", "dots": "…",
    "ldots": "…", "cdots": "…", "lt": "<", "gt": ">",
}  # fmt: skip
_ENGLISH = {
    "sum": "the sum of", "prod": "the product of", "int": "the integral of", "lim": "the limit of", "sin": "sine",
    "cos": "cosine", "tan": "tangent", "ln": "the natural log of", "approx": "is about", "forall": "for all",
    "exists": "there exists", "notin": "not in", "subset": "is a subset of", "subseteq": "is a subset of",
    "cup": "union", "cap": "intersection", "Rightarrow": "implies", "iff": "if and only if", "mid": "given",
    "equiv": "is equivalent to", "propto": "is proportional to", "varepsilon": "epsilon", "varphi": "phi",
}  # fmt: skip
_SILENT = re.compile(
    r"\\(?:(?:left|right|[bB]igg?|text\w*|math\w+|operatorname|displaystyle|boxed|limits|q?quad)(?![a-z])"
    r"|(?:begin|end|label)\{[^{}]*\})|\\\W|&"
)
_ARGUMENT = r"(\{[^{}]*\}|\\[A-Za-z]+|\w)"
_ENGLISH_FORMS = (
    (rf"\\(sum|prod|int)\s*_{_ARGUMENT}\^{_ARGUMENT}", r" the \1 from \2 to \3 of "),
    (r"\\lim\s*_\{([^{}]*?)\\(?:to|rightarrow)([^{}]*)\}", r" the limit as \1 approaches \2 of "),
    (r"\\sqrt\[3\]", " the cube root of "),
    (r"\\sqrt\[(\w)\]", r" the \1th root of "),
    (r"\\log_" + _ARGUMENT, r" log base \1 of "),
    (r"\\(hat|bar|tilde)\s*" + _ARGUMENT, r" \2 \1 "),
    (r"\|([^|]+)\|", r" the absolute value of \1 "),
    (r"(?<![A-Za-z])([fghP]'?)\(", r" \1 of ("),
    (r"(?<=\w)'", " prime "),
    (r"(?<=[\w)])!", " factorial "),
    (r"(?<=[\w)])\((?=[^()]*[-+])", " × ("),
    (r"(?<=\w)/(?=[\w\\(])(?!(?<=\d/)\d)", " over "),
    (r"\bthe (prod|int) from", lambda match: f"the {'product' if match[1] == 'prod' else 'integral'} from"),
)
"""In order, patterns and the words that replace them."""
_FRACTION = re.compile(r"\\[dt]?frac\s*\{([^{}]*)\}\s*\{([^{}]*)\}")
_POWERS = {"2": "²", "3": "³"}
_DEEPEST_NESTING = 4


def _power(match: re.Match[str]) -> str:
    exponent = match[1].strip("{}")
    return _POWERS.get(exponent, f"^{exponent} ")


def _plain(math: re.Match[str], is_english: bool) -> str:
    source = math[math.lastindex or 0]
    if source[0].isdigit() and not re.search(r"[\\^_=+<>]|^[\d.]+[a-z!]?$", source):
        return math[0]

    def fraction(match: re.Match[str]) -> str:
        is_number = (match[1] + match[2]).isdecimal()
        return f" {match[1]}{' over ' if is_english and not is_number else '/'}{match[2]} "

    def command(match: re.Match[str]) -> str:
        return f" {(is_english and _ENGLISH.get(match[1])) or _SIGNS.get(match[1], match[1])} "

    source = _SILENT.sub(" ", source.replace(r"\%", "%").replace(r"^\circ", "°").replace(r"^{\circ}", "°"))
    for pattern, words in _ENGLISH_FORMS if is_english else ():
        source = re.sub(pattern, words, source)
    for _ in range(_DEEPEST_NESTING):  # Each pass reads the innermost braces.
        source = re.sub(rf"\^(?=\{{){_ARGUMENT}", _power, source)
        source = re.sub(r"\\sqrt\{([^{}]*)\}", r" √ \1 ", source)
        source = _FRACTION.sub(fraction, re.sub(r"_\{([^{}]*)\}", r" \1 ", source))
    source = re.sub(r"\\([A-Za-z]+)", command, re.sub(r"\^([23])(?!\d)", _power, source))
    source = re.sub(r"[=+<>]", r" \g<0> ", source).replace("-", " − ").replace("*", " × ")
    source = re.sub(r"(?<![A-Za-z])a(?![A-Za-z])", "A", source) if is_english else source  # Not the article.
    return " ".join(re.sub(r"[{}_()]", " ", source).split())


def _as_markdown(command: re.Match[str]) -> str:
    is_heading = command[1].endswith(("chapter", "section"))
    return f"\n\n# {command[2]}\n\n" if is_heading else command[2]


def without_latex(text: str, is_english: bool) -> str:
    if "$" not in text and "\\" not in text:
        return text
    text = _MATH.sub(lambda math: _plain(math, is_english), text)
    return _STYLED_TEXT.sub(_as_markdown, _REFERENCE.sub("", text))
