import json
import os
import subprocess
import sys
from itertools import combinations, product

import networkx as nx
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import whylift as wl
from whylift.data.files import OpenFile
from whylift.data.table import as_table
from whylift.graphs.canonical import canonical_order
from whylift.graphs.columns import read_variables
from whylift.graphs.moments import Moments
from whylift.graphs.variables import variety

METHODS = ["auto", "pc", "fci", "order", "ges", "notears", "lingam"]
GENERAL = METHODS[:5]


def links(graph):
    return {"-".join(sorted(edge[::2])) for edge in graph.edges}


def distance(one, other):
    return len({frozenset(edge[::2]) for edge in set(one.edges) ^ set(other.edges)})


@pytest.fixture
def chain(random):
    return pl.DataFrame(random.normal(size=(5000, 3)).cumsum(axis=1), list("xyz"))


@st.composite
def dags(draw, most):
    names = draw(st.permutations("abcdefgh"[: draw(st.integers(3, most))]))
    return wl.Graph([pair for pair in combinations(names, 2) if draw(st.integers(0, 9)) < 4], sorted(names))


def colliders(edges):
    adjacent = {frozenset(edge) for edge in edges}
    return {(a, b, c) for (a, b), (c, d) in product(edges, edges) if b == d and a < c and {a, c} not in adjacent}


@settings(max_examples=80)
@given(dags(6))
def test_with_an_oracle_pc_gives_exactly_the_class(dag):
    edges = [edge[::2] for edge in dag.edges]
    turned = (
        [edge[::way] for edge, way in zip(edges, ways, strict=True)] for ways in product((1, -1), repeat=len(edges))
    )
    members = [
        frozenset(own)
        for own in turned
        if colliders(own) == colliders(edges) and nx.is_directed_acyclic_graph(nx.DiGraph(own))
    ]
    found = wl.discover(dag, "pc")
    assert found == wl.Graph(
        [(a, "->" if all((a, b) in own for own in members) else "--", b) for a, b in edges], dag.nodes
    )
    assert sorted(sorted(edge[::2] for edge in member.edges) for member in found.dags()) == sorted(map(sorted, members))


def separations(dag, names):
    return {
        (a, b, rest)
        for a, b in combinations(names, 2)
        for size in range(len(names) - 1)
        for rest in combinations(sorted(set(names) - {a, b}), size)
        if nx.is_d_separator(dag, a, b, set(rest))
    }


def brute_force_pag(dag, names):
    """The marks that all ancestral graphs with the same separations share."""
    true = separations(dag, names)
    pairs, members = [pair for pair in combinations(names, 2) if not any(own[:2] == pair for own in true)], []
    for marks in product(("->", "<-", "<>"), repeat=len(pairs)):
        other = nx.DiGraph(
            pair[:: 1 if mark == "->" else -1] for pair, mark in zip(pairs, marks, strict=True) if mark != "<>"
        )
        other.add_nodes_from(names)
        shared = [pair for pair, mark in zip(pairs, marks, strict=True) if mark == "<>"]
        if nx.is_directed_acyclic_graph(other) and not any(
            nx.has_path(other, *pair[::way]) for pair in shared for way in (1, -1)
        ):
            other.add_edges_from((pair, end) for pair in shared for end in pair)
            if all(nx.is_d_separator(other, a, b, set(rest)) for a, b, rest in true):
                members.append(marks)
    ends = [
        [own.pop() if len(own := {marks[at][side] for marks in members}) == 1 else "o" for side in (0, 1)]
        for at in range(len(pairs))
    ]
    spelled = {"<>": "<->", "o>": "o->", "<o": "<-o", "oo": "o-o"}
    return wl.Graph(
        [(a, spelled.get("".join(own), "".join(own)), b) for (a, b), own in zip(pairs, ends, strict=True)], names
    ), true


@pytest.mark.parametrize("seed", range(40))
def test_with_an_oracle_fci_gives_exactly_the_marks_that_all_members_share(seed):
    random, names = np.random.default_rng(seed), list("abcde")
    pairs = random.permutation(list(combinations(random.permutation(names).tolist(), 2)))[
        : random.integers(4, 7)
    ].tolist()
    edges = [(one, "<->" if random.random() < 0.3 else "->", other) for one, other in pairs]
    dag = nx.DiGraph(
        edge for a, mark, b in edges for edge in ([(a, b)] if mark == "->" else [((a, b), a), ((a, b), b)])
    )
    dag.add_nodes_from(names)
    assert wl.discover(wl.Graph(edges, names), "fci") == brute_force_pag(dag, names)[0]


@pytest.mark.parametrize("seed", range(6))
def test_with_an_oracle_fci_is_sound_on_larger_graphs(seed):
    drawn = wl.datasets.simulate_graph(14, 30, degree=3, hidden=3, random_state=seed)
    dag, found = nx.DiGraph(drawn.edges), wl.discover(wl.Graph(drawn.edges, hidden=drawn.hidden), "fci")
    for a, b in combinations(found.nodes, 2):
        assert (f"{a}-{b}" in links(found)) == (
            nx.find_minimal_d_separator(dag, a, b, restricted=set(found.nodes) - {a, b}) is None
        )
    for a, mark, b in found.edges:
        assert not (">" in mark and nx.has_path(dag, b, a))
        assert mark[0] == "o" or nx.has_path(dag, a, b) == (mark == "->")


@pytest.mark.parametrize(("method", "most"), [("auto", 1), ("order", 1), ("ges", 12), ("pc", 12)])
def test_it_finds_a_random_class(method, most):
    drawn = wl.datasets.simulate_graph(40, degree=3, random_state=77)
    assert (
        distance(wl.discover(drawn.table, method), wl.discover(wl.Graph(drawn.edges, drawn.table.columns), "pc"))
        <= most
    )


@pytest.mark.parametrize(
    ("method", "options"),
    [("lingam", {"noise": "uniform"}), ("auto", {"noise": "exponential"}), ("auto", {"nonlinear": True})],
)
def test_the_noise_or_curves_orient_every_edge(method, options):
    drawn = wl.datasets.simulate_graph(10, degree=2, random_state=78, **options)
    found = wl.discover(drawn.table, method)
    assert distance(found, wl.Graph(drawn.edges)) <= 1
    assert method == "lingam" or ("curves" if "nonlinear" in options else "not Gaussian") in found.reason


@pytest.mark.parametrize("method", METHODS)
def test_a_chain_gets_no_arbitrary_direction_and_no_collider(chain, method):
    mark = "o-o" if method == "fci" else "--"
    for knowledge in (None, wl.Knowledge(forbidden=["x -- z"])):
        assert wl.discover(chain, method, knowledge=knowledge).edges == [("x", mark, "y"), ("y", mark, "z")]


@pytest.mark.parametrize("method", METHODS)
def test_blanks_leave_the_chain(chain, method, random):
    holed = pl.DataFrame(np.where(random.random(chain.shape) < 0.2, np.nan, chain), chain.columns)
    assert links(wl.discover(holed, method)) == {"x-y", "y-z"}


@pytest.mark.parametrize("method", METHODS)
def test_knowledge_binds_and_its_conflicts_are_reported(chain, method, random):
    knowledge = wl.Knowledge(required=[("a", "x")], forbidden=[("y", "z"), ("z", "y")], tiers=[["x"], ["y", "z"]])
    found = wl.discover(chain.with_columns(a=random.normal(size=5000)), method, knowledge=knowledge)
    assert ("a", "->", "x") in found.edges
    assert ("y-z" in links(found), ("x", "o->" if method == "fci" else "->", "y") in found.edges) == (False, True)
    assert [one.split(" is ")[1][:8] for one in found.conflicts] == ["required", "ruled ou"]


def test_time_order_does_not_rule_out_a_confounder(chain):
    assert wl.discover(chain["x", "y"], "fci", knowledge=wl.Knowledge(tiers=["x", "y"])).edges == [("x", "o->", "y")]


@pytest.mark.parametrize("method", ["order", "ges"])
def test_a_prior_tips_a_faint_edge(method, random):
    a, noise = np.linalg.qr(random.normal(size=(1000, 2)))[0].T
    table = pl.DataFrame({"a": a, "b": 0.07 * a + noise})
    assert [
        links(wl.discover(table, method, knowledge=wl.Knowledge(priors={("a", "b"): chance}))) for chance in (0.5, 0.9)
    ] == [set(), {"a-b"}]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{}, {"noise": "uniform", "hidden": 2}])
def test_units_and_the_order_of_columns_change_nothing(method, options, random):
    table = wl.datasets.simulate_graph(14, 400, random_state=79, **options).table
    changed = table.select(
        pl.col(name) * 10.0 ** random.integers(-3, 4) * 1.8 + 32 for name in random.permutation(table.columns)
    )
    assert wl.discover(changed, method, n_jobs=1) == wl.discover(table, method, n_jobs=3)


def test_another_hash_seed_gives_the_same_graph():
    code = "import whylift as wl; print(wl.discover(wl.datasets.simulate_graph(15, 300, hidden=2).table, bootstrap=3))"
    said = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    }
    assert len(said) == 1


@pytest.mark.parametrize("method", GENERAL)
def test_there_is_never_a_directed_cycle(method):
    for seed in range(15):
        found = wl.discover(wl.datasets.simulate_graph(20, 1000, hidden=seed % 4, random_state=seed).table, method)
        assert nx.is_directed_acyclic_graph(nx.DiGraph(edge[::2] for edge in found.edges if edge[1] == "->"))


@pytest.mark.parametrize("method", GENERAL)
def test_text_and_levels_give_the_chain_whatever_the_labels(method, random):
    level = random.integers(0, 3, 5000)
    x = np.array([0, 2, 0.5])[level] + random.normal(size=5000)
    tables = [
        pl.DataFrame({"c": np.array(names)[level], "x": x, "y": x + random.normal(size=5000)})
        for names in (["a", "b", "c"], ["z", "A", "m"])
    ]
    second = np.where(random.random(5000) < 0.6, level, random.integers(0, 3, 5000))
    tables.append(pl.DataFrame({"c": level, "x": second, "y": np.where(random.random(5000) < 0.7, second == 1, False)}))
    assert [links(wl.discover(table, method)) for table in tables] == [{"c-x", "x-y"}] * 3


@pytest.mark.parametrize("method", GENERAL)
def test_a_curve_without_correlation_is_found_when_asked(method, random):
    x = random.normal(size=3000)
    table = pl.DataFrame({"x": x, "y": np.abs(x) + random.normal(0, 0.4, 3000), "z": random.normal(size=3000)})
    assert links(wl.discover(table, method, nonlinear=None if method == "auto" else True)) == {"x-y"}


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (2 * pl.col("x"), '"x", "w" fix each other'),
        (pl.col("x") + pl.col("y"), '"x", "y", "w" fix each other'),
        (pl.lit(3), '"w" is constant'),
        (pl.int_range(pl.len()), '"w" has a value of its own'),
    ],
)
def test_unusable_columns_are_named(chain, column, message):
    with pytest.raises(wl.InputError, match=message):
        wl.discover(chain.with_columns(w=column))


def test_text_identifier_is_refused_only_if_named(chain):
    table = chain.with_columns(w=pl.format("u{}", pl.int_range(pl.len())))
    assert wl.discover(table).nodes == chain.columns
    with pytest.raises(wl.InputError, match='"w" has a value of its own'):
        wl.discover(table, columns=["*", "w"])


@pytest.mark.parametrize("method", GENERAL)
def test_many_levels_need_no_huge_table(method, random):
    codes = (random.integers(0, 3, (3000, 10)).cumsum(axis=1) + random.integers(0, 20, (3000, 1))) % 20
    found = wl.discover(
        pl.DataFrame(codes).select(pl.format("level {}", pl.col(f"column_{at}")).alias(str(at)) for at in range(10)),
        method,
    )
    assert links(found) == {f"{at}-{at + 1}" for at in range(9)}


def test_a_search_that_would_explode_stops_and_says_so(random):
    table = random.normal(size=(20_000, 1)) + random.normal(size=(20_000, 22))
    assert "met the limit" in repr(wl.discover(table, "pc"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("target", "arrows"), [("x", {"xy", "yz"}), ("y", {"xy", "yz"}), ("z", {"yz"})])
def test_interventions_orient_edges(chain, method, target, arrows, random):
    values = random.normal(size=(500, 3))
    start = "xyz".index(target)
    values[:, start] += 1.5
    values = np.hstack([values[:, :start].cumsum(axis=1), values[:, start:].cumsum(axis=1)])
    table = pl.concat(
        [
            chain.with_columns(set=pl.lit(None, pl.String)),
            pl.DataFrame(values, chain.columns).with_columns(set=pl.lit(target)),
        ]
    )
    assert {a + b for a, mark, b in wl.discover(table, method, targets="set").edges if ">" in mark} == arrows


def test_auto_marks_the_arrows_that_survive_hidden_confounders(random):
    a, b, c, d, e, hidden = random.normal(size=(6, 5000))
    c += a + b
    found = wl.discover(pl.DataFrame({"a": a, "b": b, "c": c, "d": c + d}))
    assert (len(found.edges), found.surviving) == (3, [("c", "->", "d")])
    confounded = pl.DataFrame({"a": a, "b": a + b + hidden, "c": e + d + hidden, "d": d})
    assert wl.discover(confounded, "fci").edges == [("a", "o->", "b"), ("b", "<->", "c"), ("d", "o->", "c")]
    assert (wl.discover(confounded).surviving, "share a hidden cause" in repr(wl.discover(confounded))) == ([], True)


def test_the_bootstrap_tells_a_firm_edge_from_a_faint_one(random):
    a, b, c = np.linalg.qr(random.normal(size=(1000, 3)))[0].T
    confidence = wl.discover(pl.DataFrame({"a": a, "b": a + b, "c": 0.11 * a + c}), bootstrap=60).confidence
    assert confidence["a", "--", "b"] == 1
    assert 0.3 < confidence["a", "--", "c"] < 0.85


def test_the_command_reads_knowledge_and_writes_a_graph_that_analyze_takes(command, tmp_path):
    wl.datasets.beach_days().rename({"wind": "<script>"}).write_csv(table := tmp_path / "beach.csv")
    (tmp_path / "known.txt").write_text(
        "# weather first\ntier temperature, <script>\n\nTier: ice_cream, shark_reports\n", encoding="utf-16"
    )
    code, said = command(
        "discover",
        table,
        "--knowledge",
        tmp_path / "known.txt",
        "--effect",
        "ice_cream,shark_reports",
        "--out",
        out := tmp_path / "graph",
    )
    assert (code, '"temperature" -> "ice_cream"' in said, "is no cause of" in said) == (0, True, True)
    assert "<script>" not in (out / "report.html").read_text()
    assert wl.Graph.read(out / "graph.json").edges == [
        (one["from"], one["mark"], one["to"]) for one in json.loads((out / "summary.json").read_text())["edges"]
    ]
    code, said = command(
        "analyze",
        table,
        "--graph",
        out / "graph.json",
        "--treatment",
        "temperature",
        "--dose",
        "--outcome",
        "shark_reports",
        "--out",
        tmp_path / "a",
    )
    assert (code, "direction of its edges is open" in said) == (2, True)


@pytest.mark.parametrize("seed", range(4))
def test_no_arrow_is_turned_by_noise_that_multiplies(seed):
    age, one, other = np.random.default_rng(seed).normal(size=(3, 3000))
    data = {"age": age, "spend": np.exp(0.5 * age + 0.5 * one), "income": np.exp(0.5 * age + 0.5 * other)}
    graph = wl.discover(data)
    assert links(graph) == {"age-spend", "age-income"}
    assert not {("spend", "->", "age"), ("income", "->", "age")} & set(graph.edges)


def test_a_modest_effect_of_an_intervention_is_not_taken_for_none():
    for seed in range(5):
        hidden, t, y = np.random.default_rng(seed).normal(size=(3, 3000))
        t[400:] += hidden[400:]
        data = {"t": t, "y": 0.25 * t + hidden + y, "set": ["t"] * 400 + [None] * 2600}
        assert wl.discover(data, "fci", targets="set").edges in ([("t", "o-o", "y")], [("t", "->", "y")])


def test_lingam_refuses_a_column_with_few_values():
    x, y = np.random.default_rng(0).uniform(size=(2, 500))
    with pytest.raises(wl.InputError, match='"member" has few values'):
        wl.discover({"member": 1 * (x > 0.5), "spend": x + y}, "lingam")


@pytest.mark.parametrize("method", ["auto", "lingam"])
@pytest.mark.parametrize("start", [None, 0.0])
def test_a_number_is_continuous_though_its_first_rows_are_blank_or_alike(method, start, random):
    x, y = random.uniform(-1, 1, (2, 5000))
    table = pl.DataFrame({"x": [start] * 600 + x[600:].tolist(), "y": y + x * (np.arange(5000) >= 600)})
    assert wl.discover(table, method).edges == wl.discover(table.reverse(), method).edges == [("x", "->", "y")]


def test_a_number_gets_its_curves_though_its_first_rows_are_alike(random):
    x = np.append(np.zeros(600), random.normal(size=2400))
    table = pl.DataFrame({"x": x, "y": np.abs(x) + random.normal(0, 0.4, 3000)})
    first, last = (
        Moments.of(read_variables(as_table(own), own.columns, [], [], False), curved=True)
        for own in (table, table.reverse())
    )
    np.testing.assert_allclose(first.correlations, last.correlations, atol=1e-5)


def test_rare_values_do_not_make_a_small_count_continuous(random):
    counts = np.append(np.arange(100.0), random.poisson(1.5, 100_000))
    assert 5 < variety(counts) < 10
    assert 490 < variety(random.normal(size=5000)) < 500


def test_levels_are_put_in_an_order_that_the_rows_do_not_sway(random):
    codes = (random.integers(0, 3, (40_000, 6)) ** 2).cumsum(axis=1) % np.arange(3, 9)
    table, orders = pl.DataFrame(codes), []
    for own in (table, *(table.sort(name) for name in table.columns)):
        variables = read_variables(as_table(own), own.columns, [], [], False)
        orders.append(canonical_order(variables, None).tolist())
    assert orders == [np.argsort(-np.square(np.cov(variables.values)).sum(axis=1)).tolist()] * 7


def test_an_intervention_without_effect_orients_its_edge_in_sorted_rows(random):
    by_hand, oriented = np.arange(5500) < 500, 0
    for x, y in random.normal(size=(10, 2, 5500)):
        table = pl.DataFrame({"x": x, "y": np.where(by_hand, y + 1.5, x + y), "set": np.where(by_hand, "y", "")})
        found = wl.discover(table.sort("y"), targets="set")
        assert found == wl.discover(table, targets="set")
        oriented += found.edges == [("x", "->", "y")]
    assert oriented >= 7  # in the rest, chance leaves a hint of an effect


@pytest.mark.parametrize("known", [[], [1.5], ["a", "b"] * 4])
def test_a_nearly_blank_column_is_refused_with_the_fix(chain, known):
    table = chain.with_columns(w=pl.Series(known + [None] * (len(chain) - len(known))))
    with pytest.raises(wl.InputError, match=r'"w" is blank in all but fewer than 10 rows.*--ignore.*fill'):
        wl.discover(table)
    assert links(wl.discover(table, ignore="w")) == {"x-y", "y-z"}


def test_the_command_reads_its_file_once_for_the_graph_and_the_effect(command, chain, tmp_path, monkeypatch):
    chain.write_csv(table := tmp_path / "chain.csv")
    readings, read = [], OpenFile.read
    monkeypatch.setattr(OpenFile, "read", lambda *given: readings.append(given) or read(*given))
    code, said = command("discover", table, "--effect", "x,z", "--bootstrap", 0, "--out", tmp_path / "graph")
    assert (code, "Effect: Not identified" in said, len(readings)) == (0, True, 1)
