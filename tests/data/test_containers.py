import bz2
import gzip
import lzma
import uuid
import zipfile
from compression import zstd
from datetime import datetime
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import whylift as wl
from whylift.data.table import as_table

TABLE = pl.DataFrame({"id": ["007", "008", "009"], "spend": [1.5, None, 3.0]})


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(("suffix", "codec"), {"gz": gzip, "gzip": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}.items())
def test_compressed_files_are_read_and_truncated_ones_refused(tmp_path, suffix, codec):
    TABLE.write_parquet(tmp_path / "plain")
    for name, content in {"t.csv": TABLE.write_csv().encode(), "t.parquet": (tmp_path / "plain").read_bytes()}.items():
        (path := tmp_path / f"{name}.{suffix}").write_bytes(codec.compress(content))
        assert wl.read_table(path).equals(TABLE)
        path.write_bytes(path.read_bytes()[:-6])
        with pytest.raises(wl.InputError, match="damaged"):
            wl.read_table(path)


@pytest.mark.parametrize("name", ["t.parquet.gzip", "t.parquet.gz", "t.snappy", "000000_0"])
def test_parquet_is_recognized_under_any_name(tmp_path, name):
    TABLE.write_parquet(tmp_path / name, compression="gzip")
    assert wl.read_table(tmp_path / name).equals(TABLE)


def test_a_zip_archive_is_a_directory_of_parts(tmp_path):
    members = {"x/p10.csv": TABLE[2:].write_csv(), "x/p9.csv": TABLE[:2].write_csv(), "__MACOSX/._p9.csv": "?"}
    assert wl.read_table(write_zip(tmp_path / "t.csv.zip", members)).equals(TABLE)
    with pytest.raises(wl.InputError, match="has no column"):
        wl.read_table(write_zip(tmp_path / "t.zip", members | {"other.csv": "a,b\n1,2\n"}))


def test_csv_parts_are_typed_together(tmp_path):
    parts = {"day=1/0.csv": "id,spend\n7,1\n", "day=1/1.csv": "", "day=1/2.csv": "id,spend\n", "_SUCCESS": ""}
    for name, content in (parts | {"day=2/0.csv": "spend,id\n2.5,008\n"}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    for path in (tmp_path, tmp_path / "*/*.csv"):
        assert wl.read_table(path).rows() == [("7", 1.0, 1), ("008", 2.5, 2)]
    (tmp_path / "day=2/1.csv").write_text("9,3\n10,4\n")
    with pytest.raises(wl.InputError, match="or no header"):
        wl.read_table(tmp_path)


def test_arrow_types_that_polars_lacks_are_read(tmp_path):
    identifier = uuid.UUID(int=5)
    table = pa.table(
        {
            "amount": pa.array([Decimal("0.3")], pa.decimal256(76, 38)),
            "account": pa.array([Decimal(10**20 + 1)], pa.decimal256(76, 38)),
            "at": pa.array([0], pa.timestamp("us", "+05:30")),
            "uuid": pa.array([identifier.bytes], pa.uuid()),
            "digest": [b"\xff\x00"],
        }
    )
    unused = pa.array([[Decimal(1)]], pa.list_(pa.decimal256(76, 38)))
    pq.write_table(table.append_column("unused", unused), tmp_path / "t.parquet")
    for source in (tmp_path / "t.parquet", table):
        actual = as_table(source, choose=lambda _: table.column_names)
        assert (actual.numbers("amount")[0], actual.days("at")[0]) == (0.3, 0)
        assert [actual.identifiers(name)[0] for name in ("account", "uuid", "digest")] == [
            *(10**20 + 1, str(identifier), "ff00")
        ]
    with pytest.raises(wl.InputError, match='"unused" has the unsupported type'):
        wl.read_table(tmp_path / "t.parquet")


def test_a_far_timestamp_in_sparks_legacy_encoding_is_read(tmp_path):
    pq.write_table(pa.table({"a": [datetime(9999, 12, 31)]}), tmp_path / "t.pq", use_deprecated_int96_timestamps=True)
    assert wl.read_table(tmp_path / "t.pq")["a"][0] == datetime(9999, 12, 31)


def test_arrow_streams_are_tables():
    arrow = TABLE.to_arrow()
    for source in (arrow.to_batches()[0], arrow.to_reader(), duckdb.from_arrow(arrow)):
        table = as_table(source)
        assert pl.DataFrame([table.series(name) for name in table.names]).equals(TABLE)


def test_a_quote_inside_an_unquoted_cell_is_text(tmp_path):
    (tmp_path / "t.csv").write_text('item,count\n5" disk,1\nplain,2\n7" disk,3\n')
    assert wl.read_table(tmp_path / "t.csv")["item"].to_list() == ['5" disk', "plain", '7" disk']


def test_a_late_cell_beyond_the_header_is_never_dropped(tmp_path):
    for row in ("1,2,3", "1,2,,3", "1,2,,,,3"):
        (tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * 60 + row + "\n")
        with pytest.raises(wl.InputError, match="line 62"):
            wl.read_table(tmp_path / "t.csv")
