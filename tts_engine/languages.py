"""Language codes, for the models and servers that know a language by its English name."""

LANGUAGE_NAMES = {
    "de": "German",
    "en": "English",
    "es": "Spanish",
    "fr": "French",
    "it": "Italian",
    "ja": "Japanese",
    "ko": "Korean",
    "pt": "Portuguese",
    "ru": "Russian",
    "zh": "Chinese",
}


def base_language(code: str | None) -> str:
    """The code without its region: "pt" for "pt-BR". It is empty if there is no code."""
    return (code or "").lower().replace("_", "-").partition("-")[0]
