import numpy as np
import pandas as pd
import pytest

from qiskit_qcl.data.sources import load
from qiskit_qcl.errors import DataError, QclError

CSV_TEXT = "a,b,label\n0.5,2,cat\n-1.25,4,dog\n3,0,cat\n"
EXPECTED_ROWS = [([-1.25, 4], "dog"), ([0.5, 2], "cat"), ([3, 0], "cat")]


def load_csv_text(directory, text, **options):
    (directory / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(str(directory / "table.csv"), test_size=0, validation_size=0, **options)


def get_sorted_rows(data):
    return sorted(zip(data.train.x.tolist(), [data.labels[y] for y in data.train.y], strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CSV_TEXT,
        "\ufeff" + CSV_TEXT.replace("\n", "\r\n"),
        CSV_TEXT.replace(",", "\t"),
        CSV_TEXT.replace(",", ";"),
        CSV_TEXT.replace(",", ";").replace(".", ","),
        CSV_TEXT.replace(",", " , "),
        CSV_TEXT.replace("\n", "\n\n,,\n"),
        CSV_TEXT.replace("\n", ",\n"),
        CSV_TEXT.replace("label", "animal"),
        CSV_TEXT.replace("-", "\N{MINUS SIGN}"),
        "Pets of 2024\n\n" + CSV_TEXT,
        "Pets,,\nExported Monday, at noon\n" + CSV_TEXT,
        "Pets, 2024\n" + CSV_TEXT.replace(",", ";"),
        "# made, by, hand\n# " + CSV_TEXT,
        ",a,b,label\n0,0.5,2,cat\n1,-1.25,4,dog\n2,3,0,cat\n",
        "ID,Class,a,b\nx1,cat,0.5,2\nx2,dog,-1.25,4\nx3,cat,3,0\n",
    ],
)
def test_load_any_csv_dialect_gives_same_rows(tmp_path, text):
    data = load_csv_text(tmp_path, text)
    assert (get_sorted_rows(data), data.columns) == (EXPECTED_ROWS, ("a", "b"))


def test_load_table_without_header_reads_all_rows(tmp_path):
    data = load_csv_text(tmp_path, CSV_TEXT.partition("\n")[2])
    assert (get_sorted_rows(data), data.columns) == (EXPECTED_ROWS, None)
    np.savetxt(tmp_path / "saved.csv", [[7, 0.1, 2], [9, 0.3, 4]], delimiter=",")
    data = load_csv_text(tmp_path, (tmp_path / "saved.csv").read_text(), label_column="1")
    assert get_sorted_rows(data) == [([0.1, 2], "7"), ([0.3, 4], "9")]


@pytest.mark.parametrize("dtype", [float, complex])
def test_load_long_data_frame_csv_round_trips(tmp_path, dtype):
    x = np.random.default_rng(0).normal(size=(150, 8)).view(dtype)
    data = load_csv_text(tmp_path, pd.DataFrame(x).assign(kind=np.arange(150) % 2).to_csv(), label_column="kind")
    np.testing.assert_allclose(data.train.x[np.argsort(data.train.x[:, 0])], x[np.argsort(x[:, 0])], 1e-11)


def test_load_labels_resembling_special_values_stay_text(tmp_path):
    text = 'x,y,label\n1,2,NA\n3,4,None\n5,6,"=1+1, too"\n7,8,A\n9,1,a\n'
    assert load_csv_text(tmp_path, text).labels == ("=1+1, too", "A", "NA", "None", "a")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("a,b,label\n", "header but no rows"),
        ("a,b,c\n1,2,0\n3,4,1\n", "cannot tell which column.*'a', 'b', 'c'"),
        ("1,2,0\n3,4,1\n", "1 to 3 .it has no header"),
        ("a,class,target\n1,2,0\n3,4,1\n", "could be in columns 'class', 'target'"),
        ("a,note,label\n1,ok,0\n3,,1\n", "column 'note' holds text"),
        (CSV_TEXT.replace("-1.25", "n/a"), "line 3, column 'a': 'n/a' is not"),
        (CSV_TEXT.replace("-1.25", ""), "line 3 holds a missing"),
        ("a,b,label\n1j,0,cat\n0,1,dog\n\n0,0,cat\n", "line 5 is blank"),
        (CSV_TEXT.replace("dog", ""), "line 3: this row has no label"),
        (CSV_TEXT + "1,1,Cat.\n", "line 5: .*'Cat.' is also spelt 'cat'"),
        (CSV_TEXT + "2.25,6,Total\n", "line 5: 'Total' is a summary"),
        ("id,a,label\n1,2,0\n2,3,1\nTotal,5,1\n", "line 4: 'Total' is a summary"),
        (CSV_TEXT + "1,1,cat,9\n", "line 5: this row has more values"),
        (CSV_TEXT + "1,1,cat\n" * 200 + "1,1,cat,9\n", "line 205, saw 4"),
        ("1,,\n1,2,cat\n3,4,dog\n", "rows above line 2 are incomplete"),
        ("a,label\n1,0\n2,1\n3,NaN\n", "line 4: the label is 'NaN'"),
        ("a;b;label\n1,234;2;x\n5;6;y\n", "'1,234' may mark decimals or thousands"),
        ("a;b;label\n1.234;2;x\n5;6;y\n", "'1.234' may mark decimals or thousands"),
        ("a;b;label\n1,5;2.5;x\n5;6;y\n", "use one decimal mark"),
        ("a,label\n" + "".join(f"1,{n / 7}\n" for n in range(20)), "20 values in 20 rows"),
        (CSV_TEXT.encode("utf-16"), "not UTF-8"),
        (CSV_TEXT.replace("cat", "café").encode("latin-1"), "not UTF-8"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_load_ambiguous_or_invalid_table_is_rejected(tmp_path, text, message):
    with pytest.raises(QclError, match=message):
        load_csv_text(tmp_path, text)


def test_load_label_column_option_selects_unique_column_by_name(tmp_path):
    assert load_csv_text(tmp_path, "a,b,c\n1,2,0\n3,4,1\n", label_column="B").labels == ("2", "4")
    with pytest.raises(QclError, match="no column 'd'"):
        load_csv_text(tmp_path, CSV_TEXT, label_column="d")
    with pytest.raises(DataError, match="2 columns called 'a'"):
        load_csv_text(tmp_path, "a,a,c\n1,2,0\n3,4,1\n", label_column="a")
