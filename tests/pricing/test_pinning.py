import subprocess
import sys
import tarfile
from decimal import Decimal
from pathlib import Path

import pytest
from genai_prices import types as listed

from traceeval.common import versions
from traceeval.common.documents import content_sha256, parse_yaml
from traceeval.errors import TraceevalError
from traceeval.pricing import find_prices
from traceeval.pricing.pinning import pin

CONTRACTS = Path("contracts")


@pytest.fixture
def install(monkeypatch):
    """Stands in for a release of genai-prices with one model."""

    def release(rate, match=None):
        prices = listed.ModelPrice(input_mtok=Decimal(rate))
        model = listed.ModelInfo("m", match or listed.ClauseEquals("m"), prices=prices)
        provider = listed.Provider("acme", "Acme", "", models=[model])
        monkeypatch.setattr("genai_prices.data.providers", [provider])

    release(1)
    return release


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def test_an_upgrade_changes_no_pinned_table(install, estimates):
    before = pin("v1", CONTRACTS).read_bytes()
    assert pin("v1", CONTRACTS).read_bytes() == before
    install(2)
    with pytest.raises(TraceevalError, match="new version"):
        pin("v1", CONTRACTS)
    pin("v2", CONTRACTS)
    call = [{"provider": "acme", "model": "m"}]
    assert [estimates(find_prices(version, CONTRACTS), call) for version in ("v1", "v2")] == [[1], [2]]


def test_the_next_version_carries_the_teams_entries(install, estimates):
    first = write("a.yml", "models: [{model: a, input_mtok: 5}, {model: b, input_mtok: 6}]")
    pin("v1", CONTRACTS, add=first)
    install(2)
    pin("v2", CONTRACTS, start_from="v1", add=write("b.yml", "models: [{model: b, input_mtok: 7}]"))
    pin("v3", CONTRACTS, start_from="v2", refresh=True)
    calls = [{"provider": "acme", "model": model} for model in "mab"]
    found = [estimates(find_prices(version, CONTRACTS), calls) for version in ("v1", "v2", "v3")]
    assert found == [[1, 5, 6], [1, 5, 7], [2, 5, 7]]


def test_a_table_of_the_first_release_keeps_its_hash_and_its_rates(snapshot_costs):
    with tarfile.open(Path(__file__).parents[1] / "released/workspace-0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")
    table = find_prices("rates-v1", CONTRACTS)
    assert table.sha256 == versions.read_lock(CONTRACTS)["pricing/rates-v1.yml"]
    assert pin("copy", CONTRACTS, start_from="rates-v1").read_bytes() == table.content

    # It has no rates for terms or for audio, which a refresh brings.
    call = {"provider": "openai", "model": "gpt-5", "output_tokens": 0}
    calls = [
        call,
        call | {"model": "house-model"},
        call | {"service_tier": "flex"},
        call | {"model": "gpt-audio-mini", "input_audio_tokens": 10**6},
    ]
    assert snapshot_costs(table, calls) == [Decimal("1.25"), Decimal("0.05"), None, None]
    refreshed = pin("rates-v2", CONTRACTS, start_from="rates-v1", refresh=True)
    assert snapshot_costs(refreshed, calls) == [Decimal("1.25"), Decimal("0.05"), Decimal("0.625"), 10]


def test_a_table_written_by_hand_is_locked_as_it_is():
    text = "# Negotiated\nmodels: [{model: m, input_mtok: 1.5}]\n"
    path = write("contracts/pricing/ours.yml", text)
    table = find_prices("ours", CONTRACTS)
    assert pin("ours", CONTRACTS).read_text() == text
    assert pin("ours", CONTRACTS).read_text() == text
    assert versions.read_lock(CONTRACTS) == {"pricing/ours.yml": table.sha256}
    assert find_prices(path, Path("elsewhere")).sha256 == table.sha256

    path.write_text(text.replace("1.5", "1.6"))
    for name in ("ours", path, str(path)):
        with pytest.raises(TraceevalError, match="edited after it was published"):
            find_prices(name, CONTRACTS)
    with pytest.raises(TraceevalError, match="edited after it was published"):
        pin("ours", CONTRACTS)


def test_a_pinned_table_is_ordinary_yaml(install):
    ours = (
        "{models: [{model: Қазақ-🙂, input_mtok: 1e-7}], exchange_rates: [{currency: ₸, units_per_usd: 5}]}"
    )
    text = pin("v1", CONTRACTS, add=write("ours.yml", ours)).read_text(encoding="utf-8")
    assert content_sha256(parse_yaml(f"---\n{text}", "v1")) == find_prices("v1", CONTRACTS).sha256


def test_a_missing_version_is_none_and_a_missing_path_an_error():
    write("contracts/selection.yml", "a: 1")
    assert find_prices("provider-rates-2026-06-01", CONTRACTS) is None
    assert find_prices("../selection", CONTRACTS) is None
    with pytest.raises(TraceevalError, match=r"Cannot read .*rates\.yml"):
        find_prices("rates.yml", CONTRACTS)


def test_bad_input_writes_nothing(install):
    with pytest.raises(TraceevalError, match="cannot name a version"):
        pin("../v1", CONTRACTS)
    with pytest.raises(TraceevalError, match="has no price table v0"):
        pin("v1", CONTRACTS, start_from="v0")
    with pytest.raises(TraceevalError, match=r"ours\.yml.*no rate"):
        pin("v1", CONTRACTS, add=write("ours.yml", "models: [{model: m}]"))
    install(1, match=object())
    with pytest.raises(TraceevalError, match="cannot be pinned"):
        pin("v1", CONTRACTS)
    assert not CONTRACTS.exists()


def test_the_command_pins_the_same_table_and_loading_it_needs_no_package(pinned):
    command = [sys.executable, "-m", "traceeval", "prices", "pin", "v1", "--contracts", "team"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert Path(done.stdout.strip()) == Path("team/pricing/v1.yml")
    code = (
        "import pathlib, sys; sys.modules['genai_prices'] = None; from traceeval.pricing import find_prices;"
        "print(find_prices('v1', pathlib.Path('team')).sha256)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == pinned.sha256
