"""Chooses a clip's language, from what Whisper detects and what the call has used so far."""

from collections.abc import Mapping

# A word or two says little of its language: Whisper has taken "yeah" for Korean. Where it is in
# doubt about so short a clip, and the call has no language yet, English is the better guess.
_DOUBTFUL_S, _LIKELY = 3.0, 0.5
# A clip sets the call's language if it is this long, and Whisper is this sure.
_MIN_TELLING_S, _SURE = 1.5, 0.7
# To change that language takes more, as an accent, a name or a poor line can mislead Whisper.
_CHANGED, _RULED_OUT = 0.85, 0.03


def choose_language(
    probabilities: Mapping[str, float], seconds: float, usual: str | None
) -> tuple[str, bool]:
    """The language, and whether the clip establishes it for the call."""
    best = max(probabilities, key=probabilities.__getitem__)
    probability, is_telling = probabilities[best], seconds >= _MIN_TELLING_S
    if usual is not None and usual in probabilities:
        has_changed = is_telling and probability >= _CHANGED and probabilities[usual] < _RULED_OUT
        return (best, True) if has_changed else (usual, False)
    if seconds < _DOUBTFUL_S and probability < _LIKELY:
        return "en", False
    return best, is_telling and probability >= _SURE
