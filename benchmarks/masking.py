"""Accuracy and speed of masking, with Presidio through the same scorer. docs/masking.md says how to run it.

    python benchmarks/masking.py DATA [--presidio PYTHON] [--conll FILE]...

DATA holds `pii/` and `traces/`. Each engine runs in its own process and only reports where it would mask.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

STRUCTURED = ("CREDIT_CARD", "PHONE_NUMBER", "EMAIL_ADDRESS", "IBAN_CODE", "US_SSN", "IP_ADDRESS")
PRESIDIO_KINDS = ["PERSON", *STRUCTURED]
KAZAKH = "pii/kaznerd_sample.txt"
HARD_UNITS = (
    "a",
    "1 ",
    "a@",
    "f:",
    "a.",
    "\\",
    "%41",
    "password=",
    '{"address":',
    "John ",
    "key ",
    "login ",
    "(a,",
    "a  dob\n",
    "<tr>",
    "ул. А ",
    "-----BEGIN PRIVATE KEY-----",
)


def engine(name):
    """A function from a text to the spans that it masks, and one that does the whole job."""
    if name.startswith("traceeval"):
        from traceeval.masking.engine import Masker
        from traceeval.masking.policy import Policy

        masker = Masker(Policy(keep_kinds=("PERSON",) if name.endswith("no names") else ()))
        return lambda text: [f[:2] for f in masker.scope().find(text)], lambda text: masker.scope().mask(text)

    from presidio_analyzer import AnalyzerEngine, RecognizerRegistry
    from presidio_analyzer.predefined_recognizers import SpacyRecognizer

    if name.endswith("no names"):
        registry = RecognizerRegistry()
        registry.load_predefined_recognizers()
        patterns = [each for each in registry.recognizers if not isinstance(each, SpacyRecognizer)]

        def analyze(text):
            return [found for each in patterns for found in each.analyze(text, each.supported_entities, None)]
    else:
        analyzer = AnalyzerEngine()

        def analyze(text):
            return analyzer.analyze(text, language="en")

    def find(text):
        # Its dates, places and URLs are left out, as they would count against it.
        return [(found.start, found.end) for found in analyze(text) if found.entity_type in PRESIDIO_KINDS]

    return find, analyze


def serve(name):
    if name.startswith("Presidio"):
        import tldextract

        # Its e-mail check would fetch the public suffix list; use the copy that ships with the library.
        tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    job = json.load(sys.stdin)
    find, mask = engine(name)
    found = {key: [find(text) for text in texts] for key, texts in job["sets"].items()}
    for text in job["warm_up"]:
        mask(text)
    cpu, wall = time.process_time(), time.perf_counter()
    for text in job["timed"]:
        mask(text)
    json.dump(
        {"found": found, "cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}, sys.stdout
    )


def synthetic(data):
    """(text, labelled spans, whether it was held out while the rules were written)"""
    for row in json.loads((data / "pii/synth_dataset_v2.json").read_text(encoding="utf-8")):
        labels = [
            (span["start_position"], span["end_position"], span["entity_type"]) for span in row["spans"]
        ]
        yield row["full_text"], labels, row["template_id"] % 2 == 1


def conll(path):
    """A word and its tag on each line, and an empty line between texts. Every second text is held out."""
    for number, block in enumerate(re.split(r"\n\s*\n", path.read_text(encoding="utf-8").strip())):
        text, labels = "", []
        for word, *_, tag in (line.split() for line in block.splitlines()):
            text += " " * bool(text) + word
            start, kind = len(text) - len(word), "PERSON" if tag[2:] in ("PER", "person") else tag[2:]
            if tag.startswith("I-") and labels and labels[-1][1:] == (start - 1, kind):
                labels[-1] = (labels[-1][0], len(text), kind)
            elif tag != "O":
                labels.append((start, len(text), kind))
        yield text, labels, number % 2 == 1


def phones(data):
    """Each example number in a sentence: with its country code alone, or in national form after "phone"."""
    lines = (data / "pii/phone_examples.jsonl").read_text(encoding="utf-8").splitlines()
    for row in map(json.loads, lines):
        for form, lead in (("e164", "Try "), ("international", "Try "), ("national", "My phone is ")):
            yield f"{lead}{row[form]} later.", [(len(lead), len(lead + row[form]), form)], False
        yield f"Try {row['national']} later.", [(4, 4 + len(row["national"]), "national, no cue")], False


def trace_texts(data):
    """Every distinct attribute value of 200 characters or more in the real traces."""
    values = re.compile(r'"stringValue":\s*("(?:[^"\\]|\\.){200,}")')
    files = sorted((data / "traces").iterdir())
    return list(
        dict.fromkeys(json.loads(v) for f in files for v in values.findall(f.read_text(encoding="utf-8")))
    )


def score(pairs):
    """A value is hidden if all its letters and digits are. A word is kept if none of it is masked."""
    hits, totals = Counter(), Counter()
    for (text, labels, _), masked in pairs:
        hidden = {at for start, end in masked for at in range(start, end)}
        for start, end, kind in labels:
            for row in {kind, "six structured kinds" if kind in STRUCTURED else kind}:
                totals[row] += 1
                hits[row] += all(at in hidden for at in range(start, end) if text[at].isalnum())
        kind_at = {at: kind for start, end, kind in labels for at in range(start, end)}
        for word in re.finditer(r"\w+", text):
            kind = kind_at.get(word.start())
            rows = ["unlabelled words kept"] if kind is None else []
            if rows and not text.endswith("@", 0, word.start()):
                rows.append("unlabelled words but @handles kept")
            for row in rows + ["all words but names kept"] * (kind != "PERSON"):
                totals[row] += 1
                hits[row] += hidden.isdisjoint(range(*word.span()))
    return {row: f"{hits[row] / total:.1%} of {total:,}" for row, total in totals.items()}


def growth():
    """CPU time for ten times the text, on texts made to be hard. Linear time gives about 10."""
    _, mask = engine("traceeval")
    rows = []
    for unit in HARD_UNITS:
        seconds = []
        for size in (2_000, 20_000, 200_000):
            began = time.process_time()
            mask(unit * (size // len(unit)))
            seconds.append(time.process_time() - began)
        rows.append((repr(unit), seconds[2] / seconds[1], 0.2 / seconds[2]))
    return rows


def main():
    from tabulate import tabulate

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--presidio", help="the Python of an environment with Presidio")
    parser.add_argument("--conll", type=Path, action="append", default=[], help="more text with tagged names")
    options = parser.parse_args()
    sets = {"English": list(synthetic(options.data)), "Kazakh": list(conll(options.data / KAZAKH))}
    sets["Phones"] = list(phones(options.data))
    shown = {
        "English": ("six structured kinds", *STRUCTURED, "PERSON", "STREET_ADDRESS", "unlabelled words kept"),
        "Kazakh": ("PERSON", "unlabelled words kept", "all words but names kept"),
        "Phones": ("e164", "international", "national", "national, no cue"),
    }
    for path in options.conll:
        sets[path.stem] = list(conll(path))
        shown[path.stem] = ("PERSON", "unlabelled words kept", "unlabelled words but @handles kept")
    texts = trace_texts(options.data)
    timing = {"timed": texts[::2], "warm_up": texts[1::2]}
    megabytes = sum(len(text.encode()) for text in timing["timed"]) / 1e6

    accuracy, speed = {}, []
    for tool, python in (("traceeval", sys.executable), ("Presidio", options.presidio)):
        for name in (tool, f"{tool}, no names") if python else ():
            wanted = {key: [row[0] for row in rows] for key, rows in sets.items() if name == tool}
            job = json.dumps({"sets": wanted, **timing})
            reply = subprocess.run(
                [python, __file__, "--serve", name], input=job, text=True, check=True, stdout=subprocess.PIPE
            )
            result = json.loads(reply.stdout)
            speed.append((name, megabytes / result["cpu"], megabytes / result["wall"]))
            for key, found in result["found"].items():
                pairs = list(zip(sets[key], found, strict=True))
                for part, scores in (("", score(pairs)), (", held out", score(p for p in pairs if p[0][2]))):
                    for row in shown[key]:
                        accuracy.setdefault(f"{key}: {row}", {})[name + part] = scores.get(row)
    print(tabulate([{"": row, **cells} for row, cells in accuracy.items()], "keys"))
    print(f"\n{len(timing['timed'])} trace texts, {megabytes:.2f} MB")
    print(tabulate(speed, ("engine", "MB per CPU second", "MB per second"), floatfmt=".3f"), end="\n\n")
    print(
        tabulate(
            growth(), ("repeated text", "time for 10 times the text", "MB per CPU second"), floatfmt=".1f"
        )
    )


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["--serve"] else main()
