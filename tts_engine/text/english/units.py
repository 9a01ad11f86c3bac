"""The names of currencies and units."""

from tts_engine.text.common import cldr
from tts_engine.text.common.tables import names

CURRENCIES = names("""
    $: dollar*, cent*; US$ USD: US dollar*, cent*; C$ CA$ CAD: Canadian dollar*, cent*
    A$ AU$ AUD: Australian dollar*, cent*; NZ$ NZD: New Zealand dollar*, cent*
    HK$ HKD: Hong Kong dollar*, cent*; S$ SGD: Singapore dollar*, cent*
    MX$ MXN: Mexican peso*, centavo*
    € EUR: euro*, cent*; £ GBP: pound*, penny/pence; ₹ INR: rupee*, paisa/paise; ¢: cent*
    ¥ JPY: yen; CN¥ CNY RMB: yuan; ₩ KRW: won; ₽ RUB: ruble*; CHF: Swiss franc*, centime*
    R$ BRL: real/reais, centavo*; ₪: shekel*; ₺: lira; ₦: naira; ₿ BTC: bitcoin
""")
CURRENCIES |= {
    code: [cldr.currency_name(code, "en")] for code in cldr.currency_codes() - CURRENCIES.keys()
}
UNITS = names("""
    %: percent; ‰: per mille; °: degree*; °C ℃: degree* Celsius; °F ℉: degree* Fahrenheit
    km: kilometer*; m: meter*; cm: centimeter*; mm: millimeter*; µm μm: micrometer*; nm: nanometer*
    mi: mile*; yd: yard*; ft: foot/feet; kg: kilogram*; g: gram*; mg: milligram*
    µg μg mcg: microgram*; lb lbs: pound*; oz: ounce*; L l: liter*; ml mL: milliliter*
    dL: deciliter*; gal: gallon*; tsp: teaspoon*; tbsp: tablespoon*; kcal: kilocalorie*
    m² m2: square meter*; km² km2: square kilometer*; ft² sqft: square foot/square feet
    m³ m3: cubic meter*; mph: mile* per hour; kph kmh: kilometer* per hour; mpg: mile* per gallon
    h hr hrs: hour*; min mins: minute*; s sec secs: second*; ms: millisecond*; ns: nanosecond*
    µs μs: microsecond*; wk wks: week*; mo: month*; yr yrs: year*
    KB kB: kilobyte*; MB: megabyte*; GB: gigabyte*; TB: terabyte*; kbps Kbps: kilobit* per second
    Mbps: megabit* per second; Gbps: gigabit* per second; px: pixel*; fps: frame* per second
    Hz: hertz; kHz: kilohertz; MHz: megahertz; GHz: gigahertz; dB: decibel*; bpm: beat* per minute
    W: watt*; kW: kilowatt*; MW: megawatt*; kWh: kilowatt hour*; V: volt*; mAh: milliamp hour*
    rpm: revolution* per minute; psi: pound* per square inch; hp: horsepower
""")
# The plurals that show a number to be a quantity.
WORDS = {UNITS[unit][0].many for unit in UNITS} | {
    name.many.split()[-1]
    for sign in ("$", "€", "£", "¥", "₹", "CHF", "MXN")
    for name in CURRENCIES[sign]
}
