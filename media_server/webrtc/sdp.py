"""Checks an offer before anything is spent on it, and picks out the candidates worth trying."""

import re
from ipaddress import ip_address

from aiortc import RTCIceCandidate
from aiortc.sdp import SessionDescription, candidate_from_sdp

from media_server.errors import CallError

_CANDIDATE = "a=candidate:"


def check_offer(sdp: str) -> None:
    try:
        offer = SessionDescription.parse(sdp)
    except Exception:  # the parser raises whatever a bad line happens to cause
        raise CallError("invalid_sdp", "the offer is not valid SDP", "sdp") from None
    if not offer.media:
        raise CallError("invalid_sdp", "the offer is not SDP, or has no media", "sdp")
    if sorted(m.kind for m in offer.media) not in (["audio"], ["application", "audio"]):
        raise _unsupported("offer one audio track, and a data channel if you want events")
    audio = next(media for media in offer.media if media.kind == "audio")
    if audio.direction in ("sendonly", "inactive"):
        raise _unsupported("the audio must be sendrecv or recvonly, or there is no way to speak")
    if not any(codec.mimeType.lower() == "audio/opus" for codec in audio.rtp.codecs):
        raise _unsupported("the audio must offer Opus")
    if not (audio.dtls and audio.dtls.fingerprints):
        raise CallError("invalid_sdp", "the offer has no DTLS fingerprint", "sdp")
    mids = sorted({media.rtp.muxId for media in offer.media if media.rtp.muxId})
    bundles = [sorted(map(str, group.items)) for group in offer.group if group.semantic == "BUNDLE"]
    if len(mids) > 1 and not bundles:
        raise _unsupported("the audio and the data channel must be bundled")
    if len(mids) != len(offer.media) or bundles not in ([], [mids]):
        problem = "each m= section needs a mid of its own, and BUNDLE must list exactly those"
        raise CallError("invalid_sdp", problem, "sdp")


def without_candidates(sdp: str) -> str:
    """The offer with no candidates, and no claim that it will get no more.

    A peer whose candidates are of no use still connects, because its own checks reveal its address.
    An end marker would make ICE fail before that, and shut out a candidate that overtook it.
    """
    dropped = (_CANDIDATE, "a=end-of-candidates")
    return "".join(f"{line}\r\n" for line in sdp.splitlines() if not line.startswith(dropped))


def asking_for_fec(answer: str) -> str:
    """Without this a browser never adds FEC, whatever loss it is told of (RFC 7587)."""
    opus = re.compile(r"^a=rtpmap:(\d+) opus/.*\n", re.MULTILINE)
    return opus.sub(r"\g<0>a=fmtp:\1 useinbandfec=1\r\n", answer)


def usable_candidates(sdp: str) -> list[RTCIceCandidate]:
    """UDP candidates with an address. Looking up a `.local` name would stall the answer for 1 s."""
    candidates = []
    for line in sdp.splitlines():
        if line.startswith(_CANDIDATE):
            try:
                candidate = candidate_from_sdp(line.removeprefix(_CANDIDATE))
                ip_address(candidate.ip)
            except (ValueError, IndexError, AssertionError):
                continue
            is_udp = candidate.protocol.lower() == "udp" and 0 < candidate.port < 65536
            if is_udp and candidate.component == 1:
                candidates.append(candidate)
    return candidates


def ice_username(sdp: str) -> str | None:
    lines = (line for line in sdp.splitlines() if line.startswith("a=ice-ufrag:"))
    return next((line.partition(":")[2].strip() for line in lines), None)


def _unsupported(message: str) -> CallError:
    return CallError("unsupported_offer", message, "sdp")
