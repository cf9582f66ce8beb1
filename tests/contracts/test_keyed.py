"""A team's own table, read as people save it."""

import json
from pathlib import Path

import pandas as pd
import pytest

import traceeval as te
from traceeval.sources.keyed import read_keyed

ID = "0af7651916cd43dd8448eb211c80319c"
ROWS = [
    {"trace_id": ID, "score": 0.25, "votes": -1, "thumbs_up": True, "verdict": "none"},
    {"trace_id": "007", "score": None, "votes": 12, "thumbs_up": False, "verdict": None},
]


def saved(text, name="scores.csv"):
    Path(name).write_text(text, newline="")
    return name


@pytest.mark.parametrize(
    "text",
    [
        f"trace_id,score,votes,thumbs_up,verdict\n{ID},0.25,-1,true,none\n007,,12,false,\n",
        f"\ufeffJune\r\n\r\nTrace ID;Score;Votes;Thumbs Up;Verdict\r\n{ID.upper()};0,25;−1;Yes;none\r\n"
        "007;#DIV/0!;12;No;\r\n;;;;\r\n;Total;11;;\r\n",
        f",traceId,score,votes,thumbsUp,verdict\n0, {ID} ,25%,(1),TRUE,none\n1,007,nan,12.0,FALSE,NULL\n",
    ],
)
def test_csv_as_people_save_it(text):
    assert read_keyed(saved(text)).rows.to_pylist() == ROWS


def test_other_forms_read_alike():
    frame = pd.DataFrame(ROWS)
    frame.to_parquet("s.parquet")
    frame.to_json("s.jsonl", orient="records", lines=True)
    frame.set_index("trace_id").to_parquet("indexed.parquet")
    Path("s.json").write_text(json.dumps(frame.to_dict("records"), indent=1))  # with NaN, as Python writes it
    for given in (
        "s.json",
        frame,
        frame.set_index("trace_id"),
        "s.parquet",
        "indexed.parquet",
        Path("s.jsonl"),
    ):
        assert read_keyed(given).rows.to_pylist() == ROWS


def test_ids_and_versions_stay_text():
    frame = pd.DataFrame({"user_id": [42, None], "judge_version": ["1.10", "1.1"], "zip": ["01234", "2"]})
    found = read_keyed(frame, ["trace_id", "user_id"])
    assert found.rows.to_pylist() == [{"user_id": "42", "judge_version": "1.10", "zip": "01234"}]
    assert (found.key, found.keyless) == ("user_id", 1)
    row = {"trace_id": "a", "judge_version": "2026-06-11"}
    assert read_keyed(saved(json.dumps(row), "s.jsonl")).rows.to_pylist() == [row]


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("id,score\na,1\n", "s.csv", "needs a column named trace_id"),
        ("", "s.csv", "needs a column named trace_id"),
        ('trace_id,tokens\na,"1,234"\n', "s.csv", "`tokens` has 1,234, which reads two ways"),
        ("trace_id;score;tokens\na;0,5;1.234\n", "s.csv", "`tokens` has 1.234, which reads two ways"),
        ("trace_id,Score,score\na,1,2\n", "s.csv", "two columns named `score`"),
        ("trace_id,score\na,1,2\n", "s.csv", "line 2"),
        ("x", "s.parquet", "cannot be read"),
        ('{"trace_id": "a"}\n\n{"trace_id": "b",}', "s.jsonl", "line 3, is not JSON"),
        (r'{"trace_id": "a", "why": "\ud83d"}', "s.jsonl", "`why` holds half of a character"),
        ("[1]", "s.json", "an object for each row"),
        ("x", "s.xlsx", "Save it as"),
    ],
)
def test_refusals(text, name, message):
    with pytest.raises(te.TraceevalError, match=message):
        read_keyed(saved(text, name))


def test_a_word_among_numbers_is_pointed_out():
    found = read_keyed(saved("trace_id;a;b\nx;1.234,5;1\ny;2;about 2\n"))
    assert found.rows["a"].to_pylist() == [1234.5, 2]
    assert found.notes == ["scores.csv: `b` is read as text, as it has 'about 2' among its numbers."]
