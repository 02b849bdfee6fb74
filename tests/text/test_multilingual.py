"""Normalisation outside English. The readings are model-labelled."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vocable.text.front_end import NORMALIZER, FrontEnd

READINGS = """
de | Für 1 Karte zahlt er 3,45 € bzw. 1 Mio. $. | Für eine Karte zahlt er drei Euro fünfundvierzig Cent beziehungsweise eine Million Dollar.
de | Am 07.03.1984 um 1:05 Uhr war der 20. Tag. | Am siebten März neunzehnhundertvierundachtzig um ein Uhr fünf war der zwanzigste Tag.
de | In 1 Stunde, z. B. 2/3 von 80 km/h, in den 70ern | In einer Stunde, zum Beispiel zwei drittel von achtzig Kilometer pro Stunde, in den siebzigern
de | Mo.-Sa. 8:00-9:30 Uhr: ½ Tasse, 2½ kg, 2,40 Euro/kg, 2:0 | Montag bis Samstag acht Uhr bis neun Uhr dreißig: eine halbe Tasse, zweieinhalb Kilogramm, zwei Euro vierzig Cent pro Kilogramm, zwei zu null
de | Die TOP 20 vom 2.-4. Mai, die PIN lautet 7305 | Die TOP zwanzig vom zweiten bis vierten Mai, die PIN lautet sieben drei null fünf
es | El código civil de 1889, 1/2 hora, llame al 600 111 222 | El código civil de mil ochocientos ochenta y nueve, media hora, llame al seis cero cero, uno uno uno, dos dos dos
fr | 4 M€ ou 3€20, 8h-10h | quatre millions d'euros ou trois euros vingt centimes, huit heures à dix heures
pt-br | R$ 7 mil ou R$ 2 bi | sete mil reais ou dois bilhões de reais
nl | 1 1/2 uur vanaf 10u15 | anderhalf uur vanaf tien uur vijftien
de-ch | 1’200.50 CHF | eintausendzweihundert Schweizer Franken fünfzig Rappen
es | El 1.er día, la 2.ª vez, 21 casas y 1 de ellas | El primer día, la segunda vez, veintiuna casas y uno de ellas
es | La Sra. Ruiz pagó 2.000.000 € el 09/10/1999 a la 1:15. | La señora Ruiz pagó dos millones de euros el nueve de octubre de mil novecientos noventa y nueve a la una y quince.
es | 2 1/2 kg, 3/20, Felipe II y el siglo XVI | dos kilogramos y medio, tres veinteavos, Felipe segundo y el siglo dieciséis
es-mx | Son $1,300.25 | Son mil trescientos pesos con veinticinco centavos
fr | Mme Roy, la 1re, à 21h15, au XVIIe, 2,5 l | madame Roy, la première, à vingt-et-une heures quinze, au dix-septième, deux virgule cinq litres
fr | Le 01/06/2010, 3 millions €, Vie et Le 2/3 | Le premier juin deux mille dix, trois millions d'euros, Vie et Le deux tiers
fr | les 6/7 mai | les six sept mai
fr-be | 92 | nonante-deux
it | Al 3° piano alle 9:40, 1,20 € per 2/5 e 30°C | Al terzo piano alle nove e quaranta, un euro e venti centesimi per due quinti e trenta gradi Celsius
pt-br | R$ 2,50 por 2 horas, às 8h20 | dois reais e cinquenta centavos por duas horas, às oito horas e vinte
pt-pt | 16 | dezasseis
nl | De 2e keer, om 9.15 uur, € 4,50 voor 1 kg | De tweede keer, om negen uur vijftien, vier euro vijftig cent voor één kilogram
nl | Mail an@site.nl | Mail an apenstaartje site punt nl
ru | 2 кг, 5 км, на 3-м этаже в 2001 году | два килограмма, пять километров, на третьем этаже в две тысячи первом году
ko | 2명 | 두 명
pl | 2 kg i 5 kg | dwa kilogramy i pięć kilogramów
"""  # noqa: E501


@pytest.mark.parametrize("line", READINGS.strip().splitlines(), ids=lambda line: line[:24])
def test_a_sentence_is_read_as_a_native_speaker_would(line):
    language, written, spoken = line.split(" | ")
    [part] = FrontEnd(normalizer=NORMALIZER, language=language).parts(written, None, pack=False)
    assert (part.written, part.spoken) == (written, spoken)


PIECES = [*"0123456789 .,:/-+%€$°ºªhe½(", " ", "000", "12", " km", " Uhr", "XIV", " Mio.", "er", " mai", " Dr.", "٣"]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    pieces=st.lists(st.sampled_from(PIECES), max_size=12),
    language=st.sampled_from(["de", "es", "fr", "it", "pt", "nl", "ru", "zh", "tr", "en"]),
)
def test_no_digit_is_left_and_no_written_character_is_lost(pieces, language):
    text = " ".join(f"xyz {''.join(pieces)}".split())
    [part] = FrontEnd(normalizer=NORMALIZER, language=language).parts(text, None)
    assert not any(letter.isdecimal() for letter in part.spoken)
    assert [*filter(str.isdecimal, part.written)] == [*filter(str.isdecimal, text)]
