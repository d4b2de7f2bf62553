"""In every result, users' names and labels are only ever text, and a report names no row."""

import csv
import re
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest

import whylift as wl

ODD = "=1+1<script>'; drop\"\\"
PERSON = "person"
ROWS = 1200


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(str(html))

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text += data


def odd(name):
    return ODD + name


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    size, kind, treated = random.normal(size=ROWS), random.integers(0, 2, ROWS), random.random(ROWS) < 0.5
    people = [f"{PERSON}{row}" for row in range(ROWS)]
    columns = {
        "id": people,
        "name": [people[row] if row % 40 == 0 else odd("common") for row in range(ROWS)],
        "size": size,
        "kind": [odd(str(one)) for one in kind],
        "arm": np.where(treated, odd("offer"), "none"),
        "y": 1 * (0.3 * size + treated * (4 * kind - 2) + random.normal(size=ROWS) > 0),
    }
    return pl.DataFrame({odd(name): values for name, values in columns.items()})


ROLES = {"treatment": odd("arm"), "outcome": odd("y"), "features": [odd("size"), odd("kind"), odd("name")]}


def did(table):
    unit, time = np.divmod(np.arange(ROWS), 6)
    panel = {odd("id"): [f"{PERSON}{one}" for one in unit], odd("t"): time, odd("arm"): (unit < 80) & (time > 2)}
    return wl.did(table.with_columns(pl.DataFrame(panel)), unit=odd("id"), time=odd("t"), **ROLES)


def attribute(_):
    feed = wl.datasets.simulate_feed(400, items=20, categories=3)
    named = {"user": PERSON + pl.col("user").cast(pl.String)}
    users = feed.users.with_columns(**named).rename(odd)
    shown = feed.exposures.with_columns(
        item=ODD + pl.col("item").cast(pl.String), category=ODD + pl.col("category"), **named
    )
    roles = {"user": "user", "item": "item", "outcome": "retained", "features": "device", "groups": "category"}
    return wl.attribute(users, shown.rename(odd), **{role: odd(name) for role, name in roles.items()})


JOBS = {
    "analyze": lambda table: wl.analyze(table, id=odd("id"), model="boosting", cost=0.1, value=1, **ROLES),
    "match": lambda table: wl.match(table, id=odd("id"), distance="logistic", **ROLES),
    "select": lambda table: wl.select(table, by=odd("kind"), payoffs=(1, 0, 0, -1), randomized=True, **ROLES),
    "discover": lambda table: wl.discover(table.drop(odd("id")), "pc", bootstrap=0),
    "did": did,
    "attribute": attribute,
}


@pytest.mark.parametrize("job", JOBS)
def test_a_result_shows_names_as_text_and_its_report_holds_no_row(job, table, tmp_path):
    JOBS[job](table).save(tmp_path)
    report, summary = ((tmp_path / name).read_text(encoding="utf-8") for name in ("report.html", "summary.json"))
    page = Page(report)
    assert ("script" in page.tags, ODD in page.text) == (False, True)
    assert ("svg" in page.tags, "could not be drawn" in page.text) == (True, False)
    assert not re.search(rf"{PERSON}\d", report + summary)
    for path in tmp_path.glob("*.csv"):
        cells = {cell for row in csv.reader(path.read_text(encoding="utf-8").splitlines()) for cell in row}
        assert not [cell for cell in cells if cell.startswith("=")]


def test_dot_quotes_every_name():
    dot = wl.Graph([(ODD, '"]; a -> b [x="')]).to_dot()
    assert re.sub(r'"(?:[^"\\]|\\.)*"', "N", dot).split() == "digraph { N; N; N -> N; }".split()  # noqa: SIM905
