"""Finds the encoding of a data file or a config."""

from charset_normalizer import from_bytes

# With more code pages to choose from, the library garbles short files.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be", "cp1252"]
_MAX_CHAOS = 0.2


def detect_encoding(sample: bytes) -> str | None:
    """Returns the codec of text in a UTF encoding or Windows-1252, and None for anything else."""
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    # Mathematics looks so chaotic that the library ranks 1% of short UTF-8 files below their garbled cp1252 reading.
    if any("utf_8" in match.could_be_from_charset for match in matches) and 4 * sample.count(0) <= len(sample):
        return "utf_8"
    best = matches.best()
    return best.encoding if best and (best.encoding != "cp1252" or best.chaos < _MAX_CHAOS) else None
