"""Italian."""

import re

from tts_engine.text.common.cues import CueWords
from tts_engine.text.european.table import Table


def _count_form(number: int, before: str, noun: str, is_feminine: bool) -> str:
    """Only "uno" agrees with its noun. It keeps its ending before the sounds that take "lo"."""
    if number != 1 or (not is_feminine and re.match("s[^aeiou]|[zxy]|gn|ps", noun)):
        return "numbering"
    return "cardinal-feminine" if is_feminine else "cardinal-masculine"


TABLE = Table(
    cues=CueWords(
        codes=r"""codic[ei] cod pin otp password numer[oi] n(?=\.) n[º°] cifre id identificativo
            riferimento conferma iban cap targa partita_iva telefono tel fax cellulare
            interno volo""",
        records=r"""(?:carta|conto) ordine prenotazione fattura biglietto pratica polizza spedizione
            chiam\w+ componi componga contatt\w+""",
        endings=r"(?:termin|finisc|inizi)\w+_(?:con|in|per)",
        links="è sono era sarà il lo al allo postale fiscale",
        totals="saldo totale importo prezzo costa somma circa",
        counted="persone abitanti clienti unità punti volte pezzi",
    ),
    marks="""
        . punto; , virgola; / barra; @ chiocciola; - trattino; _ trattino basso; + più
        : due punti; ~ tilde; % per cento; = uguale""",
    symbols="""
        + più; − meno; × per; ÷ diviso; = uguale a; < minore di; > maggiore di; ^ elevato a
        ≤ al massimo; ≥ almeno; ≈ circa; ± più o meno; & e; # numero; § paragrafo
        n. numero; n° numero; nº numero; Tel. telefono; ca. circa""",
    letters="""
        À A accentata; È E accentata; É E accentata; Ì I accentata; Ò O accentata; Ù U accentata""",
    capital="{} maiuscola",
    to="a",
    against="a",
    plus="e",
    per="per",
    of="di",
    times="volta/volte",
    fractions="mezzo, un terzo, due terzi, un quarto, tre quarti",
    feminine=r"(?!problema|programma|sistema|tema)\w+[aà] \w+[sz]ione notte chiave classe parte",
    not_nouns=r"""\w{1,2} (?:d[ae]|ne|su|a)l\w{0,2} con per tra fra che gli una sono era più meno
        oppure poi senza oggi domani""",
    labels=r"numero n\. opzione camera stanza porta linea pagina binario sala tasto prem\w+",
    count_form=_count_form,
    ordinals="º ordinal-masculine; ª ordinal-feminine; o ordinal-masculine; a ordinal-feminine",
    currencies="""
        EUR: euro, centesimo/centesimi; $: dollaro/dollari, centesimo/centesimi; JPY: yen
        GBP: sterlina/sterline, penny/pence; CHF: franco/franchi, centesimo/centesimi""",
    cents="centesimo/centesimi",
    with_cents="e",
    scales="mila 3; mln 6; Mln 6; mld 9; Mld 9",
    units="mq m²; gr g; lt l; ora h",
    first_day="primo",
    months="sett 9; genn 1; febbr 2",
    homographs="mar",
    date_cues=r"il dal al del data:? \w+dì sabato domenica",
    clock=("{hour}", "{hour} e {minute}"),
    time_suffixes="",
    time_cues="ore alle dalle le",
    corrections={
        r"\buna (?=[aeiou])": "un'",
        r"\bpercento\b": "per cento",
        r"\bper (?=ora|anno)": "all'",
        r"\bper (?=giorno|mese|minuto|secondo|chilo|litro|metro)": "al ",
        r"\bper (?=settimana|notte|persona)": "a ",
    },
)
