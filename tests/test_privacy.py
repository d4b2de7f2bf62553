"""No report, summary, aggregate table or model file holds a value that identifies a unit."""

import html
import io
import json
import re
import zipfile
from functools import partial

import numpy as np
import polars as pl
import pytest

import whylift as wl
from whylift.data.encoding import fit_encoder
from whylift.data.roles import Roles
from whylift.data.study import open_table
from whylift.data.table import as_table
from whylift.effects.table_model import TableModel
from whylift.trees.bins import NumberScale

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MARKER = "sécret&"  # in every planted string; JSON and HTML both escape it
FREQUENT_LABEL = "Fréquent & Co"
ROW_FILES = ("scores.csv", "pairs.csv", "weights.csv")  # these return the ids
FEATURES = ["x", "town", "email", "phone"]
ROLES = {"treatment": "offer", "outcome": "bought"}


@pytest.fixture(scope="module")
def customers():
    """10 customers with 30 rows and 300 with 2. The former each have a town of their own, and respond most."""
    random = np.random.default_rng(0)
    customer = np.repeat(np.arange(310), [30] * 10 + [2] * 300)
    row_count, is_heavy = len(customer), customer < 10
    x, offer = random.normal(size=row_count), (random.random(row_count) < 0.4 + 0.25 * is_heavy).astype(int)
    effect = np.where(is_heavy | (customer % 3 == 0), 0.7, 0.0)

    def plant_strings(role, indices):
        return [f"{MARKER.title()}{role}{index}" for index in indices]

    return pl.DataFrame(
        {
            "customer": plant_strings("id", customer),
            "email": plant_strings("mail@example.com", customer),
            "town": np.where(
                is_heavy, plant_strings("town", customer), np.array([FREQUENT_LABEL, "B", "C"])[customer % 3]
            ),
            "phone": random.integers(4_915_000_000_000, 4_916_000_000_000, 310)[customer],
            "x": x,
            "offer": offer,
            "bought": (random.random(row_count) < 0.1 + 0.1 * (x > 0) + offer * effect).astype(int),
            "in_trial": np.arange(row_count) % 2,
            **{f"earlier{period}": random.normal(size=row_count) for period in range(3)},
        }
    )


def read_model(path):
    """The manifest as text, and the arrays."""
    with zipfile.ZipFile(path) as archive:
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in archive.namelist() if name.endswith(".npy")]
        return json.dumps(json.loads(archive.read("model.json")), ensure_ascii=False), arrays


def read_output(path):
    """The text of an output file, or of a directory's aggregate files: unzipped, unescaped and case-folded."""
    if path.is_dir():
        return "\n".join(read_output(child) for child in path.iterdir() if child.name not in ROW_FILES)
    if path.suffix == ".whylift":
        text, arrays = read_model(path)
        text += " ".join(str(np.unique(array).tolist()) for array in arrays)
    else:
        text = re.sub(r"\\u([0-9a-f]{4})", lambda match: chr(int(match[1], 16)), path.read_text(encoding="utf-8"))
    return html.unescape(text).casefold()


def assert_no_leak(text, table, directory):
    assert MARKER not in text
    assert str(directory).casefold() not in text
    assert not set(re.findall(r"\d{13}", text.replace(",", ""))) & set(table["phone"].cast(pl.String))


def build_arguments(**options):
    return [text for name, value in options.items() for text in (f"--{name.replace('_', '-')}", value)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("analyze", {"id": "customer", "cost": 0.2}),
        ("analyze", {"cluster": "customer", "trial_column": "in_trial", "model": "forest"}),
        ("match", {"id": "customer", "exact": "town", "features": "x,town,phone"}),
        ("match", {"cluster": "customer", "features": "x,town,phone"}),
    ],
)
def test_commands_name_only_frequent_labels(customers, command, tmp_path, name, options):
    customers.write_csv(path := tmp_path / "log.csv")
    arguments = build_arguments(**ROLES, **({"features": ",".join(FEATURES)} | options), out=tmp_path / "result")
    exit_code, printed = command(name, path, *arguments)
    assert exit_code == 0, printed
    assert_no_leak(text := read_output(tmp_path / "result"), customers, tmp_path)
    assert MARKER not in printed.casefold()
    assert FREQUENT_LABEL.casefold() in text
    if name == "analyze":
        arguments = [tmp_path / "result/model.whylift", tmp_path / "new.csv", "--explain", "--out", tmp_path / "s.csv"]
        customers.head(40).with_columns(customer=pl.row_index()).write_csv(tmp_path / "new.csv")
        assert command("score", *arguments)[0] == 0
        assert_no_leak(read_output(tmp_path / "s.csv"), customers, tmp_path)


def test_search_finds_planted_values_in_every_format(customers, tmp_path):
    """Without a unit column, 30 rows count as 30 units."""
    table = customers.with_columns(phone=pl.col("phone") + 0.5)
    wl.analyze(table, **ROLES, features=["town", "x"], model="boosting").save(tmp_path)
    for name in ("report.html", "summary.json", "model.whylift"):
        assert MARKER in read_output(tmp_path / name)
    wl.PolicyTree().fit(table.select("phone"), table["bought"], treatment=table["offer"]).save(tmp_path / "m.whylift")
    assert str(customers["phone"].max()) in read_output(tmp_path / "m.whylift")


def list_saveable_classes():
    return [
        value for name in wl.__all__ if isinstance(value := getattr(wl, name), type) and issubclass(value, TableModel)
    ]


@pytest.mark.parametrize("model_class", list_saveable_classes())
def test_saved_model_holds_no_unit_and_reproduces_its_scores(customers, tmp_path, model_class):
    table, keywords = customers, {"treatment": customers["offer"], "cluster": customers["customer"]}
    if model_class in (wl.DiDTree, wl.GBCT):  # these take no cluster, so each customer gets one row
        table = customers.unique("customer", keep="first", maintain_order=True)
        keywords = {"treatment": table["offer"]}
    if model_class in (wl.DiDTree, wl.GBCT, wl.PanelEffect):
        keywords["history"] = table.select("^earlier.$")
    if model_class in (wl.FusedEffect, wl.FusedTree, wl.FusedForest):
        keywords["randomized"] = table["in_trial"] == 1
    if model_class is wl.OfferModel:
        keywords["treatment"] = 10 - table["offer"]
    model = model_class().fit(features := table.select(FEATURES), table["bought"], **keywords)
    model.save(path := tmp_path / "model.whylift")
    assert_no_leak(text := read_output(path), table, tmp_path)
    assert FREQUENT_LABEL.casefold() in text
    assert not [array.shape for array in read_model(path)[1] if table.height in array.shape]
    assert np.array_equal(wl.load(path).predict(features), model.predict(features))


def test_rules_name_only_frequent_labels(customers, tmp_path):
    tree = wl.PolicyTree(cost=0.3).fit(
        customers.select(FEATURES), customers["bought"], treatment=customers["offer"], cluster=customers["customer"]
    )
    assert "town" in tree.to_text()
    assert_no_leak((tree.to_text() + tree.to_sql()).casefold(), customers, tmp_path)


def test_groups_and_segments_pool_rare_labels(customers, tmp_path):
    options = {**ROLES, "by": "town", "id": "customer", "features": "x"}
    selection = wl.select(customers, payoffs=(1, 0, 0, -1), **options)
    assert_no_leak(read_output(selection.save(tmp_path)), customers, tmp_path)
    expected = {FREQUENT_LABEL, "B", "C", "(rare labels)"}
    assert set(selection.groups) == set(wl.segment_effects(customers, **options).table["segment"]) == expected


def test_did_and_discover_skip_identifiers(customers, tmp_path):
    units = customers.unique("customer", keep="first", maintain_order=True).head(60)
    panel = units.select("customer", "email", "x", "phone", "offer").join(pl.DataFrame({"week": range(6)}), how="cross")
    panel = panel.with_columns(
        offer=pl.col("offer") * (pl.col("week") > 3), bought=np.random.default_rng(0).normal(size=panel.height)
    )
    results = {
        "did": wl.did(panel, **ROLES, unit="customer", time="week", features="*"),
        "units": wl.discover(panel, unit="customer", time="week", columns=["e*", "offer", "bought"], max_lag=1),
        "rows": wl.discover(customers.unique("customer", keep="first", maintain_order=True), ignore="in_trial"),
    }
    for name, result in results.items():
        assert_no_leak(text := read_output(result.save(tmp_path / name)), customers, tmp_path)
        assert re.search('skipped as identifiers.*"email"', text)


def test_attribution_names_no_user(customers, tmp_path):
    random = np.random.default_rng(0)
    users = customers.unique("customer", keep="first", maintain_order=True).select("customer", "bought", *FEATURES)
    viewers = [*random.choice(users["customer"], 2000), f"{MARKER}unknown"]
    exposures = pl.DataFrame({"customer": viewers, "item": random.choice(["a", "b", FREQUENT_LABEL], len(viewers))})
    exposures = exposures.with_columns(kind="item")
    users = users.with_columns(tier=pl.when(pl.row_index() < 9).then(pl.lit(MARKER)).otherwise(pl.lit("regular")))
    result = wl.attribute(
        users, exposures, user="customer", item="item", outcome="bought", features="*", groups="kind", activity="tier"
    )
    assert_no_leak(text := read_output(result.save(tmp_path)), customers, tmp_path)
    assert "1 exposures belong to no user-day" in text
    assert re.search('skipped as identifiers.*"email"', text)


def test_strata_labels_stay_out_of_the_outputs(customers, tmp_path):
    result = wl.analyze(customers, **ROLES, features="x", strata="town", randomized=True, model="boosting")
    assert_no_leak(read_output(result.save(tmp_path)), customers, tmp_path)


def test_pattern_skips_an_identifier_as_ignore_does(customers, tmp_path):
    table = customers.select("customer", "email", "x", "town", *ROLES.values())
    analyze = partial(wl.analyze, table, **ROLES, id="customer", model="boosting")
    result = analyze(features="*")
    assert result.summary["skipped_columns"] == ["email"]
    assert re.search('skipped as identifiers.*"email"', read_output(result.save(tmp_path) / "report.html"))
    assert result.scores.equals(analyze(features="*", ignore="email").scores)
    assert analyze(features=["*", "email"]).summary["features"] == ["email", "x", "town"]
    with pytest.warns(UserWarning, match='Skipped as identifiers.*"email"'):
        wl.average_effect(table, **ROLES, id="customer", features="*")
    with pytest.raises(wl.InputError, match=r'No feature is left.*"email"'):
        analyze(features="e*")


ROW_INDEX = np.arange(4000)


@pytest.mark.parametrize(
    ("codes", "roles", "is_skipped"),
    [
        (np.random.default_rng(0).integers(0, 8000, 4000), {}, True),
        (np.arange(100_000), {}, True),  # beyond the sample size
        (ROW_INDEX // 8, {}, False),
        (ROW_INDEX // 2, {}, False),
        (ROW_INDEX // 8, {"id": ROW_INDEX // 8}, True),
        (ROW_INDEX // 8, {"cluster": ROW_INDEX // 8}, True),
        (ROW_INDEX // 8, {"id": ROW_INDEX, "cluster": ROW_INDEX // 8}, True),
        (ROW_INDEX // 8, {"id": ROW_INDEX // 2}, False),
        (ROW_INDEX // 8, {"cluster": ROW_INDEX // 80}, False),  # postal codes in counties
        (np.where(ROW_INDEX < 3000, ROW_INDEX, -1), {}, False),  # a frequent label may be a confounder
    ],
)
def test_identifiers_are_distinguished_from_repeated_codes(codes, roles, is_skipped):
    table = pl.DataFrame({"label": codes, "amount": np.arange(len(codes)) / 7, "t": 0, "y": 0, **roles})
    table = table.with_columns(label=pl.format("code {}", "label"), amount=pl.col("amount").cast(pl.String))
    resolved = open_table(table, Roles.of("t", "y", features="*", **{name: name for name in roles}))[1]
    assert resolved.skipped_features == ["label"] * is_skipped


def test_binary_ids_and_sparse_text_are_identifiers():
    notes = [f"note {index}" if index % 4 == 0 else "N/A" for index in range(400)]
    table = {"uuid": pl.Series([np.random.default_rng(index).bytes(16) for index in range(400)]), "notes": notes}
    table |= dict.fromkeys(("x", "t", "y"), np.zeros(400))
    assert open_table(table, Roles.of("t", "y", features="*"))[1].skipped_features == ["uuid", "notes"]


def test_units_that_repeat_without_an_id_are_detected(customers, tmp_path):
    table = customers.with_columns(pl.col("x", "earlier0", "earlier1").first().over("customer"))
    features = table.select("x", "earlier0", "earlier1", "town")
    wl.CausalBoosting().fit(features, table["bought"], treatment=table["offer"]).save(path := tmp_path / "m.whylift")
    assert_no_leak(read_output(path), table, tmp_path)


@pytest.mark.parametrize("is_text", [True, False])
def test_rare_codes_remove_confounding_and_are_not_saved(tmp_path, is_text):
    random = np.random.default_rng(1)
    level = ROW_INDEX // 8
    confounder = random.normal(size=500)[level]
    offer = (random.random(4000) < 1 / (1 + np.exp(-confounder))).astype(int)
    codes = (10_000 + random.permutation(90_000))[level]
    features = pl.DataFrame({"code": [f"{MARKER}{code}" for code in codes] if is_text else codes})
    table = features.with_columns(offer=offer, bought=offer + confounder + random.normal(size=4000))
    estimate = wl.average_effect(table, **ROLES, features="*")
    assert estimate.low < 1 < estimate.high < 1.2  # unadjusted, it is 1.8
    hashes = fit_encoder(as_table({"code": codes}), ["code"], ())[1].get_labels(0)
    for model, max_bias in ((wl.CausalBoosting(), 0.1), (wl.XLearner(), 0.35)):
        model.fit(features, table["bought"], treatment=offer).save(path := tmp_path / "model.whylift")
        assert abs(model.predict(features).mean() - 1) < max_bias
        assert model.supported(features).all()
        assert MARKER not in read_output(path)
        assert not any(np.isin(hashes, array).any() for array in read_model(path)[1])


def test_long_integers_keep_their_bins_apart():
    values = np.repeat([0, 10_000_001, 10_000_002, 987_654_321], 20).astype(float)
    scale = NumberScale.fit(values, 16)
    assert np.array_equal(np.searchsorted(scale.edges, values), np.repeat(range(4), 20))
    assert (scale.low, scale.high) == (0, 990_000_000)


@pytest.mark.parametrize(
    ("store_count", "keywords", "is_pooled"),
    [(32, {}, False), (80, {"id": "customer"}, False), (80, {}, True)],  # the last could be customers with 25 rows
)
def test_a_region_of_eight_stores_is_targeted_or_named_in_a_warning(store_count, keywords, is_pooled):
    random = np.random.default_rng(0)
    store, offer = np.arange(2000) % store_count, random.integers(0, 2, 2000)
    effect = np.where(store // 8 % 2, 2.0, -2.0)
    table = {"customer": np.arange(2000), "store": store, "region": [f"region {index}" for index in store // 8]}
    table |= {"offer": offer, "bought": effect * offer + random.normal(size=2000)}
    result = wl.analyze(
        table, **ROLES, features="region", cluster="store", randomized=True, model="boosting", **keywords
    )
    assert (np.abs(result.model.predict(table) - effect).mean() > 1) == is_pooled
    assert any('label of "region"' in message for message in result.summary["cautions"]) == is_pooled
