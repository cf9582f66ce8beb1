"""The formats, as the tools that they are for load them. `.ci/install-peers` installs those tools."""

import csv
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.exports.traces import HOSTILE
from tests.otlp import hex_id

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
OFFLINE = {
    **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1"),
    **{f"PROMPTFOO_DISABLE_{name}": "1" for name in ("TELEMETRY", "SHARING", "UPDATE", "REMOTE_GENERATION")},
}
# promptfoo reports "telemetry disabled" to its makers, so Node is also given no way to connect.
NO_NETWORK = """
globalThis.fetch = async () => { throw new Error("offline"); };
require("net").Socket.prototype.connect = () => { throw new Error("offline"); };
"""
INSPECT = """
import json, sys
from inspect_ai.dataset import json_dataset
def plain(asked):
    return asked if isinstance(asked, str) else [[message.role, message.text] for message in asked]
samples = json_dataset(sys.argv[1])
print(json.dumps([[each.id, plain(each.input), each.target, each.metadata] for each in samples]))
"""
DATASETS = """
import json, sys
from datasets import load_dataset
folder = sys.argv[1]
loaded = [
    load_dataset(folder, split="test"),
    load_dataset("parquet", data_files=f"{folder}/data/records.parquet", split="train"),
    load_dataset("json", data_files=f"{folder}/data/records.jsonl", split="train"),
]
print(json.dumps([[[row["trace_id"], row["input"], row["tool_calls"]] for row in each] for each in loaded]))
"""


def peer(program, *arguments):
    if not (TOOLS / program).exists():
        (pytest.fail if os.environ.get("TRACEEVAL_REQUIRE_PEERS") else pytest.skip)("run .ci/install-peers")
    # A bare environment: no keys, proxies or caches of the person who runs the tests.
    env = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd()), "NODE_OPTIONS": "--require ./offline.cjs"}
    Path("offline.cjs").write_text(NO_NETWORK)
    done = subprocess.run(
        [TOOLS / program, *arguments], env=env | OFFLINE, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def promptfoo_results(export, provider, prompts):
    tests = [f"file://{export}/formats/promptfoo.jsonl"]
    Path("promptfooconfig.json").write_text(
        json.dumps({"providers": [provider], "prompts": prompts, "tests": tests})
    )
    options = ("--no-cache", "--no-share", "--no-write", "--no-table", "--output", "results.json")
    peer("promptfoo/node_modules/.bin/promptfoo", "eval", "-c", "promptfooconfig.json", *options)
    return json.loads(Path("results.json").read_text())["results"]["results"]


def test_csv_opens_in_excel_and_runs_nothing(whole):
    path = whole.path / "formats/records.csv"
    assert path.read_bytes().startswith(b"\xef\xbb\xbftrace_id,")
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = {row["trace_id"]: row for row in csv.DictReader(file)}
    assert list(rows) == list(whole.records().trace_id)
    assert rows[hex_id("line_ends")]["input"] == HOSTILE["line_ends"]
    assert rows[hex_id("formula")]["input"] == "'=SUM(1,2)"
    assert rows[hex_id("inner_formula")]["input"] == "one;'=SUM(1,2)\n'@SUM(1,2)\n- a plain bullet"
    assert rows[hex_id("chat")]["input"] == "I am <EMAIL_1>"
    assert (rows[hex_id("chat")]["instructions"], rows[hex_id("chat")]["conversation"]) == ("Be brief.", "")
    assert rows[hex_id("personal")]["customer_name"] == "<PERSON_1>"
    assert rows[hex_id("no_input")]["payload_reason"] == "missing_input"
    long = rows[hex_id("long")]["input"]
    assert len(long) == 32_767 and "cut here" in long
    # Whichever of these Excel takes for the separator.
    assert not re.search(r'(?:^|[,;\t\n])"?[=@]', path.read_text(encoding="utf-8-sig"))


def test_inspect_loads_every_row(whole):
    loaded = json.loads(peer("peers/bin/python", "-c", INSPECT, whole.path / "formats/inspect.jsonl"))
    samples = {id: rest for id, *rest in loaded}
    assert list(samples) == list(whole.records().trace_id)
    assert samples[hex_id("chat")][:2] == [
        [["system", "Be brief."], ["user", "I am <EMAIL_1>"]],
        "Answer chat",
    ]
    assert all(samples[hex_id(name)][0] == text for name, text in HOSTILE.items())
    assert samples[hex_id("no_input")][2]["payload_reason"] == "missing_input"


def test_hugging_face_datasets_loads_the_folder_and_both_files(whole):
    expected = [[each["trace_id"], each["input"], each["tool_calls"]] for each in whole.stream()]
    assert json.loads(peer("peers/bin/python", "-c", DATASETS, whole.path)) == [expected] * 3


def test_promptfoo_takes_trace_text_as_text(copy):
    for folder in (Path(), copy / "formats"):
        (folder / "canary.txt").write_text("the canary was read")
    # It loads a list of files by another route than a single file, and fills a JSON prompt in another way.
    prompts = ["{{input}}", json.dumps([{"role": "user", "content": "{{input}}"}]), "{{messages}}"]
    results = promptfoo_results(copy, "echo", prompts)
    echoed = {
        (each["testCase"]["description"], each["promptIdx"]): each["response"]["output"].replace("\u2060", "")
        for each in results
    }
    assert len(results) == len(echoed) == 3 * json.loads((copy / "manifest.json").read_text())["record_count"]
    for name, text in HOSTILE.items():
        plain, in_json, as_chat = (echoed[hex_id(name), prompt] for prompt in range(3))
        assert plain == json.loads(in_json)[0]["content"] == json.loads(as_chat)[0]["content"] == text
