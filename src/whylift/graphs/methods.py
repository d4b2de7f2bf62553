"""The names of the discovery methods, apart from their code so that the command's help loads none of it."""

from typing import Literal

Method = Literal["auto", "pc", "fci", "order", "ges", "notears", "lingam"]
