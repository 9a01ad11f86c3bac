"""How far a transcript is from the text that was spoken. This imports no media library."""

import re


def word_error_rate(text: str, transcript: str) -> float:
    """The words that were changed, left out or added, as a share of the text's words.

    Case and punctuation do not count. The rate exceeds 1 if enough words were added.
    """
    said, heard = words(text), words(transcript)
    # The edit distance from the text so far to each beginning of the transcript.
    distances = list(range(len(heard) + 1))
    for word in said:
        before, distances = distances, [distances[0] + 1]
        for at, other in enumerate(heard):
            distances.append(
                min(before[at] + (word != other), before[at + 1] + 1, distances[at] + 1)
            )
    return distances[-1] / max(1, len(said))


def words(text: str) -> list[str]:
    """In lower case, and with nothing but their letters and digits."""
    return [bare for word in text.casefold().split() if (bare := re.sub(r"[\W_]", "", word))]


def words_reached(text: str, transcript: str) -> int:
    """How many of the text's first words the transcript accounts for.

    Letters are aligned, and not words, since a transcript misspells, joins and splits them. A match
    scores 1, and a changed, missing or extra letter -1. Both start at their beginnings and may end
    anywhere, the text after a whole word. So a last word counts if more than half of it is there,
    and whatever the transcriber invents after the cut counts for nothing.
    """
    heard = "".join(words(transcript))
    # The best score of the text so far against each beginning of the transcript.
    scores = [-length for length in range(len(heard) + 1)]
    best_by_count = [0]
    for word in words(text):
        for letter in word:
            before, scores = scores, [scores[0] - 1]
            for at, other in enumerate(heard):
                paired = before[at] + (1 if letter == other else -1)
                scores.append(max(paired, before[at + 1] - 1, scores[at] - 1))
        best_by_count.append(max(scores))
    return best_by_count.index(max(best_by_count))
