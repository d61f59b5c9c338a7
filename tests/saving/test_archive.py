"""The file itself: a sample that must stay readable, damage, and atomic writing."""

import io
import json
import os
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pgmpy.factors.continuous import LinearGaussianCPD

from pgmpy_motbf import HybridBayesianNetwork, VariableElimination
from pgmpy_motbf.saving.records import BY_NAME
from tests.networks import random_network
from tests.saving.make_sample import COIN, SIDES

FIRST, SECOND, SAMPLE = (Path(__file__).with_name(f"format_{version}.motbf") for version in (1, 2, 3))
load = HybridBayesianNetwork.load


def edited(path, change, compression=zipfile.ZIP_STORED):
    """Write the sample with `change` made to its members, of which the document is parsed."""
    with zipfile.ZipFile(SAMPLE) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members.pop("model.json"))
    change(document, members)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in {"model.json": json.dumps(document), **members}.items():
            archive.writestr(name, content)
    return path


def first(document, kind):
    return next(entry[kind] for entry in document["shared"] if kind in entry)


@pytest.mark.parametrize("path", [FIRST, SECOND, SAMPLE], ids=["format_1", "format_2", "format_3"])
def test_each_sample_gives_the_answers_of_closed_forms(path):
    model = load(path)
    query = VariableElimination(model).query
    assert list(model)[:8] == ["p", COIN, 0, "sum", "u", "y", "wait", "año_$"]
    assert (model.latents, model.tolerance, model.states[COIN]) == ({"p"}, 0.01, SIDES)
    assert model.get_cpds("p").details == {"degree": 1, "bic": -np.inf}
    assert isinstance(model.get_cpds("y"), LinearGaussianCPD)
    assert query(["p"], {COIN: SIDES[1]}).mean() == pytest.approx(3 / 4)
    assert query([0]).values[1] == pytest.approx(0.1 / 3 + 0.8 * 2 / 3)
    assert query(["sum"]).mean() == pytest.approx(0.5 + 1.7 / 3 + 2 / 3)
    assert query(["wait"]).mean() == pytest.approx(1 - 2 / np.expm1(2))
    assert query(["año_$"]).cdf([0, 1.2]) == pytest.approx([0.6, 0.7])
    assert query(["y"]).var() == pytest.approx(4 / 3, rel=0.02)


def test_the_regression_of_format_3_gives_the_answer_of_a_closed_form():
    # At 0 the two experts are equally likely, and only one has a mean, of 4.
    assert VariableElimination(load(SAMPLE)).query(["gated"], {"u": 0.0}).mean() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("path", [SECOND, SAMPLE], ids=["format_2", "format_3"])
def test_saved_laws_give_the_answers_of_closed_forms(path):
    query = VariableElimination(load(path)).query
    assert query(["life"]).mean() == pytest.approx(1.25, rel=1e-3)
    # Below u, life has the probability u / 2 and adds u ** 2 / 4 to its mean.
    assert query(["larger"]).values[0] == pytest.approx(1 / 4, rel=0.01)
    assert query(["cost"]).mean() == pytest.approx(1.25 - 1 / 12, rel=0.01)
    assert query(["size"], {"u": 0.5}).mean() == pytest.approx(0.25 * 0.5 + 0.75 * 5)
    assert query(["noisy"], {"u": 0.5}).mean() == pytest.approx(0.25)


def test_the_sample_holds_every_kind_of_record():
    with zipfile.ZipFile(SAMPLE) as archive:
        document = archive.read("model.json").decode()
    assert [name for name in BY_NAME if f'{{"{name}":' not in document] == []


def test_saving_what_was_loaded_gives_the_same_bytes(tmp_path):
    load(SAMPLE).save(tmp_path / "once")
    load(tmp_path / "once").save(tmp_path / "twice")
    assert (tmp_path / "once").read_bytes() == (tmp_path / "twice").read_bytes()


def test_a_truncated_file_is_refused(tmp_path):
    content = SAMPLE.read_bytes()
    for length in [0, 1, 4, 30, *range(100, len(content), 1013), len(content) - 1]:
        (tmp_path / "cut").write_bytes(content[:length])
        with pytest.raises(ValueError, match="cut' is truncated or damaged"):
            load(tmp_path / "cut")


def test_a_flipped_bit_is_refused_or_changes_nothing(tmp_path):
    path, again = tmp_path / "model", tmp_path / "again"
    random_network(0, {"x": ""}, cells=1).save(path)
    content, refused = path.read_bytes(), 0
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])
        try:
            load(path).save(again)
            assert again.read_bytes() == content
        except ValueError as error:
            assert "damaged" in str(error) or "is not a model" in str(error)
            refused += 1
    assert refused > 0.8 * len(content)


def test_foreign_files_are_refused(tmp_path):
    (tmp_path / "text").write_text("network unknown {}")
    (tmp_path / "pickle").write_bytes(pickle.dumps(HybridBayesianNetwork()))
    np.savez(tmp_path / "arrays.npz", x=np.ones(3))
    edited(tmp_path / "other", lambda document, _: document.update(format="other"))
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=r"is not a model.*from_pgmpy"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(tmp_path / "absent")


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    with pytest.raises(ValueError, match=r"format 4, which is newer.*Upgrade"):
        load(edited(tmp_path / "model", lambda document, _: document.update(version=4, model=None)))


def npy(shape, descr="<f8"):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": shape})
    return header.getvalue() + bytes(16)


@pytest.mark.parametrize(
    "change",
    [
        lambda _, members: members.update({"arrays/0.npy": npy((10**9,))}),
        lambda _, members: members.update({"arrays/0.npy": npy((2,), "|O")}),
        lambda _, members: members.pop("arrays/0.npy"),
        lambda document, _: first(document, "Splines").update(degree=10**8),
        lambda document, _: first(document, "Cells").update(order=10**8),
        lambda document, _: first(document, "Cells").update(order=7),
        lambda document, _: first(document, "States").update(
            names={"range": dict(start=0, stop=10**12, step=1)}
        ),
        lambda document, _: document["model"].update(tolerance={"Popen": {"args": "true"}}),
        lambda document, _: document["model"]["edges"].append(["y", "u", {"dict": []}]),
        lambda document, _: document["shared"].append({"tuple": [{"shared": 0}, {"shared": 0}]}),
        lambda document, _: document.update(version="1"),
    ],
)
def test_nonsense_is_refused_before_memory_is_spent(tmp_path, change):
    path = edited(tmp_path / "model", change)
    tracemalloc.start()
    with pytest.raises(ValueError, match="truncated or damaged"):
        load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6


def test_compressed_members_are_not_unpacked(tmp_path):
    with pytest.raises(ValueError, match="compressed"):
        load(edited(tmp_path / "model", lambda *_: None, zipfile.ZIP_DEFLATED))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.randoms(use_true_random=False), st.sampled_from([None, -1, 0.5, 10**20, "x", [], {}, {"shared": 0}])
)
def test_any_wrong_value_loads_or_is_a_clear_error(tmp_path_factory, rng, wrong):
    def change(document, _):
        holder, key = document, rng.choice(["shared", "model"])
        while isinstance(inner := holder[key], dict | list) and inner and rng.randrange(6):
            holder, key = inner, rng.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
        holder[key] = wrong

    try:
        assert isinstance(
            load(edited(tmp_path_factory.getbasetemp() / "fuzzed", change)), HybridBayesianNetwork
        )
    except ValueError as error:
        assert "truncated or damaged" in str(error)


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (tmp_path / "model").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        load(SAMPLE).save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes and links")
def test_saving_over_a_file_keeps_its_mode_and_links_to_it(tmp_path):
    (tmp_path / "model").touch(0o600)
    (tmp_path / "link").symlink_to("model")
    HybridBayesianNetwork([("a", "b")]).save(tmp_path / "link")
    assert list(load(tmp_path / "model")) == ["a", "b"]
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600


def test_a_directory_or_a_missing_one_is_named(tmp_path):
    with pytest.raises(ValueError, match="is a directory"):
        HybridBayesianNetwork().save(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"no directory .*absent"):
        HybridBayesianNetwork().save(tmp_path / "absent" / "model")
