"""The value that a listener reads back is the value that was written.

The listener here shares nothing with the rules: it has its own words for numbers.
"""

import re
from decimal import Decimal
from random import Random

import pytest

from tests.support.text import split

# From 0 to 19, the tens, and then other words with their values. A bar parts a word's forms.
NUMBERS = {
    "en": """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
        fifteen sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty
        ninety hundred=100 thousand=1e3 million=1e6 billion=1e9 and= oh=0""",
    "de": """null eins|eine|ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn
        vierzehn fünfzehn sechzehn siebzehn achtzehn neunzehn zwanzig dreißig|dreissig vierzig
        fünfzig sechzig siebzig achtzig neunzig hundert=100 tausend=1e3 million|millionen=1e6
        milliarde|milliarden=1e9 und=""",
    "es": """cero uno|un|ún|una dos|dós tres|trés cuatro cinco seis|séis siete ocho nueve diez|dieci
        once doce trece catorce quince - - - - veinte|veinti treinta cuarenta cincuenta sesenta
        setenta ochenta noventa cien|ciento|cientos=100 quinientos=500 setecientos=700
        novecientos=900 mil=1e3 millón|millones=1e6 y|de=""",
    "fr": """zéro un|une deux trois quatre cinq six sept huit neuf dix onze douze treize quatorze
        quinze seize - - - vingt trente quarante cinquante soixante septante
        quatrevingt|quatrevingts|huitante nonante cent|cents=100 mille=1e3 million|millions=1e6
        milliard|milliards=1e9 et|de|d=""",
    "it": """zero uno|un|una due tre|tré quattro cinque sei sette otto nove dieci undici dodici
        tredici quattordici quindici sedici diciassette diciotto diciannove venti|vent trenta|trent
        quaranta|quarant cinquanta|cinquant sessanta|sessant settanta|settant ottanta|ottant
        novanta|novant cento|cent=100 mille|mila=1e3 milione|milioni=1e6 miliardo|miliardi=1e9
        e|di=""",
    "nl": """nul een|één twee drie vier vijf zes zeven acht negen tien elf twaalf dertien veertien
        vijftien zestien zeventien achttien negentien twintig dertig veertig vijftig zestig zeventig
        tachtig negentig honderd=100 duizend=1e3 miljoen=1e6 miljard=1e9 en|ën=""",
    "pt": """zero um|uma dois|duas três quatro cinco seis sete oito nove dez onze doze treze catorze
        quinze dezesseis|dezasseis dezessete|dezassete dezoito dezenove|dezanove vinte trinta
        quarenta cinquenta sessenta setenta oitenta noventa cem|cento|centos=100 duzentos=200
        trezentos=300 quinhentos=500 mil=1e3 milhão|milhões=1e6 bilhão|bilhões=1e9 e|de=""",
}
MONTHS = {
    "en": "January February March April May June July August September October November December",
    "de": "Januar Februar März April Mai Juni Juli August September Oktober November Dezember",
    "es": """enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre
        diciembre""",
    "fr": "janvier février mars avril mai juin juillet août septembre octobre novembre décembre",
    "it": """gennaio febbraio marzo aprile maggio giugno luglio agosto settembre ottobre novembre
        dicembre""",
    "nl": "januari februari maart april mei juni juli augustus september oktober november december",
    "pt": """janeiro fevereiro março abril maio junho julho agosto setembro outubro novembro
        dezembro""",
}
CODE_IS = {
    "en": "Your code is",
    "de": "Ihr Code lautet",
    "es": "Su código es",
    "fr": "Votre code est",
    "it": "Il codice è",
    "nl": "Uw code is",
    "pt": "O código é",
}
MINUS = re.compile(r"(?:minus|menos|moins|meno|min) ")
POINT = re.compile(r"(?i) (?:point|punkt|punto?|ponto|[ck]omm?a|v[ií]rg[uo]l[ae]) ")
EUROS = re.compile(r"(?i)euros?(?: (?:and|und|con|et|e|en) |\Z)")
CENTS = re.compile(r"(?i) (?:cents?|c[éê]ntimos?|centimes?|centesim[oi])\Z")
LOCALES = [*NUMBERS, "en-GB", "de-CH", "es-MX", "fr-BE", "fr-CA", "fr-CH", "nl-BE", "pt-PT"]
STYLES = [(",", "."), (".", ","), (" ", ","), ("\u202f", ","), (" ", "."), ("'", "."), ("’", ",")]


class Listener:
    def __init__(self, locale):
        self.locale, self.language = locale, locale[:2]
        self.words = {}
        places = [*range(20), *range(20, 100, 10)]
        for at, entry in enumerate(NUMBERS[self.language].split()):
            forms, is_given, value = entry.partition("=")
            value = (int(float(value)) if value else None) if is_given else places[at]
            self.words |= dict.fromkeys(forms.split("|"), value)
        self.by_length = sorted(self.words, key=len, reverse=True)

    def hear(self, text):
        return "".join(piece.text for piece in split([text], 2000, language=self.locale))

    def values(self, letters):
        if not letters:
            return []
        for word in self.by_length:
            if letters.startswith(word) and (rest := self.values(letters[len(word) :])) is not None:
                return [self.words[word], *rest]
        return None

    def integer(self, words):
        values = self.values(re.sub("[ '-]", "", words.lower()))
        assert values is not None, words
        sums = []
        for value in filter(None, values):
            if value in (100, 10**3, 10**6, 10**9):
                value *= sum(part for part in sums if part < value) or 1
                sums = [part for part in sums if part > value]
            sums.append(value)
        return sum(sums)

    def digits(self, words):
        return "".join(str(self.words[word]) for word in re.findall(r"\w+", words))

    def decimal(self, words):
        whole, *decimals = POINT.split(MINUS.sub("", words))
        value = Decimal(f"{self.integer(whole)}.{self.digits(''.join(decimals))}")
        return -value if MINUS.match(words) else value

    def price(self, words):
        *euros, cents = EUROS.split(MINUS.sub("", words))
        value = self.integer("".join(euros)) + Decimal(self.integer(CENTS.sub("", cents))) / 100
        return -value if MINUS.match(words) else value


def draw(random):
    """A value with two decimals, and one way to write it."""
    digits = "".join(random.choices("00112345678899", k=random.randint(3, 13)))
    value = Decimal(digits).scaleb(-2)
    group, point = random.choice([*STYLES, ("", "."), ("", ",")])
    return value, f"{value:,}".translate({ord(","): group, ord("."): point})


@pytest.fixture(params=LOCALES)
def listener(request):
    return Listener(request.param)


def test_numbers_and_prices(listener):
    random = Random(listener.locale)
    for _ in range(60):
        value, written = draw(random)
        sign = random.choice(["", "", "-", "−"])
        value = -value if sign else value
        assert listener.decimal(listener.hear(sign + written)) == value, written
        price = random.choice(["{}€{}", "{}{} €", "{}{}\xa0EUR", "EUR {}{}", "€ {}{}"])
        assert listener.price(listener.hear(price.format(sign, written))) == value, written


def test_codes(listener):
    random = Random(listener.locale)
    lead = CODE_IS[listener.language]
    for _ in range(30):
        code = "".join(random.choices("0123456789", k=random.randint(3, 16)))
        size, gap = random.choice([(16, ""), (3, " "), (4, " "), (3, "-")])
        written = gap.join(code[at : at + size] for at in range(0, len(code), size))
        assert listener.digits(listener.hear(f"{lead} {written}.")[len(lead) :]) == code, written


def test_times(listener):
    random = Random(listener.locale)
    for _ in range(30):
        hour, minute = random.randint(13, 23), random.randint(1, 59)
        heard = listener.hear(f"{hour}:{minute:02}")
        words = re.sub(r" (?:Uhr|uur|heures|horas)\b", "", heard.removesuffix(" PM")).split()
        hour -= 12 * heard.endswith(" PM")
        readings = [
            (listener.integer(" ".join(words[:at])), listener.integer(" ".join(words[at:])))
            for at in range(1, len(words))
        ]
        assert (hour, minute) in readings, heard


def test_dates(listener):
    random = Random(listener.locale)
    for _ in range(20):
        year, month, day = random.randint(2001, 2009), random.randint(1, 12), random.randint(20, 28)
        form = random.choice(["{0}-{1:02}-{2}", "{2}.{1:02}.{0}", "{2}/{1}/{0}", "{1}/{2}/{0}"])
        heard = listener.hear(form.format(year, month, day))
        first, last = heard.split(MONTHS[listener.language].split()[month - 1])
        if listener.language == "en":
            first, last = (first + last).split(",")
            ordinals = "tieth first second third fourth fifth sixth seventh eighth".split()  # noqa: SIM905
            assert re.search(rf"twen(?:ty-)?{ordinals[day - 20]}\b", first), heard
        else:
            assert listener.integer(first.removesuffix("ster ")) == day, heard
        assert listener.integer(last) == year, heard
