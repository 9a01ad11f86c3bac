"""The lexicons, and the choice of one for a call."""

from collections.abc import Sequence

from media_server.turns.meaning.lexicon import Lexicon, Terms

ENGLISH = Lexicon(
    dangling=Terms(
        """a, an, the, my, your, our, their, its, every, and, or, but, because, 'cause, if, unless,
        whether, although, than, i, i'm, i'd, i'll, i've, we're, we'd, we'll, we've, you're,
        they're, he's, she's, it's, that's, there's, what's, where's, let's, um, umm, uh, uhh, er,
        erm, very, such as, as well as, i mean, i'd like, i would like, we'd like, we would like,
        i was wondering, can i get, can i have, could i get, could i have, may i have, can you,
        could you, would you, i'll have, i'll take, and some, with some, and then, and also, name's,
        mr, mrs, dr, dot, dash, hyphen, underscore, slash, double, triple"""
    ),
    strandable=Terms(
        """to, of, for, with, without, from, at, into, about, as, between, until, near, via, per,
        am, is, are, was, were, be, been, has, had, have, will, would, could, should, can, does,
        want, need, wanna, gonna, give me, get me, make me, we, they, he, she, which"""
    ),
    ambiguous=Terms(
        """in, on, by, like, some, any, so, then, also, just, maybe, around, get, plus, his,
        when, where, while, tell me, do, did, you know, i think, really"""
    ),
    closing=Terms(
        """think so, hope so, guess so, like to, love to, have to, all i need, all i want,
        all i have, what i need, what i want, what i mean, check in, log in, sign in, come in,
        see you then, bye then, that will do, a double, a triple, i like it, where am i, who am i,
        so am i, so do i, neither am i, neither do i, to the er, there you are, here you are"""
    ),
    stalling=Terms(
        """let me think, let me see, let me check, let me look, let me find it, let's see, hold on,
        hang on, one second, one sec, one moment, just a second, just a sec, just a moment,
        just a minute, give me a second, give me a moment, give me a minute, bear with me"""
    ),
    openers=Terms(
        """well, so, oh, hmm, actually, okay, ok, all right, alright, right, now, look, hi,
        hello, hey, good morning, good afternoon, good evening"""
    ),
    yes=Terms(
        """yes, yeah, yep, yup, sure, of course, correct, exactly, please, that's right, ye* it
        is, ye* it was, ye* it does, ye* i am, ye* i do, ye* i did, ye* i have, ye* i can, ye*
        i will, ye* i would, ye* we are, ye* we do"""
    ),
    no=Terms("no, nope, not really, i don't, i do not, i can't, i'd rather not, sorry"),
    question_words=Terms("what, what's, where, where's, who, who's, which, when, why, how"),
    copulas=Terms("is, it's, that's, be"),
    digits=Terms("zero, one, two, three, four, five, six, seven, eight, nine"),
    misheard_digits=Terms("oh, o, won, to, too, free, tree, for, fore, sex, ate"),
    tens=Terms(
        """ten, eleven, twelve, *teen, twenty, thirty, forty, fifty, sixty, seventy, eighty,
        ninety"""
    ),
    spelling_links=Terms("as in, for, like"),
    streets=Terms("street, st, avenue, ave, road, rd, lane, drive, boulevard, way, court, place"),
    requests=Terms(
        """please, need, tell me, give me, read me, say, spell, enter, provide, go ahead"""
    ),
    confirmations=Terms(
        """is that, is this, is it, correct, still, shall i, shall we, should i, should we, would
        you like, do you want, did you, have you, anything else"""
    ),
    not_requests=Terms(
        """can i help, may i help, can we help, can i assist, may i assist, need help, can i
        address, check your email, check your e mail"""
    ),
    phone=Terms(
        """phone number, telephone, mobile, cell, callback number, contact number, your number,
        my number, best number, good number, what number, which number, reach you, reach me,
        call you, call me, text you, text me, area code"""
    ),
    card=Terms("card number, number on * card, long number"),
    number=Terms("number*, code, pin, zip, postcode, id, reference, digits, iban, cvv, extension"),
    spelling=Terms("spell, spelled, spelt, spelling"),
    email=Terms("email, e mail, email address, e mail address"),
    address=Terms("address, where do you live, i live at, deliver it to, ship it to"),
    amount=Terms(
        """how many, how much, how old, how long, what time, what year, which year, what size,
        number of *s, number of people, on a scale"""
    ),
    digit_nouns=Terms("digit, digits"),
    counts=("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"),
)

GERMAN = Lexicon(
    dangling=Terms(
        """und, aber, sondern, weil, dass, ob, wenn, falls, als, der, dem, den, des, einem,
        einer, mein, meine, meinen, meinem, meiner, ihre, ihren, unser, unsere, für, von, vom, zum,
        zur, im, am, beim, ins, gegen, zwischen, bis, äh, ähm, öhm, ich möchte, ich hätte gern*,
        ich würde gern*, ich brauche, ich wollte, können sie, könnten sie, lautet, und zwar, herr,
        punkt, bindestrich, unterstrich, at"""
    ),
    strandable=Terms("oder, die, eine, einen, bei, ohne, ich bin, ich habe, name ist, *nummer ist"),
    ambiguous=Terms("ein, das, mit, in, an, auf, zu, nach, um, über, ist, ich, also, dann, sehr"),
    closing=Terms("was ich brauche, was ich möchte, was ich wollte"),
    stalling=Terms("moment, moment mal, moment bitte, augenblick, eine sekunde, mal sehen"),
    openers=Terms("also, na, naja, nun, ach, okay, gut, hm, hallo, guten tag, guten morgen"),
    yes=Terms("ja, genau, richtig, gern, gerne, natürlich, klar, stimmt, bitte"),
    no=Terms("nein, nee, leider nicht, lieber nicht"),
    question_words=Terms("was, wo, wer, wie, wann, warum, welche*, woher, wohin"),
    copulas=Terms("ist, lautet"),
    digits=Terms("null, eins, zwei, zwo, drei, vier, fünf, sechs, sieben, acht, neun"),
    tens=Terms(
        """elf, zwölf, *zehn, *zwanzig, *dreißig, *vierzig, *fünfzig, *sechzig, *siebzig,
        *achtzig, *neunzig"""
    ),
    phone_digits=(11, 12),
    spelling_links=Terms("wie"),
    streets=Terms("*straße, *strasse, *weg, *platz, *allee, *gasse"),
    requests=Terms("bitte, brauche*, benötige*, nennen sie, sagen sie, buchstabier*"),
    confirmations=Terms(
        """ist das, stimmt, richtig, soll ich, sollen wir, möchten sie, noch etwas"""
    ),
    phone=Terms("telefon*, handy*, *rufnummer, ihre nummer, meine nummer, erreichen, vorwahl"),
    card=Terms("*kartennummer"),
    number=Terms("*nummer, *code, pin, postleitzahl, iban, ziffern"),
    spelling=Terms("buchstabier*, schreibt man, schreibt sich"),
    email=Terms("mail, email, mail adresse, *mailadresse"),
    address=Terms("*adresse, *anschrift, wo wohnen, ich wohne"),
    amount=Terms("wie viel*, wieviel*, wie alt, wie lange, uhrzeit, welchem jahr"),
    digit_nouns=Terms("ziffern, stellen"),
    counts=("eine", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zehn"),
)

SPANISH = Lexicon(
    dangling=Terms(
        """el, la, los, las, un, unos, unas, mi, mis, tu, su, sus, nuestro, nuestra, y, e, o, pero,
        porque, que, aunque, de, del, a, al, en, con, sin, para, por, desde, hasta, entre, sobre,
        muy, eh, em, me, se, quisiera, me gustaría, me llamo, o sea, arroba, guion, guión"""
    ),
    strandable=Terms("es, son, soy, estoy, quiero, quería, necesito, tengo, cuando"),
    ambiguous=Terms("una, si, como, este, entonces, pues, punto, está"),
    closing=Terms("así es, eso es, lo quiero, lo tengo, lo necesito, en punto"),
    stalling=Terms("un momento, un momentito, un segundo, déjeme ver, déjame ver, déjame pensar"),
    openers=Terms(
        """bueno, pues, mire, mira, a ver, vale, oiga, hola, buenos días, buenas tardes"""
    ),
    yes=Terms("sí, si, claro, correcto, exacto, por supuesto, por favor"),
    no=Terms("no"),
    question_words=Terms("qué, cuál*, dónde, quién*, cómo, cuándo, cuánt*"),
    copulas=Terms("es"),
    digits=Terms("cero, uno, dos, tres, cuatro, cinco, seis, siete, ocho, nueve"),
    tens=Terms(
        """diez, once, doce, trece, catorce, quince, dieci*, veint*, treinta, cuarenta,
        cincuenta, sesenta, setenta, ochenta, noventa"""
    ),
    phone_digits=(9, 10),
    spelling_links=Terms("de, como"),
    streets=Terms("calle, avenida, plaza, paseo"),
    requests=Terms("por favor, necesit*, dígame, dime, indíqueme, deme, deletre*"),
    confirmations=Terms("es ese, es este, es esta, correct*, quiere que, desea, algo más"),
    phone=Terms("teléfono, móvil, celular, llamarle, llamarte, llámeme"),
    card=Terms("número de tarjeta, número de * tarjeta"),
    number=Terms("número, código, pin, dni, referencia, dígitos, iban"),
    spelling=Terms("deletre*, se escribe"),
    email=Terms("correo, correo electrónico, email, e mail"),
    address=Terms("dirección, domicilio, dónde vive*"),
    amount=Terms("cuánt*, qué hora, qué año"),
    digit_nouns=Terms("dígitos, cifras"),
    counts=("un", "dos", "tres", "cuatro", "cinco", "seis", "siete", "ocho", "nueve", "diez"),
)

FRENCH = Lexicon(
    dangling=Terms(
        """le, la, les, des, du, de, d'un, d'une, au, aux, à, mon, ma, mes, votre, vos, notre, ce,
        cette, et, ou, mais, car, que, pour, dans, sur, chez, par, vers, entre, en, très, euh, heu,
        je, je voudrais, j'aimerais, je m'appelle, arobase, tiret"""
    ),
    strandable=Terms("c'est, est, sont, j'ai, je suis, je veux, avec, sans, qui, il"),
    ambiguous=Terms("un, une, si, donc, alors, puis, comme, point, besoin"),
    closing=Terms("ça y est, *ez le, *ez la, *ez les, est ce"),
    stalling=Terms("un instant, un moment, une seconde, attendez, voyons, laissez moi réfléchir"),
    openers=Terms("alors, bon, ben, eh bien, en fait, donc, écoutez, bonjour, bonsoir"),
    yes=Terms("oui, ouais, bien sûr, d'accord, exactement, c'est ça, s'il vous plaît"),
    no=Terms("non, je n'ai pas"),
    question_words=Terms("quel*, qui, quoi, où, quand, comment, combien, pourquoi, qu'est"),
    copulas=Terms("est, c'est"),
    digits=Terms("zéro, un, deux, trois, quatre, cinq, six, sept, huit, neuf"),
    tens=Terms(
        """dix, onze, douze, treize, quatorze, quinze, seize, vingt*, trente, quarante,
        cinquante, soixante"""
    ),
    phone_digits=(10,),
    spelling_links=Terms("comme"),
    streets=Terms("rue, avenue, boulevard, chemin"),
    requests=Terms(
        """s'il vous plaît, besoin, il me faut, veuillez, donnez, dites, indiquez, épelez"""
    ),
    confirmations=Terms(
        """est ce bien, c'est bien, correct*, voulez vous, souhaitez vous, autre chose"""
    ),
    phone=Terms("téléphone, portable, vous joindre, me joindre, vous rappeler, me rappeler"),
    card=Terms("numéro de carte, numéro de * carte"),
    number=Terms("numéro, code, référence, chiffres, iban"),
    spelling=Terms("*épel*, s'écrit"),
    email=Terms("mail, email, courriel, *adresse électronique"),
    address=Terms("*adresse, où habitez, j'habite au"),
    amount=Terms("combien, quelle heure, quel âge, quelle année"),
    digit_nouns=Terms("chiffres"),
    counts=("un", "deux", "trois", "quatre", "cinq", "six", "sept", "huit", "neuf", "dix"),
)

ITALIAN = Lexicon(
    dangling=Terms(
        """il, lo, la, i, gli, le, un, e, ed, o, oppure, ma, se, di, del, della, dei, delle, a, al,
        alla, alle, da, dal, dalla, in, nel, nella, con, sul, sulla, per, tra, fra, il mio, la mia,
        ehm, mi, vorrei, mi chiamo, cioè, chiocciola, trattino"""
    ),
    strandable=Terms("è, sono, ho, voglio, volevo, che, perché, senza"),
    ambiguous=Terms("una, su, come, quindi, allora, poi, però, punto, bisogno"),
    closing=Terms("ce l'ho, in punto"),
    stalling=Terms("un attimo, un momento, un secondo, aspetti, vediamo, mi faccia pensare"),
    openers=Terms(
        """allora, dunque, beh, ecco, senta, guardi, ciao, salve, buongiorno, buonasera"""
    ),
    yes=Terms("sì, si, certo, esatto, va bene, d'accordo, per favore"),
    no=Terms("no, non"),
    question_words=Terms("che, cosa, chi, qual*, dove, dov'è, quando, come, quant*, perché"),
    copulas=Terms("è"),
    digits=Terms("zero, uno, due, tre, quattro, cinque, sei, sette, otto, nove"),
    tens=Terms(
        """dieci, *dici, dicia*, diciotto, vent*, trent*, quarant*, cinquant*, sessant*,
        settant*, ottant*, novant*"""
    ),
    phone_digits=(10,),
    spelling_links=Terms("di, come"),
    streets=Terms("via, viale, piazza, corso"),
    requests=Terms("per favore, bisogno, mi serve, mi dica, mi dia, indichi"),
    confirmations=Terms("è questo, corrett*, giust*, vuole che, desidera, altro"),
    phone=Terms("telefono, cellulare, recapito, richiamarla, chiamarla"),
    card=Terms("numero d* carta, numero d* * carta"),
    number=Terms("numero, codice, pin, cap, cifre, iban"),
    spelling=Terms("spelling, compitare, si scrive, lettera per lettera"),
    email=Terms("mail, *email, posta elettronica"),
    address=Terms("*indirizzo, dove abita"),
    amount=Terms("quant*, che ora, che anno"),
    digit_nouns=Terms("cifre"),
    counts=("una", "due", "tre", "quattro", "cinque", "sei", "sette", "otto", "nove", "dieci"),
)

PORTUGUESE = Lexicon(
    dangling=Terms(
        """o, a, os, as, uns, umas, o meu, a minha, e, ou, mas, que, porque, de, do, da, dos, das,
        em, no, na, ao, à, às, com, sem, para, pra, por, pelo, pela, entre, hum, ahn, gostaria,
        eu queria, me chamo, arroba, hífen, traço"""
    ),
    strandable=Terms("é, são, sou, estou, eu, eu quero, eu preciso, eu tenho, meu, minha"),
    ambiguous=Terms("um, uma, se, como, então, tipo, até, ponto, quero, preciso, está"),
    closing=Terms("pois é, não é, em ponto"),
    stalling=Terms("um momento, um instante, um segundo, um minutinho, deixa eu ver, deixe me ver"),
    openers=Terms("bom, bem, então, olha, olhe, ora, olá, oi, bom dia, boa tarde"),
    yes=Terms("sim, claro, isso, certo, exato, pode ser, por favor"),
    no=Terms("não"),
    question_words=Terms("o que, qual, quais, quem, onde, quando, como, quant*, por que"),
    copulas=Terms("é"),
    digits=Terms("zero, um, dois, três, quatro, cinco, seis, meia, sete, oito, nove"),
    tens=Terms(
        """dez, onze, doze, treze, catorze, quinze, dezes*, dezas*, dezoito, dez*nove, vinte,
        trinta, quarenta, cinquenta, sessenta, setenta, oitenta, noventa"""
    ),
    phone_digits=(9, 11),
    spelling_links=Terms("de, como"),
    streets=Terms("rua, avenida, praça, travessa"),
    requests=Terms("por favor, preciso, diga, informe, indique, soletr*"),
    confirmations=Terms("é esse, é este, corret*, quer que, deseja, mais alguma"),
    phone=Terms("telefone, celular, telemóvel, ddd"),
    card=Terms("número d* cartão, número d* * cartão"),
    number=Terms("número, código, pin, cpf, cep, nif, dígitos, iban"),
    spelling=Terms("soletr*, se escreve"),
    email=Terms("mail, email"),
    address=Terms("endereço, morada, onde mora, onde você mora"),
    amount=Terms("quant*, que horas, que ano"),
    digit_nouns=Terms("dígitos, algarismos"),
    counts=("um", "dois", "três", "quatro", "cinco", "seis", "sete", "oito", "nove", "dez"),
)

DUTCH = Lexicon(
    dangling=Terms(
        """de, een, mijn, uw, jouw, onze, en, of, maar, want, omdat, als, naar, tussen, eh, ehm,
        uh, uhm, ik wil graag, ik zou graag, ik heet, kunt u, apenstaartje, streepje"""
    ),
    strandable=Terms("van, met, zonder, ik wil, ik ben, ik heb, naam is, *nummer is"),
    ambiguous=Terms("het, voor, in, op, aan, om, bij, over, tot, dat, is, ik, dus, dan, punt"),
    closing=Terms("zeg maar, doe maar, laat maar"),
    stalling=Terms("momentje, een moment, ogenblikje, even kijken, even denken, wacht even"),
    openers=Terms("nou, dus, kijk, oké, goed, tja, hallo, hoi, goedemorgen, goedemiddag"),
    yes=Terms("ja, jazeker, klopt, dat klopt, graag, natuurlijk, precies, prima"),
    no=Terms("nee, liever niet, helaas niet"),
    question_words=Terms("wat, waar*, wie, welk*, wanneer, hoe*"),
    copulas=Terms("is"),
    digits=Terms("nul, één, een, twee, drie, vier, vijf, zes, zeven, acht, negen"),
    tens=Terms(
        """elf, twaalf, *tien, *twintig, *dertig, *veertig, *vijftig, *zestig, *zeventig,
        *tachtig, *negentig"""
    ),
    phone_digits=(10,),
    spelling_links=Terms("van"),
    streets=Terms("*straat, *laan, *weg, *plein, *gracht"),
    requests=Terms("alstublieft, graag, nodig, noem, geef, spel"),
    confirmations=Terms("is dat, is dit, klopt, zal ik, zullen we, wilt u dat, nog iets"),
    phone=Terms("telefoon*, mobiel*, uw nummer, mijn nummer, bereiken"),
    card=Terms("*kaartnummer, *cardnummer"),
    number=Terms("*nummer, *code, iban, cijfers"),
    spelling=Terms("spellen, spelt, spel je, schrijf je"),
    email=Terms("mail, email, *mailadres"),
    address=Terms("*adres, waar woont"),
    amount=Terms("hoeveel, hoe laat, hoe oud, hoe lang, welk jaar"),
    digit_nouns=Terms("cijfers"),
    counts=("één", "twee", "drie", "vier", "vijf", "zes", "zeven", "acht", "negen", "tien"),
)

_LEXICONS = {
    "en": ENGLISH,
    "de": GERMAN,
    "es": SPANISH,
    "fr": FRENCH,
    "it": ITALIAN,
    "pt": PORTUGUESE,
    "nl": DUTCH,
}


def lexicon_for(language: str | None, words: Sequence[str]) -> Lexicon:
    """Until a call has a language, it gets the lexicon that knows most of its words."""
    if language:
        return _LEXICONS.get(language.lower().replace("_", "-").partition("-")[0], Lexicon())

    def known(lexicon: Lexicon) -> int:
        lists = lexicon.dangling, lexicon.strandable, lexicon.ambiguous, lexicon.question_words
        return sum(terms.count_in(words) for terms in (*lists, lexicon.digits, lexicon.yes))

    return max(_LEXICONS.values(), key=known)
