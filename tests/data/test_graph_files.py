"""Graph and knowledge files, as people save them and as accidents leave them."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import whylift as wl

EDGES = '# sales\nprice -> 销量\n"a, ""b""" -- price\n销量 <-> café\n'
KNOWLEDGE = 'require price -> 销量\nForbid: café -- price\ntier price, "a, b"\ntier 销量\nprior 0.8 café -> 销量\n'
PIECES = [*'"\n\r\0#,:[]{}\\ İıſ9.', "->", "<-", "o-o", "price", "null", "true", "1e999", "\\ud800", "tier ", "prior "]


def mutated(random):
    text = random.choice([EDGES, KNOWLEDGE, wl.Graph(EDGES.split("\n", 1)[1], hidden="café").to_json()])
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(text) + 1)
        text = text[:at] + random.choice(["", *PIECES]) + text[at + random.choice([0, 1, 1, 5]) :]
    content = text.encode(random.choice(["utf-8", "utf-8", "utf-16", "gb18030"]))
    return content[: random.randrange(len(content) + 1)] if random.random() < 0.1 else content


def read_either_way(path):
    with suppress(wl.InputError):
        graph = wl.Graph.read(path)
        assert (graph.to_dot() + graph.to_svg()).encode()
        path.with_name("again").write_text(graph.to_json(), encoding="utf-8")
        assert wl.Graph.read(path.with_name("again")) == graph
    with suppress(wl.InputError):
        assert all(0 < chance < 1 for chance in wl.Knowledge.read(path).priors.values())


@settings(max_examples=200)
@given(random=st.randoms(use_true_random=True))
def test_a_mutated_file_is_read_or_refused_clearly(random, tmp_path_factory):
    (path := tmp_path_factory.getbasetemp() / "mutated").write_bytes(mutated(random))
    read_either_way(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_knowledge_reads_alike_in_every_encoding(encoding, tmp_path):
    (tmp_path / "k").write_text(KNOWLEDGE, encoding)
    known = wl.Knowledge.read(tmp_path / "k")
    assert (known.tiers, known.priors) == ([["price", "a, b"], ["销量"]], {("café", "销量"): 0.8})


@pytest.mark.parametrize(
    "change",
    [{"nodes": "ab"}, {"nodes": [None]}, {"nodes": ["\ud800"]}, {"edges": {}}, {"ancestral": "no"}, {"format": 0}],
)
def test_a_saved_graph_with_a_wrong_field_is_damaged(change, tmp_path):
    (tmp_path / "g").write_text(json.dumps(wl.Graph(["a -> b"]).to_dict() | change))
    with pytest.raises(wl.InputError, match="damaged"):
        wl.Graph.read(tmp_path / "g")


def test_accents_in_a_short_file_are_kept_and_an_empty_file_is_refused(tmp_path):
    (tmp_path / "k").write_text("tier wind Tuë Gôrâ-Saçvôlä\ntier rain\n", "utf-8")
    assert wl.Knowledge.read(tmp_path / "k").tiers[0] == ["wind Tuë Gôrâ-Saçvôlä"]
    (tmp_path / "k").write_text("\n")
    with pytest.raises(wl.InputError, match="empty"):
        wl.Knowledge.read(tmp_path / "k")


def test_a_mistake_names_its_line(tmp_path):
    (tmp_path / "k").write_text("# edges\n\nrequire a => b\n")
    for reader in (wl.Graph, wl.Knowledge):
        with pytest.raises(wl.InputError, match="Line 3"):
            reader.read(tmp_path / "k")
