"""libopus itself, since FFmpeg's wrapper can neither conceal a loss nor decode FEC."""

import ctypes
from ctypes import c_char_p, c_int, c_void_p
from functools import cache

import av._core

from sayline_core.errors import ModelError

# From opus_defines.h.
APPLICATION_AUDIO = 2049
SET_BITRATE, SET_COMPLEXITY, SET_INBAND_FEC = 4002, 4010, 4012
SET_PACKET_LOSS_PERC, SET_SIGNAL, RESET_STATE = 4014, 4024, 4028
SIGNAL_VOICE, SIGNAL_MUSIC = 3001, 3002

# Each returns an int. The last argument of `opus_encoder_ctl` is variadic, and so is not listed.
_ARGUMENTS: dict[str, list[type]] = {
    "opus_encoder_get_size": [c_int],
    "opus_encoder_init": [c_void_p, c_int, c_int, c_int],
    "opus_encoder_ctl": [c_void_p, c_int],
    "opus_encode": [c_void_p, c_char_p, c_int, c_void_p, c_int],
    "opus_decoder_get_size": [c_int],
    "opus_decoder_init": [c_void_p, c_int, c_int],
    "opus_decode": [c_void_p, c_char_p, c_int, c_void_p, c_int, c_int],
    "opus_packet_get_nb_samples": [c_char_p, c_int, c_int],
}


@cache
def load() -> ctypes.CDLL:
    """The copy that PyAV is linked with. Raises `ModelError` if there is none."""
    # A symbol is also looked for in all that a library links to, whatever the wheel named those.
    # Calls keep the GIL: they take microseconds, and winning it back can take 5 ms.
    library = ctypes.PyDLL(av._core.__file__)
    for name, arguments in _ARGUMENTS.items():
        if not hasattr(library, name):
            raise ModelError("libopus is missing. Install PyAV from a wheel, which includes it.")
        getattr(library, name).argtypes = arguments
    return library
