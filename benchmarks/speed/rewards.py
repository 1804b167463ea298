"""The reward functions and the tool of both sides."""

import random
import zlib

RESULT_WORDS = 32


def look_up(left: int, query: str) -> str:
    """Searches the library.

    Args:
        left: The searches that are left.
        query: The words to search for.
    """
    numbers = random.Random(query).choices(range(1, 512), k=RESULT_WORDS - 1)
    return " ".join(f"w{number}" for number in numbers) + f" left{left - 1}"


def exact(response: str, answer: str) -> bool:
    return response == answer


def scattered(response: str, answer: str) -> float:
    """Differs between any two texts, so a group is idle only if all its responses are equal."""
    return zlib.crc32(response.encode()) / 2**32
