"""Which encoding a file's bytes are in."""

lazy import charset_normalizer

_ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]


def encoding_of(sample: bytes) -> str:
    """Raises `UnicodeError` if none fits."""
    fitting = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0)
    if not fitting:
        raise UnicodeError
    # Valid UTF-8 is no accident, however well another encoding scores on a few words.
    return "utf_8" if any("utf_8" in match.could_be_from_charset for match in fitting) else fitting[0].encoding
