"""How far a transcript is from the text that was spoken. This imports no media library."""

from sayline.bench.barge_in.words import words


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
