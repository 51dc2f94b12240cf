"""Keys for random draws. A draw depends on its key alone, never on what was drawn before."""

from hashlib import blake2b

_MASK = 2**63 - 1


def derive(*parts: int | float | str) -> int:
    """A key that fits an int64, and is the same on every machine."""
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=8).digest()) & _MASK
