"""How many of an answer's tokens were streamed after its first, as far as the stream shows.

A server's count may include tokens that it never sent, such as hidden reasoning, and one piece of a
stream may hold several tokens. So the count is believed only as far as the text bears it out.
"""

import re

from chiptrial.spec.evidence.tables import UNKNOWN

END_OF_PIECE = "\0"

# Each takes about a token: an ideograph, a digit, a word, a run of signs, a run of line ends.
_UNITS = re.compile(r"[\u2e80-\U0010ffff]|\d|\w{1,16}|[^\w\s\0]+|\n+").findall
_MOST_TOKENS_PER_UNIT = 2
_SLACK = 0.1  # for special tokens, which have no text, and for tokens of several units
_MOST_WORDS_PER_UNCOUNTED_PIECE = 1.5


def units_in(text: bytearray) -> list[int]:
    """Of each piece: about the fewest tokens that it can hold."""
    return [len(_UNITS(piece)) or 1 for piece in text.decode().split(END_OF_PIECE)[:-1]]


def tokens_after(opening: int, pieces: int, text: bytearray, counted: int | None) -> int:
    """The tokens in all the pieces but the `opening` ones. Each piece ends in END_OF_PIECE."""
    if counted is None:
        is_one_each = len(text.split()) <= _MOST_WORDS_PER_UNCOUNTED_PIECE * pieces
        return pieces - opening if is_one_each else UNKNOWN
    if pieces <= counted <= pieces + 1 and counted != 2 * pieces:  # the end token may be counted
        return pieces - opening
    units = units_in(text)
    shared = sum(units) - len(units)  # units that came in a piece with another
    if pieces == 1:
        return UNKNOWN if shared or counted > 2 else 0
    if counted <= (1 + _SLACK) * pieces + 1 + _MOST_TOKENS_PER_UNIT * shared:
        return round(counted * sum(units[opening:]) / sum(units))
    return pieces - opening if shared <= _SLACK * pieces else UNKNOWN
