"""A comparison of groups' bounds as plain data and sentences, from which alone its report is drawn."""

from dataclasses import asdict, astuple
from typing import Any

import numpy as np

from whylift import __version__
from whylift.decisions.bounds import NOT_WORTH_IT, WORTH_IT, BenefitBounds
from whylift.errors import listed, quoted

_CHARTED_GROUPS = 6


def summarise(groups: dict[str, BenefitBounds], vary: str) -> dict[str, Any]:
    first = next(iter(groups.values()))
    reach = max(map(abs, astuple(first.payoffs))) or 1.0
    values = getattr(first.payoffs, vary) + np.linspace(-reach, reach, 81)
    sweep = [
        {"group": name, "payoff": float(value), "low": one.low, "high": one.high, "midpoint": one.midpoint}
        for name, bounds in list(groups.items())[:_CHARTED_GROUPS]
        for value, one in zip(values, bounds.varying(vary, values), strict=True)
    ]
    return {
        "whylift": __version__,
        "payoffs": asdict(first.payoffs),
        "no_defiers": first.no_defiers,
        "level": first.level,
        "best": next(iter(groups)),
        "statements": _statements(groups),
        "groups": {name: one.to_dict() for name, one in groups.items()},
        "vary": vary,
        "sweep": sweep,
    }


def _statements(groups: dict[str, BenefitBounds]) -> list[str]:
    (name, best), *others = groups.items()
    yes, no = (
        [group for group, one in groups.items() if one.verdict == verdict] for verdict in (WORTH_IT, NOT_WORTH_IT)
    )
    if not others:
        lean = (
            "The data cannot tell whether the offer is worth making; the midpoint is "
            f"{'above' if best.midpoint > 0 else 'not above'} zero."
        )
        return ["The offer is surely worth making." if yes else "The offer is surely not worth making." if no else lean]
    said = [
        f"The offer is surely worth making to {listed(yes)}." if yes else "No group is shown to be worth the offer."
    ]
    said += [f"It is surely not worth making to {listed(no)}."] * bool(no)
    rivals = [group for group, one in others if one.interval[1] >= best.interval[0]]
    doubt = f"but with sampling error it cannot be told from {listed(rivals, 5)}" if rivals else "and clearly so"
    said.append(f"By the midpoint of its bounds {quoted(name)} comes first, {doubt}.")
    favourites = {max(groups, key=lambda group: groups[group].objectives[at].estimate.value) for at in (0, 1)}
    if name not in favourites:
        said.append(
            f"Both A/B objectives would pick otherwise, {listed(sorted(favourites))}, since they imply other payoffs."
        )
    return said
