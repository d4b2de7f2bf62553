"""A damaged model file is refused as it is opened, or else works. It never fails later, or in a kernel."""

import io
import json
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import whylift as wl
from whylift.storage import archive

SAVED = Path(__file__).parent / "saved"
SMALL = [path for path in sorted(SAVED.glob("*.whylift")) if path.stat().st_size < 40_000]
VALUES = [
    None,
    True,
    0,
    1,
    -1,
    3,
    255,
    256,
    2**31,
    2**70,
    -0.5,
    1e308,
    float("nan"),
    "",
    "x",
    [],
    [0],
    {},
    {"list": []},
]
RANDOMS = st.randoms(use_true_random=True)


@cache
def rows():
    return wl.read_table(SAVED / "rows.csv")


def members_of(path):
    with zipfile.ZipFile(path) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def packed(members, path):
    with zipfile.ZipFile(path, "w") as opened:
        for name, content in members.items():
            opened.writestr(name, content)
    return path


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def places(value):
    """Each container in a JSON value, with each of its keys."""
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def with_changed_json(members, random):
    everywhere = list(places(manifest := json.loads(members["model.json"])))
    (holder, key), (other, other_key) = random.choice(everywhere), random.choice(everywhere)
    if (draw := random.random()) < 0.15:
        del holder[key]
    elif draw < 0.3:
        holder[key] = json.loads(json.dumps(other[other_key]))
    else:
        holder[key] = random.choice(VALUES)
    return members | {"model.json": json.dumps(manifest).encode()}


def with_a_changed_array(members, random):
    name = random.choice([name for name in members if name.endswith(".npy")])
    array = np.load(io.BytesIO(members[name]))
    if array.size and random.random() < 0.5:
        extremes = [np.nan, np.inf, -1e30] if array.dtype.kind == "f" else [2**31 - 1, -(2**31), 2**63 - 1]
        array.flat[random.randrange(array.size)] = np.array(random.choice([-1, 0, 1, 7, 300, *extremes])).astype(
            array.dtype
        )
        return members | {name: npy(array)}
    resized = [
        array[:0],
        array[1:],
        array[..., :-1],
        array[None],
        array.T.copy(),
        array[::-1],
        array.repeat(3, axis=-1),
    ]
    with np.errstate(all="ignore"):
        retyped = [array.astype(kind) for kind in ("f4", "f8", "i4", "i8", "u1", "?")]
    return members | {name: npy(random.choice(resized + retyped))}


def with_changed_bytes(content, random):
    at = random.randrange(len(content))
    return content[:at] + random.randbytes(random.choice([0, 1, 1, 4])) + content[at + random.choice([0, 1, 1, 4]) :]


def used(model):
    with np.errstate(all="ignore"):
        if isinstance(model, wl.OnlinePolicy):
            return model.choose(rows())
        if getattr(model, "policy_", None):
            with suppress(wl.InputError):
                wl.score(model, rows(), budget=9)
        return wl.score(model, rows())


@settings(max_examples=150)
@given(random=RANDOMS)
def test_changed_bytes_are_refused_or_change_nothing(random, tmp_path_factory):
    source = random.choice(SMALL)
    (path := tmp_path_factory.getbasetemp() / "bytes").write_bytes(with_changed_bytes(source.read_bytes(), random))
    with suppress(wl.InputError):
        assert wl.score(wl.load(path), rows()).equals(wl.score(wl.load(source), rows()))


@pytest.mark.parametrize("change", [with_changed_json, with_a_changed_array])
@settings(max_examples=100)
@given(random=RANDOMS)
def test_an_edited_file_is_refused_or_scores_every_row(change, random, tmp_path_factory):
    path = packed(change(members_of(random.choice(SMALL)), random), tmp_path_factory.getbasetemp() / "edited")
    with suppress(wl.InputError):
        assert len(used(wl.load(path))) == len(rows())


def fields_of(members, kind):
    """Those of the last object of this class."""
    manifest = json.loads(members["model.json"])
    return [holder["fields"] for holder, key in places(manifest) if key == "class" and holder[key] == kind][-1]


@pytest.mark.parametrize(
    ("file", "kind", "field", "change"),
    [
        ("format_1_forest", "ForestEffect", "values", lambda values: np.tile(values, 50)),
        ("format_1_forest", "ForestEffect", "feature", lambda feature: feature + 9),
        ("format_1_forest", "ForestEffect", "child", lambda child: child + 10**6),
        ("format_2_limits", "Stakes", "costs", lambda costs: costs[:0]),
        ("format_2_limits", "Prices", "sets", lambda sets: sets * np.nan),
        ("format_2_limits", "Layout", "bins", lambda bins: bins + 2**40),
    ],
)
def test_arrays_that_would_lead_a_kernel_astray_are_refused(file, kind, field, change, tmp_path):
    fields = fields_of(members := members_of(SAVED / f"{file}.whylift"), kind)
    name = f"{(fields['trees']['fields'] if 'trees' in fields else fields)[field]['array']}.npy"
    members[name] = npy(change(np.load(io.BytesIO(members[name]))))
    with pytest.raises(wl.InputError, match="damaged"):
        wl.load(packed(members, tmp_path / "m"))


@pytest.mark.parametrize("shape", [(10**12,), (0, 10**12)])
def test_a_header_that_claims_a_huge_array_is_refused(shape, tmp_path):
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": shape}
    )
    with pytest.raises(wl.InputError, match="damaged"):
        wl.load(packed(members_of(SMALL[0]) | {"0.npy": header.getvalue()}, tmp_path / "m"))


def test_an_array_cannot_be_unpacked_twice(tmp_path):
    members = members_of(SMALL[0])
    members["model.json"] = members["model.json"].replace(b'{"array": 1}', b'{"array": 0}')
    with pytest.raises(wl.InputError, match="damaged"):
        wl.load(packed(members, tmp_path / "m"))


@pytest.mark.parametrize("limit", ["MOST_BYTES", "MOST_MANIFEST_BYTES"])
def test_a_model_past_a_limit_is_neither_opened_nor_written(limit, tmp_path, monkeypatch):
    model = wl.load(SMALL[0])
    monkeypatch.setattr(archive, limit, 1000)
    for attempt in (lambda: wl.load(SMALL[0]), lambda: model.save(tmp_path / "m")):
        with pytest.raises(wl.InputError, match="limit"):
            attempt()
    assert not list(tmp_path.iterdir())
