"""The sentences that say why an option won or lost."""

from chiptrial.decision.ranking.scoring import Ranking
from chiptrial.decision.ranking.sizing import KindSizing
from chiptrial.decision.sensitivity.odds import Odds
from chiptrial.spec.workload.costs import Ratings

_MOST_LISTED = 5


def sentence(text: str) -> str:
    """Ends it. A capital goes on a plain first word only, as it may be somebody's name."""
    first = text.split(" ", 1)[0]
    start = text[:1].upper() if first.replace("'", "").isalpha() else text[:1]
    return start + text[1:] + ("" if text.endswith(".") else ".")


def listed(names: list[str], most: int = _MOST_LISTED) -> str:
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def money(amount: float, currency: str) -> str:
    return f"{amount:,.{0 if abs(amount) >= 100 else 2}f} {currency}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def speed(sizing: KindSizing, capacity_rps: float) -> str:
    return f"{figure(sizing.speed(capacity_rps))} {sizing.speed_unit}"


def against_winner(ranking: Ranking, option: int, currency: str) -> str:
    """Why an option that passes ranks where it does."""
    winner = ranking.winner
    if option == winner:
        return "It passes every gate and has the best score."
    extra = ranking.total(option) - ranking.total(winner)
    gap = _gap(ranking.total(option), ranking.total(winner), currency)
    better = advantages(ranking, winner, option)
    if extra >= 0.005:
        return f"It costs {gap} more than the winner."
    if ranking.repeats_winner(option):
        return "At the forecast it comes to the same as the winner, which needs one contract."
    if not better:
        return "It equals the winner, which comes first by name."
    cost = f"{money(-extra, currency)} less" if extra <= -0.005 else "the same"
    return f"It costs {cost}, and the winner has {listed(better)}."


def advantages(ranking: Ranking, option: int, rival: int) -> list[str]:
    """The weighted criteria, apart from cost, on which one option beats another."""
    table, weights = ranking.table, ranking.workload.weights
    found = []
    ours, theirs = table.deployment_days[0, [option, rival]]
    if weights.deployment_time and ours < theirs:
        found.append(f"quicker deployment ({ours:g} days against {theirs:g})")
    for name in Ratings.model_fields:
        ours, theirs = table[name][0, [option, rival]]
        if getattr(weights, name) and ours > theirs:
            found.append(f"a better {name.replace('_', ' ')} rating ({ours:g} against {theirs:g})")
    return found


def why_it_wins(ranking: Ranking, odds: Odds, currency: str) -> str:
    winner, years = ranking.winner, ranking.table.years
    low, base, high = (money(ranking.total(winner, case), currency) for case in ranking.bills)
    after_tax = " after tax" if ranking.workload.costs.tax else ""
    sentences = [
        f"{ranking.id_of(winner)} passes every gate and costs {base} over {years} "
        f"year{'s' * (years > 1)}{after_tax} ({low} if demand is low, {high} if it is high).",
        _against_the_rest(ranking, currency),
    ]
    if odds.tied:
        tied = listed([str(ranking.id_of(option)) for option in odds.tied])
        sentences.append(f"It is a tie with {tied}: the evidence does not separate them.")
    return " ".join(sentences)


def _against_the_rest(ranking: Ranking, currency: str) -> str:
    winner, *others = ranking.passing.tolist()
    if not others:
        return "No other option passes."
    rival = min(others, key=ranking.total)
    ours, theirs = ranking.total(winner), ranking.total(rival)
    gap = _gap(ours, theirs, currency)
    if ours > theirs and (buys := advantages(ranking, winner, rival)):
        return (
            f"It is not the cheapest: a premium of {gap} over {ranking.id_of(rival)} "
            f"buys {listed(buys)}."
        )
    if abs(theirs - ours) < 0.005 and theirs - ours < 1e-6 * ours:
        return f"{ranking.id_of(rival)} passes too, and costs the same."
    return f"It is the cheapest that passes: {ranking.id_of(rival)} costs {gap} more."


def _gap(one: float, other: float, currency: str) -> str:
    """As a share of the lower cost, so that a pair shows one percentage wherever it appears."""
    if not min(one, other):
        return money(abs(one - other), currency)
    share = abs(one - other) / min(one, other)
    return f"{money(abs(one - other), currency)} ({share:,.{1 if share < 1 else 0}%})"
