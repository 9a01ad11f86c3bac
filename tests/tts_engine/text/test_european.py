import pytest

from tests.support.text import rows, said

DATES_AND_TIMES = """
de: Am 08.01.2027 um 14:30 Uhr.
    => Am achten Januar zweitausendsiebenundzwanzig um vierzehn Uhr dreißig.
de: Am 3. Mai. Heute ist der 1. Mai. => Am dritten Mai.|Heute ist der erste Mai.
de: Mo., 3. Jan. 1990 => Montag, dritter Januar neunzehnhundertneunzig
de: vom 3. bis 5. Mai, am 8.1. um 9 => vom dritten bis fünften Mai, am achten Januar um neun
de: Mo-Fr 9-17 Uhr, um 1.05 Uhr => Montag bis Freitag neun bis siebzehn Uhr, um ein Uhr fünf
de: 1:30 h => eine Stunde und dreißig Minuten
es: El 08/01/2027 a las 20:05 => El ocho de enero de dos mil veintisiete a las veinte cero cinco
es: lun., 3 ene., a la 1:00 => lunes, tres de enero, a la una en punto
es-MX: a las 3:30 p. m. hoy => a las tres treinta de la tarde hoy
es: mié 5, a la 1 => miércoles cinco, a la una
es-US: 03/04/2025 => tres, cuatro, dos mil veinticinco
fr: mar. 1er janv. 2027 à 14h30
    => mardi premier janvier deux mille vingt-sept à quatorze heures trente
fr: 9h-17h, à 1 h => neuf à dix-sept heures, à une heure
fr-CA: 2027-01-08, 14 h 30 => huit janvier deux mille vingt-sept, quatorze heures trente
it: lun 1/5/2027 alle 14.30 => lunedì primo maggio duemilaventisette alle quattordici e trenta
nl: ma 08-01-2027 om 14.30 uur
    => maandag acht januari tweeduizendzevenentwintig om veertien uur dertig
nl: zo 3 keer, ma t/m vr => zo drie keer, maandag tot en met vrijdag
pt-BR: seg., 1º de jan. às 2h30 => segunda-feira, primeiro de janeiro às duas horas e trinta
pt-BR: vou ter 3 filhos => vou ter três filhos
"""
AMOUNTS = """
de: 1.000,56 €, €1,000.01 => eintausend Euro und sechsundfünfzig Cent, eintausend Euro und ein Cent
de: -12,- €/Monat, 2,5 Mio. € => minus zwölf Euro pro Monat, zwei Komma fünf Millionen Euro
de: 1 SEK, 1 %, -3 °C => eine Schwedische Krone, ein Prozent, minus drei Grad Celsius
de: 3x/Tag, 1½ kg, 3:2, 5-10 km
    => drei Mal pro Tag, eineinhalb Kilogramm, drei zu zwei, fünf bis zehn Kilometer
de: 2 + 3 = 5, Nr. 1 => zwei plus drei gleich fünf, Nummer eins
de: 10⁻³, die 1990er, 3-mal => zehn hoch minus drei, die neunzehnhundertneunziger, dreimal
de-CH: ab Fr. 12.10, am Fr. 3. Mai => ab zwölf Franken und zehn Rappen, am Freitag dritten Mai
de-CH: Fr. 1'000.30 => eintausend Franken und dreissig Rappen
es: 21,01 €, 21 £, 21 % => veintiún euros con un céntimo, veintiuna libras, veintiuno por ciento
es: 1.000.000 €, €3 millones => un millón de euros, tres millones de euros
es: 1,500 y 1.500 => uno coma cinco cero cero y mil quinientos
es-MX: $1,500 y 1.500 => mil quinientos pesos y uno punto cinco cero cero
fr: 1\u202f000,50 €, 3€50 => mille euros et cinquante centimes, trois euros et cinquante centimes
fr: 2 M€, 1,5 km, 16 Go => deux millions d'euros, un virgule cinq kilomètre, seize gigaoctets
fr-BE: Il a 75 ans. => Il a septante-cinq ans.
fr-CA: 12,50 $ => douze dollars et cinquante cents
it: € 1,01, 20 €/h, 2 mln di euro => un euro e un centesimo, venti euro all'ora, due milioni di euro
nl: € -1,50, € 1,- => min één euro en vijftig cent, één euro
pt-BR: R$ 2,5 mil, R$ 1,16 => dois mil e quinhentos reais, um real e dezesseis centavos
pt-PT: 0,16 €, 1 000 000 000 € => dezasseis cêntimos, mil milhões de euros
"""
AGREEMENT = """
de: in der 3. Etage, die 2. Tür, ihr 3. Kind
    => in der dritten Etage, die zweite Tür, ihr drittes Kind
de: zum 100. Geburtstag, 3. Stock => zum einhundertsten Geburtstag, dritter Stock
de: Drücken Sie die 1. Dann warten Sie. => Drücken Sie die eins.|Dann warten Sie.
de: 1 Frau, in 1 Stunde, für 1 Tag => eine Frau, in einer Stunde, für einen Tag
es: 200 casas, 21 días, 1 de 3 => doscientas casas, veintiún días, uno de tres
es: el 1.º piso, la 3.ª, el 3.º => el primer piso, la tercera, el tercero
fr: la 1re fois, le 2e, 21 personnes => la première fois, le deuxième, vingt-et-une personnes
it: il 3° piano, la 2ª, 30° fuori => il terzo piano, la seconda, trenta gradi fuori
it: 1 ora, 1 studente, 1 camera => un'ora, uno studente, una camera
nl: de 3e en de 8ste => de derde en de achtste
pt: 2 mil pessoas => duas mil pessoas
pt: 2 casas, 2 dias, a 2ª via => duas casas, dois dias, a segunda via
"""


@pytest.mark.parametrize(
    ("language", "text", "spoken"), [*rows(DATES_AND_TIMES), *rows(AMOUNTS), *rows(AGREEMENT)]
)
def test_each_language_is_read_as_its_speakers_say_it(language, text, spoken):
    assert said(text, language=language) == spoken


def test_an_unknown_region_is_read_as_its_language_is():
    assert said("1,5 €", language="de-Latn-ZZ") == "ein Euro und fünfzig Cent"
