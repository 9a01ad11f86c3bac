from hypothesis import given
from hypothesis import strategies as st

from tts_engine.llm.cache import PAGE_TOKENS, PageBook

PAGES = 8


def test_an_overrun_takes_pages_that_others_have_yet_to_use_and_then_the_youngests():
    book = PageBook(seats=4, pages=6, context=6 * PAGE_TOKENS)
    old, middle, young = seats = [book.open(2 * PAGE_TOKENS) for _ in range(3)]
    assert book.open(1) is None
    for seat, pages in ((young, 1), (middle, 1), (old, 4)):
        book.grow(seat, pages * PAGE_TOKENS)
    book.filled[seats] = 9
    book.grow(young, 2 * PAGE_TOKENS)  # it waits, and keeps what it has
    assert (book.held[seats].tolist(), book.filled[seats].tolist()) == ([4, 1, 1], [9, 9, 9])
    book.grow(old, 5 * PAGE_TOKENS)
    assert (book.held[seats].tolist(), book.filled[seats].tolist()) == ([5, 1, 0], [9, 9, 0])


@given(st.lists(st.tuples(st.sampled_from(["open", "grow", "close"]), st.integers(0, 99))))
def test_no_page_is_shared_or_lost_and_all_can_finish(moves):
    book, lengths = PageBook(seats=4, pages=PAGES, context=PAGES * PAGE_TOKENS), {}
    for move, number in moves:
        if move == "open" and (seat := book.open(1 + number)) is not None:
            lengths[seat] = 0
        elif lengths:
            seat = list(lengths)[number % len(lengths)]
            if move == "close":
                book.close(seat)
                del lengths[seat]
            else:
                lengths[seat] = min(PAGES, lengths[seat] + 1 + number // 50)
                book.grow(seat, lengths[seat] * PAGE_TOKENS)
                if book.held[seat] < lengths[seat]:
                    assert book.open(1) is None  # nothing new gets ahead of one that waits
        held = [page for seat in lengths for page in book.table[seat, : book.held[seat]]]
        assert sorted(held + book._free_pages) == list(range(PAGES))

    while lengths:
        waiting = len(lengths)
        for seat in list(lengths):
            book.grow(seat, PAGES * PAGE_TOKENS)
            if book.held[seat] == PAGES:
                book.close(seat)
                del lengths[seat]
        assert len(lengths) < waiting
    assert book.unclaimed == PAGES
