"""German."""

import re

from tts_engine.text.common.cues import CueWords
from tts_engine.text.common.tables import either
from tts_engine.text.european.table import Table

_IS_FEMININE = re.compile(
    either(r"""(?!(?:Name|Kunde|Ende|Gebäude|Promille|\w*byte)\b)\w+e
        \w+(?:ung|[hk]eit|schaft|ion|tät) \w*[zZ](?:ahl|eit)
        Person Nacht Frau Uhr Nummer Fahrt Stadt Tür Liga Hand Nachricht""")
    + r"\b"
)
_IS_NEUTER = re.compile(
    either(r"""\w*(?:[mM]al|[jJ]ahr|[kK]ind|[zZ]immer|[gG]ramm|geschoss|werk|chen|ment|byte|watt|um)
        Quartal Semester Kapitel Prozent Pfund Stück Ticket Paket Auto Buch Bett Haus Spiel Kilo
        Jahrhundert OG Grad Volt""")
    + r"\b"
)
_DATIVE = "(?:ab|an|auf|aus|bei|hinter|in|mit|nach|neben|seit|unter|von|vor|während|wegen|zu)"
_AFTER_DATIVE = re.compile(r"(?i)\b(?:ab|aus|bei|in|mit|nach|seit|von|vor|zu) \Z")
_AFTER_ACCUSATIVE = re.compile(r"(?i)\b(?:für|um|ohne|gegen|kostet|dauert|haben?|zahlen?) \Z")
_POSSESSIVE = "(?:[dkms]?ein|ihr|unser)"
_WEAK = re.compile(
    rf"(?i)\b(?:[ai]m|vom|zu[mr]|beim|de[mns]|{_POSSESSIVE}e[mnrs]|(?:jed|dies)e[mn]|ab|bis|seit"
    rf"|{_DATIVE} (?:der|dieser|jeder)|(?:am|ab|bis|vom|zum|für) (?:\w+(?:tag|woch)|\0+),?) \Z"
)
_DEFINITE = re.compile(rf"(?i)\b(d(?:er|ie|as)|ins|ans|aufs|{_POSSESSIVE}e|(?:jed|dies)e[rs]?) \Z")
_INDEFINITE = re.compile(rf"(?i)\b{_POSSESSIVE} \Z")
# The earlier ordinals of a list, which the article is for too.
_EARLIER = re.compile(r"(?:(?:[0-9]+\.|\0+)(?:,| und| oder) )+\Z")
_STARTS_ITEM = re.compile(r"\r\s*\Z")
# After these, a number is an ordinal even at the start of a line.
_RANKED = re.compile(r" (?:Stock|Etage|Klasse|Platz|Mal|Quartal|Jahrhundert|OG|Advent|Liga)\b")


def _count_form(number: int, before: str, noun: str, is_feminine: bool) -> str:
    noun = noun.partition(" pro ")[0].split()[-1]
    if number != 1 or not noun[0].isupper():
        return "numbering"
    is_feminine = bool(_IS_FEMININE.match(noun))
    if noun == "Uhr":
        return "cardinal-neuter"
    if _AFTER_DATIVE.search(before):
        return "cardinal-r" if is_feminine else "cardinal-m"
    if is_feminine:
        return "cardinal-feminine"
    is_object = _AFTER_ACCUSATIVE.search(before) and not _IS_NEUTER.match(noun)
    return "cardinal-n" if is_object else "cardinal-masculine"


def _dotted_form(before: str, after: str) -> str | None:
    """An ordinal's ending follows from its article, or without one from its noun's gender."""
    before = _EARLIER.sub("", before)
    noun = after.lstrip()
    has_noun = noun[:1].isalpha()
    if _WEAK.search(before):
        # "Von 1 bis 5." ends with a number.
        return (
            "ordinal-n"
            if has_noun or not re.search(r"(?i)(?<!\. )\b(?:bis|ab) \Z", before)
            else None
        )
    if article := _DEFINITE.search(before):
        if article[1].lower() == "die" and not noun:
            return None  # as in "Drücken Sie die 1."
        return "ordinal-n" if article[1] == "der" and _IS_FEMININE.match(noun) else "ordinal"
    is_listed = re.match(r"[,:]| [a-zäöü]|[-–]", after)
    is_sure = _INDEFINITE.search(before) or _RANKED.match(after)
    if not (is_sure or (is_listed and not _STARTS_ITEM.search(before))):
        return None
    if _IS_FEMININE.match(noun):
        return "ordinal"
    return "ordinal-s" if _IS_NEUTER.match(noun) else "ordinal-r"


TABLE = Table(
    cues=CueWords(
        codes=r"""\w*(?:codes?|nummern?|kennung|kennwort|passwort|kennzeichen|ziffern) \w*nr pin tan
            id plz postleitzahl geheimzahl iban referenz aktenzeichen vorwahl durchwahl telefon tel
            fax handy mobil hotline notruf postfach flug""",
        records=r"""\w*(?:karte|konto) bestellung auftrag buchung reservierung rechnung ticket
            vertrag vorgang sendung police rufen? wählen? erreichen erreichbar""",
        endings="ende[nt]_(?:auf|mit) endend_auf endung beginnt_mit",
        links="ist lautet lauten sind war heißt sie uns mich bitte die unter",
        totals=r"""\w*(?:betrag|summe|preis|stand) beträgt kostet kosten saldo guthaben anzahl
            insgesamt etwa rund""",
        counted="""personen leute menschen einwohner kunden gäste stück punkte mal tagen jahren
            monaten""",
    ),
    marks="""
        . Punkt; , Komma; / Schrägstrich; @ ät; - Bindestrich; _ Unterstrich; + plus
        : Doppelpunkt; ~ Tilde; % Prozent; = gleich""",
    symbols="""
        + plus; − minus; × mal; ÷ geteilt durch; = gleich; < kleiner als; > größer als; ^ hoch
        ≤ höchstens; ≥ mindestens; ≈ etwa; ± plus minus; & und; # Nummer; § Paragraf
        Nr. Nummer; ca. circa; Tel. Telefon""",
    capital="großes {}",
    to="bis",
    against="zu",
    plus="und",
    per="pro",
    times="Mal",
    fractions="ein halb, ein Drittel, zwei Drittel, ein Viertel, drei Viertel",
    not_nouns=r"[a-zäöü]\w*",
    labels=r"\w*(?:nummer|gleis|zimmer|raum|platz|linie|seite|option|taste|stufe|schritt) nr\. die",
    count_form=_count_form,
    suffixes=r"ern? mal (?:fach|jährig|tägig|stellig|stündig|monatig|wöchig)\w*",
    dotted_form=_dotted_form,
    currencies="""
        EUR: Euro, Cent; $: Dollar, Cent; GBP: Pfund, Penny/Pence; CHF: Franken, Rappen; JPY: Yen
        BRL: Real, Centavo*""",
    cents="Cent",
    with_cents="und",
    scales="Tsd 3; Tausend 3; Mio 6; Mill 6; Mrd 9",
    units="Std h; Min min; Sek s; qm m²; Ltr l",
    months="Mär 3; Mrz 3; Jun 6; Jul 7; Sep 9; Jänner 1",
    homographs="So Fr",
    date_cues=r"am vom zum den dem ab bis seit jeden \w+tag,? mittwoch,?",
    year_cues="jahre? seit ab bis von anno sommer winter herbst frühling",
    clock=("{hour} Uhr", "{hour} Uhr {minute}"),
    time_suffixes="Uhr",
    time_cues="um gegen",
    corrections={
        r"\bein[es] Uhr": "ein Uhr",
        r"\beine bis": "eins bis",
        "(?:(?<=ein)s)? und ein halb": "einhalb",
    },
)
