"""Checks an offer before anything is spent on it, and picks out its codec and its candidates."""

import re
from dataclasses import replace
from ipaddress import ip_address

from aiortc import RTCIceCandidate, RTCRtpCodecParameters
from aiortc.sdp import MediaDescription, SessionDescription, candidate_from_sdp

from media_server.rtp.codecs import CODECS, OPUS
from sayline_core.errors import ApiError

_CANDIDATE = "a=candidate:"
_DIRECTION = re.compile(r"^a=(sendrecv|sendonly|recvonly|inactive)\r", re.MULTILINE)
# These need no rtpmap (RFC 3551, section 6).
_STATIC_TYPES = {"0": "PCMU/8000", "8": "PCMA/8000", "9": "G722/8000"}


def checked_audio(sdp: str) -> MediaDescription:
    """The audio section of an offer that a call can be made of."""
    try:
        offer = SessionDescription.parse(sdp)
    except Exception:  # the parser raises whatever a bad line happens to cause
        raise ApiError("invalid_sdp", "the offer is not valid SDP", "sdp") from None
    if not offer.media:
        raise ApiError("invalid_sdp", "the offer is not SDP, or has no media", "sdp")
    if sorted(m.kind for m in offer.media) not in (["audio"], ["application", "audio"]):
        raise _unsupported("offer one audio track, and a data channel if you want events")
    audio = next(media for media in offer.media if media.kind == "audio")
    if audio.direction == "inactive":
        raise _unsupported("the audio must be sendrecv, recvonly or sendonly")
    if not (audio.dtls and audio.dtls.fingerprints):
        raise ApiError("invalid_sdp", "the offer has no DTLS fingerprint", "sdp")
    if any(media.kind == "application" and not _has_sctp_port(media) for media in offer.media):
        raise ApiError("invalid_sdp", "the data channel has no valid SCTP port", "sdp")
    mids = sorted({media.rtp.muxId for media in offer.media if media.rtp.muxId})
    bundles = [sorted(map(str, group.items)) for group in offer.group if group.semantic == "BUNDLE"]
    if len(mids) > 1 and not bundles:
        raise _unsupported("the audio and the data channel must be bundled")
    if len(mids) != len(offer.media) or bundles not in ([], [mids]):
        problem = "each m= section needs a mid of its own, and BUNDLE must list exactly those"
        raise ApiError("invalid_sdp", problem, "sdp")
    return audio


def choose_codecs(audio: MediaDescription) -> list[RTCRtpCodecParameters]:
    """Opus, or else the first codec that we have; and telephone events, if they are offered."""
    offered = {each.payloadType: each for each in audio.rtp.codecs}
    codecs = [offered[n] for n in audio.fmt if isinstance(n, int) and n in offered]
    known = [
        (each, codec)
        for each in codecs
        if (codec := CODECS.get(each.name.lower()))
        and each.clockRate == codec.clock_rate
        and (codec is OPUS or each.channels in (None, 1))
    ]
    if not known:
        raise _unsupported("the audio must offer Opus, G.722, PCMU or PCMA")
    chosen, codec = min(known, key=lambda pair: pair[1] is not OPUS)
    # Unless it is asked to, a browser never adds FEC, whatever loss it is told of (RFC 7587).
    fec = codec is OPUS
    answer = [replace(chosen, rtcpFeedback=[], parameters={"useinbandfec": 1} if fec else {})]
    # They should share the audio's clock, but some gateways have them only at 8 kHz.
    if events := [each for each in codecs if each.name.lower() == "telephone-event"]:
        event = min(events, key=lambda each: each.clockRate != chosen.clockRate)
        answer.append(replace(event, rtcpFeedback=[], parameters={"0-15": None}))
    return answer


def without_candidates(sdp: str) -> str:
    """The offer with no candidates, and no claim that it will get no more.

    A peer whose candidates are of no use still connects, because its own checks reveal its address.
    An end marker would make ICE fail before that, and shut out a candidate that overtook it.
    """
    dropped = (_CANDIDATE, "a=end-of-candidates")
    return "".join(f"{line}\r\n" for line in sdp.splitlines() if not line.startswith(dropped))


def spelled_out(sdp: str) -> str:
    """With what gateways leave unsaid, and aiortc must be told. Lines end in CRLF."""
    session, *sections = re.split(r"^(?=m=)", sdp, flags=re.MULTILINE)
    for index, section in enumerate(sections):
        if section.startswith("m=audio "):
            formats = section.partition("\r")[0].split()[3:]
            direction = _DIRECTION.search(section) or _DIRECTION.search(session)
            implied = {f"a=rtpmap:{n} ": _STATIC_TYPES[n] for n in formats if n in _STATIC_TYPES}
            implied[f"a={direction[1] if direction else 'sendrecv'}"] = ""
            if len(sections) == 1:
                implied["a=mid:"] = "0"
            missing = (f"{key}{value}\r\n" for key, value in implied.items() if key not in section)
            sections[index] += "".join(missing)
    return "".join([session, *sections])


def usable_candidates(sdp: str) -> list[RTCIceCandidate]:
    """UDP candidates with an address. Looking up a `.local` name would stall the answer for 1 s."""
    candidates = []
    for line in sdp.splitlines():
        if line.startswith(_CANDIDATE):
            try:
                candidate = candidate_from_sdp(line.removeprefix(_CANDIDATE))
                address = ip_address(candidate.ip)
            except (ValueError, IndexError, AssertionError):
                continue
            is_udp = candidate.protocol.lower() == "udp" and 0 < candidate.port < 65536
            is_a_host = not (address.is_multicast or address.is_unspecified)
            if is_udp and is_a_host and candidate.component == 1:
                candidates.append(candidate)
    return candidates


def ice_username(sdp: str) -> str | None:
    lines = (line for line in sdp.splitlines() if line.startswith("a=ice-ufrag:"))
    return next((line.partition(":")[2].strip() for line in lines), None)


def _has_sctp_port(media: MediaDescription) -> bool:
    """Many releases of aiortc give it in the m= line, as the drafts before RFC 8841 did."""
    port = str(media.fmt[0] if media.profile == "DTLS/SCTP" else media.sctp_port)
    return bool(re.fullmatch(r"[0-9]{1,5}", port)) and 0 < int(port) < 65536


def _unsupported(message: str) -> ApiError:
    return ApiError("unsupported_offer", message, "sdp")
