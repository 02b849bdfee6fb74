import pytest

from vocable.errors import UserError
from vocable.text import espeak
from vocable.text.english.pronunciation import homographs
from vocable.text.front_end import NORMALIZER, FrontEnd
from vocable.text.ipa import is_ipa
from vocable.text.languages import detect_language, language_tag
from vocable.text.readable import unreadable_share
from vocable.text.symbols import to_symbols, word_spans

pytestmark = pytest.mark.skipif(not espeak.is_available(), reason="needs espeak-ng")

READER = FrontEnd(normalizer=NORMALIZER).for_phonemes()


def symbols(text, language="en", front_end=READER):
    return to_symbols(front_end.transcript(text, language), "phonemes", language)


def test_our_binding_agrees_with_phonemizer_while_languages_take_turns():
    backend = pytest.importorskip("phonemizer.backend")
    separator = pytest.importorskip("phonemizer.separator").Separator(phone=" ", word=";eword ")
    lines = {
        "en-us": 'It cost 3.5, "of the" (little) [[button]]… didn\'t it?',
        "de": "Zwei Pferde, ein Baby!",
        "fr-fr": "Les amis — « oui » — sont-ils là ?",
        "ru": "Привет, iPhone",
    }
    for stress in (True, False):
        for voice, line in lines.items():
            theirs = backend.EspeakBackend(voice, with_stress=stress, language_switch="remove-flags")
            [ours], [expected] = espeak.phonemize([line], voice, stress), theirs.phonemize([line], separator)
            assert ours.split() == expected.split()
    assert espeak.version().startswith(".".join(map(str, backend.EspeakBackend.version()[:2])))


@pytest.mark.parametrize(
    ("name", "tag", "voice"),
    [
        ("English", "en", "en-us"),
        ("deu", "de", "de"),
        ("Español", "es", "es"),
        ("zh-HK", "zh-hk", "yue"),
        ("zh_CN", "zh-cn", "cmn-latn-pinyin"),
        ("es-MX", "es-mx", "es-419"),
        ("en-AU", "en-au", "en-gb"),
        ("English (United Kingdom)", "en-gb", "en-gb"),
        ("Brazilian Portuguese", "pt-br", "pt-br"),
        ("nob", "no", "nb"),
    ],
)
def test_codes_and_names_choose_the_right_voice(name, tag, voice):
    assert (language_tag(name), espeak.voice_for(name)) == (tag, voice)


def test_the_language_of_texts_is_found():
    spanish = ["El gato duerme en la cocina.", "Mañana iremos al mercado.", "¿Dónde has dejado las llaves?"]
    assert detect_language(spanish).language == "es"
    assert detect_language(spanish).confidence > 0.9 > detect_language(["no"]).confidence
    assert language_tag("speaker") is None


@pytest.mark.parametrize(
    ("word", "pronunciation", "language"),
    [("judge's", "dʒʌdʒ", "en"), ("market", "'mɑrkɪt", "en"), ("boat", "bəʊt", "en"), ("boat", "boʊt", "en-gb")],
)
def test_a_lexicons_ipa_gives_the_phonemes_of_the_word_that_it_spells(word, pronunciation, language):
    front_end = READER.with_lexicon({"Xq": f"/{pronunciation}/"})
    name = "Xq's" if "'" in word else "Xq"
    assert symbols(f"Go to the {name} now.", language, front_end) == symbols(f"Go to the {word} now.", language)


def test_only_a_model_that_reads_phonemes_is_given_ipa():
    front_end = FrontEnd(normalizer=NORMALIZER, lexicon={"Siobhan": "/ʃɪˈvɔːn/"})
    assert front_end.transcript("Ask Siobhan.") == "Ask Siobhan."
    spoken = front_end.for_phonemes().transcript("Ask Siobhan now.")
    assert spoken == "Ask ⟦ʃɪˈvɔːn⟧ now."
    said = to_symbols(spoken, "phonemes", "en")
    start, end = word_spans(spoken.split(), said, "phonemes", "en")[1]
    assert [symbol.name for symbol in said[start:end]] == ["ʃ", "ɪ", "v", "ɔː", "n"]
    assert front_end.for_phonemes().saved() == front_end.saved()
    assert READER.transcript("2 ⟦ma55.ma⟧") == "two ⟦ma55.ma⟧"


def test_a_transcript_in_ipa_is_taken_as_phonemes():
    assert symbols("plˈiːz tʃˈuːz ðə lˈɪɾəl kˈɑːɹ, dʒˈoʊ.") == symbols("Please choose the little car, Joe.")
    assert not is_ipa(["Mən səni sevirəm", "Það er gott veður", "Plain words"])


@pytest.mark.parametrize(
    ("text", "language", "advice"),
    [
        ("明日は晴れです。", "ja", "kana"),
        ("Это очень старый дом у реки.", "en", "set the language to ru"),
        ("วันนี้อากาศดี", "th", "cannot read Thai"),
        ("בוקר טוב לכולם", "he", "vowel points"),
    ],
)
def test_a_text_that_espeak_cannot_read_is_refused(text, language, advice):
    assert unreadable_share([text], language) == 1
    with pytest.raises(UserError, match=advice):
        READER.parts(text, None, language=language)


def test_a_stray_foreign_word_is_left_out_and_named(capsys):
    [part] = READER.parts("The sign said 出口 in red, next to a π.", None)
    assert part.spoken == "The sign said in red, next to a π."
    assert "出口" in part.written
    assert "出口" in capsys.readouterr().err
    assert unreadable_share(["あしたは はれです"], "ja") == unreadable_share(["Купи iPhone"], "ru") == 0


def ipa_of(text, language="en"):
    marks = ("", "ˈ", "ˌ")
    return "".join(" " if one.is_pause else marks[one.stress] + one.name for one in symbols(text, language))


@pytest.mark.parametrize(
    ("text", "rhyme"),
    [
        ("Close the gate.", "Cloze the gate."),
        ("He has read it.", "He has red it."),
        ("He read it aloud.", "He red it aloud."),
        ("Did he read it?", "Did he reed it?"),
        ("The pipes are made of lead.", "The pipes are made of led."),
        ("Take a bow.", "Take a bough."),
        ("She tied a bow.", "She tied a beau."),
        ("Tears ran down his face.", "Tiers ran down his face."),
        ("Never tear the page.", "Never tare the page."),
        ("We caught a bass.", "We caught a bas."),
        ("That was sooo goood.", "That was so good."),
    ],
)
def test_a_word_sounds_as_the_one_that_is_spelt_as_it_is_meant(text, rhyme):
    assert ipa_of(text) == ipa_of(rhyme)


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("I object to the object.", "en", "əbdʒˈɛkt tə ðɪ ˈɑːbdʒɛkt"),
        ("She presents the presents.", "en", "pɹɪzˈɛnts ðə pɹˈɛzənts"),
        ("They produce milk.", "en-gb", "pɹədjˈuːs"),
        ("Shhh, grr.", "en", "ʃʃʃ ɡˈɜː"),
        ("A cat got an A today.", "en", "ɐ kˈæt ɡɑːt ɐn ˈeɪ"),
        ("We used to sing.", "en", "jˈuːst"),
        ("It is used to cut wood.", "en", "jˈuːzd"),
        ("An EV has no IQ.", "en", "ˌiːvˈiː"),
        ("Our ETA is noon.", "en", "ˌiːtˌiːˈeɪ"),
    ],
)
def test_stress_accents_interjections_and_letters(text, language, expected):
    assert expected in ipa_of(text, language)


def test_the_two_readings_of_each_homograph_are_one_word_and_differ():
    for word, homograph in homographs().items():
        given = [espeak.by_mnemonics(reading.phonemes) for reading in homograph.readings]
        first, second = espeak.phonemize(given, "en", with_stress=True)
        assert first != second, word
        assert first.count(";eword") == second.count(";eword") == 1, word
