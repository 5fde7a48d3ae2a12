"""Arithmetic on a workbook's cells, so that the cost model's own prices write their formulas."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from chiptrial.report.spreadsheet import Formula


@dataclass(frozen=True)
class Expression:
    """Constants that change nothing are left out, so a formula names only what moves it."""

    text: str
    value: float
    is_sum: bool = False

    def __add__(self, other: "Operand") -> "Operand":
        return _joined(self, "+", other) if other else self

    def __sub__(self, other: "Operand") -> "Operand":
        return _joined(self, "-", other) if other else self

    def __rsub__(self, other: float) -> "Operand":
        return _joined(other, "-", self)

    def __mul__(self, other: "Operand") -> "Operand":
        return self if other == 1 else _joined(self, "*", other) if other else 0.0

    def __truediv__(self, other: float) -> "Operand":
        return _joined(self, "/", other)

    def __pow__(self, power: float) -> "Operand":
        return self if power == 1 else _joined(self, "^", power) if power else 1.0

    __radd__, __rmul__ = __add__, __mul__


Operand = Expression | float
_OPERATORS: dict[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}


def value_of(operand: Operand) -> float:
    return operand.value if isinstance(operand, Expression) else operand


def as_cell(operand: Operand) -> Formula | float:
    return (
        Formula(f"={operand.text}", operand.value) if isinstance(operand, Expression) else operand
    )


def _joined(left: Operand, sign: str, right: Operand) -> Expression:
    value = _OPERATORS[sign](value_of(left), value_of(right))
    return Expression(f"{_text(left)}{sign}{_text(right)}", value, sign in "+-")


def _text(operand: Operand) -> str:
    if isinstance(operand, Expression):
        return f"({operand.text})" if operand.is_sum else operand.text
    return f"{operand:.15g}"
