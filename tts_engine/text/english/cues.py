"""The English words that tell a code from a quantity."""

from tts_engine.text.common.cues import Cues, CueWords
from tts_engine.text.common.tables import any_of
from tts_engine.text.english.units import UNITS, WORDS

CUES = Cues(
    CueWords(
        codes=r"""(?:pass|post|zip|bar)?codes? pins? otp password ids? identifier zip cv[vc] ssn
            numbers?(?!_of) no(?=\.) digits ref reference confirmation locator token iban isbn sku
            vin plate serial ext extension flight room suite dial (?:tele)?phone tel fax
            mobile box""",
        records=r"""(?:card|account|visa|mastercard|amex) acct order ticket invoice case booking
            reservation policy claim tracking member(?:ship)? customer voucher coupon key
            confirm call(?:ed|ing)? text reach enter type press unit apartment apt""",
        endings="""(?:end|start|begin)(?:s|ed|n?ing)?_(?:in|with) ending
            last_(?:four|4)(?:_are|_is)?""",
        links=r"""is are was were be reads as now still again number no us me at on
            it['’]s that['’]s it that""",
        totals=r"""balance totals? amount price costs? sum fee limit salary owe pay paid worth
            population score count number_of about around approximately""",
        counted=r"""people persons users customers guests items units points times days years
            bucks steps words copies calories""",
        plurals=r"""(?!(?:was|has|his|its|this|does|yes|plus|thanks|unless|as|is)\b)[a-z]+[^\Wsu]s
            men women children""",
    ),
    f"{any_of(UNITS)}|(?i:{any_of(WORDS)})",
)
