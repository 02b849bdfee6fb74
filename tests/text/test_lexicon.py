import pytest

from vocable import UserError
from vocable.text.front_end import NORMALIZER, FrontEnd
from vocable.text.lexicon import read_lexicon


def test_entries_match_whole_words_and_come_before_the_rules():
    lexicon = {"sql": "sequel", "US": "you ess", "New": "noo", "New York": "the city", "Yahoo!": "yahoo", "5G": "5 gee"}
    front_end = FrontEnd(normalizer=NORMALIZER, lexicon=lexicon | {"重庆": "崇庆"})
    [part] = front_end.parts("SQL's 5G is in New\nYork, with us, Newt, sqlite, Yahoo! And the US", None, pack=False)
    assert part.spoken == "sequel's five gee is in the city, with us, Newt, sqlite, yahoo And the you ess"
    assert part.words[4].written == "New York,"
    assert front_end.transcript("我去重庆了") == "我去崇庆了"


def test_either_apostrophe_matches_both():
    front_end = FrontEnd(lexicon={"O'Day": "oh day", "D’Arcy": "darsy"})
    assert front_end.transcript("O’Day, O'Day, D'Arcy, D’Arcy") == "oh day, oh day, darsy, darsy"


def test_a_file_given_later_wins_over_the_models(tmp_path):
    (path := tmp_path / "words.txt").write_text("gif = jif\n")
    front_end = FrontEnd(lexicon={"GIF": "ghif", "Li": "lee"}).with_lexicon(path)
    assert front_end.transcript("Li's GIF") == "lee's jif"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("# Names\nZoë = zo ee\n\nC++ = see, plus plus\n", "utf-8"),
        ('word,pronunciation\r\nZoë,zo ee\r\nC++,"see, plus plus"\r\n,\r\n', "utf-8-sig"),
        ("sep=;\nSay;;Word;note\nzo ee;;Zoë;a name\nsee, plus plus;;C++;", "utf-8"),
        ('Names in part 2,\n,\nWord,Replacement\nZoë,zo ee\nC++,"see, plus plus"', "utf-8"),
        ("My words\nZoë = zo ee  # a name\n#old\nC++ = see, plus plus // code", "utf-8"),
        ("Zoë\tzo ee\t\nC++\tsee, plus plus", "utf-16"),
        ("Zoe\u0308: zo ee\nC++: see, plus plus", "utf-8"),
    ],
)
def test_a_file_is_read_as_people_save_it(tmp_path, text, encoding):
    (path := tmp_path / "words").write_bytes(text.encode(encoding))
    assert read_lexicon(path) == {"Zoë": "zo ee", "C++": "see, plus plus"}


def test_a_control_code_that_would_keep_an_entry_from_matching_is_named(tmp_path):
    (path := tmp_path / "words.txt").write_text("Nguyen = win\n" * 20 + "Siobhan\0 = shiv awn\n")
    with pytest.raises(UserError, match=r"words\.txt:21: the entry holds U\+0000"):
        read_lexicon(path)


@pytest.mark.parametrize("line", ["b", "b =", "b = ...", "b = c = d", "a = other", "b = " + "c" * 300])
def test_a_bad_line_is_named(tmp_path, line):
    (path := tmp_path / "words.txt").write_text(f"a = ay\n{line}\n")
    with pytest.raises(UserError, match=r"words\.txt:2: "):
        read_lexicon(path)
