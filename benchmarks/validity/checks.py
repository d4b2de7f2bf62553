"""What a family of data-generating processes is, and what one simulated run reports."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

import whylift as wl

# An `interval` counts toward pooled coverage. A `bound`, such as a simultaneous band, need only reach the floor.
Kind = Literal["interval", "bound", "verdict"]


@dataclass(frozen=True)
class Check:
    """One estimator's result in one run."""

    estimator: str
    kind: Kind
    failure: float  # 1 for a missed truth or a false verdict; a share where one run gives many intervals
    standardized_error: float | None = None


@dataclass(frozen=True)
class Family:
    """`simulate` draws a process and a table of the given size from the generator, and checks each estimator."""

    name: str
    simulate: Callable[[np.random.Generator, int], Iterable[Check]]
    run_counts: Mapping[int, int]  # by size
    min_coverage: float = 0.90


def check_interval(estimator: str, estimate: wl.Estimate, truth: float) -> Check:
    error = (estimate.value - truth) / estimate.se if estimate.se else None
    return Check(estimator, "interval", float(not estimate.low <= truth <= estimate.high), error)


def check_bound(estimator: str, is_covered: bool) -> Check:
    return Check(estimator, "bound", float(not is_covered))


def check_verdict(estimator: str, is_false: bool) -> Check:
    return Check(estimator, "verdict", float(is_false))
