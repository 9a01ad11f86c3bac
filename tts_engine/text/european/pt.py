"""Portuguese."""

from tts_engine.text.common.cues import CueWords
from tts_engine.text.european.table import Table, by_gender

TABLE = Table(
    cues=CueWords(
        codes=r"""c[oó]digos? senha pin n[uú]meros? n\.?[º°] d[ií]gitos algarismos id identificador
            referência localizador protocolo confirmação iban nif cpf cnpj rg cep matrícula placa
            telefone tel fax celular telemóvel ramal extensão voo""",
        records=r"""(?:cartão|conta) pedido encomenda reserva fatura bilhete apólice agência
            lig(?:ue|ar|a) dis(?:que|car) mar(?:que|car)""",
        endings=r"(?:termin|acab|começ)\w+_(?:em|com|por) final",
        links="é são era será o para postal",
        totals="saldo total valor preço custa montante soma quantidade cerca",
        counted="pessoas habitantes clientes unidades pontos vezes",
        plurals=r"(?!(?:mais|pois|depois|antes|após)\b)[a-zà-ú]{3,}s",
    ),
    marks="""
        . ponto; , vírgula; / barra; @ arroba; - hífen; _ sublinhado; + mais; : dois pontos
        ~ til; % por cento; = igual""",
    symbols="""
        + mais; − menos; × vezes; ÷ dividido por; = igual a; < menor que; > maior que; ^ elevado a
        ≤ no máximo; ≥ no mínimo; ≈ cerca de; ± mais ou menos; & e; # número; § parágrafo
        n.º número; nº número; n° número; Tel. telefone; aprox. aproximadamente""",
    letters="""
        A á; E é; O ó; Á á com acento; É é com acento; Í I com acento; Ó ó com acento
        Ú U com acento""",
    capital="{} maiúsculo",
    to="a",
    against="a",
    plus="e",
    per="por",
    of="de",
    times="vez/vezes",
    fractions="meio, um terço, dois terços, um quarto, três quartos",
    feminine=r"""(?!dia|mapa|\w*grama|(?:proble|siste|te|idio)ma|planeta)\w+as?
        \w+(?:[çs]ão|[çs]ões|dades?|agem|agens) noites? vez(?:es)? mulher(?:es)? partes? classes?
        chaves? tardes? fotos? motos? mãos? suítes?""",
    not_nouns=r"""\w{1,2} [dn][ao]s com sem por para que uma mais menos são era está estão até entre
        sobre desde mas como agora cada contra hoje pel[ao]s?""",
    labels=r"número nº opção quarto porta portão linha página passo sala tecla dia digite",
    count_form=by_gender,
    ordinals="º ordinal-masculine; ª ordinal-feminine; o ordinal-masculine; a ordinal-feminine",
    currencies="""
        EUR: euro*, cêntimo*; $: dólar/dólares, centavo*; GBP: libra*, pêni/pence; JPY: iene*
        BRL: real/reais, centavo*; CHF: franco* suíço*, cêntimo*""",
    cents="centavo*",
    with_cents="e",
    scales="mil 3; mi 6; bi 9",
    units="hs h; hrs h; seg s; gr g",
    first_day="primeiro",
    date_link=" de ",
    homographs="ter dom",
    date_cues=r"dia em até desde data:? \w+-feira,? sábado,? domingo,?",
    clock=("{hour} {hours}", "{hour} {hours} e {minute}"),
    time_suffixes="horas? hrs hs? min",
    time_cues="às das",
    day_periods=("da manhã", "da tarde", "da noite"),
    corrections={r"(?<!e )\bum mil\b": "mil"},
)
