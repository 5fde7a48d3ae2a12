"""The errors that reach a user, and the exit codes that they stand for."""

import difflib
import re
from collections.abc import Iterable, Sequence

EXIT_BUG = 1
EXIT_BAD_INPUT = 2
EXIT_ANSWER_IS_NO = 3

_OUT_OF_MEMORY = re.compile(
    r"(?im)^.*(?:out of memory|OutOfMemory|MemoryError|bad_alloc|RESOURCE_EXHAUSTED|"
    r"(?:can't|cannot|failed to|unable to) allocate|No available memory for the cache|"
    r"larger than the available KV cache|is less than (?:desired|requested)|NCC_EVRF009).*$"
)


class InputError(Exception):
    """Something that the user can mend. Each problem names the place, the cause and the remedy."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class CandidateError(Exception):
    """One candidate cannot go on. The message becomes its reason in the record."""


class RejectedError(CandidateError):
    """The candidate can never serve this model, as when a compiler refuses it. It fails."""


def chain_of(error: object) -> list[BaseException]:
    """An exception, and then each that led to it. Empty for anything else."""
    chain: dict[int, BaseException] = {}
    while isinstance(error, BaseException) and id(error) not in chain:
        chain[id(error)] = error
        error = error.__cause__ or error.__context__
    return list(chain.values())


def memory_error_in(text: str) -> str | None:
    """The first line that says so, in the words of any runtime."""
    found = _OUT_OF_MEMORY.search(text)
    return found[0] if found else None


def first_of(names: Sequence[str], most: int) -> str:
    """For a message: so many of them, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if names[most:] else "")


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them all when none is near."""
    known = sorted(choices)
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {near[0]}?" if near else f"Use one of: {', '.join(known)}."
