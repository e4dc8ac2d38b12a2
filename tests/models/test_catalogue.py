import json
import os

import platformdirs
import pytest
from click.testing import CliRunner

from edgeeval.cli.tools import models
from edgeeval.errors import InputError
from edgeeval.files import bundled
from edgeeval.models import catalogue, source
from edgeeval.models.hub import Access
from edgeeval.models.vocabulary import read_vocabulary
from edgeeval.runner.choosing import folder_name
from tests.support.models import SMOL, edit_json, linked_copy

ALL = ("gguf", "onnx", "torch")
HUB = 'hub_id = "someone/model"\n'


def listing(*options):
    result = CliRunner().invoke(models, options, catch_exceptions=False)
    assert result.exit_code == 0
    return result


@pytest.mark.parametrize(
    ("family", "sizes", "formats", "excluded"),
    [
        ("qwen3", ["0.6b", "1.7b", "8b"], ALL, []),
        ("smollm2", ["135m", "360m", "1.7b"], ALL, []),
        ("smollm3", ["3b"], ALL, []),
        ("hunyuan", ["0.5b", "1.8b", "7b"], ("gguf", "torch"), ["European", "Kingdom", "Korea"]),
        ("minicpm4", ["0.5b", "8b"], ("gguf",), []),
        ("openpangu", ["1b", "7b"], ("gguf", "torch"), ["European"]),
    ],
)
def test_the_papers_models_and_smollm2_are_catalogued(family, sizes, formats, excluded):
    for size in sizes:
        entry = catalogue.find(f"{family}-{size}")
        assert catalogue.find(entry.hub_id) == entry
        assert size in entry.hub_id.lower()
        assert all((entry.licence, entry.thinking, entry.architecture))
        assert (entry.formats, bool(entry.formats_note)) == (formats, formats != ALL)
        assert bool(entry.licence_note) == bool(excluded)
        assert all(place in entry.licence_note for place in excluded)


def test_a_model_that_is_not_catalogued_has_every_format(tiny):
    found = source.resolve(str(tiny))
    assert (found.entry.formats, found.entry.licence_note, found.entry.stop_ids) == (ALL, None, ())


@pytest.mark.parametrize(
    "place", ["Hunyuan-7B-Instruct", "models--tencent--Hunyuan-7B-Instruct/snapshots/0a1b"]
)
def test_a_copy_is_recognised_by_its_name_and_architecture_together(tiny, tmp_path, place):
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    folder = linked_copy(tiny, tmp_path / place)
    assert source.resolve(str(folder)).entry.licence_note is None
    edit_json(folder / "config.json", architectures=["HunYuanDenseV1ForCausalLM"])
    found = source.resolve(str(folder))
    assert "South Korea" in found.entry.licence_note
    assert found.entry.formats == ("gguf", "torch")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_entry_works_by_name_and_by_file(tiny, own_models, encoding):
    folder = linked_copy(tiny, own_models / "权重")
    text = 'path = "权重"\r\nlicence_note = "仅限内部"\r\nformats = ["gguf"]\r\nstop_ids = [7]\r\n'
    (file := own_models / "Mine.TOML").write_bytes(text.encode(encoding))
    for spec in ("mine", "MINE", str(file), os.path.relpath(file)):
        found = source.resolve(spec)
        assert (found.name, found.folder, folder_name(spec)) == ("mine", folder, "mine")
        entry = found.entry
        assert (entry.formats, entry.licence_note, entry.stop_ids) == (("gguf",), "仅限内部", (7,))
        assert not source.names_a_file(spec)


def test_an_entry_for_a_catalogued_hub_id_keeps_what_it_does_not_change(smol, own_models):
    (own_models / "a.toml").write_text(f'hub_id = "{SMOL}"\nstop_ids = [9]')
    found = source.resolve("a", Access(offline=True))
    assert found.folder == smol.folder
    assert (found.entry.licence, found.entry.stop_ids) == ("Apache-2.0", (9,))
    assert source.resolve(SMOL, Access(offline=True)).entry.stop_ids == (2,)
    pangu = catalogue.find("openpangu-7b")
    (own_models / "b.toml").write_text(f'hub_id = "{pangu.hub_id}"\nthinking = "none"')
    entry = catalogue.find("b")
    assert (entry.licence_note, entry.no_think_suffix) == (pangu.licence_note, "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hub_id = ", "not valid TOML"),
        (r'path = "C:\Users\me"', "single quotes"),
        ("\0\1\2", "not text"),
        ("", "either hub_id or path"),
        (HUB + 'path = "."', "either hub_id or path"),
        (HUB + 'license = "MIT"', "unknown key 'license'. Did you mean licence?"),
        (HUB + 'role = "guard"', "unknown key 'role'"),
        ('hub_id = "../model"', "hub_id must be a hub id"),
        ("path = 3", "path must be a folder's path in quotes, not 3"),
        ('path = "absent"', "is not a folder"),
        (HUB + "stop_ids = 2", "stop_ids must be a list of token ids"),
        (HUB + "stop_ids = [true]", "stop_ids must be"),
        (HUB + "stop_ids = [-1]", "stop_ids must be"),
        (HUB + 'formats = "gguf"', "formats must be a list"),
        (HUB + 'formats = ["mlx"]', "formats must be a list"),
        (HUB + "formats = []", "formats must be a list"),
        (HUB + "thinking = false", "thinking must be"),
        (HUB + 'thinking = "suffix"', "go together"),
        (HUB + 'thinking = "none"\nno_think_suffix = "x"', "go together"),
    ],
)
def test_a_bad_entry_is_refused_by_its_file(own_models, text, message):
    (file := own_models / "mine.toml").write_text(text)
    for spec in ("mine", str(file)):
        with pytest.raises(InputError, match=message) as caught:
            source.resolve(spec)
        assert str(caught.value).startswith(f"{file}: ")


def test_a_missing_file_or_an_impossible_stop_id_is_refused(tiny, tmp_path):
    with pytest.raises(InputError, match=r"mine\.toml: cannot be read"):
        source.resolve("mine.toml")
    (tmp_path / "mine.toml").write_text(f"path = '{tiny}'\nstop_ids = [49152]")
    with pytest.raises(InputError, match="stop_ids has 49152, but the model's ids end at 49151"):
        read_vocabulary(source.resolve("mine.toml"))


def test_a_damaged_file_is_reported_and_stops_no_other_model(own_models):
    (own_models / "bad.toml").write_text("[")
    (own_models / "good.toml").write_text(HUB)
    (own_models / "._good.toml").write_bytes(b"\0\5")
    assert catalogue.find("good").hub_id == "someone/model"
    assert catalogue.find("smollm2-135m").hub_id == SMOL
    with pytest.raises(InputError, match=r"Did you mean good\?.*bad\.toml: not valid TOML"):
        source.resolve("goood")
    result = listing("--json")
    [warning] = json.loads(result.stdout)["warnings"]
    assert "bad.toml" in warning
    assert warning in result.stderr


@pytest.mark.parametrize("name", ["smollm2-135m", "SmolLM2-135M-Instruct"])
def test_a_users_entry_never_takes_a_bundled_name(own_models, name):
    (file := own_models / f"{name}.toml").write_text(HUB)
    for spec in (name, str(file)):
        with pytest.raises(InputError, match="already uses the name"):
            catalogue.find(spec)
    assert catalogue.find(SMOL) == catalogue.find(str(bundled("models") / "smollm2-135m.toml"))
    assert "someone/model" not in listing().stdout


def test_the_variable_names_folders_in_place_of_the_platforms(own_models, tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_config_path", lambda *_: tmp_path)
    (usual := tmp_path / "models").mkdir()
    for file in (usual / "a.toml", usual / "b.toml", own_models / "b.toml"):
        file.write_text(HUB)
    assert catalogue.find("a") is None
    folders = [own_models, usual, usual, tmp_path / "absent"]
    monkeypatch.setenv("EDGEEVAL_MODELS", os.pathsep.join(map(str, folders)))
    assert catalogue.find("a").file == usual / "a.toml"
    with pytest.raises(InputError, match="give the same name"):
        catalogue.find("b")
    assert "absent: cannot be read" in listing().stderr
    monkeypatch.delenv("EDGEEVAL_MODELS")
    assert catalogue.find("b").file == usual / "b.toml"
    usual.rename(tmp_path / "gone")
    assert listing().stderr == ""


def test_the_listing_shows_each_models_facts(own_models):
    (own_models / "mine.toml").write_text('path = "."\nlicence = "\\u001b[31m"')
    found = {model["name"]: model for model in json.loads(listing("--json").stdout)["models"]}
    assert found["mine"]["path"] == str(own_models)
    assert found["openpangu-7b"]["no_think_suffix"] == " /no_think"
    assert found["minicpm4-8b"]["stop_ids"] == [2, 73440]
    text = listing().stdout
    assert all(fact in text for fact in (*found, "South Korea", r"\x1b[31m"))
