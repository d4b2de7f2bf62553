"""A failure to draw a chart or render a page never prevents the results from being saved."""

import json
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import whylift as wl
from whylift.report import charts, page


@pytest.fixture
def fail_on_report_errors():
    """Overrides the suite's fixture, because these tests expect the errors."""


@pytest.fixture(scope="module")
def result(campaign, campaign_roles):
    return wl.analyze(campaign[:1500], model="boosting", **campaign_roles)


def raise_memory_error(*_):
    raise MemoryError("<no memory>")


def read_report(result, directory, campaign):
    """Check the other files of the result, and return its report."""
    assert json.loads((directory / "summary.json").read_bytes())["decision"] == result.summary["decision"]
    predictions = wl.load(directory / "model.whylift").predict(campaign[:1500])
    np.testing.assert_allclose(wl.read_table(directory / "scores.csv")["effect"], predictions, atol=1e-6)
    return (directory / "report.html").read_text(encoding="utf-8")


def test_a_failed_chart_becomes_a_note_and_a_warning(result, campaign, tmp_path, monkeypatch):
    monkeypatch.setattr(charts, "plot_balance", raise_memory_error)
    with pytest.warns(UserWarning, match=r"1 of the report's \d+ charts could not be drawn \(MemoryError"):
        report = read_report(result, result.save(tmp_path), campaign)
    assert report.count("This chart could not be drawn (MemoryError: &lt;no memory&gt;)") == 1
    assert report.count("<svg") >= 2
    ids = re.findall(r' id="([^"]+)"', report)
    assert len(ids) == len(set(ids))


def test_a_failed_page_is_replaced_even_if_warnings_are_errors(result, campaign, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(page, "rounded", raise_memory_error)
    with warnings.catch_warnings(action="error", category=UserWarning):
        report = read_report(result, result.save(tmp_path), campaign)
    assert "<h1>The report could not be rendered</h1>\n<p>MemoryError: &lt;no memory&gt;</p>" in report
    assert "The report could not be rendered (MemoryError" in caplog.text


def test_a_failed_import_of_matplotlib_leaves_the_text_of_the_report(result):
    code = """
import json, sys
sys.modules["matplotlib"] = None
from whylift.report.page import render_report
print(ascii(render_report(json.load(sys.stdin))))
"""
    command = [sys.executable, "-c", code]
    process = subprocess.run(command, input=json.dumps(result.summary), capture_output=True, text=True, check=True)
    assert "What is assumed?" in process.stdout
    assert "This chart could not be drawn (ModuleNotFoundError" in process.stdout
    assert process.stderr.count("charts could not be drawn") == 1


def test_a_failed_graph_drawing_leaves_the_discovered_edges(tmp_path, monkeypatch):
    graph = wl.discover(wl.datasets.beach_days(300), "pc", bootstrap=0)
    monkeypatch.setattr(type(graph), "to_svg", raise_memory_error)
    with pytest.warns(UserWarning, match="1 of the report's 1 charts could not be drawn"):
        graph.save(tmp_path)
    assert wl.Graph.read(tmp_path / "graph.json").edges == graph.edges
    assert "This chart could not be drawn" in (tmp_path / "report.html").read_text(encoding="utf-8")
