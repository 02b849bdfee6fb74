"""What is said for what is written."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers.models.whisper.english_normalizer import EnglishNumberNormalizer

from vocable import UserError
from vocable.text.front_end import _PROSE, NORMALIZER, FrontEnd, NothingToSay
from vocable.text.latex import without_latex
from vocable.text.layout import joined_words
from vocable.text.markup import Block, blocks, visible
from vocable.text.spelling import say_as

ENGLISH = FrontEnd(normalizer=NORMALIZER)

READINGS = """
2,048 seats, 3.14, .5, -7 and 007 | two thousand forty-eight seats, three point one four, point five, minus seven and zero zero seven
the 21st, 102nd and 1,000th | the twenty-first, one hundred second and one thousandth
$1, $0.99, £3.01 or 5€ | one dollar, ninety-nine cents, three pounds one penny or five euros
a $5 bill, €2.5 million, $10k, $20/month | a five dollar bill, two point five million euros, ten thousand dollars, twenty dollars per month
in 1905, 2000, 2007 and 2024 | in nineteen oh five, two thousand, two thousand seven and twenty twenty-four
1234 apples in 1234 | one thousand two hundred thirty-four apples in twelve thirty-four
the 1980s, the '90s, 1914–1918 | the nineteen eighties, the nineties, nineteen fourteen to nineteen eighteen
Jan. 5, 2005 or 3 March 1066 | January fifth, two thousand five or the third of March ten sixty-six
2024-03-05 or 3/4/2025 | March fifth twenty twenty-four or March fourth twenty twenty-five
at 7:00, 7:05 a.m. or 9am-5pm | at seven o'clock, seven oh five AM or nine AM to five PM
2/3, 1 1/2 cups, 2½ kg | two thirds, one and a half cups, two and a half kilograms
1 kg, 60 mph, 5 m², -5°C, a 5 km walk | one kilogram, sixty miles per hour, five square meters, minus five degrees Celsius, a five kilometer walk
He is 6 ft. tall, and 1 in 5 agree. | He is six feet tall, and one in five agree.
5-10%, 16:9, 2*3=6 | five to ten percent, sixteen to nine, two times three equals six
Mrs. Roy and Prof. Li of St. Louis | Missus Roy and Professor Li of Saint Louis
Ask Dr. Lee at 12 Elm Dr., Apt. 4, on Main St. | Ask Doctor Lee at twelve Elm Drive, apartment four, on Main Street.
Call 555-123-4567. | Call five five five, one two three, four five six seven.
jo.li@mail.org or https://example.com/a-b | jo dot li at mail dot org or example dot com slash a dash b
Louis XIV, Queen Anne II, Act III, World War I ended | Louis the fourteenth, Queen Anne the second, Act three, World War one ended
I told Henry I was in the part I like, with Malcolm X. | I told Henry I was in the part I like, with Malcolm X.
See No. 5, p. 12, e.g. this, etc. | See number five, page twelve, for example this, et cetera.
I said no. 5 left. | I said no. five left.
A NIGHT AT THE FBI | A night at the FBI
The BBC said it is NOT TRUE. | The BBC said it is not true.
on 5/6, 10 a.m.-2 p.m., USD 20.50, a 5/8" nut | on May sixth, ten AM to two PM, twenty dollars fifty cents, a five eighths inch nut
I'M IN C♯, MCMXC | I'm in C sharp, nineteen ninety
R&D, C++, B2B, v1.2, snake_case | R and D, C plus plus, B two B, version one point two, snake case
Ask Ann B. Cole or J.K. Li about plan B. Mail it. | Ask Ann B Cole or J K Li about plan B. Mail it.
Ring 0161 496 0123, +33 1 99 00 12 34, PIN: 7305, or call 200 people | Ring zero one six one, four nine six, zero one two three, plus three three, one, nine nine, zero zero, one two, three four, pin: seven three zero five, or call two hundred people
£1.20-£3.75, $30/wk. or so, the late-70s | one pound twenty pence to three pounds seventy-five pence, thirty dollars per week or so, the late-seventies
on OCT. 2 or 9 june | on October second or the ninth of june
Open Edit > Undo if n > 4, n <= 9 or 7-2=5 | Open Edit, Undo if n is greater than four, n is less than or equal to nine or seven minus two equals five
at 905 W Oak Ave, Reno, NV | at nine oh five West Oak Avenue, Reno, Nevada
If $\\frac{x}{y} \\geq b^2$, pay $5 or $6 for 2<sup>8</sup>. | If x over y is at least b squared, pay five dollars or six dollars for two to the power of eight.
on/off, and/or, in/output, 24/7, 9/4, 10/10, 3/kg, see.the site.xyz | on slash off, and or, in slash output, twenty-four seven, nine over four, ten out of ten, three per kilogram, see.the site dot xyz
a 27" screen, 6' up, 2 million km, 5 GHZ and "route 66" | a twenty-seven inch screen, six feet up, two million kilometers, five gigahertz and "route sixty-six"
Feb-9, 9-Feb-2021, Oct-1999, 4/2019, May 2-4, Tue-Thu | February ninth, the ninth of February twenty twenty-one, October nineteen ninety-nine, April twenty nineteen, May second to fourth, Tuesday to Thursday
1920s-40s, 8am-9 am, 6 pm - 8 pm, 2kg-5kg, $2M-$3M, 1st-3rd | nineteen twenties to forties, eight AM to nine AM, six PM to eight PM, two kilograms to five kilograms, two million to three million dollars, first to third
in 2h15m or 1:02:03, at 9:00 pst | in two hours and fifteen minutes or one hour two minutes and three seconds, at nine o'clock PST
#RainyDay by @jo_li, in F# | hashtag Rainy Day by at jo underscore li, in F sharp
1450 Bay Fwy NE, Tampa, FL, 33602 or 7 Ash ct | fourteen fifty Bay Freeway Northeast, Tampa, Florida, three three six zero two or seven Ash Court
C$4.50, R$2, Rs. 80, 20p, $3/d, 5 MPa, 51°N, 2.5e-3 | four Canadian dollars fifty cents, two reais, eighty rupees, twenty pence, three dollars per day, five megapascals, fifty-one degrees North, two point five times ten to the power of minus three
5521 is your code, and the PIN of the safe is 1999 | five five two one is your code, and the pin of the safe is one nine nine nine
I wrote the code in 2019, the year ending 2020 (1950-2001). | I wrote the code in twenty nineteen, the year ending twenty twenty (nineteen fifty to two thousand one).
Fly Rome → Oslo, tap Menu → Wi-Fi > more, press Ctrl+Z | Fly Rome to Oslo, tap Menu, Wi-Fi, more, press Control plus Z
Ann I. Cole, a.k.a. LH4410, has (i) H₂O and (ii) salt | Ann I Cole, A K A LH four four one zero, has (one) H two O and (two) salt
$\\sum_{k=1}^n f(k) = \\frac{\\sqrt{x^{3}}}{2}$ is \\emph{new} \\cite{li} | the sum from k equals one to n of f of k equals the square root of x cubed over two is new
an A320, 40 /km², in 1999" at 9:00:30 pm | an A three twenty, forty per square kilometer, in nineteen ninety-nine" at nine o'clock and thirty seconds PM
𝐛𝐨𝐥𝐝 ﬁsh—３ of them | bold fish—three of them
"""  # noqa: E501


def said(text, front_end=ENGLISH, **options):
    return [part.spoken for part in front_end.parts(text, None, pack=False, **options)]


@pytest.mark.parametrize("line", READINGS.strip().splitlines(), ids=lambda line: line[:20])
def test_english_is_read_as_a_person_would(line):
    written, spoken = line.split(" | ")
    assert ENGLISH.transcript(written) == spoken


def test_whispers_normalizer_reads_our_numbers_back():
    read_back = EnglishNumberNormalizer()
    for number in [*range(2, 130), *(7**power for power in range(3, 14))]:
        assert read_back(ENGLISH.transcript(f"{number:,}").replace("-", " ")) == str(number)


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("en-gb", "3/4/2025", "the third of April twenty twenty-five"),
        ("de", "Am 3. März kamen 1.250, also 3,5 %.", "Am dritten März kamen eintausendzweihundertfünfzig, also drei Komma fünf Prozent."),  # noqa: E501
        ("fr-fr", "Il a 2 000 000 de chats.", "Il a deux millions de chats."),
        ("Spanish", "Tengo 16 años.", "Tengo dieciséis años."),
        ("cmn", "2024年2个人涨了105.5%。", "二零二四年两个人涨了百分之一百零五点五。"),
        ("ru", "Это 3,05.", "Это три запятая ноль пять."),
        ("pl", "3,05", "trzy przecinek zero pięć"),
        ("hi", "१२ और 1,00,000", "बारह और एक लाख"),
        ("xx", "Dr. 5", "Dr. 5"),
        ("en", "Это 5 км.", "Это 5 км."),
    ],
)  # fmt: skip
def test_other_languages_get_their_numbers_and_never_english_ones(language, written, spoken):
    assert ENGLISH.transcript(written, language) == spoken


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ("It is **so** _very_ ~~bad~~ `odd`.", ["It is so very bad odd."]),
        ("See [this](http://a.b/c_(d) 'T'), ![a cat](c.png) and [that][1].\n\n[1]: http://e.f", ["See this, a cat and that."]),  # noqa: E501
        ("Tea\n===\n* Milk\n  + Cold?\n\n> Quoted\n> on", ["Tea.", "Milk.", "Cold?", "Quoted on"]),
        ("3. Stir\n4. Wait\n\n---\n- [x] Eat", ["3. Stir.", "4. Wait.", "Eat."]),
        ("| Name | Age |\n|---|--:|\n| Ann | 9 |", ["Name, Age.", "Ann, 9."]),
        ("```sh\nmake all\n```", ["make all"]),
        ("<i>Hi</i><br>you &amp; me<!-- no -->", ["Hi you & me"]),
        ("Yes 👍🏽, we 👨‍👩‍👧 won 🇫🇷! :tada:", ["Yes, we won!"]),
        ("**Half of a reply", ["Half of a reply"]),
        ("[Ann]: Hello\n\n    An indented line.", ["[Ann]: Hello", "An indented line."]),
        ("A lan-\nguage, a gar\u00ad\nden, a win- dow, self-\nmade, pre- and I was- you know", ["A language, a garden, a window, self-made, pre- and I was- you know"]),  # noqa: E501
        ("It sank.[3][4] Few knew,¹ or cared<sup>2</sup>. It was old.7 See [5] and m².", ["It sank.", "Few knew, or cared.", "It was old.", "See [5] and m²."]),  # noqa: E501
        ("---\ntitle: Rain\n---\nThe Long Night\nIt rained on\nMonday . . . and on.", ["The Long Night.", "It rained on Monday… and on."]),  # noqa: E501
        ("An ex-\nample of ill-\nness, a low-\ncost B-\n52", ["An example of illness, a low-cost B-52"]),
        ("First steps\nUnpack the whole box.[who?] Go【1:2†notes】.", ["First steps.", "Unpack the whole box.", "Go."]),
        ("Pack:\nsocks\na warm hat", ["Pack: socks, a warm hat"]),
        ("\ufeffsoft\u00adly \x1b[1mnow\x00", ["softly now"]),
    ],
)  # fmt: skip
def test_marks_are_not_spoken_even_with_no_normalizer(written, spoken):
    assert said(written, FrontEnd()) == spoken


@pytest.mark.parametrize(
    "text", ["", " \n", "?!", "***", "🙂 ❤️", "```\n```", "![](a.png)", "<br>", "\u200b", "## ", "ℹ️"]
)
def test_a_text_with_no_words_is_refused_at_the_call(text):
    with pytest.raises(NothingToSay):
        ENGLISH.parts(text, 100)
    assert ENGLISH.transcript(text) == text


@pytest.mark.parametrize(
    ("text", "language", "name"),
    [
        ("?", "en", "question mark"),
        (" # ", "en", "hash"),
        ("a", "en", "A"),
        (",", "de", "Komma"),
        ("@", "es", "arroba"),
    ],
)
def test_a_letter_or_a_mark_alone_is_named(text, language, name):
    assert said(text, language=language) == [name]
    assert ENGLISH.transcript(text, language) == text


@pytest.mark.parametrize(
    ("text", "kind", "language", "format", "spoken"),
    [
        ("ab1-", "characters", "en", None, "A, B, one, dash"),
        ("1984", "digits", "en", None, "one nine eight four"),
        ("1984", "cardinal", "en", None, "one thousand nine hundred eighty-four"),
        ("3", "ordinal", "fr", None, "troisième"),
        ("+1 20-3", "telephone", "en", None, "plus one, two zero, three"),
        ("3/4/2021", "date", "en", "dmy", "April third twenty twenty-one"),
        ("3/4", "date", "en", "dm", "April third"),
        ("AHA", "characters", "en", None, "A, H, A"),
        ("2,000", "ordinal", "en", None, "two thousandth"),
        ("4", "number", "en", "ordinal", "fourth"),
        ("2+9/11", "fraction", "en", None, "two and nine elevenths"),
        ("03042021", "date", "en", "ddmmyyyy", "April third twenty twenty-one"),
        ("4/21", "date", "en", "my", "April twenty twenty-one"),
        ("2'5\"", "time", "en", None, "two minutes and five seconds"),
        ("$5", "currency", "en", None, "five dollars"),
    ],
)
def test_say_as_chooses_the_reading(text, kind, language, format, spoken):
    assert ENGLISH.transcript(say_as(text, kind, language, format), language) == spoken


def test_emphasised_words_are_marked_as_stressed():
    [part] = ENGLISH.parts("I said *no*, to **Dr. Li**. He read *The Tale of the Two Towns*.", None)
    assert [word.spoken for word in part.words if word.stressed] == ["no,", "Doctor", "Li."]


def test_what_the_parser_would_drop_is_refused():
    with pytest.raises(UserError, match="nested too deeply"):
        ENGLISH.parts("Hi\n\n" + ">" * 60 + " there", 100)


def test_tags_pass_whole():
    front_end = FrontEnd(normalizer=NORMALIZER, tags=("*sighs 2x*", "<b>", "[_1_]"))
    assert said("*sighs 2x* 2 <b> <laugh_2>", front_end) == ["*sighs 2x* two <b> <laugh_2>"]
    assert [part.spoken for part in front_end.parts("a *sighs 2x* [_1_]", 1)] == ["a", "*sighs 2x*", "[_1_]"]


def test_each_written_word_has_its_spoken_words():
    [part] = ENGLISH.parts('"**Dr.** Li paid $4.50 - for 2 kg 🎉."', None)
    assert [(word.written, word.spoken) for word in part.words] == [
        ('"Dr.', '"Doctor'),
        ("Li", "Li"),
        ("paid", "paid"),
        ("$4.50 -", "four dollars fifty cents -"),
        ("for", "for"),
        ("2", "two"),
        ('kg."', 'kilograms."'),
    ]


def test_a_model_with_no_normalizer_trains_on_text_as_it_is_written():
    assert FrontEnd.from_saved(None, "model").transcript(" **5**  km ") == " **5**  km "


def test_a_front_end_is_saved_whole_and_a_newer_one_is_refused():
    front_end = FrontEnd(normalizer=NORMALIZER, language="de", lexicon={"a.b": "c"}, tags=("<x>",))
    assert FrontEnd.from_saved(front_end.saved(), "model") == front_end
    with pytest.raises(UserError, match=r"model: .*normalizer.*Upgrade"):
        FrontEnd.from_saved({"normalizer": "v99"}, "model")


def test_threads_get_what_one_alone_gets():
    jobs = [(f"**{number * 37}** and {number}. [x](y)", code) for number in range(60) for code in ("en", "it", "pl")]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda job: ENGLISH.transcript(*job), jobs))
    assert together == [ENGLISH.transcript(*job) for job in jobs]


def test_it_needs_no_torch():
    program = (
        "import sys; from vocable.text.front_end import FrontEnd;"
        "FrontEnd(normalizer='v1').transcript('*5* km'); assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.from_regex(_PROSE, fullmatch=True))
def test_the_text_that_skips_the_markup_has_none(text):
    assert list(blocks(without_latex(joined_words(visible(text), True), True))) == [Block(text, True)]
