"""The sheets of the workbook that follow its inputs: ranking, totals and ledger, as formulas."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from xlsxwriter.utility import xl_col_to_name

from chiptrial.decision.ranking.scoring import AS_GOOD_AS_FREE, Ranking, cost_weight, merit
from chiptrial.decision.sensitivity.flips import Owner, owners_of
from chiptrial.report.formulas import Expression
from chiptrial.report.ledger_rows import FIGURES, LABELS, WORTH, Block, Cells, Ledger
from chiptrial.report.names import input_name, item_name
from chiptrial.report.source import discounting
from chiptrial.report.spreadsheet import FINE, HEAD_ROW, MONEY, WHOLE, Column, Formula, Sheet, Value
from chiptrial.report.text import capital
from chiptrial.spec.prices.schema import Prices
from chiptrial.spec.record.schema import CaseCost, CostInput, Option
from chiptrial.spec.workload.cost_inputs import RENT_CHANGE, StatedInput, stated_inputs

OPTION_COLUMNS = (Column("Candidate", width=18), Column("Offer", width=20), Column("Result"))
INPUT_COLUMNS = (Column("Input", width=44), Column("Unit", width=18))
_CASE_COLUMNS = (*OPTION_COLUMNS, Column("Demand", width=9), Column("Total", MONEY))
_MOST_OPTION_MONTHS = 1500  # in the ledger, beyond which a spreadsheet is slow to open
_MONEY_GATES = ("budget", "max_capex")
_ALWAYS_LISTED = ("discount_rate", RENT_CHANGE)
_FIXED = (
    "Fixed here: capacities, demand, the nodes bought, rented and committed, and the gates on "
    "them. `chiptrial cost` chooses those again."
)


def described(key: str, prices: Prices) -> list[Value]:
    name = input_name(key, prices)
    return [name.label, "share of 1" if name.unit == "%" else name.unit]


@dataclass(frozen=True)
class _Priced:
    option: Option
    outcome: str
    index: int  # in the ranking
    blocks: dict[str, Block]  # by case; none if it is not in the ledger

    @property
    def named(self) -> list[Value]:
        return [self.option.candidate, self.option.offer, self.outcome]

    @property
    def cases(self) -> list[tuple[str, CaseCost]]:
        return list(self.option.cases or ())


@dataclass(frozen=True)
class CostModel:
    ranking: Ranking
    prices: Prices
    outcomes: list[tuple[Option, str]]  # of the options that are priced, best first
    marked: list[CostInput]

    def sheets(self) -> list[Sheet]:
        if not self.outcomes:
            return [self._inputs([])]
        months = [Column(f"Month {m + 1}", MONEY, 12) for m in range(12 * self._years)]
        totals = [self._ranked(), self._items(), self._by_year(), self._cash_flow(months)]
        ledger, columns = self._ledger, [*LABELS, *FIGURES, *months]
        lead = f"Unit price times quantity, in {self.prices.currency}. {self._left_out}"
        paid = Sheet("Ledger", lead, columns, ledger.rows, len(LABELS))
        unused = [Column("", width=1)] * len(FIGURES)  # so that each cell is its ledger cell's twin
        counted = Sheet("Quantities", _FIXED, [*LABELS, *unused, *months], ledger.quantities, 4)
        return [totals[0], self._inputs([totals[0], paid]), *totals[1:], paid, counted]

    @property
    def _years(self) -> int:
        return self.ranking.table.years

    @property
    def _counted(self) -> str:
        return f"in {self.prices.currency}, {discounting(self.ranking.workload.costs)} as written"

    @property
    def _left_out(self) -> str:
        rest = sum(not each.blocks for each in self._priced)
        return f"The last {rest:,} options have no ledger, and ignore edits. " if rest else ""

    @cached_property
    def _stated(self) -> dict[str, StatedInput]:
        return stated_inputs(self.ranking.workload, self.prices)

    @cached_property
    def _listed(self) -> list[CostInput]:
        """With the rates that are zero, which are the first that anybody changes."""
        zeros = [
            CostInput(name=each.name, value=0, basis="assumed", source="none was stated")
            for each in self._stated.values()
            if each.key in _ALWAYS_LISTED and not each.value
        ]
        gates = self.ranking.workload.gates
        limits = [
            CostInput(name=f"gates.{key}", value=value, basis="assumed", source="workload file")
            for key in _MONEY_GATES
            if (value := getattr(gates, key))
        ]
        return [*self.marked, *zeros, *limits]

    @cached_property
    def _cell_of(self) -> dict[str, Expression]:
        rows = enumerate(self._listed, start=HEAD_ROW + 1)
        return {each.name: Expression(f"Inputs!$C${row}", each.value) for row, each in rows}

    @cached_property
    def _cells_by_owner(self) -> dict[Owner, dict[str, Expression]]:
        found: dict[Owner, dict[str, Expression]] = defaultdict(dict)
        for name, each in self._stated.items():
            # Power sets the energy too, which is a quantity, so an edit would be half followed.
            if name in self._cell_of and each.key != "power_w":
                found[each.scope, each.owner][each.key] = self._cell_of[name]
        return found

    def _cells(self, index: int) -> Iterator[Cells]:
        entry, table = self.ranking.entries[index], self.ranking.table
        for side in entry.sides:
            owners = [("workload", ""), *owners_of(side)]
            if side is not entry and side.candidate is entry.candidate:  # whose effort counts once
                owners.remove(("candidate", entry.candidate.name))
            stated = {
                k: cell for owner in owners for k, cell in self._cells_by_owner[owner].items()
            }
            yield Cells(stated, table if side is entry else table.partner, index)

    @cached_property
    def _ledger(self) -> Ledger:
        return Ledger(self.ranking.table, self._cell_of["costs.discount_rate"])

    @cached_property
    def _priced(self) -> list[_Priced]:
        ranking, found = self.ranking, []
        index_of = {entry.id: index for index, entry in enumerate(ranking.entries)}
        for place, (option, outcome) in enumerate(self.outcomes):
            index, blocks = index_of[option.id], {}
            if place < max(_MOST_OPTION_MONTHS // (12 * self._years), 8):
                entry, cells = ranking.entries[index], list(self._cells(index))
                for case, bill in ranking.bills.items():
                    blocks[case] = self._ledger.add(bill, index, entry, case, cells)
            found.append(_Priced(option, outcome, index, blocks))
        return found

    def _inputs(self, using: list[Sheet]) -> Sheet:
        formulas = (c.text for s in using for row in s.rows for c in row if isinstance(c, Formula))
        used = {cell for text in formulas for cell in re.findall(r"Inputs!\$C\$\d+", text)}
        rows: list[list[Value]] = [
            [
                *described(each.name, self.prices),
                *(each.value, each.basis, each.source, each.name),
                "follows" if self._cell_of[each.name].text in used else "fixed: no effect",
            ]
            for each in self._listed
        ]
        columns = [*INPUT_COLUMNS, Column("Value", FINE, 20), Column("Basis")]
        columns += [Column("Source", width=34, wraps=True), Column("Key", width=44)]
        columns += [Column("When edited, the ledger", width=16)]
        return Sheet("Inputs", f"Every input that counts. {_FIXED}", columns, rows)

    def _ranked(self) -> Sheet:
        ranking, bill = self.ranking, self.ranking.bills["base"]
        first, last = HEAD_ROW + 1, HEAD_ROW + len(self._priced)
        weight, merits = float(cost_weight(ranking.table)[0, 0]), merit(bill)[0]
        rows, values = [], f"H${first}:H${last}"
        best = math.exp(ranking.merits.max())
        for row, each in enumerate(self._priced, start=first):
            totals = [_total(each.blocks.get(name), case) for name, case in each.cases]
            others = (
                math.exp(merits[each.index])
                * max(ranking.total(each.index), AS_GOOD_AS_FREE) ** weight
            )
            own = math.exp(ranking.merits[each.index])
            rank = 1 + int((ranking.merits > ranking.merits[each.index]).sum())
            rows.append(
                [
                    *each.named[:2],
                    *totals,
                    self._passes(each, row),
                    others,
                    Formula(f"=F{row}*G{row}/MAX(D{row},{AS_GOOD_AS_FREE:E})^{weight!r}", own),
                    Formula(f'=IF(F{row}=1,H{row}/MAX({values}),"")', own / best if own else ""),
                    Formula(f'=IF(F{row}=1,RANK(H{row},{values}),"")', rank if own else ""),
                    Formula(f'=IF(J{row}=1,"wins","")', "wins" if own and rank == 1 else ""),
                ]
            )
        columns = [
            *OPTION_COLUMNS[:2],
            *(Column(f"{case} demand", MONEY, 16) for case in ("Low", "Base", "High")),
            *(
                Column("Passes", "0", 8),
                Column("Other criteria", FINE),
                Column("Merit", "0.000E+00"),
            ),
            *(Column("Score", "0.000", 8), Column("Rank", "0", 6), Column("Now")),
        ]
        lead = f"Totals {self._counted}. They follow Inputs. {self._left_out}{_FIXED}"
        return Sheet("Ranking", lead, columns, rows, frozen_columns=2)

    def _passes(self, each: _Priced, row: int) -> Value:
        """The gates on money are judged again. The others stand."""
        ranking, block = self.ranking, each.blocks.get("base")
        passes = int(each.index in self._passing)
        others = (gate for gate in each.option.gates if gate.name not in _MONEY_GATES)
        is_open = ranking.admits(ranking.entries[each.index])
        if not (block and is_open and all(gate.verdict == "pass" for gate in others)):
            return passes
        limits = {"gates.budget": f"D{row}"}
        at, upfront = self._ledger.columns, block.upfront_row
        years = (
            f"SUM(Ledger!{at[m]}{upfront}:{at[m + 11]}{upfront})" for m in range(0, len(at), 12)
        )
        limits["gates.max_capex"] = f"MAX({','.join(years)})"
        tests = [
            f"{paid}<={self._cell_of[key].text}"
            for key, paid in limits.items()
            if key in self._cell_of
        ]
        return Formula(f"=IF(AND({','.join(tests)}),1,0)", passes) if tests else passes

    @cached_property
    def _passing(self) -> set[int]:
        return set(self.ranking.passing.tolist())

    def _by_case(self) -> Iterator[tuple[_Priced, str, CaseCost, Block | None]]:
        for each in self._priced:
            for name, case in each.cases:
                yield each, name, case, each.blocks.get(name)

    def _items(self) -> Sheet:
        items = list(
            dict.fromkeys(
                item
                for _, _, case, block in self._by_case()
                for item in (*case.items, *(block.by_item if block else ()))
            )
        )
        rows = []
        for row, (each, name, case, block) in enumerate(self._by_case()):
            costs: dict[str, Value] = dict.fromkeys(each.option.not_counted, "not counted")
            costs |= case.items
            for item, numbers in block.by_item.items() if block else ():
                text = "+".join(f"Ledger!{WORTH}{number}" for number in numbers)
                costs[item] = Formula(f"={text}", case.items.get(item, 0))
            total = _sum_of_row(row, len(_CASE_COLUMNS), len(items), case.total)
            rows.append([*each.named, name, total, *map(costs.get, items)])
        columns = [*_CASE_COLUMNS, *(Column(capital(item_name(item)), MONEY) for item in items)]
        return Sheet("Items", f"Cost by item {self._counted}.", columns, rows, frozen_columns=4)

    def _by_year(self) -> Sheet:
        columns, rows = list(_CASE_COLUMNS), []
        for row, (each, name, case, block) in enumerate(self._by_case()):
            costs: list[Value] = [*case.by_year]
            for year, cost in enumerate(case.by_year if block else ()):
                assert block
                months = slice(12 * year, 12 * year + 12)
                text = self._ledger.present_value(block.total_row, months, "Ledger!")
                costs[year] = Formula(text, cost)
            total = _sum_of_row(row, len(_CASE_COLUMNS), len(costs), case.total)
            rows.append([*each.named, name, total, *costs, *case.nodes, *case.reserved_nodes])
        for title, style in (("Cost", MONEY), ("Nodes", WHOLE), ("Reserved nodes", WHOLE)):
            columns += [Column(f"{title}, year {year + 1}", style) for year in range(self._years)]
        lead = f"Cost {self._counted}, and the fleet at peak."
        return Sheet("Years", lead, columns, rows, frozen_columns=4)

    def _cash_flow(self, months: list[Column]) -> Sheet:
        columns, rows = [*OPTION_COLUMNS, Column("Total", MONEY)], []
        for row, each in enumerate(self._priced):
            flow, block = each.option.cash_flow, each.blocks.get("base")
            paid = [
                Formula(f"=Ledger!{at}{block.total_row}", amount) if block else amount
                for at, amount in zip(self._ledger.columns, flow, strict=True)
            ]
            rows.append([*each.named, _sum_of_row(row, len(columns), len(flow), sum(flow)), *paid])
        lead = f"Paid each month at base demand, in {self.prices.currency}, not discounted."
        return Sheet("Cash flow", lead, [*columns, *months], rows, frozen_columns=2)


def _total(block: Block | None, case: CaseCost) -> Value:
    return Formula(f"=Ledger!{WORTH}{block.total_row}", case.total) if block else case.total


def _sum_of_row(row: int, first_column: int, count: int, value: float) -> Formula:
    """Rows and columns count from 0."""
    first, last = xl_col_to_name(first_column), xl_col_to_name(first_column + count - 1)
    line = HEAD_ROW + row + 1
    return Formula(f"=SUM({first}{line}:{last}{line})", value)
