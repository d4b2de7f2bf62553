import pytest

import whylift as wl


def test_the_table_of_edges_is_told_from_a_graph_by_its_content(tmp_path):
    (own := tmp_path / "my_edges.csv").write_text("a -> b\n")
    assert wl.Graph.read(own).edges == wl.Graph(["a -> b"]).edges
    folder = wl.discover(wl.datasets.beach_days(500)).save(tmp_path / "found")
    assert ",--," in (folder / "edges.csv").read_text()
    with pytest.raises(wl.InputError, match=r"Give the graph\.json"):
        wl.Graph.read(folder / "edges.csv")
