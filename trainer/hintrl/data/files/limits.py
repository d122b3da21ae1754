"""The limits past which a file is refused before it can fill the memory."""

from hintrl_client import InputError

MAX_ROW = 2**24
MAX_DOCUMENT = 2**30
MAX_DEPTH = 100
ROW_TOO_LONG = "it is longer than the limit of 16 MB for a row"
TOO_DEEP = f"it is nested too deeply: the limit is {MAX_DEPTH} levels"

ALWAYS_UNPACKED = 2**26
_MAX_EXPANSION = 200


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    """Refuses compressed data that grows as no set of problems does: those grow 3 to 70 times."""
    if unpacked > max(ALWAYS_UNPACKED, _MAX_EXPANSION * packed):
        raise InputError(
            f"{name} unpacks to over {_MAX_EXPANSION} times its size, which is the limit beyond 64 MB. "
            "It may hold one endless line. If it is sound, save it without compression."
        )
