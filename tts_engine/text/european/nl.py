"""Dutch."""

from tts_engine.text.common.cues import CueWords
from tts_engine.text.european.table import Table

TABLE = Table(
    cues=CueWords(
        codes=r"""\w*(?:codes?|nummers?|cijfers) \w*nr pin id wachtwoord referentie kenmerk iban bsn
            kenteken telefoon tel fax mobiel toestel postbus vlucht""",
        records=r"""\w*(?:kaart|pas|rekening) bestelling order boeking reservering factuur ticket
            polis dossier zending bel(?:len|t)? bereik\w*""",
        endings=r"eindig\w+_(?:op|met) begint_met",
        links="is zijn was luidt ons mij op naar via",
        totals=r"saldo totaal \w*bedrag \w*prijs kost aantal ongeveer",
        counted="personen mensen inwoners klanten stuks punten keer",
    ),
    postcode="[1-9][0-9]{3}[ ][A-Z]{2}",
    marks="""
        . punt; , komma; / schuine streep; @ apenstaartje; - streepje; _ laag streepje; + plus
        : dubbele punt; ~ tilde; % procent; = is""",
    symbols="""
        + plus; − min; × keer; ÷ gedeeld door; = is; < kleiner dan; > groter dan; ^ tot de macht
        ≤ hoogstens; ≥ minstens; ≈ ongeveer; ± ongeveer; & en; # nummer; § paragraaf
        nr. nummer; ca. circa; Tel. telefoon; t/m tot en met""",
    letters="Y Griekse ij",
    capital="hoofdletter {}",
    to="tot",
    against="tegen",
    plus="en",
    per="per",
    times="keer",
    fractions="een half, een derde, twee derde, een kwart, drie kwart",
    not_nouns="",
    labels="",
    count_form=lambda number, before, noun, is_feminine: "numbering",
    ordinals="e ordinal; de ordinal; ste ordinal",
    currencies="""
        EUR: euro, cent; $: dollar, cent; GBP: pond, penny/pence; JPY: yen
        CHF: Zwitserse frank, centime*""",
    cents="cent",
    with_cents="en",
    scales="duizend 3; mln 6; mld 9",
    units="u h; gr g; ltr l",
    months="sept 9; febr 2; maa 3",
    homographs="zo ma do",
    date_cues=r"op vanaf tot per datum:? \w+dag",
    year_cues="in jaar sinds vanaf tot van",
    clock=("{hour} uur", "{hour} uur {minute}"),
    time_suffixes="uur u",
    time_cues="om",
    hour_letter="u",
    # Without its accents, "een" is the article.
    corrections={
        r"\been\b(?! (?:half|derde|kwart))": "één",
        "booggra": "gra",
        "één en een half": "anderhalf",
    },
)
