"""Discovery with `time`: lagged and same-period edges, their files, and their effects."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

import whylift as wl

TRUE_EDGES = {("ads", "->", "visits", 2), ("visits", "->", "sales", 0)}


def simulate_metrics(length=400, unit_count=1, seed=0):
    """Two random walks, effects of 0.8 at lag 2 and 0.7 at lag 0, and trends, weekdays and unit effects."""
    random = np.random.default_rng(seed)
    noise = random.normal(size=(4, unit_count, length + 20))
    ads, other = noise[:2].cumsum(axis=2)
    visits = lfilter([1], [1, -0.5], lfilter([0, 0, 0.8], [1], ads) + noise[2])
    sales = 0.7 * visits + noise[3]
    units, periods = np.divmod(np.arange(unit_count * length), length)
    shared = 3.0 * (periods % 7 > 4) + 0.02 * periods + random.normal(0, 5, unit_count)[units]
    columns = {"ads": ads, "visits": visits, "sales": sales, "other": other}
    table = pl.DataFrame({name: series[:, 20:].ravel() + shared for name, series in columns.items()})
    table = table.with_columns(day=np.datetime64("2025-01-06") + periods.astype("m8[D]"))
    return table if unit_count == 1 else table.with_columns(store=pl.Series([f"store {unit}" for unit in units]))


def get_cross_edges(graph):
    return {edge for edge in graph.lagged_edges if edge.source != edge.target}


@pytest.fixture(scope="module")
def metrics():
    return simulate_metrics()


@pytest.fixture(scope="module")
def graph(metrics):
    return wl.discover(metrics, time="day")


def test_edges_have_their_true_lags(graph):
    assert get_cross_edges(graph) == TRUE_EDGES
    assert {("ads[t-2]", "->", "visits"), ("other[t-1]", "->", "other")} <= set(graph.edges)
    assert graph.summary["max_lag"] == 7
    assert graph.summary["statement"].startswith("2 links among 4 variables (1 lagged, 1 in the same period)")


@pytest.mark.parametrize("method", ["order", "ges", "pc", "fci", "lingam", "notears"])
def test_every_method_finds_the_lag_and_none_points_back_in_time(metrics, method):
    graph = wl.discover(metrics, method, time="day", max_lag=2)
    assert ("ads", "visits", 2) in {(edge.source, edge.target, edge.lag) for edge in graph.lagged_edges}
    assert not any("other" in edge for edge in get_cross_edges(graph))
    assert not any("[t-" in target and mark != "<->" for _, mark, target in graph.edges)


def test_row_order_and_period_numbers_do_not_change_the_edges(metrics, graph):
    assert wl.discover(metrics.sample(fraction=1, shuffle=True, seed=1), time="day").summary == graph.summary
    numbered = metrics.with_columns(day=10 * pl.int_range(pl.len())).reverse()
    assert get_cross_edges(wl.discover(numbered, time="day")) == TRUE_EDGES


def test_absent_periods_do_not_shorten_lags(metrics):
    with_gaps = metrics.filter(np.random.default_rng(0).random(len(metrics)) > 0.15)
    assert get_cross_edges(wl.discover(with_gaps, time="day", max_lag=3)) == TRUE_EDGES


def test_monday_follows_friday_in_business_days(metrics):
    business_days = metrics.with_columns(day=np.busday_offset("2025-01-06", np.arange(len(metrics))))
    graph = wl.discover(business_days, time="day", max_lag=3)
    assert (get_cross_edges(graph), graph.rows) == (TRUE_EDGES, len(metrics) - 3)


def test_a_lag_beyond_max_lag_gives_no_edge_at_a_shorter_one(metrics):
    assert not get_cross_edges(wl.discover(metrics, time="day", columns=["ads", "visits"], max_lag=1))


def test_a_calendar_column_is_omitted_with_a_note(metrics):
    graph = wl.discover(metrics.with_columns(weekend=pl.col("day").dt.weekday() > 5), time="day", max_lag=2)
    assert get_cross_edges(graph) == TRUE_EDGES
    assert any('determines "weekend"' in note for note in graph.notes)


def test_a_categorical_series_has_lagged_effects():
    random = np.random.default_rng(1)
    channels = random.integers(0, 3, 401)
    sales = np.array([0, 2, -1])[channels[:-1]] + random.normal(size=400)
    table = {"week": np.arange(400), "channel": np.array(["tv", "web", "mail"])[channels[1:]], "sales": sales}
    assert wl.discover(table, time="week", max_lag=2).edges == [("channel[t-1]", "->", "sales")]


@pytest.mark.parametrize(("length", "unit_count"), [(150, 4), (14, 200)])
def test_a_panel_gives_the_edges_and_the_effect_despite_unit_effects(length, unit_count):
    panel = simulate_metrics(length, unit_count).sample(fraction=1, shuffle=True, seed=0)
    graph = wl.discover(panel, time="day", unit="store", max_lag=2)
    assert get_cross_edges(graph) == TRUE_EDGES
    effect = graph.effect(panel, "visits", "sales")
    assert abs(effect.value - 0.7) < 3 * effect.se < 0.2


@pytest.mark.parametrize(
    ("outcome", "lag", "expected"), [("visits", 1, 0), ("visits", 2, 0.8), ("sales", 2, 0.56), ("visits", 3, 1.2)]
)
def test_effects_match_the_impulse_response(metrics, graph, outcome, lag, expected):
    effect = graph.effect(metrics, "ads", outcome, lag=lag)
    assert abs(effect.value - expected) < 3 * effect.se < 0.35
    assert graph.effect(metrics, f"ads[t-{lag}]", outcome, control=1, arm=3).value == pytest.approx(2 * effect.value)


def test_knowledge_holds_at_every_lag_and_the_bootstrap_gives_confidence(metrics):
    knowledge = wl.Knowledge(required=["other[t-2] -> sales"], forbidden=["ads -> visits"])
    graph = wl.discover(metrics, "order", time="day", max_lag=2, knowledge=knowledge, bootstrap=5)
    assert ("other", "->", "sales", 2) in graph.lagged_edges
    assert not any((edge.source, edge.target) == ("ads", "visits") for edge in graph.lagged_edges)
    assert any('"ads[t-2]" -> "visits" is ruled out' in conflict for conflict in graph.conflicts)
    assert graph.confidence["other[t-1]", "->", "other"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": None, "max_lag": 2}, "lags need the period column"),
        ({"max_lag": 0}, "--max-lag is 0"),
        ({"max_lag": 395}, "Lower --max-lag"),
        ({"unit": "day"}, "are both"),
        ({"time": "ads"}, "not regularly spaced"),
        ({"targets": "other"}, "does not combine"),
        ({"knowledge": wl.Knowledge(required=["sales -> ads[t-1]"])}, "lagged node"),
    ],
)
def test_invalid_options_are_refused(metrics, options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.discover(metrics, **{"time": "day"} | options)


def test_a_panel_of_three_periods_is_refused():
    with pytest.raises(wl.InputError, match=r"Units have 3\.0 periods"):
        wl.discover(simulate_metrics(3, 100), time="day", unit="store")


def test_a_duplicate_period_is_refused_with_its_rows(metrics):
    with pytest.raises(wl.InputError, match=r"duplicate period 2025-01-08, in rows 3 and 401.*--unit"):
        wl.discover(pl.concat([metrics, metrics[2]]), time="day")


def test_questions_for_independent_rows_are_refused(graph):
    for ask in (graph.adjustment_set, graph.separated, graph.front_door, lambda *_: wl.CausalModel(graph)):
        with pytest.raises(wl.InputError, match="has lags"):
            ask("visits", "sales")


def test_the_command_writes_lags_and_a_graph_that_gives_effects(command, tmp_path):
    panel = simulate_metrics(150, 4)
    panel.write_csv(path := tmp_path / "panel.csv")
    options = ["--time", "day", "--unit", "store", "--max-lag", 2, "--bootstrap", 2, "--effect", "ads[t-2],visits"]
    code, output = command("discover", path, *options, "--out", tmp_path / "graph")
    assert code == 0
    assert set(pl.read_csv(tmp_path / "graph/edges.csv")["from", "mark", "to", "lag"].rows()) >= TRUE_EDGES
    assert "Lag in periods" in (tmp_path / "graph/report.html").read_text()
    reopened = wl.Graph.read(tmp_path / "graph/graph.json")
    assert get_cross_edges(reopened) == TRUE_EDGES
    assert repr(reopened.effect(panel, "ads", "visits", lag=2)) in output


def test_a_graph_without_lags_keeps_format_1(tmp_path):
    content = {
        "format": 1,
        "nodes": ["a[t-1]", "b"],
        "edges": [["a[t-1]", "->", "b"]],
        "hidden": [],
        "ancestral": False,
    }
    (path := tmp_path / "graph.json").write_text(json.dumps(content))
    graph = wl.Graph.read(path)
    assert (graph.to_dict(), graph.lagged_edges) == (content, [("a[t-1]", "->", "b", 0)])
