import pytest

from tests.support.text import said, split

ENGLISH = """
0, 13 and 1,234 => zero, thirteen and one thousand two hundred thirty-four
2,000,000 or 1,00,000 => two million or one hundred thousand
3.14, .5 and -0.50 => three point one four, point five and minus zero point five zero
1st, 22nd and 103rd => first, twenty-second and one hundred third
10-20 people, 3–2, 16:9 => ten to twenty people, three to two, sixteen to nine
500-1000 units => five hundred to one thousand units
1/2, 2 3/4 and 1½ => one half, two and three quarters and one and a half
10k and 1e-5 => ten thousand and one times ten to the minus five
in 1999, 1905 and 2005 => in nineteen ninety-nine, nineteen oh five and two thousand five
in 1492, 1492 men => in fourteen ninety-two, one thousand four hundred ninety-two men
the 2024 results, 1900 users => the twenty twenty-four results, one thousand nine hundred users
1939-45 => nineteen thirty-nine to forty-five
the 1980s, '90s, her 30s => the nineteen eighties, nineties, her thirties
$1, $0.99 and $1.00 => one dollar, ninety-nine cents and one dollar
$3.50 or £1.01 => three dollars and fifty cents or one pound and one penny
$2.5M or €3 billion => two point five million dollars or three billion euros
$5-10, $5k - $9k => five to ten dollars, five thousand to nine thousand dollars
-$4, $0.005, ¥500 => minus four dollars, zero point zero zero five dollars, five hundred yen
20 USD, $5 CAD, 3,50 € => twenty US dollars, five Canadian dollars, three euros and fifty cents
a $5 bill, $20/hr => a five dollar bill, twenty dollars per hour
50%, 5-10% => fifty percent, five to ten percent
1 km, 5km/h, 16GB => one kilometer, five kilometers per hour, sixteen gigabytes
-3°C or 72 °F => minus three degrees Celsius or seventy-two degrees Fahrenheit
a 10-ft pole, 5 lbs. of it => a ten foot pole, five pounds of it
1 1/2 tsp, 5'11" => one and a half teaspoons, five foot eleven
wait 30s, 5m users, 5m high => wait thirty seconds, five m users, five meters high
3:30 PM, 9:05, 12:00 => three thirty PM, nine oh five, twelve o'clock
9-5pm, 14:00, 00:00 => nine to five PM, two PM, midnight
Come at 5 p.m. => Come at five PM.
2024-03-15 => March fifteenth, twenty twenty-four
2024-03-15T10:30:00Z => March fifteenth, twenty twenty-four at ten thirty AM UTC
12/25/24 => December twenty-fifth, twenty-four
25.12.2024 => the twenty-fifth of December, twenty twenty-four
3/4/2025 => three, four, twenty twenty-five
due on 3/4 => due on three slash four
Jan. 3, 2020, June 3-5 => January third, twenty twenty, June third to fifth
the 1st of May, 5 March 2001 => the first of May, the fifth of March, two thousand one
In May 30% left => In May thirty percent left
(555) 123-4567 => five five five, one two three, four five six seven
+44 20 7946 0958 => plus four four, two zero, seven nine four six, zero nine five eight
Call 911 => Call nine one one
Your code is 4821, not 007 => Your code is four eight two one, not zero zero seven
Order #1234, order 500 bolts => Order number one two three four, order five hundred bolts
Austin, TX 78701 => Austin, TX seven eight seven zero one
X7A9P2, COVID-19, MP3 => X, seven, A, nine, P, two, COVID-nineteen, MP three
v1.10.2, Python 3.11 => version one point ten point two, Python three point eleven
10.0.0.1:80 => one zero dot zero dot zero dot one port eight zero
https://example.com/a-b/docs?x=1. => example dot com slash A, dash B slash docs.
<http://localhost:8000> => localhost colon eight zero zero zero
www.example.io or Node.js => WWW dot example dot IO or Node dot JS
jo.doe_2@mail.co.uk => jo dot doe underscore two at mail dot co dot UK
2 * 3 = 6, 5 - 3 = 2 => two times three equals six, five minus three equals two
x < y, a_b, C#, C++, R&D => x is less than y, a underscore b, C sharp, C plus plus, R and D
~5, <5, 18+, #1, 24/7 => about five, less than five, eighteen plus, number one, twenty-four seven
Mr. and Mrs. Lee vs. Dr. No => Mister and Missus Lee versus Doctor No
12 Elm St. in St. Louis => twelve Elm Street in Saint Louis
No. 5, i.e. tea, etc. => number five, that is tea, et cetera.
2) Add tea => two. Add tea
€1.234,56 => one thousand two hundred thirty-four euros and fifty-six cents
CHF 1'000.50, 500 SEK => one thousand Swiss francs and fifty centimes, five hundred Swedish kronor
2 000 000 people, 1.000.000 => two million people, one million
1,5 kg or 1,2, €1.234 => one point five kilograms or one comma two, one point two three four euros
$1.50-$2, $5 bn => one dollar and fifty cents to two dollars, five billion dollars
It is 1999 dollars => It is one thousand nine hundred ninety-nine dollars
Your balance is 2050 => Your balance is two thousand fifty
20 5, 2 500 mg tablets => twenty, five, two, five hundred milligrams tablets
٣٤ and １２ => thirty-four and twelve
09:00-17:30, 00:30, 18:45 hrs => nine AM to five thirty PM, twelve thirty AM, six forty-five PM
10⁻³, 5 € 10 € => ten to the power of minus three, five euros ten euros
TUE 14:00 => Tuesday two PM
John 14:30 => John fourteen thirty
3x/day, 1x/week, 2 pills/day => three times a day, once a week, two pills per day
Tue, 3 May, Mon-Fri => Tuesday, the third of May, Monday to Friday
Mon, Wed and Sat, on Sun, in Jan => Monday, Wednesday and Saturday, on Sunday, in January
Jan sat in the Sun => Jan sat in the Sun
15-MAR-2024 => the fifteenth of March, twenty twenty-four
Seat 12A is by gate A3 => Seat twelve A, is by gate A-three
"""


@pytest.mark.parametrize("row", ENGLISH.strip().splitlines())
def test_english_is_read_as_people_say_it(row):
    text, spoken = row.split(" => ")
    assert said(text, language="en_US") == spoken


def test_a_sentence_of_abbreviations_amounts_and_brackets():
    assert said("Dr. Lee paid $3.50 (e.g. at 5 p.m.). Then she left.", language="en") == (
        "Doctor Lee paid three dollars and fifty cents (for example at five PM).|Then she left."
    )


def test_british_english_has_its_and():
    assert said("£105.50, 2,005 or 1,020,000", language="en-GB") == (
        "one hundred and five pounds and fifty pence, two thousand and five or "
        "one million twenty thousand"
    )


@pytest.mark.parametrize(
    ("language", "text", "spoken"),
    [
        ("ru", "1 234,56 и 1,234.56 и 12\u00a0000", "1234,56 и 1234,56 и 12000"),
        ("hi", "कुल 1.234,56 और 1,23,456", "कुल 1234.56 और 123456"),
    ],
)
def test_elsewhere_a_grouped_number_is_written_so_as_to_be_read_as_one(language, text, spoken):
    assert said(text, language=language) == spoken


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("ru", "У меня 5 яблок, 1.234 и +7 495 123 456."),
        ("pl", "Zadzwoń: 612 345 678."),
        ("zh", "我有2个。"),
        ("../en", "It is $3.50."),
        (None, "Dr. Lee paid $3.50 on 3/4."),
    ],
)
def test_what_no_rule_can_be_sure_of_is_left_to_the_model(language, text):
    assert said(text, language=language) == text


def test_plain_sentences_reach_the_model_unchanged(tiny):
    for sentence in tiny.sentences:
        assert [piece.text for piece in split(sentence["text"], language="en")] == [
            sentence["text"]
        ]
