"""Columns of a dataset whose meaning has to be worked out."""

import numpy as np
import pyarrow as pa
import pytest

from rigsync.bags.tables.parquet_columns import ImageColumn
from rigsync.bags.tables.table import elapsed_s


@pytest.mark.parametrize("units_per_s", [1, 1e3, 1e6, 1e9])
@pytest.mark.parametrize("rate_hz", [1, 30, 1000])
def test_the_unit_of_time_is_the_one_that_fits_the_stated_rate(rate_hz, units_per_s):
    times_s = np.arange(5) / rate_hz
    np.testing.assert_allclose(elapsed_s((7 + times_s) * units_per_s, rate_hz), times_s)


def test_replacing_an_image_file_beside_the_table_changes_the_signature(tmp_path):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    rows = [{"bytes": None, "path": "0.png"}, {"bytes": None, "path": "absent.png"}, None]
    column = ImageColumn(tmp_path, pa.chunked_array([pa.array(rows, kind)]))
    (tmp_path / "0.png").write_bytes(b"one image")
    before = column.signature()
    (tmp_path / "0.png").write_bytes(b"another image")
    assert column.signature() != before
