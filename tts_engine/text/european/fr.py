"""French."""

from tts_engine.text.common.cues import CueWords
from tts_engine.text.european.table import Table, by_gender

TABLE = Table(
    cues=CueWords(
        codes=r"""codes? pin nip numéros? n[º°] chiffres id identifiant référence réf confirmation
            mot_de_passe iban rib siret siren immatriculation téléphone tél fax portable mobile
            vol cedex""",
        records=r"""(?:carte|compte) commande réservation facture billet dossier contrat colis poste
            appele[rz] rappele[rz] compose[rz] joindre contacte[rz]""",
        endings=r"(?:termin|fini|commen[cç])\w*_par",
        links=r"est sont était sera le au postal suivant bien c['’]est -?nous -?moi",
        totals="solde total montant prix coûte somme environ",
        counted="personnes habitants clients unités points fois",
        plurals=r"(?!(?:[ds]ans|[nsv]ous|mais|(?:de)?puis|alors|après|vers|plus)\b)[a-zà-ÿ]{3,}s",
    ),
    marks="""
        . point; , virgule; / barre oblique; @ arobase; - tiret; _ tiret bas; + plus
        : deux-points; ~ tilde; % pour cent; = égale""",
    symbols="""
        + plus; − moins; × fois; ÷ divisé par; = égale; < inférieur à; > supérieur à; ^ puissance
        ≤ au plus; ≥ au moins; ≈ environ; ± plus ou moins; & et; # numéro; § paragraphe
        n° numéro; nº numéro; Tél. téléphone; env. environ; réf. référence""",
    capital="{} majuscule",
    to="à",
    against="à",
    plus="et",
    per="par",
    of="de",
    times="fois",
    fractions="un demi, un tiers, deux tiers, un quart, trois quarts",
    feminine=r"""(?!milli|billi|avion|camion|lycée|musée|côté|été)\w+(?:ion|ée|té|tte|ure|[ae]nce|lle|ine|ie)s?
        fois (?:minute|seconde|personne|nuit|chambre|place|table|page|étoile|livre|tonne|couronne)s?
        (?:femme|carte|commande|facture|pièce|boîte|tasse|ligne|offre|erreur|maison|dose|pomme)s?""",
    not_nouns=r"(?!an\b)\w{1,2} des les une est sont pour par sur avec sans dans puis qui que plus",
    labels=r"numéro n° option chambre porte ligne page étape salle voie touche le tapez",
    count_form=by_gender,
    ordinals="""
        er ordinal-masculine; re ordinal-feminine; ère ordinal-feminine; e ordinal-masculine
        ème ordinal-masculine; eme ordinal-masculine; ième ordinal-masculine; è ordinal-masculine
        ers ordinal-masculine-plural; res ordinal-feminine-plural; es ordinal-masculine-plural
        èmes ordinal-masculine-plural; ᵉ ordinal-masculine; ᵉʳ ordinal-masculine
        ʳᵉ ordinal-feminine; nd ordinal-masculine; nde ordinal-feminine""",
    currencies="""
        EUR: euro*, centime*; $: dollar*, cent*; GBP: livre*, penny/pence; JPY: yen*
        CHF: franc* suisse*, centime*; USD: dollar* américain*, cent*""",
    cents="cent*",
    with_cents="et",
    scales="mille 3; Md 9; Mds 9; Mrd 9",
    units="Ko kB; ko kB; Mo MB; Go GB; To TB; mn min",
    first_day="premier",
    months="jan 1; fév 2; juill 7; sep 9",
    homographs="mer jeu sam",
    date_cues="le du au date_?:? lundi mardi mercredi jeudi vendredi samedi dimanche",
    clock=("{hour} {hours}", "{hour} {hours} {minute}"),
    time_suffixes="heures? h",
    corrections={r"\bde (?=[aeéiou]|heure)": "d'"},
)
