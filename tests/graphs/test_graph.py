import json
from contextlib import suppress
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import whylift as wl

TEXTBOOK = wl.Graph(
    [
        "i -> t",
        "c -> t",
        "c -> y",
        "p -> y",
        "t -> m",
        "m -> y",
        "t -> k",
        "y -> k",
        "u -> b",
        "v -> b",
        "u -> t",
        "v -> y",
    ]
)


def draw(graph, rows=20_000, seed=0):
    """Every slope is 1, and so is every hidden cause's."""
    random = np.random.default_rng(seed)
    shared = {edge: random.normal(size=rows) for edge in graph.edges if edge[1] == "<->"}
    noise = {
        name: random.normal(size=rows) + sum(own for edge, own in shared.items() if name in edge)
        for name in graph.nodes
    }

    def value(name):
        return noise[name] + sum(value(a) for a, mark, b in graph.edges if (mark, b) == ("->", name))

    return pl.DataFrame({name: value(name) for name in graph.nodes})


def test_separation_and_the_most_precise_back_door():
    assert [TEXTBOOK.separated("u", "v", given) for given in (None, "b", ["k"])] == [True, False, False]
    assert TEXTBOOK.adjustment_set("t", "y") == ["c", "p", "v"]
    assert wl.Graph(TEXTBOOK.edges, hidden="v").adjustment_set("t", "y") == ["c", "p"]
    assert wl.Graph(TEXTBOOK.edges, hidden="c").adjustment_set("t", "y") is None
    assert TEXTBOOK.front_door("t", "y") == ["m"]
    assert [name for name, given in TEXTBOOK.instruments("t", "y") if not given] == ["i", "u"]


@pytest.mark.parametrize(
    ("edges", "words"),
    [
        (["c -> x", "c -> y", "x -> y"], 'adjusting for "c"'),
        (["x <-> y", "x -> m", "m -> y"], 'through "m"'),
        (["x <-> y", "x -> y", "z -> x", "w -> z", "w -> y"], 'instrument "z"'),
    ],
)
def test_each_way_recovers_the_effect(edges, words):
    found = wl.Graph(edges).effect(draw(wl.Graph(edges)), "x", "y")
    assert (words in repr(found), abs(found.value - 1) < 3 * found.se < 0.06) == (True, True)


def test_an_open_class_gives_each_possible_effect():
    chain = draw(wl.Graph(["x -> y", "y -> z"]))
    model = wl.CausalModel(wl.discover(chain)).fit(chain)
    found = model.effect("x", "z")
    assert (found.identified, repr(found).startswith("Not identified")) == (False, True)
    assert sorted(one.value for one in found.possible) == pytest.approx([0, 1], abs=0.03)
    for ask in (lambda: found.value, lambda: model.do({"x": 1})):
        with pytest.raises(wl.InputError, match="Not identified"):
            ask()
    assert np.cov(model.sample(50_000).to_numpy().T) == pytest.approx(np.cov(chain.to_numpy().T), abs=0.06)


def test_only_an_arrow_that_can_hide_no_confounder_is_identified():
    table = draw(wl.Graph(["a -> c", "b -> c", "c -> d"]))
    found = wl.discover(table, "fci")
    assert found.effect(table, "c", "d").value == pytest.approx(1, abs=0.02)
    assert (found.effect(table, "a", "c").unbounded, found.effect(table, "d", "c").value) == (True, 0)


@pytest.mark.parametrize("learner", ["linear", "boosted"])
def test_do_and_counterfactuals_follow_the_true_equations(learner):
    graph = wl.Graph(["c -> x", "c -> y", "x -> y"])
    table = draw(graph)
    model = wl.CausalModel(graph, learner).fit(table.to_pandas())
    assert model.do({"x": 1})["y"].mean() - model.do({"x": 0})["y"].mean() == pytest.approx(1, abs=0.05)
    row = {"c": 0.5, "x": 0.2, "y": 3.0}
    assert model.counterfactual(row, {"c": 1.0}) == pytest.approx({"c": 1.0, "x": 0.7, "y": 4.0}, abs=0.06)
    assert model.counterfactual(row, {"x": 0.2}) == pytest.approx(row)


def test_levels_and_yes_or_no_keep_their_kind(random):
    plan = random.choice(["free", "paid", "trial"], 20_000)
    stays = random.random(20_000) < 0.3 + 0.4 * (plan == "paid")
    model = wl.CausalModel(["plan -> stays"]).fit(pl.DataFrame({"plan": plan, "stays": stays}))
    assert set(model.sample()["plan"]) == {"free", "paid", "trial"}
    assert model.do({"plan": "Paid"})["stays"].mean() == pytest.approx(0.7, abs=0.02)
    assert model.counterfactual({"plan": "free", "stays": True}, {"plan": "paid"})["stays"] == 1
    assert model.effect("plan", "stays", control="free", arm="paid").value == pytest.approx(0.4, abs=0.03)


def test_an_experts_equations_need_no_data():
    model = wl.CausalModel(
        ["x -> y", "y -> z"], equations={"y": lambda v: v["x"] ** 2, "z": lambda v: 3 * v["y"]}, noise={"y": 0}
    )
    assert model.do({"x": 2})["z"].mean() == pytest.approx(12, abs=0.05)
    assert model.effect("x", "z").value == pytest.approx(3, abs=0.06)
    assert model.counterfactual({"x": 1, "y": 1, "z": 5}, {"x": 2})["z"] == 14


def test_analyze_takes_its_features_from_the_graph():
    table, roles = draw(TEXTBOOK, 6000), {"treatment": "t", "outcome": "y", "dose": True}
    result = wl.analyze(table, graph=TEXTBOOK, **roles)
    assert result.summary["features"] == ["c", "p", "v"]
    assert next(iter(result.effects.values())).value == pytest.approx(1, abs=0.06)
    latent = wl.Graph(TEXTBOOK.edges, hidden=["u", "v"])
    for features, message in (
        ("m", '"m" is a mediator'),
        ("k", '"k" is affected by'),
        ("b", '"b" is a collider'),
        ("*", "affected by"),
    ):
        with pytest.raises(wl.InputError, match=message):
            wl.analyze(table, graph=latent, features=features, **roles)


def test_exports_keep_names_as_text(tmp_path):
    graph = wl.Graph([('a "b"', "->", "<c>&\\"), ("<c>&\\", "--", "气温"), ("气温", "<->", "e")], ["alone"])
    (tmp_path / "graph.json").write_text(graph.to_json(), encoding="utf-8")
    assert wl.Graph.read(tmp_path / "graph.json") == graph
    assert '"a \\"b\\"" -> "<c>&\\\\";' in graph.to_dot()
    assert graph.to_networkx().edges["气温", "<c>&\\"]["mark"] == "--"
    assert {text.text for text in ElementTree.fromstring(graph.to_svg()).findall("{*}text")} == set(graph.nodes)


def test_no_two_nodes_of_a_drawing_overlap():
    boxes = ElementTree.fromstring(wl.Graph(wl.datasets.simulate_graph(30, 30).edges).to_svg()).findall("{*}rect")
    x, y, width, height = np.array(
        [[float(box.get(name)) for name in ("x", "y", "width", "height")] for box in boxes]
    ).T
    across, down = (
        (start[:, None] < start + size) & (start < (start + size)[:, None]) for start, size in ((x, width), (y, height))
    )
    assert np.count_nonzero(across & down) == len(boxes) >= 28


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": ["a -> b", "b -> c", "c -> a"]}, 'form a cycle: "a" -> "b" -> "c" -> "a"'),
        ({"required": ["a -> b"], "forbidden": ["A -> b"]}, "both required and forbidden"),
        ({"required": ["a -> b", "b -> c"], "tiers": ["c", "a"]}, "contradict the tiers"),
        ({"tiers": [["a"], ["a", "b"]]}, "in tiers 1 and 2"),
        ({"required": ["a -> b -> c"]}, "not one edge"),
        ({"priors": {"a -> b": 1}}, "between 0 and 1"),
    ],
)
def test_contradictory_knowledge_is_refused_by_name(options, message):
    with pytest.raises(wl.InputError, match=message):
        wl.Knowledge(**options)


WORDS = [
    "a",
    "b",
    "->",
    "--",
    "<->",
    "o->",
    '"',
    ",",
    " ",
    "\n",
    "tier ",
    "require ",
    "forbid ",
    "prior 0.5 ",
    "prior . ",
    "#",
    "\0",
]
VALUES = st.recursive(
    st.sampled_from([None, 1, "a", "b", "->", 2.5]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("a"), inner),
)


@settings(max_examples=300)
@given(
    content=st.lists(st.sampled_from(WORDS), max_size=14).map("".join).map(str.encode)
    | st.binary(max_size=30)
    | st.fixed_dictionaries(
        dict.fromkeys(["edges", "nodes", "hidden", "ancestral"], VALUES) | {"format": st.just(1) | VALUES}
    )
    .map(json.dumps)
    .map(str.encode)
)
def test_any_file_is_read_or_refused_clearly(content, tmp_path_factory):
    (path := tmp_path_factory.getbasetemp() / "fuzzed").write_bytes(content)
    with suppress(wl.InputError):
        assert wl.Graph.read(path).to_svg().startswith("<svg")
    with suppress(wl.InputError):
        assert isinstance(wl.Knowledge.read(path).required, list)


def test_an_instrument_compares_the_values_that_are_named():
    z, hidden, noise = np.random.default_rng(0).normal(size=(3, 20_000))
    graph, t = wl.Graph(["z -> t", "t -> y", "t <-> y"]), z + hidden
    amounts = {"z": z, "t": t, "y": 2 * t + hidden + noise}
    assert graph.effect(amounts, "t", "y", control=0, arm=10).value == pytest.approx(20, abs=0.5)
    arms = {"z": z, "t": np.where(t > 0, "coupon", "mail"), "y": 2 * (t > 0) + hidden + noise}
    assert graph.effect(arms, "t", "y", control="coupon", arm="mail").value == pytest.approx(-2, abs=0.15)
    with pytest.raises(wl.InputError, match="both control and arm"):
        graph.effect(amounts, "t", "y", arm=10)
    with pytest.raises(wl.InputError, match="dose_response"):
        wl.Graph(["t -> y"]).effect(amounts, "t", "y", control=0, arm=1)


def test_own_equations_move_a_yes_or_no_from_0_to_1():
    t = np.arange(200) % 2
    model = wl.CausalModel(["t -> y"], equations={"y": lambda v: 3 * (v["t"] == 1)}).fit({"t": t, "y": 3.0 * t})
    assert model.effect("t", "y").value == pytest.approx(3)


def test_members_add_a_collider_only_if_all_must():
    assert [one.edges for one in wl.Graph(["a -> b", "b -- c"]).dags()] == [[("a", "->", "b"), ("b", "->", "c")]]
    assert len(wl.Graph(["a -- b", "b -- c", "c -- d", "d -- a"]).dags()) == 2**4 - 2
