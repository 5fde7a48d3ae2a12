"""The workbook's ledger: a block of rows for each option and demand case, as formulas."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from xlsxwriter.utility import xl_col_to_name

from chiptrial.decision.cost.bill import CREDITS, TAX, Bill
from chiptrial.decision.cost.entries import Entry
from chiptrial.decision.cost.ledger import Line, credit_of
from chiptrial.decision.cost.schedules import Schedule
from chiptrial.decision.cost.table import CostTable
from chiptrial.report.formulas import Expression, Operand, as_cell, value_of
from chiptrial.report.names import item_name
from chiptrial.report.spreadsheet import FINE, HEAD_ROW, MONEY, Column, Formula, Value
from chiptrial.report.text import capital
from chiptrial.spec.evidence.tables import Floats
from chiptrial.spec.workload.cost_inputs import RENT_CHANGE

LABELS = (
    *(Column("Candidate", width=18), Column("Offer", width=20), Column("Demand", width=9)),
    Column("Item", width=44),
)
FIGURES = (
    Column("Unit price", FINE),
    Column("Present value", MONEY, 16),
    *(Column(title, "0", 10) for title in ("Is cash", "Is deducted", "Is up front", "On bill")),
)
PRICE, WORTH, CASH, DEDUCTED, UPFRONT, BILL = "EFGHIJ"
_FACTORS_ROW = HEAD_ROW + 1


@dataclass(frozen=True)
class Cells:
    """An option's inputs: a cell for each that its files state, and else the figure itself."""

    stated: dict[str, Expression]
    table: CostTable
    option: int

    def __getitem__(self, key: str) -> Any:
        return self.stated.get(key) or float(self.table[key][0, self.option])


@dataclass(frozen=True)
class _Row:
    number: int
    paid: Floats  # by month
    is_cash: bool
    is_deducted: bool
    is_upfront: bool


@dataclass
class Block:
    """The rows of one option in one case. The last is their sum."""

    labels: list[Value]
    rows: list[_Row] = field(default_factory=list)
    by_item: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    total_row: int = 0
    upfront_row: int = 0


class Ledger:
    def __init__(self, table: CostTable, discount_rate: Expression) -> None:
        self._factors = table.monthly_discount[:, 0, 0]
        first = len(LABELS) + len(FIGURES)
        self.columns = [xl_col_to_name(first + month) for month in range(len(self._factors))]
        self.rows: list[list[Value]] = []
        self.quantities: list[list[Value]] = []
        factors = [
            Formula(
                f"=(1+{discount_rate.text})^-({m if table.discounts_monthly else m // 12 * 12}/12)",
                f,
            )
            for m, f in enumerate(self._factors.tolist())
        ]
        self._append([None, None, None, "Discount factor"], [None] * len(FIGURES), factors)

    def add(self, bill: Bill, option: int, entry: Entry, case: str, cells: list[Cells]) -> Block:
        """`cells` are those of the option, and then of its partner."""
        block = Block([entry.candidate.name, entry.offer.id, case])
        for line in bill.lines:
            if (side := int(line.table.is_partner)) >= len(cells):
                continue
            if not line.item.endswith(CREDITS):
                self._add_line(block, line, cells[side], side + 1)
            elif value_of(granted := credit_of(cells[side])):
                self._add_credits(block, line, cells[side], granted, side + 1)
        if isinstance(rate := cells[0]["tax.rate"], Expression):
            deducted = sum((row.paid for row in block.rows if row.is_deducted), 0 * self._factors)
            texts = [f"=-{rate.text}*{self._sum(block, DEDUCTED, 1, at)}" for at in self.columns]
            self._add_row(block, TAX, "", None, -rate.value * deducted, texts, is_deducted=False)
        if bill.usage.table.has("max_capex"):
            block.upfront_row = self._add_sum(block, "Paid up front", UPFRONT)
        block.total_row = self._add_sum(block, "Total", CASH)
        return block

    def present_value(self, row: int, months: slice = slice(None), sheet: str = "") -> str:
        first, *_, last = self.columns[months]
        factors = f"{sheet}{first}${_FACTORS_ROW}:{last}${_FACTORS_ROW}"
        return f"=SUMPRODUCT({sheet}{first}{row}:{last}{row},{factors})"

    @property
    def _next_row(self) -> int:
        return HEAD_ROW + len(self.rows) + 1

    def _add_line(self, block: Block, line: Line, cells: Cells, bill: int) -> None:
        price: Operand = line.price(cells)
        if not value_of(price):
            return
        part = _Part(line, cells)
        is_asset = line.depreciation is not None
        kinds: dict[str, Any] = {"is_upfront": line.is_upfront, "bill": bill * line.is_billed}
        for item, share in line.item_shares.items():
            shares = share if isinstance(share, float) else share[:, 0, cells.option]
            for note, level, counts in part.by_year_agreed(line.schedule):
                priced = item, note, price * level, counts * shares
                self._add_priced(block, *priced, is_deducted=not is_asset, **kinds)
        if line.depreciation and isinstance(cells["tax.rate"], Expression):
            for note, level, counts in part.by_year_agreed(line.depreciation):
                priced = line.item, f"{note}, depreciated", price * level, counts
                self._add_priced(block, *priced, is_cash=False)

    def _add_priced(
        self, block: Block, item: str, note: str, price: Operand, counts: Floats, **kinds: Any
    ) -> None:
        counts = np.where(np.abs(counts) > 1e-9, counts, 0)
        if counts.any():
            row = self._next_row
            texts = [
                f"=${PRICE}{row}*Quantities!{at}{row}" if count else None
                for at, count in zip(self.columns, counts, strict=True)
            ]
            self._add_row(block, item, note, price, value_of(price) * counts, texts, **kinds)
            self.quantities[-1][-len(counts) :] = [count or None for count in counts.tolist()]

    def _add_credits(
        self, block: Block, line: Line, cells: Cells, granted: Operand, bill: int
    ) -> None:
        row, paid, texts = self._next_row, np.zeros_like(self._factors), list[str | None]()
        spent = line.amounts[:, 0, cells.option]
        paid[: len(spent)] = spent
        expiry = cells["credits.expire_month"]
        for month, at in enumerate(self.columns):
            so_far = f"+SUM({self.columns[0]}{row}:{self.columns[month - 1]}{row})" * bool(month)
            text = f"-MIN({self._sum(block, BILL, bill, at)},${PRICE}{row}{so_far})"
            texts.append(f"=IF({month}<{expiry.text},{text},0)" if expiry else f"={text}")
        self._add_row(block, line.item, "", granted, paid, texts)

    def _add_row(
        self,
        block: Block,
        item: str,
        note: str,
        price: Operand | None,
        paid: Floats,
        texts: list[str] | list[str | None],
        is_cash: bool = True,
        is_deducted: bool = True,
        is_upfront: bool = False,
        bill: int = 0,  # 1 is the offer's, 2 that of the offer that it bursts to, and 0 neither
    ) -> None:
        row = _Row(self._next_row, paid, is_cash, is_deducted, is_upfront)
        block.rows.append(row)
        if is_cash:
            block.by_item[item].append(row.number)
        worth = self._worth(paid) if is_cash else None
        figures = [
            price and as_cell(price),
            worth,
            *map(int, (is_cash, is_deducted, is_upfront, bill)),
        ]
        months = [text and Formula(text, n) for text, n in zip(texts, paid.tolist(), strict=True)]
        self._append([*block.labels, capital(item_name(item)) + note], figures, months)

    def _add_sum(self, block: Block, label: str, flag: str) -> int:
        row = self._next_row
        rows = (each for each in block.rows if (each.is_cash if flag == CASH else each.is_upfront))
        paid = sum((each.paid for each in rows), 0 * self._factors)
        months = [
            Formula(f"={self._sum(block, flag, 1, at)}", amount)
            for at, amount in zip(self.columns, paid.tolist(), strict=True)
        ]
        self._append([*block.labels, label], [None, self._worth(paid), *[None] * 4], months)
        return row

    def _worth(self, paid: Floats) -> Formula:
        return Formula(self.present_value(self._next_row), float(paid @ self._factors))

    def _sum(self, block: Block, flag: str, value: int, column: str) -> str:
        """Of the block's rows so far that have that flag."""
        if not block.rows:
            return "0"
        first, last = block.rows[0].number, block.rows[-1].number
        return f"SUMIF(${flag}{first}:${flag}{last},{value},{column}{first}:{column}{last})"

    def _append(self, labels: list[Value], figures: list[Any], months: list[Any]) -> None:
        self.rows.append([*labels, *figures, *months])
        self.quantities.append([*labels, *[None] * (len(figures) + len(months))])


@dataclass(frozen=True)
class _Part:
    """One option's part of a line."""

    line: Line
    cells: Cells

    @cached_property
    def _counts(self) -> Floats:
        counts = self.line.count * self.line.units
        shape = (len(self.line.schedule.shares), len(self.line.table))
        return np.broadcast_to(counts[:, 0], shape)[:, self.cells.option]

    def by_year_agreed(self, schedule: Schedule) -> Iterator[tuple[str, Operand, Floats]]:
        """A note, the level of prices, and the count by month, for each price that it pays."""
        change = self.cells[RENT_CHANGE] if self.line.changes else None
        if not isinstance(change, Expression):
            yield "", 1.0, self._counts @ schedule.shares
            return
        for year in np.unique(schedule.agreed_in).tolist():
            counts = (self._counts * (schedule.agreed_in == year)) @ schedule.shares
            yield f", at the prices of year {year + 1:g}", (change + 1) ** year, counts
