"""Independent random streams from one seed, so that no step depends on which others ran."""

import hashlib


def derive_seed(seed: int, *purpose: str | int) -> int:
    """The seed of the stream named by `purpose`, such as ("stage", 2)."""
    digest = hashlib.sha256(repr((int(seed), *purpose)).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1
