"""The colors and the Matplotlib settings of every chart."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib

type Record = dict[str, Any]

BLUE, GRAY, ORANGE = "#1f6fb2", "#8a939c", "#d9822b"
EXTRA_COLORS = ("#3a9b6e", "#8d5bb5", "#c2455b", "#2aa5b8", "#8c6239")
VERDICT_COLORS = {"helps": BLUE, "hurts": ORANGE, "unclear": GRAY}
FONT_SIZE = 12
ZERO_LINE: Record = {"color": "#555555", "linewidth": 0.9, "zorder": 1.8}
DOTTED_LINE: Record = ZERO_LINE | {"dashes": (2, 3)}
GRID_LINE: Record = {"color": "#eceff2", "linewidth": 0.8, "zorder": 0.5}

_TEXT_COLOR = "#1c2630"
# Every default is restated, so that neither a matplotlibrc nor an active style applies.
_RC_PARAMS: dict[Any, Any] = {
    name: matplotlib.rcParamsDefault[name] for name in matplotlib.rcParamsDefault if name != "backend"
} | {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5cbd1",
    "axes.labelcolor": _TEXT_COLOR,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": "DejaVu Sans",  # bundled with Matplotlib, so the layout is the same on every machine
    "font.sans-serif": [],
    "font.size": FONT_SIZE,
    "grid.color": GRID_LINE["color"],
    "legend.frameon": False,
    "lines.linewidth": 2.2,
    "lines.markeredgewidth": 0,
    "lines.markersize": 8,
    "lines.scale_dashes": False,
    "lines.solid_capstyle": "butt",
    "svg.fonttype": "none",
    "text.color": _TEXT_COLOR,
    "text.parse_math": False,
    "xtick.bottom": False,
    "xtick.labelcolor": _TEXT_COLOR,
    "ytick.labelcolor": _TEXT_COLOR,
    "ytick.left": False,
}

# rcParams is global to the process. A child forked while another thread held the lock would deadlock.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def apply_style() -> Iterator[None]:
    """Apply the chart style, in one thread at a time, and restore the caller's rcParams. Also a decorator."""
    with _lock, matplotlib.rc_context():
        rc_params = matplotlib.rcParams
        # Validation makes assignments slow, so defaults are skipped. `!=` would fail on colors that are arrays.
        rc_params.update({name: value for name, value in _RC_PARAMS.items() if rc_params[name] is not value})
        yield
