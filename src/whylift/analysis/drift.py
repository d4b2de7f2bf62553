"""Whether new rows still look like those that a model learned from."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from whylift.arrays import Floats
from whylift.data.encoding import Encoder
from whylift.errors import quoted
from whylift.trees.bins import BLANK

NOTABLE = 0.1  # of the population stability index
_GROUPS = 10


@dataclass(frozen=True)
class Drift:
    feature: str
    stability_index: float
    blank_before: float
    blank_now: float  # unseen categories included

    def __str__(self) -> str:
        text = f"{quoted(self.feature)} has drifted from the training data (stability index {self.stability_index:.2f})"
        if abs(self.blank_now - self.blank_before) > 0.02:
            text += f": {self.blank_now:.0%} blank or unseen, against {self.blank_before:.0%}"
        return text


def drifted(encoder: Encoder, counts: Floats) -> list[Drift]:
    """Features whose shift is both sizeable and beyond chance, given the new rows in each bin. Worst first."""
    found = []
    for feature, before, now in zip(encoder.features, encoder.layout.shares, counts, strict=True):
        # Blanks are one group, and the other bins pool into tenths of the training rows.
        group = 1 + ((before.cumsum() - before / 2 - before[BLANK]) / max(1 - before[BLANK], 1e-9) * _GROUPS).clip(
            0, _GROUPS - 1
        )
        group[BLANK] = 0
        rows = now.sum()
        expected, seen = (np.bincount(group.astype(np.int64), shares) for shares in (before, now / rows))
        floor = max(1e-4, 0.5 / rows)
        index = float((seen - expected) @ np.log((seen + floor) / (expected + floor)))
        if index > max(NOTABLE, chdtri(_GROUPS, 0.001 / len(counts)) / rows):
            found.append(Drift(feature.name, index, float(expected[BLANK]), float(seen[BLANK])))
    return sorted(found, key=lambda drift: -drift.stability_index)
