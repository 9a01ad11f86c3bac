"""What a listener must be able to write down."""

import re

import pytest
from piper.phonemize_espeak import EspeakPhonemizer

from tests.support.text import rows, said

CODES = """
en: Your card ends in 4021. => Your card ends in four zero two one.
en: The card ends in 2027 => The card ends in two zero two seven
en: I have 482913, is that right? => I have four eight two nine one three, is that right?
en: The code we sent you is 4800 => The code we sent you is four eight zero zero
en: Order 4821 has shipped => Order four eight two one has shipped
en: The codes are 482 and 993 => The codes are four eight two and nine nine three
en: 4021 is your code => four zero two one is your code
en: Your order number is #482 => Your order number is four eight two
en: 555–0199 => five five five, zero one nine nine
en: PIN: 48-29-13 => PIN: four eight, two nine, one three
en: 5551234567 => five five five, one two three, four five six seven
en: 555 0199 24 hours => five five five, zero one nine nine, twenty-four hours
en: 555.123.4567 => five five five, one two three, four five six seven
en: Your reference is XKQPLM. => Your reference is, X, K, Q, P, L, M.
en: Your ID is AB 123 => Your ID is, A, B, one two three
en: The password is aB3x => The password is, A, capital B, three, X
en: INV-2024-03-15 => I, N, V, two zero two four, zero three, one five
en: SW1A 1AA is near => S, W, one, A, one, A, A, is near
en: NO93 8601 1117 947 => N, O, nine three, eight six zero one, one one one seven, nine four seven
en: That's S-H-A-Y-N-E. => That's, S, H, A, Y, N, E.
en: S. M. I. T. H. Is that right? => S, M, I, T, H.|Is that right?
en: I. A. N. => I, A, N.
en: A N N A and l-e-e => A, N, N, A, and, L, E, E
de: Ihre Bestellnummer lautet 4821. => Ihre Bestellnummer lautet vier acht zwei eins.
de: 030/123456 => null drei null, eins zwei drei vier fünf sechs
de: Hauptstr. 5, 10115 Berlin => Hauptstr. fünf, eins null eins eins fünf Berlin
de: M-Ü-L-L-E-R => M, Ü, L, L, E, R
es: Termina en 4021 => Termina en cuatro cero dos uno
es: 612 345 678 => seis uno dos, tres cuatro cinco, seis siete ocho
es: 12345678L => uno dos tres cuatro, cinco seis siete ocho, L
es: R-E-Y => R, E, i griega
fr: 01.23.45.67.89 => zéro un, deux trois, quatre cinq, six sept, huit neuf
fr: Votre code PIN est le 4821 => Votre code PIN est le quatre huit deux un
it: +39 06 1234 5678 => più tre nove, zero sei, uno due tre quattro, cinque sei sette otto
it: Il codice è 482 => Il codice è quattro otto due
nl: 1012 AB Amsterdam => één nul één twee, A, B, Amsterdam
nl: 06-12345678 => nul zes, één twee drie vier, vijf zes zeven acht
pt: CPF 123.456.789-09 => CPF um dois três, quatro cinco seis, sete oito nove, zero nove
pt: L-E-O => L, é, ó
"""
QUANTITIES = """
en: Your contract ends in 2027 => Your contract ends in twenty twenty-seven
en: The code lasts 300 seconds => The code lasts three hundred seconds
en: Your account balance is 1500 => Your account balance is one thousand five hundred
en: The number is 3.14 or -425
    => The number is three point one four or minus four hundred twenty-five
en: 12001 people, 25000 => twelve thousand one people, twenty-five thousand
en: 10.50-12.75, 1 000-2 000
    => ten point five zero to twelve point seven five, one thousand to two thousand
en: a 6-digit code, 128GB => a six-digit code, one hundred twenty-eight gigabytes
de: Der Code ist 300 Sekunden gültig => Der Code ist dreihundert Sekunden gültig
fr: Y a-t-il 100 000 001 habitants => Y a-t-il cent millions un habitants
"""


@pytest.mark.parametrize(("language", "text", "spoken"), rows(CODES))
def test_a_code_is_said_one_character_at_a_time(language, text, spoken):
    assert said(text, language=language) == spoken


@pytest.mark.parametrize(("language", "text", "spoken"), rows(QUANTITIES))
def test_what_only_looks_like_a_code_is_not(language, text, spoken):
    assert said(text, language=language) == spoken


def test_a_code_on_a_line_of_its_own_is_known_by_the_line_before():
    assert said("Your code is:\n\n**4821**", language="en") == "Your code is:|four eight two one"


@pytest.mark.parametrize(
    ("voice", "text", "sounds"),
    [
        ("en-us", "S-H-A-Y-N-E", "ɛs eɪtʃ eɪ waɪ ɛn iː"),
        ("en-us", "A-D-A too", "eɪ diː eɪ tuː"),
        ("en-us", "AA1A2 too", "eɪ eɪ wʌn eɪ tuː tuː"),
        ("en-us", "2A too", "tuː eɪ tuː"),
        ("de", "A-Y-Ö", "ɑː ʏpsɪlɔn øː"),
        ("es", "Y-O-I", "i ɣɾiʲeɣa o i"),
        ("fr", "Y-A-E", "iɡʁɛk a ə"),
        ("it", "A-H-E", "aː akːa eː"),
        ("nl", "Y-E-A", "ɣriksə ɛɪ eː aː"),
        ("pt-br", "E-I-O", "ɛ i ɔ"),
    ],
)
def test_pipers_phonemiser_says_the_letters_by_their_names(voice, text, sounds):
    (phonemes,) = EspeakPhonemizer().phonemize(voice, said(text, language=voice))
    assert re.sub("[ˈˌ,]", "", "".join(phonemes)) == sounds
