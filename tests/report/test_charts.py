"""Charts show their data, keep any label legible, and are independent of Matplotlib's global state."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import matplotlib.style
import numpy as np
import pytest

import whylift as wl
from whylift.report import charts
from whylift.report.charts.scales import NumericScale
from whylift.typography import estimate_width, wrap_text

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as a missing glyph

ESTIMATE = {"value": 1, "low": 0.5, "high": 2}
HISTOGRAMS = {"treated": [0.5, 0.5], "control": [0.9, 0.1]}
LONG_LABELS = [
    "W" * 90,
    "a_very_long_column_name_" * 9,
    "新用户首单立减优惠券" * 9,
    "قسيمة خصم للعملاء الجدد " * 5,
    "🎁👨‍👩‍👧" * 20,
    "Широкая шкала жёлтых шин " * 4,
]
# Lists each text that crosses the edge of its SVG or overlaps another text.
FIND_LAYOUT_DEFECTS = """svgs => svgs.flatMap(svg => {
  const frame = svg.getBoundingClientRect(), texts = [...svg.querySelectorAll("text")];
  const boxes = texts.map(text => text.getBoundingClientRect()), tolerance = 0.2 * boxes[0].height;
  const overlap = (a, b) => Math.min(a.right, b.right) > Math.max(a.left, b.left)
    && Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top) + tolerance;
  return texts.filter((_, index) => {
    const box = boxes[index];
    return box.left < frame.left || box.right > frame.right || box.top < frame.top - tolerance
      || box.bottom > frame.bottom + tolerance || boxes.slice(0, index).some(other => overlap(box, other));
  }).map(text => text.textContent);
})"""


def render_intervals(label="offer", id_salt="salt"):
    figure = charts.plot_series_intervals([{"label": label, "series": label, **ESTIMATE}], label)
    return charts.serialize_svg(figure, id_salt)


def get_texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def create_crowded_figures():
    names = {str(index): f"{LONG_LABELS[index % 6]} {index}" if index < 12 else f"arm {index}" for index in range(50)}
    estimates = dict.fromkeys(names, ESTIMATE)
    means = [{"period": period, "arm": arm, "mean": 1e9 + period * int(arm)} for arm in names for period in (-900, 900)]
    dates = [{"value": f"2026-01-{day:02}", "effect": day * 1e-9} for day in range(1, 29)]
    doses = [{"dose": dose * 1e8, "outcome": 1, "low": 0, "high": 2} for dose in range(9)]
    return [
        charts.plot_adjusted_effects(LONG_LABELS[0], {"naive": estimates, "effects": estimates}, names),
        charts.plot_arm_means(LONG_LABELS[2], means, names),
        charts.plot_overlap(LONG_LABELS[3], LONG_LABELS[4], HISTOGRAMS),
        charts.plot_partial_dependence(LONG_LABELS[1], {"kind": "date", "points": dates}),
        charts.plot_dose_response(LONG_LABELS[5], "y", doses),
    ]


def test_an_interval_is_drawn_at_its_values_beside_its_label():
    rows = [{"label": "a", **ESTIMATE}, {"label": "b", "value": -3, "low": -4, "high": -2}]
    [axes] = charts.plot_intervals(rows, "title").axes
    _, intervals, points, _ = axes.lines
    positions = {text.get_text(): text.get_position()[1] for text in axes.texts}
    assert points.get_xydata().tolist() == [[1, positions["a"]], [-3, positions["b"]]]
    np.testing.assert_array_equal(intervals.get_xdata(), [0.5, 2, np.nan, -4, -2, np.nan])
    assert axes.get_xlim()[0] < -4 < 2 < axes.get_xlim()[1]
    assert axes.yaxis_inverted()


@pytest.mark.parametrize(
    ("kind", "low", "high", "expected"),
    [
        ("number", -0.11, 0.11, ["−0.1", "0.0", "0.1"]),
        ("number", 999_999.85, 1_000_000.15, ["999,999.9", "1,000,000.0", "1,000,000.1"]),
        ("number", 0, 3e-9, ["0", "1e−09", "2e−09", "3e−09"]),
        ("number", 1e12, 1.3e12, ["1e+12", "1.1e+12", "1.2e+12", "1.3e+12"]),
        ("integer", -1.2, 0.2, ["−1", "0"]),
        ("integer", -0.52, 0.02, ["0"]),
        ("percent", 0, 0.015, ["0.0%", "0.5%", "1.0%", "1.5%"]),
        ("date", 10, 800, ["1970-02", "1970-08", "1971-02", "1971-08", "1972-02"]),
        ("date", 0, 800, ["1970", "1971", "1972"]),
    ],
)
def test_tick_labels_are_exact(kind, low, high, expected):
    assert list(NumericScale("", kind).compute_ticks(low, high, 4).values()) == expected


@pytest.mark.parametrize("value", [0, 7, None])
def test_a_constant_or_missing_series_gets_a_finite_axis(value):
    figure = charts.plot_dose_response("x", "y", [{"dose": 1, "outcome": value, "low": value, "high": value}])
    low, high = figure.axes[0].get_ylim()
    assert low < (value or 0) < high
    assert "nan" not in charts.serialize_svg(figure, "salt")


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("<b>&amp;</b>\"'--><g>", None),
        (r"$5 off $\frac \$", None),
        ("_hidden", None),
        ("优惠券 قسيمة 👨‍👩‍👧", None),
        ("a\nb\0c\ad\u2028e\ud800f", "a b c d e f"),
    ],
)
def test_a_label_stays_literal_text_on_the_axis_in_the_title_and_in_the_legend(label, expected):
    svg = render_intervals(label)
    root = ElementTree.fromstring(svg)
    assert get_texts(svg).count(expected or label) == 3
    assert (root.get("role"), root.get("aria-label").startswith(expected or label)) == ("img", True)


@pytest.mark.parametrize("label", LONG_LABELS)
def test_a_long_label_fits_its_width_and_keeps_both_ends(label):
    lines = wrap_text(f"start {label} end", 200, 12, max_line_count=3)
    assert (len(lines), lines[0][:5], lines[-1][-3:]) == (3, "start", "end")
    assert max(estimate_width(line, 12) for line in lines) <= 200


def test_crowded_charts_fit_a_phone_without_clipped_or_overlapping_text(browser):
    nodes = [f"{LONG_LABELS[index % 6]} {index}" for index in range(60)]
    graph = wl.Graph([(nodes[index // 2], nodes[index]) for index in range(1, 60)])
    svgs = [charts.serialize_svg(figure, str(index)) for index, figure in enumerate(create_crowded_figures())]
    layout = (Path(wl.__file__).parent / "report/layout.html").read_text(encoding="utf-8")
    page = browser.new_page(viewport={"width": 400, "height": 800})
    body = f'{"".join(svgs)}<div class="wide">{graph.to_svg()}</div>'
    page.set_content(layout.replace("{% block body %}{% endblock %}", body))
    assert page.locator("svg").count() == 6
    assert page.eval_on_selector_all("svg", FIND_LAYOUT_DEFECTS) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_ids_depend_on_the_salt_and_every_reference_resolves():
    first, second = (re.findall(r' id="(\w+)"', render_intervals(id_salt=salt)) for salt in "ab")
    assert len({*first, *second}) == 2 * len(first) > 0
    assert set(re.findall(r'(?:href="|url\()#(\w+)', render_intervals(id_salt="a"))) == set(first)


def test_threads_and_an_active_style_change_nothing_and_the_style_is_restored():
    expected = render_intervals()
    with matplotlib.style.context(["dark_background", {"text.usetex": True, "text.color": np.ones(3)}]):
        original_rc_params = repr(dict(matplotlib.rcParams.copy()))
        with ThreadPoolExecutor(4) as pool:
            svgs = list(pool.map(render_intervals, ["offer"] * 8))
        assert repr(dict(matplotlib.rcParams.copy())) == original_rc_params
    assert svgs == [expected] * 8


@pytest.mark.parametrize(
    ("backend", "matplotlibrc", "expected_font_size"),
    [("tkagg", b"font.size: 30\ntext.usetex: True\nfont.family: absent\nunknown.key: 1", 30), ("unknown", b"\xff", 10)],
)
def test_a_new_process_draws_the_same_svg_silently_without_a_home(backend, matplotlibrc, expected_font_size, tmp_path):
    (rc_path := tmp_path / "settings").write_bytes(matplotlibrc)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "MPL"))}
    # No directory can be created under a file, even by root.
    environment |= {"HOME": str(rc_path / "home"), "MATPLOTLIBRC": str(rc_path), "MPLBACKEND": backend}
    code = f"""
import json, os, sys
from whylift.report import charts
rows = [{{"label": "offer", "series": "offer", **{ESTIMATE}}}]
svg = charts.serialize_svg(charts.plot_series_intervals(rows, "offer"), "salt")
font_size = sys.modules["matplotlib"].rcParams["font.size"]
print(json.dumps([svg, font_size, os.environ["MPLBACKEND"], "matplotlib.pyplot" in sys.modules]))
"""
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert process.stderr == ""
    assert json.loads(process.stdout) == [render_intervals(), expected_font_size, backend, False]
