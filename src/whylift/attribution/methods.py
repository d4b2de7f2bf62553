"""The names of the attribution methods, apart from their code so that the command's help loads none of it."""

from typing import Literal

Method = Literal["regression", "equal", "engagement", "after_minus_before", "propensity"]
