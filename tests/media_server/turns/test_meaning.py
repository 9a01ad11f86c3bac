"""How the words so far are taken to end, written as Whisper writes them."""

import random

import pytest

from media_server.turns.meaning.ending import ending_of
from media_server.turns.meaning.waits import Ending, is_worth_asking, wait_ms
from media_server.turns.settings import TurnSettings

PHONE = "What is your phone number? Take your time."
CODE = "Please read me the six-digit code."
CARD = "And the number on your card?"
SPELL = "How do you spell that?"
EMAIL = "What's your e-mail address?"
ADDRESS = "I need your address. Can you give it to me?"
CONFIRM = "Your number is 415 555 0134. Is that right?"

# A case is the caller's words, or what the voice said and then those.
ENGLISH = {
    Ending.EMPTY: ["", "..."],
    Ending.ANSWER: [
        ("Shall I book it?", "Yes, please."),
        (CONFIRM, "Yeah"),
        ("Is that your current address?", "Yes, it is."),
        ("Would you like us to call you back?", "No."),
        ("I have your phone number. How many are coming?", "Four."),
        ("In what year?", "1987."),
        ("How much?", "$350"),
    ],
    Ending.QUESTION: ["When do you close?", "What is it like?", "Hello?", "Where am I?"],
    Ending.SENTENCE: [
        *("A table for two.", "It was $42.50.", "We moved in 2019.", "Make it 7:30.", "At 5 p.m."),
        *("I'll take number 2.", "About 500.", "I'll have one too.", "I think so.", "Yes."),
        *("That's all I need.", "Call me at 5.", "I want to change my address.", "Plan B."),
        *("Did you get my email?", "My address is wrong.", "My email is not getting through."),
        *("I like it.", "I need a hotel.", "So do I.", "Take me to the ER."),
        ("Thanks for calling Acme Mobile, how can I help?", "I want to pay."),
        ("Please check your email for the receipt.", "Thank you."),
        ("I have sent it to your email.", "Thanks."),
        (PHONE, "I don't have one."),
        (PHONE, "No."),
        (ADDRESS, "Sorry, I don't know it."),
        ("What time?", "Around 730."),
    ],
    Ending.DICTATED: [
        *("415-555-0134.", "4, 1, 5, 5, 5, 5, 0, 1, 3, 4,", "It's anna@example.com."),
        "four one five five five five oh one three four",
        (PHONE, "It's 1 800 555 0134"),
        (CODE, "482 917."),
        (CARD, "4539 1488 0343 6467"),
        (EMAIL, "Anna at example dot com."),
        (ADDRESS, "42 Maple Street, Portland, Oregon, 97201."),
        (ADDRESS, "10 Hill Road, London N1 9GU."),
    ],
    Ending.UNCLEAR: [
        "What?",
        *("I ordered a lamp last week", "Well.", "Turn it on.", "Where is it from?", "Room 415."),
        *("Take me to 42 Baker Street.", "Option A.", "I don't know where it is.", "Hi."),
        ("Is it urgent?", "I think it is."),
    ],
    Ending.FRAGMENT: [
        *("4.", "Make me a small", "Heaven, hero, hero.", "Four, one, fine.", "Yes,"),
        (SPELL, "It's Smith."),
        (PHONE, "Sure."),
        (PHONE, "Fine wine."),
    ],
    Ending.UNFINISHED: [
        *("I'd like a.", "Can I get?", "A latte with.", "It broke and.", "I was, um.", "I want."),
        *("First of all,", "I ordered...", "My name is.", "Can I get a latte with?"),
        *("415.", "4, 1, 5.", "415-555.", "4.15.", "4:15", "Four one five.", "4, 1, free."),
        *("$415,555.", "415-555-013", "Call me at 415.", "My number is 800.", "It's 4, 1, 5."),
        *("That's R-E-I.", "B as in boy.", "Bravo, Tango.", "anna@example", "Anna dot."),
        *("My address is 18 Hill Road.", "My email is Anna Berg."),
        (PHONE, "It's 20."),
        (CODE, "Forty-eight twenty-nine."),
        (CARD, "4539 1488 03."),
        (SPELL, "KOW."),
        (EMAIL, "Anna Berg."),
        (ADDRESS, "42 Maple Street."),
        (ADDRESS, "12345 Maple."),
    ],
    Ending.STALLING: ["Let me think.", (PHONE, "Yes, just a second.")],
}
# A finished sentence, a fragment, a request for a phone number, its start, and a yes.
OTHERS = {
    "de": ("Ich rufe morgen an, danke.", "Ich suche einen.", "Ihre Handynummer?", "Null.", "Ja."),
    "es": ("Quiero una mesa.", "Quiero una mesa para.", "¿Su teléfono?", "Es el 61.", "Sí."),
    "fr": ("Je veux une table.", "Une table pour.", "Votre téléphone ?", "C'est le 06.", "Oui."),
    "it": ("Vorrei un tavolo.", "Vorrei un tavolo per.", "Il suo cellulare?", "Tre.", "Sì."),
    "pt": ("Quero uma mesa.", "Quero uma mesa para.", "Qual é o telefone?", "Nove.", "Sim."),
    "nl": ("Ik wil een tafel.", "Ik wil een tafel en.", "Uw telefoonnummer?", "Nul.", "Ja."),
}


@pytest.mark.parametrize("ending", ENGLISH, ids=lambda ending: ending.name)
def test_english(ending):
    cases = [("", case) if isinstance(case, str) else case for case in ENGLISH[ending]]
    found = {(said, words): ending_of(words, said, "en-GB") for said, words in cases}
    assert {case: other for case, other in found.items() if other is not ending} == {}


@pytest.mark.parametrize("language", OTHERS)
def test_other_languages_whether_named_or_not(language):
    sentence, fragment, request, start, yes = OTHERS[language]
    assert ending_of(sentence, "", language) is Ending.SENTENCE
    assert ending_of(fragment, "", language) is ending_of(fragment) is Ending.UNFINISHED
    assert ending_of(start, request, language) is Ending.UNFINISHED
    assert ending_of(yes, "Okay?", language) is Ending.ANSWER


def test_a_language_with_no_lexicon_has_digits_and_punctuation():
    assert ending_of("Poproszę to.", "", "pl") is Ending.SENTENCE
    assert ending_of("601 234.", "", "pl") is Ending.UNFINISHED
    assert ending_of("何時に閉まりますか？", "", "ja") is Ending.SENTENCE
    assert ending_of("予約したいのですが、", "", "ja") is Ending.UNFINISHED


def test_any_text_has_an_ending():
    parts = [*"0123456789 .,-?@:'$²٣½。İß", " for ", " one ", " oh ", " A ", " digits ", " is "]
    chance = random.Random(0)
    for _ in range(1000):
        words, said = ("".join(chance.choices(parts, k=chance.randrange(8))) for _ in range(2))
        assert ending_of(words, said, chance.choice([None, "en", "zh"])) is not Ending.UNKNOWN


def test_waits_grow_with_end_of_turn_ms_up_to_the_longest_pause():
    usual, patient = TurnSettings(), TurnSettings(end_of_turn_ms=1000, longest_pause_ms=3000)
    assert wait_ms(Ending.SENTENCE, None, patient) == 2 * wait_ms(Ending.SENTENCE, None, usual)
    assert wait_ms(Ending.UNFINISHED, None, patient) == 3000


def test_the_model_is_not_worth_asking_once_the_usual_wait_is_over():
    usual_ms = wait_ms(Ending.SENTENCE, None, settings := TurnSettings())
    assert is_worth_asking(Ending.SENTENCE, usual_ms - 1, settings)
    assert not is_worth_asking(Ending.SENTENCE, usual_ms, settings)
