"""The names of a locale's currencies, units and large numbers."""

import re

from babel import Locale
from babel.numbers import format_compact_decimal, get_territory_currencies
from babel.units import format_unit

from tts_engine.text.common import cldr
from tts_engine.text.common.tables import Name, names, pairs
from tts_engine.text.european.table import Table

_SIGNS = pairs("""
    € EUR; £ GBP; ¥ JPY; ₹ INR; ₩ KRW; ₽ RUB; ₪ ILS; ₺ TRY; R$ BRL; US$ USD; U$S USD; $US USD
    C$ CAD; CA$ CAD; $CA CAD; A$ AUD; AU$ AUD; MX$ MXN; zł PLN; S/ PEN; SFr. CHF
""")
_PESOS = frozenset(("ARS", "CLP", "COP", "CUP", "DOP", "MXN", "UYU"))
_WITH_CENTS = frozenset(("AUD", "BRL", "CAD", "HKD", "NZD", "SGD", "USD", *_PESOS))
_UNITS = pairs("""
    % concentr-percent; ‰ concentr-permille; ° angle-degree; °C temperature-celsius
    °F temperature-fahrenheit; km length-kilometer; m length-meter; cm length-centimeter
    mm length-millimeter; µm length-micrometer; nm length-nanometer; ft length-foot
    kg mass-kilogram; g mass-gram; mg mass-milligram; µg mass-microgram; lb mass-pound
    oz mass-ounce; l volume-liter; ml volume-milliliter; cl volume-centiliter
    dl volume-deciliter; m² area-square-meter; km² area-square-kilometer
    cm² area-square-centimeter; m³ volume-cubic-meter; cm³ volume-cubic-centimeter
    km/h speed-kilometer-per-hour; mph speed-mile-per-hour; kcal energy-kilocalorie
    h duration-hour; min duration-minute; s duration-second; ms duration-millisecond
    kB digital-kilobyte; MB digital-megabyte; GB digital-gigabyte
    TB digital-terabyte; Mbit digital-megabit; Gbit digital-gigabit; Hz frequency-hertz
    kHz frequency-kilohertz; MHz frequency-megahertz; GHz frequency-gigahertz; W power-watt
    kW power-kilowatt; MW power-megawatt; kWh energy-kilowatt-hour; V electric-volt
""")
_VARIANTS = pairs("""
    ℃ °C; ºC °C; ℉ °F; ºF °F; L l; mL ml; m2 m²; km2 km²; m3 m³; KB kB; μm µm; μg µg; Km km
    KM km; Kg kg; KG kg; sec s
""")
_PERIODS = ("duration-day", "duration-week", "duration-month", "duration-year")


def currencies(table: Table, locale: str) -> dict[str, list[Name]]:
    """For each way to write a currency: its name, and that of its hundredth if that is known."""
    short = names(table.currencies)
    found = {
        code: [cldr.currency_name(code, locale), *[Name.parse(table.cents)] * (code in _WITH_CENTS)]
        for code in cldr.currency_codes() | set(_SIGNS.values())
    }
    found |= short
    found |= {sign: found[code] for sign, code in _SIGNS.items()}
    region = Locale.parse(locale).territory
    if region and "peso" in short and _PESOS & set(get_territory_currencies(region)):
        found["$"] = short["peso"]
    if region in ("CH", "LI"):
        found["Fr."] = found["fr."] = found["CHF"]
    # A price may have the name in place of the sign. Pounds may be a weight.
    for key, (name, *coins) in short.items():
        if key != "GBP":
            head = Name(name.one.split()[0], name.many.split()[0])
            is_noun = head.one.islower() or head == name
            found |= {word: [head, *coins] for word in head if is_noun}
    del found["TRY"]
    return found


def units(table: Table, locale: str) -> dict[str, Name]:
    found = {symbol: _unit(unit, locale) for symbol, unit in _UNITS.items()}
    return found | {way: found[symbol] for way, symbol in (_VARIANTS | pairs(table.units)).items()}


def periods(locale: str) -> list[Name]:
    return [_unit(unit, locale) for unit in _PERIODS]


def scales(locale: str) -> dict[int, Name]:
    """The names of a million, a billion and a trillion, by their powers of ten."""

    def name(number: int) -> str:
        return _without_number(format_compact_decimal(number, format_type="long", locale=locale))

    return {power: Name(name(10**power), name(5 * 10**power)) for power in (6, 9, 12)}


def _unit(unit: str, locale: str) -> Name:
    return Name(*(_without_number(format_unit(n, unit, "long", locale=locale)) for n in (1, 5)))


def _without_number(text: str) -> str:
    return " ".join(re.sub("[0-9]", "", text).split())
