"""The patterns of Markdown, HTML, tags and emoji.

Text arrives a little at a time, so each pattern of marks comes with one for what is *unsettled*:
an end of the text that more could turn into a different mark, or into none. Every repeat has a
bound, which limits both the work at one character and how long speech can be held up.
"""

import re

# Unicode's Extended_Pictographic, in whole blocks where their other symbols are as mute.
_PICTURES = (
    "\xa9\xae\u2122\u2139\u2194-\u21ff\u2300-\u23ff\u24c2\u2500-\u27bf\u2934\u2935\u2b00-\u2bff"
    "\u3030\u303d\u3297\u3299\U0001f000-\U0001faff\U0001fc00-\U0001fffd"
)
# What only shapes an emoji: variation selectors, the keycap, and the letters of a region's flag.
_SHAPERS = "\ufe0e\ufe0f\u20e3\U000e0020-\U000e007f"
_CONTROLS = "\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f"
# Soft hyphens, marks of direction, halves of a broken character and the like. Not the joiners,
# which Persian and Hindi are spelled with.
_INVISIBLE = (
    f"{_CONTROLS}\xad\u200e\u200f\u202a-\u202e\u2060-\u2069\ud800-\udfff"
    "\ufdd0-\ufdef\ufeff\ufffc-\uffff"
)
_LETTER = f"[^\\W_{_PICTURES}]"
_STILL = rf"[^\w\s*~`<&|\\\[\]#•‼⁉\u200b\u200d{_PICTURES}{_SHAPERS}{_INVISIBLE}]"

# Words, and the little that stands between them. Most text is read by this alone. A last digit
# waits, since it may become a keycap.
WORDS = re.compile(
    rf" ?{_LETTER}+(?:(?:{_STILL}{{1,2}} ?| ){_LETTER}+)*(?!(?<=[0-9])(?:[\ufe0f\u20e3]|\Z))"
)
LETTER = re.compile(_LETTER)
INVISIBLE = re.compile(f"[{_INVISIBLE}]")
SILENT = re.compile(f"[{_PICTURES}{_SHAPERS}{_INVISIBLE}]")

_NAME = r"[A-Za-z][\w:-]{0,40}+"
_TAG = rf"""
    <\|[^<>|\n]{{1,80}}+\|>
  | </?(?P<name>{_NAME})
    (?: [ ][\w-]{{1,30}}+ (?:[ ][\w-]{{1,30}}+(?==))? (?:=[^<>\n]{{0,400}}+)? )? [ ]?/?>
"""
_UNSETTLED_TAG = rf"""
    <\|[^<>|\n]{{0,80}}+\|?
  | </?(?:{_NAME}(?:[ ][\w-]{{0,30}}+){{0,2}}(?:=[^<>\n]{{0,400}}+)?/?)?
"""
# The start of a terminal's colour code, as in the output of a program.
_COLOUR = r"\x1b\[[0-9;]{0,24}+"
_LABEL = r"[\w ^-]{0,30}+"

INLINE = re.compile(
    rf"""(?x)
      (?P<newline>  \r\n?|[\n\u2028] )
    | (?P<page>     [\f\u2029] )
    | (?P<gap>      [\s\u200b•{_PICTURES}] | [0-9\#*](?:\ufe0f?\u20e3) )
    | (?P<mute>     {_COLOUR}m | [{_SHAPERS}{_INVISIBLE}] | (?<=[{_PICTURES}\ufe0f])\u200d )
    | (?P<fence>    `{{3,10}}+(?=[\w+\#-]{{0,20}}+[ ]?[\r\n]) )
    | (?P<tick>     (?<![^\W\d_])`{{1,10}}+ | `{{1,10}}+(?![^\W\d_]) )
    | (?P<escape>   \\[\\`*_{{}}\[\]()\#+.!|<>~$-] )
    | (?P<entity>   &\#?\w{{1,10}}; )
    | (?P<comment>  <!-- )
    | (?P<tag>      {_TAG} )
    | (?P<target>   \]\( )
    | (?P<note>     \[\^[\w-]{{1,29}}\]:? | (?<=[.,])\[[0-9]{{1,3}}\](?!\()
                  | (?<=[^\W\d]{{2}}\])\[{_LABEL}\] )
    | (?P<label>    \[{_LABEL}\](?![(\[]) )
    | (?P<sum>      (?<=[\d)])\*\*?(?=[\d(]) | (?<=\b\w)\*(?=\w\b) | (?<=[ ])\*(?=[ ])
                  | (?<=[^\W_])_(?=[^\W_]) | \|\| | (?<=\ )_(?=\ ) )
    | (?P<emphasis> [*_] | ~~ )
    | (?P<cell>     \| )
    | (?P<other>    [\s\S] )
    """
)
UNSETTLED_INLINE = re.compile(
    rf"""(?x)(?:
      [\r\\|~] | [0-9\#*]\ufe0f? | \*[*\w] | _ | `{{1,10}}+(?:(?<=```)[\w+\#-]{{0,20}}+[ ]?)?
    | &\#?\w{{0,10}} | <!-? | {_UNSETTLED_TAG} | \] | \[{_LABEL}\]? | \x1b | {_COLOUR}
    )\Z"""
)

# In `code`, marks mean themselves.
CODE = re.compile(
    rf"""(?x)
      (?P<newline> \r\n?|[\n\u2028] )
    | (?P<gap>     [\s\u200b{_PICTURES}] )
    | (?P<mute>    [{_SHAPERS}{_INVISIBLE}] )
    | (?P<tick>    `{{1,10}}+ )
    | (?P<other>   [\s\S] )
    """
)

LINE_START = re.compile(
    r"""(?x)
      (?P<indent> [ \t>]{1,32}+ )
    | (?P<fence>  ~{3,10}+(?=[\w+\#-]{0,20}+[ ]?[\r\n]) )
    | (?P<rule>   (?:[-=*_|:+][-=*_|:+ ]{2,200}+|\#{1,6})(?=[\r\n]|\Z) )
    | (?P<block>  \#{1,6}[ \t] | [-*+•‣◦▪][ \t](?:\[[ xX]\][ ])? | \|(?!\|) )
    | (?P<number> (?=[0-9]{1,3}[.)][ \t]) )
    | (?P<link>   \[[\w ^-]{1,30}+\]:[ ]https?:// )
    """
)
UNSETTLED_LINE_START = re.compile(
    rf"""(?x)(?:
      [ \t>]{{1,32}}+ | ~{{1,10}}+[\w+\#-]{{0,20}}+[ ]? | [-=*_|:+][-=*_|:+ ]{{0,200}}+ | \#{{1,6}}
    | [-*+•‣◦▪](?:[ \t](?:\[[ xX]?\]?)?)? | [0-9]{{1,3}}[.)]?
    | \[{_LABEL}(?:\](?::[ htps:/]{{0,8}})?)?
    )\Z"""
)

# All that is looked for when the text is to stay as it is.
VERBATIM = re.compile(
    rf"(?x) (?P<newline>\n) | (?P<mute>[\ufdd0\ufdd1]) | (?P<tag>{_TAG}) | (?P<other>[\s\S])"
)
UNSETTLED_VERBATIM = re.compile(rf"(?x)(?:{_UNSETTLED_TAG})\Z")
