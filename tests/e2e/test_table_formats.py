"""One table gives one model, however it is saved."""

import datetime
import decimal
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from harness import Word, lockstep, refusal, train

pytestmark = pytest.mark.parquet
JOB = "--epochs 2 --model 8,relu,auto"


@pytest.fixture(scope="module")
def table():
    pandas = import_module("pandas")
    random, rows = np.random.default_rng(0), 60
    frame = pandas.DataFrame(
        {
            "größe": random.normal(size=rows),
            "single": random.normal(size=rows).astype("float32"),
            "count": pandas.array(random.integers(9, size=rows), "Int16"),
            "town": random.choice(["Köln", "Bath, UK", "it's", "São Paulo"], rows),
            "size": pandas.Categorical(random.choice(["S", "M", "L"], rows)),
            "member": random.random(rows) < 0.5,
            "day": pandas.Timestamp("2023-01-01") + pandas.to_timedelta(random.integers(700, size=rows), "D"),
            "time": pandas.Timestamp("2024-01-01") + pandas.to_timedelta(random.integers(3_000_000, size=rows), "s"),
            "kind": random.choice(["cat", "dog", "émeu"], rows),
        }
    )
    for row, column in enumerate(["größe", "count", "town", "size", "day", "time"]):
        frame.loc[5 + row, column] = None
    return frame


@pytest.fixture(scope="module")
def clean_hash(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "t.csv"
    table.to_csv(path, index=False)
    return train("--data", path, JOB, "--no-save")["weights_hash"]


@pytest.mark.parametrize(
    "spelling",
    [
        {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M:%S", "encoding": "cp1252"},
        {"sep": "\t", "date_format": "%m/%d/%Y %I:%M:%S %p", "encoding": "utf-16", "index": True},
        {"sep": "|", "decimal": ",", "date_format": "%d/%m/%Y %H:%M:%S", "encoding": "latin1", "na_rep": "None"},
        {"sep": " ", "date_format": "%Y/%m/%d %H:%M:%S"},
        {"sep": " ", "decimal": ",", "na_rep": "NA", "index": True, "index_label": False, "quoting": 2},
        {"decimal": ",", "date_format": "%Y-%m-%dT%H:%M:%SZ", "encoding": "macintosh"},
        {"quotechar": "'", "date_format": "%b %d, %Y %H:%M:%S"},
    ],
    ids=str,
)
def test_each_spelling_of_csv(table, clean_hash, spelling):
    if spelling.get("na_rep") == "None":  # Among words it would be a word.
        table = table.fillna({"town": ""}).astype({"size": object}).fillna({"size": ""})
    if "index_label" in spelling:
        table = table.rename(index="row {}".format).astype({"single": str}).astype({"single": float})
    table.to_csv("t.csv", **{"index": False} | spelling)
    encoding = ["--encoding", spelling["encoding"]] if "encoding" in spelling else []
    assert train("--data t.csv", encoding, JOB)["weights_hash"] == clean_hash


@pytest.mark.sanitize
def test_parquet_files_globs_and_folders(table, clean_hash):
    table.set_axis(range(0, 120, 2)).to_parquet("t.parquet", row_group_size=7)
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    table[:25].to_parquet("parts/part-0.parquet", compression="zstd")
    table[:0].to_parquet("parts/part-1.parquet")
    zoned = table[25:].assign(
        time=table.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"), day=table.day.dt.date
    )
    zoned[table.columns[::-1]].to_parquet("parts/part-2.parquet", compression="gzip")
    for data in ("t.parquet", "parts", "parts/*.parquet"):
        assert train("--data", data, JOB)["weights_hash"] == clean_hash, data


def test_decimals_a_named_index_and_partitions_are_columns_as_in_csv():
    frame = import_module("pandas").DataFrame(
        {
            "shop": ["a b"] * 3 + ["c"] * 3,
            "n": [4, 8, 15, 16, 23, 42],
            "price": [decimal.Decimal(text) for text in ("1.50", "0.00", "-2.25", "1000.10", "3.00", "0.07")],
            "opens": [datetime.time(hour, 30) for hour in (1, 7, 9, 13, 20, 23)],
            "y": [0, 1] * 3,
        }
    )
    frame.to_csv("t.csv", index=False)
    frame.set_index("n").to_parquet("t", partition_cols=["shop"])
    hashes = [train("--data", data, JOB, ranks=2)["weights_hash"] for data in ("t.csv", "t", "t/*/*.parquet")]
    assert len(set(hashes)) == 1


@pytest.mark.sanitize
def test_parquet_is_refused_with_its_cause_or_predicted_on(table):
    table.assign(tags=[[1, 2]] * len(table)).to_parquet("t.parquet")
    assert "'tags' holds list" in refusal("train --data t.parquet")
    assert "row 8, column 'town': the label" in refusal("train --data t.parquet --label-column town --columns day")
    train("--data t.parquet --ignore-columns tags --out run", JOB)
    lockstep("predict --weights run --data t.parquet --output p.csv --keep-columns", Word("time, kind")).expect(0)
    kept = import_module("pandas").read_csv("p.csv")
    assert kept.kind.tolist() == table.kind.tolist()
    assert kept.time[0] == str(table.time[0])
    table.assign(day=table.day.dt.to_period("D")).to_parquet("periods.parquet")
    assert "'day' holds pandas' periods" in refusal("train --data periods.parquet")
    Path("cut.parquet").write_bytes(Path("t.parquet").read_bytes()[:-30])
    assert "cannot read cut.parquet as Parquet" in refusal("train --data cut.parquet")


def test_a_hub_data_sets_splits_are_not_trained_on_together(table):
    Path("hub").mkdir()
    table[:40].to_parquet("hub/train-00000-of-00001.parquet", index=False)
    table[40:].assign(kind="-1").to_parquet("hub/test-00000-of-00001.parquet", index=False)
    result = train("--data hub", JOB)
    assert (result["samples"], result["eval"]) == (2 * 40, None)
    table[50:].to_parquet("hub/validation-00000-of-00001.parquet", index=False)
    assert train("--data hub", JOB)["eval"]["samples"] == 10


def test_a_word_for_evaluation_in_a_part_s_name_beats_one_for_training(table):
    Path("parts").mkdir()
    table[:40].to_parquet("parts/training_data_train.parquet", index=False)
    table[40:].to_parquet("parts/training_data_test.parquet", index=False)
    assert train("--data parts", JOB)["samples"] == 2 * 40


def test_a_page_that_fails_its_checksum_is_refused(table):
    numbers = table[["single", "kind"]]
    numbers.to_parquet("t.parquet", index=False, compression=None, write_page_checksum=True)
    content = Path("t.parquet").read_bytes()
    Path("t.parquet").write_bytes(content.replace(numbers["single"][9].tobytes(), bytes(4), 1))
    assert "CRC" in refusal("train --data t.parquet")
