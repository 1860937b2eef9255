"""Tables as people type them give the clean result, or a message that says where to look."""

import datetime
import decimal
import io
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import nbsrc

SITES = ["North", "South", "East", "West", "Hill", "Lake"]
COUNT = np.arange(60) % 7


@pytest.fixture
def frame():
    x = np.random.default_rng(0).uniform(-1, 1, 60).round(2)
    return pd.DataFrame({"site": np.repeat(SITES, 10), "x": x, "y": 10 + 3 * x})


def table(frame, **options):
    return nbsrc.Table(frame, task="site", target="y", **options)


def standardised(problem, values):
    training = np.isin(np.repeat(SITES, 10), problem.tasks("train"))
    return (values - values[training].mean()) / values[training].std()


DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(COUNT, "D")
QUANTITIES = {
    **{kind: pd.array(COUNT, kind) for kind in ("int8", "uint64", "Int16", "UInt8", "Float32")},
    "float16": COUNT.astype("float16"),
    "sparse": pd.arrays.SparseArray(COUNT),
    "object": pd.Series(COUNT, dtype=object),
    "decimal": [decimal.Decimal(int(k)) / 10 for k in COUNT],
    "huge": COUNT * 1e300,
    "tiny": COUNT * 1.602e-19,
    "clock": 1_700_000_000 + COUNT,
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "period": DAYS.to_period("D"),
    "duration": pd.to_timedelta(COUNT, "h"),
    "time of day": [datetime.time(int(k)) for k in COUNT],
    "long ago": [datetime.date(1066, 1, 1 + int(k)) for k in COUNT],
    "far ahead": (np.datetime64("2500-01-01") + COUNT).astype("datetime64[s]"),
}


@pytest.mark.parametrize("kind", QUANTITIES)
def test_every_type_of_quantity_keeps_its_information(frame, kind):
    problem = table(frame.assign(x=QUANTITIES[kind]))
    np.testing.assert_allclose(problem.x[:, 0], standardised(problem, COUNT), atol=1e-5)


@pytest.mark.parametrize(
    "labels",
    [
        pd.array(np.array(list("abcdefg"))[COUNT], "string"),
        pd.Categorical(COUNT, ordered=True),
        pd.arrays.IntervalArray.from_arrays(COUNT, COUNT + 1),
        np.array(["1st", "2nd", "3rd", "4th", "A+", "A-", "2B"])[COUNT],
        np.array(["<1", "1", "2", "3", "4-6", "7–12", "13+"])[COUNT],
        *(
            np.array([form.format(k) for k in range(1, 8)])[COUNT]
            for form in ("Market {}", "Decile{}", "{}G", "{}th", "{} - Poor", "S00{}", "v1.{}")
        ),
        [bytes([97 + k]) for k in COUNT],
    ],
    ids=lambda labels: str(labels[0]),
)
def test_every_type_of_label_gets_an_indicator_each(frame, labels):
    x = table(frame.assign(x=labels)).x.numpy()
    np.testing.assert_array_equal(x @ x.T, COUNT[:, None] == COUNT)


@pytest.mark.parametrize(
    "same",
    [
        [0.3, 0.1 + 0.2],
        [0.3, float(np.float32(0.3))],
        [0, 0.3 - 0.1 - 0.2],
        [1e9 / 3, 1e9 * (1 / 3) + 6e-8],
    ],
)
def test_a_column_that_only_rounding_varies_is_constant(frame, same):
    frame["dose"] = np.r_[np.resize(same, 50), [0.4] * 10]
    assert not table(frame, test=["Lake"]).x[:, 1].any()
    with pytest.raises(nbsrc.BadInput, match="constant"):
        table(frame.assign(y=frame["dose"]), test=["Lake"], kind="regression")


@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize(
    "form",
    [
        "{:.1f} kg",
        "{:.1f}kg",
        "{:.0f}mg",
        "${:.2f}",
        "{:.1f}%",
        "EUR {:.2f}",
        "Rs. {:.0f}",
        "R$ {:.0f},50",
        "${:.0f}K",
        "{:.0f} pigs",
        "2024-01-31 {:.0f}:00:00 UTC",
        "{:.1f} m/s2",
        "{:.0f} May 2024",
        "May {:.0f}, 2024",
    ],
)
def test_amounts_and_dates_with_words_are_not_taken_for_labels(frame, name, form):
    typed = frame["y"].map(form.format)
    with pytest.raises(nbsrc.BadInput, match="as text") as refusal:
        table(frame.assign(**{name: typed}))
    assert f"Column {name!r}" in str(refusal.value)
    assert f"{typed[0]!r} in row 0" in str(refusal.value)


@pytest.mark.parametrize("options", [{}, {"kind": "regression"}])
@pytest.mark.parametrize("name", ["x", "y"])
@pytest.mark.parametrize("cell", ["pending", "<0.5", "1,5", "-", "12 kg"])
def test_one_odd_cell_among_numbers_is_named_with_its_row(frame, name, cell, options):
    frame = frame.astype({name: object})
    frame.loc[37, name] = cell
    for typed in (frame, pd.read_csv(io.StringIO(frame.to_csv(index=False)))):
        with pytest.raises(nbsrc.BadInput, match=f"'{name}'.*{cell}' in row 37"):
            table(typed, **options)


@pytest.mark.parametrize(
    "untidy",
    [
        lambda f: pd.read_csv(io.StringIO(f.to_csv())),
        lambda f: pd.read_csv(io.StringIO(f.to_csv(index=False).replace("\n", ",\n"))),
        lambda f: f.reset_index().reset_index(),
        lambda f: f.assign(rownames=f.index + 1, X=f.index + 1),
        lambda f: f.assign(site=f["site"].mask(f.index % 3 == 1, f["site"] + " ")),
        lambda f: f.assign(site=f["site"].mask(f.index == 3, "\ufeffNorth\xa0").astype("category")),
    ],
    ids=["index", "trailing comma", "reset", "from R", "spaces", "unseen marks"],
)
def test_an_untidy_table_reads_as_the_clean_one(frame, untidy):
    assert table(untidy(frame)).digest() == table(frame).digest()


def test_a_saved_index_is_listed_as_left_out_and_can_be_asked_for(frame):
    saved = frame.reset_index()
    assert table(saved).encoding["index"] == "left out: a saved row index"
    assert table(saved, features=["index", "x"]).x.shape == (60, 2)


@pytest.mark.parametrize(
    ("first", "second"), [("North", "north "), ("Zürich", "Zurich"), ("7", "007")]
)
def test_two_spellings_are_named_with_their_rows_unless_declared(frame, first, second):
    frame.loc[:9, "site"] = [first] * 4 + [second] * 6
    with pytest.raises(nbsrc.BadInput, match=f"'{first}' in row 0.*'{second}' in row 4"):
        table(frame)
    assert len(table(frame.assign(site=frame["site"].str.strip().astype("category"))).rows) == 7


def test_two_spellings_of_a_class_or_a_category_are_named_too(frame):
    for name in ("x", "y"):
        with pytest.raises(nbsrc.BadInput, match=f"'{name}' has 'yes' in row 0.*'Yes' in row 2"):
            table(frame.assign(**{name: ["yes", "no", "Yes"] * 20}))


def test_a_note_that_only_a_test_task_has_counts_for_nothing(frame):
    with pytest.warns(UserWarning, match="no training task has: moved"):
        problem = table(frame.assign(note=[None] * 55 + ["moved"] * 5), test=["Lake"])
    assert problem.x[:, 1].tolist() == [1] * 55 + [0] * 5  # Only the flag for a gap.
    assert table(frame.assign(note=None)).x.shape == (60, 2)


def test_a_blank_is_a_gap_and_a_new_row_may_be_typed_loosely(frame):
    problem = table(frame.assign(x=["red", "blue", " "] * 20))
    assert problem.encoding["x"] == "2 categories; gaps flagged"
    assert problem.inputs(pd.DataFrame({"x": ["Red ", "", "blue"]})).argmax(1).tolist() == [1, 2, 0]
    with pytest.raises(nbsrc.BadInput, match="'site' is missing in the rows 5"):
        table(frame.assign(site=frame["site"].mask(frame.index == 5, "")))


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (
            [datetime.date(9999 if k == 8 else 2020, 12, 31) for k in range(60)],
            "9999-12-31.* row 8",
        ),
        (COUNT * 1j, "complex"),
        (np.r_[COUNT[:50], [1e200] * 10], "1e.200 in row 50.* too far"),
    ],
    ids=["no date", "complex", "far"],
)
def test_what_no_number_can_stand_for_is_named(frame, values, words):
    with pytest.raises(nbsrc.BadInput, match=f"'x'.*{words}"):
        table(frame.assign(x=values), test=["Lake"])


def test_many_categories_take_memory_in_step_with_the_frame():
    rng, rows = np.random.default_rng(0), 20_000
    codes = {f"c{k}": pd.Categorical(rng.integers(150, size=rows)) for k in range(20)}
    frame = pd.DataFrame(codes | {"site": rng.integers(50, size=rows), "y": rng.normal(size=rows)})
    tracemalloc.start()
    problem = table(frame)
    assert problem.x.shape == (rows, 3000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * 3000 * 4 / 5
    support, _ = problem.episodes(rng, "train", np.arange(2), 5, 5)
    assert (support.x.sum(2) == 20).all()
