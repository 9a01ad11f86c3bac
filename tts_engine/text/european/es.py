"""Spanish."""

from tts_engine.text.common.cues import CueWords
from tts_engine.text.european.table import Table, by_gender

TABLE = Table(
    cues=CueWords(
        codes=r"""c[oó]digos? claves? contraseña pin nip n[uú]meros? núm n\.?[º°] d[ií]gitos cifras
            id identificador referencia localizador folio confirmación iban clabe dni nie nif rfc
            curp c\.?p matrícula tel[eé]fono tel tfno fax m[oó]vil celular extensión vuelo""",
        records=r"""(?:tarjeta|cuenta) pedido orden reserva reservación factura billete boleto
            póliza caso expediente envío ll[aá]m\w+ mar(?:que|ca|car)""",
        endings=r"(?:termin|acab|finaliz)\w+_(?:en|con|por) terminación empieza_(?:por|con)",
        links="es son era será el al postal",
        totals="saldo total importe precio cuesta monto suma cantidad unos unas",
        counted="personas habitantes clientes unidades puntos veces",
        plurals=r"(?!(?:pues|antes|después|gracias|tras|entonces)\b)[a-zñáéíóú]{3,}s",
    ),
    marks="""
        . punto; , coma; / barra; @ arroba; - guion; _ guion bajo; + más; : dos puntos
        ~ virgulilla; % por ciento; = igual""",
    symbols="""
        + más; − menos; × por; ÷ entre; = igual a; < menor que; > mayor que; ^ elevado a
        ≤ como máximo; ≥ como mínimo; ≈ aproximadamente; ± más o menos; & y; # número; § sección
        n.º número; nº número; n° número; núm. número; Tel. teléfono; aprox. aproximadamente""",
    letters="Y i griega",
    capital="{} mayúscula",
    to="a",
    against="a",
    plus="y",
    per="por",
    of="de",
    times="vez/veces",
    fractions="medio, un tercio, dos tercios, un cuarto, tres cuartos",
    feminine=r"""(?!día|mapa|(?:proble|progra|siste|te|idio)ma|planeta)\w+as?
        (?!avi|cami)\w+(?:ión|iones) \w+(?:[dt]ad|tud)(?:es)? noches? vez veces mujer(?:es)?
        calles? partes? clases? llaves? tardes? fotos? motos? manos? imagen imágenes suites?""",
    not_nouns=r"""\w{1,2} del con sin por para que los las una más menos son era está están hasta
        entre sobre desde pero como ahora cada hacia contra hoy""",
    labels=r"""número núm\. nº opción habitación puerta línea página paso sala planta tecla el
        pulse marque""",
    count_form=by_gender,
    ordinals="""
        º ordinal-masculine; ª ordinal-feminine; er ordinal-masculine-adjective
        ro ordinal-masculine; do ordinal-masculine; to ordinal-masculine; mo ordinal-masculine
        vo ordinal-masculine; no ordinal-masculine; ra ordinal-feminine; da ordinal-feminine
        ta ordinal-feminine; ma ordinal-feminine; va ordinal-feminine; na ordinal-feminine
        era ordinal-feminine; ero ordinal-masculine; o ordinal-masculine; a ordinal-feminine""",
    currencies="""
        EUR: euro*, céntimo*; $: dólar/dólares, centavo*; GBP: libra*, penique*; JPY: yen/yenes
        CHF: franco* suizo*, céntimo*; peso: peso*, centavo*; PEN: sol/soles, céntimo*""",
    cents="centavo*",
    with_cents="con",
    scales="mil 3; mill 6",
    units="hs h; hrs h; hr h; seg s; gr g; lt l",
    first_day="primero",
    date_link=" de ",
    months="sep 9; sept 9; set 9",
    homographs="mar",
    date_cues="el del al día fecha:? (?:lunes|martes|miércoles|jueves|viernes|sábado|domingo),?",
    clock=("{hour} {hours}", "{hour} {padded}"),
    one_oclock="una en punto",
    time_suffixes="horas hrs? hs? en_punto",
    time_cues="las?",
    day_periods=("de la mañana", "de la tarde", "de la noche"),
    corrections={r"^un mil\b": "mil"},
)
