"""Drives the text front end as the scheduler does."""

from tts_engine.text import Reading, Splitter


def drain(splitter, **options):
    return list(iter(lambda: splitter.take(**options), None))


def split(parts, limit=280, pronounce=(), **reading):
    """The pieces of a text that arrives in these parts. `None` among them ends a piece."""
    splitter, pieces = Splitter(limit, Reading(**reading)), []
    splitter.pronounce(tuple(dict(pronounce).items()))
    for part in parts:
        splitter.end_piece() if part is None else splitter.add(part)
        pieces += drain(splitter)
    splitter.close()
    pieces += drain(splitter)
    assert splitter.finished
    return pieces


def rows(table):
    """From lines of "language: written => said", the three parts of each."""
    return [
        (line.partition(": ")[0], *line.partition(": ")[2].split(" => "))
        for line in table.strip().replace("\n    =>", " =>").splitlines()
    ]


def said(text, limit=280, **reading):
    """What is said for a text, with a bar between pieces. By character it must be the same."""
    whole, streamed = ([p.text for p in split(parts, limit, **reading)] for parts in ([text], text))
    assert whole == streamed
    return "|".join(piece.strip() for piece in whole)
