import urllib.error
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import job_config
from hypothesis import given
from hypothesis import strategies as st

from nngp_torch.lab.data import sources
from nngp_torch.lab.data.table import TableOptions, read_table

X = np.array([[0.5, -1.25, 3.0], [2.5, 0.125, -4.5], [-0.75, 1500.5, 0.001], [1.5, 2.0, 7.25]])
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
BODY = FRAME.to_csv(index=False, header=False)
WHOLE = [[12, 30, 41], [7, 22, 50], [31, 45, 18]]
WHOLE_BODY = "12,30,41\n7,22,50\n31,45,18\n"
THOUSANDS = [[1200, 3], [2500, 7], [950, 4]]


def built(group, *overrides, **changes):
    options = job_config(f"data={group}", *overrides)["data"] | changes
    return getattr(sources, options.pop("_target_").rpartition(".")[2])(**options)


def read(path, **options):
    return built("file", "data.path=set_below", path=str(path), **options)


@pytest.fixture
def text(tmp_path):
    def read_text(content, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text(content, encoding="utf-8", newline="")
        return read(path, **options)

    return read_text


SAVED = {
    "plain": BODY,
    "header": FRAME.to_csv(index=False),
    "pandas": FRAME.to_csv(),
    "pandas without names": pd.DataFrame(X).to_csv(),
    "pandas without names or index": pd.DataFrame(X).to_csv(index=False),
    "pandas shuffled index": FRAME.set_axis([7, 2, 9, 4]).to_csv(),
    "pandas named index": FRAME.rename_axis("id").to_csv(),
    "pandas saved twice": FRAME.rename_axis("Unnamed: 0").reset_index().to_csv(),
    "tabs": FRAME.to_csv(sep="\t"),
    "decimal commas": FRAME.to_csv(sep=";", decimal=",", index=False),
    "quoted decimal commas": FRAME.to_csv(decimal=",", index=False),
    "numpy": "\n".join(" ".join(f"{v:.18e}" for v in row) for row in X),
    "numpy header": "# a,b,c\n" + BODY,
    "aligned": FRAME.to_string(index=False),
    "R write.csv": FRAME.set_axis(list("1234")).to_csv(quoting=2),
    "R write.table": FRAME.set_axis(list("1234")).to_csv(sep=" ", quoting=2, index_label=False),
    "Excel": "\ufeffMy data,,\r\n,,\r\n"
    + FRAME.to_csv(index=False, lineterminator="\r\n")
    + ",,\r\n",
    "Excel sep": "sep=;\n" + FRAME.to_csv(sep=";", index=False),
    "title without header": "Run 7, second try\n\n" + BODY,
    "note above": "Exported,2024\n" + FRAME.to_csv(index=False),
    "padded": "".join(f",{line},,\n" for line in FRAME.to_csv(index=False).splitlines()),
    "thousands": BODY.replace("1500.5", '"1,500.5"'),
    "spaces": BODY.replace(",", ", "),
}


@pytest.mark.parametrize("name", SAVED)
def test_tables_as_people_save_them(text, name):
    data = text(SAVED[name])
    assert np.array_equal(data.x, X)
    assert "4 inputs × 3 features" in data.description


@pytest.mark.parametrize(
    ("content", "words", "fix", "expected"),
    [
        (FRAME.to_csv(header=False), "data.index", {"index": True}, X),
        ("0,1\n1,0\n5,5\n", "data.header", {"header": False}, [[0, 1], [1, 0], [5, 5]]),
        ("a,2020,2021\n" + BODY, "data.header", {"header": True}, X),
        (
            "1,234;2,500\n7,100;3,000\n",
            "data.decimal",
            {"decimal": "comma"},
            [[1.234, 2.5], [7.1, 3]],
        ),
        ("a;b\n1.200;3\n2.500;7\n950;4\n", "data.decimal", {"decimal": "comma"}, THOUSANDS),
        ("a\tb\n1.200\t3\n2.500\t7\n950\t4\n", "data.decimal", {"decimal": "comma"}, THOUSANDS),
        ("2019,2020,2021\n" + WHOLE_BODY, "data.header", {"header": True}, WHOLE),
        ("2021,2005,1990\n" + WHOLE_BODY, "data.header", {"header": True}, WHOLE),
        ("10,20,30\n" + WHOLE_BODY, "data.header", {"header": True}, WHOLE),
        ("0\n0.1\n0.2\n", "data.header", {"header": False}, [[0], [0.1], [0.2]]),
        ("index,b,c\n" + WHOLE_BODY, "data.index", {"index": False}, WHOLE),
        ("Run 7, again\n" + WHOLE_BODY, "data.index", {"index": False}, WHOLE),
        (",id,a\n0,17,1.5\n1,4,2.5\n", "data.index=2", {"index": 2}, [[1.5], [2.5]]),
        ("x\n1,5\n2,5\n", "data.decimal", {"decimal": "comma"}, [[1.5], [2.5]]),
        ("x\n1,5\n2,05\n", "data.decimal", {"decimal": "comma"}, [[1.5], [2.05]]),
        (
            "a,kind\n1.5,cat\n2.5,dog\n",
            r"row 2, column 2 \(kind\)",
            {"labels": "kind"},
            [[1.5], [2.5]],
        ),
        ("a,b\n1.5,\n2.5,3\n", r"row 2, column 2 \(b\).*empty", {"columns": ["a"]}, [[1.5], [2.5]]),
    ],
)
def test_doubts_name_the_option_that_settles_them(text, content, words, fix, expected):
    with pytest.raises(ValueError, match=words):
        text(content)
    assert np.array_equal(text(content, **fix).x, expected)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("1.5,2.5\nnan,3.5\n", "row 2, column 1"),
        ("NA,NA\n1.5,3.5\n", "row 1, column 1"),
        ("1.5,oops\n1.5,3.5\n", "row 1.*column 2"),
        ("1.5,2.5\n#N/A,3.5\n", "row 2, column 1"),
        ("1.5,2.5\n3.5\n4.5,5.5\n", "row 2 .* 1 cells"),
        ('a\n1.5\n""\n2.5\n', "row 3, column 1"),
        ("a,b\n#DIV/0!,#DIV/0!\n1.5,2.5\n", "row 2, column 1"),
        ("a,b\nfoo,bar\n1.5,2.5\n", "rows 1 and 2"),
        ("1.5,2.5\n7.5,1.5,0.5\n2.5,0.5,0.7\n", "row 1 has 2"),
        ("400,410,420\n" + BODY, "data.header"),
        ("a,b,c\ncat,,\ndog,1.5,2.5\n", "rows 1 and 2"),
        ("cat,NA,NA\ndog,1.5,2.5\n", "row 1"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_no_row_is_dropped_silently(text, content, words):
    with pytest.raises(ValueError, match=words):
        text(content)


@pytest.mark.parametrize("x", [X[:3], WHOLE])
@pytest.mark.parametrize("labels", [["cat", "dog", "cat"], [1, 0, 1]])
@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("index", [False, True])
def test_numbered_columns_beside_named_labels(text, x, labels, place, index):
    frame = pd.DataFrame(x)
    frame.insert(place % 4, "label", labels)
    data = text(frame.to_csv(index=index), labels=place)
    assert np.array_equal(data.x, x)
    assert data.y.tolist() == labels


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("NO,NO2,O3\n" + WHOLE_BODY, WHOLE),
        (WHOLE_BODY, WHOLE),
        ("1,2,3\n4,5,6\n7,8,9\n", [[1, 2, 3], [4, 5, 6], [7, 8, 9]]),
        ("index,n\n1.33,5\n1.52,6\n1.33,8\n", [[1.33, 5], [1.52, 6], [1.33, 8]]),
        ("1.200,3\n2.500,7\n950,4\n", [[1.2, 3], [2.5, 7], [950, 4]]),
        ("1.200 3.100\n2.500 1.750\n", [[1.2, 3.1], [2.5, 1.75]]),
    ],
)
def test_data_that_resembles_a_header_or_an_index_is_kept(text, content, expected):
    assert np.array_equal(text(content).x, expected)


@pytest.mark.parametrize("labels", [[1, 0, 1, 1], [0.5, 1.5, 0.25, 2.5], ["a", "b", "a", "c"]])
@pytest.mark.parametrize("x", [X, X.round().astype(int), X[:, :2], X[:, :1]])
@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize("index", [False, True])
def test_the_header_of_joined_frames_is_never_an_input(text, labels, x, place, index):
    parts = [pd.DataFrame(x), pd.Series(labels)]
    content = pd.concat(parts if place else parts[::-1], axis=1).to_csv(index=index)
    try:
        data = text(content, labels=place)
    except ValueError as error:
        asked = str(error)
        assert "data.header" in asked
        assert x is not X
        data = text(content, labels=place, header=True)
    assert np.array_equal(data.x, x)
    assert data.y.tolist() == labels


@pytest.mark.parametrize("marked", [[0], [2], [0, 1, 2, 3]])
@pytest.mark.parametrize("separator", ",; ")
@pytest.mark.parametrize("header", [False, True])
def test_rows_that_start_like_comments_are_not_dropped(text, marked, separator, header):
    labels = ["# 1" if row in marked else "cat" for row in range(4)]
    content = FRAME.set_axis(labels).rename_axis("kind").to_csv(sep=separator, header=header)
    with pytest.raises(ValueError, match=r"data\.comments"):
        text(content, labels=0)
    data = text(content, labels=0, comments=False)
    assert np.array_equal(data.x, X)
    assert data.y.tolist() == labels


def test_comments_among_the_rows(text):
    table = FRAME.to_csv(index=False)
    assert np.array_equal(text(table + "# checked on day 3, twice, by hand\n").x, X)
    with pytest.raises(ValueError, match=r"row 6 .*data\.comments"):
        text(table + "# 1.5,2.5,3.5\n")
    assert np.array_equal(text(table + "# 1.5,2.5,3.5\n", comments=True).x, X)


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("mark", ",;\t| ")
@pytest.mark.parametrize("header", [False, True])
def test_labels_may_hold_any_separator(text, separator, mark, header):
    labels = [f"a{mark}b", f"c{mark}d{mark}7", f"a{mark}b", f"e2{mark}f"]
    content = FRAME.assign(kind=labels).to_csv(sep=separator, index=False, header=header)
    data = text(content, labels=-1)
    assert np.array_equal(data.x, X)
    assert data.y.tolist() == labels


def test_names_match_in_any_case_and_labels_in_any_normal_form(text):
    data = text("A,Kind\n1.5,caf\u00e9\n2.5,cafe\u0301\n", labels="kind")
    assert data.y.tolist() == ["café", "café"]


@given(
    seed=st.integers(0, 999),
    shape=st.tuples(st.integers(2, 6), st.integers(2, 5)),
    marks=st.sampled_from(
        [(",", "."), (";", ","), ("\t", ","), ("|", "."), (" ", "."), (" ", ",")]
    ),
    header=st.booleans(),
)
def test_any_pandas_table_reads_back(tmp_path_factory, seed, shape, marks, header):
    x, path = np.random.default_rng(seed).standard_normal(shape), tmp_path_factory.mktemp("t") / "x"
    pd.DataFrame(x).to_csv(path, sep=marks[0], decimal=marks[1], header=header, index=header)
    assert np.array_equal(read_table(path, None, None, TableOptions())[0], x)


def test_columns_points_and_preprocessing(text):
    data = text(FRAME.to_csv(), columns=["c", 0], labels="b", points=[3, 0], preprocess="center")
    assert np.allclose(data.x, (X - X.mean(0))[[3, 0]][:, [2, 0]])
    assert data.y.tolist() == [2.0, -1.25]


def test_array_files(tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.savez(tmp_path / "b.npz", images=X, target=np.arange(4))
    torch.save({"x": torch.from_numpy(X), "y": torch.arange(4)}, tmp_path / "c.pt")
    assert np.array_equal(read(tmp_path / "a.npy").x, X)
    with pytest.raises(ValueError, match=r"key must name.*images, target"):
        read(tmp_path / "b.npz")
    for data in (read(tmp_path / "b.npz", key="images", labels="target"), read(tmp_path / "c.pt")):
        assert np.array_equal(data.x, X)
        assert data.y.tolist() == [0, 1, 2, 3]
    np.save(tmp_path / "d.npy", np.where(X == 7.25, np.nan, X))
    with pytest.raises(ValueError, match="row 3, column 2"):
        read(tmp_path / "d.npy")


def test_pickles_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    np.save(tmp_path / "a.npy", np.array([Trap()]))
    torch.save(Trap(), tmp_path / "a.pt")
    for name in ("a.npy", "a.pt"):
        with pytest.raises(ValueError, match="pickles are never loaded"):
            read(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_openml_online_and_offline(monkeypatch, tmp_path):
    def offline(**_):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr("sklearn.datasets.fetch_openml", offline)
    with pytest.raises(ValueError, match="offline"):
        built("openml", cache_dir=str(tmp_path))
    images = SimpleNamespace(data=np.full((9, 784), 255.0), target=np.array(["3"] * 9, object))
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda **_: images)
    data = built("openml", cache_dir=str(tmp_path))
    assert (data.x.shape, data.x.max(), data.y[0], data.shape) == ((8, 784), 1, 3, (1, 28, 28))


def test_an_unwritable_openml_cache_is_named(monkeypatch, tmp_path):
    def fetch(data_home, **_):
        Path(data_home).mkdir()

    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch)
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match=r"cache_dir.*Not a directory.*write"):
        built("openml", cache_dir=str(tmp_path / "file" / "cache"))


def test_synthetic_inputs_and_a_growing_dimension():
    pair = built("pair", correlation=-0.3).x
    assert np.allclose(pair @ pair.T / 2, [[1, -0.3], [-0.3, 1]])
    data = built("sphere", dimension_ratio=2)
    wide = data.at_width(100)
    assert wide.shape == (8, 200)
    assert torch.allclose(wide @ wide.T / 200, data.x @ data.x.T / 64)
