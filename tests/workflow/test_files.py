import os
import re
import stat
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jdeconv as jd
from jdeconv._base.pytree import Pytree
from jdeconv._base.status import Result
from jdeconv._fits.curve import Curve
from jdeconv._fits.density import Density
from jdeconv._fits.normal_mixture import Mixture
from jdeconv._rows.covariates import Terms
from jdeconv._workflow.files import archive
from jdeconv._workflow.files.entries import Fields
from jdeconv._workflow.files.kinds import ANY, KINDS
from jdeconv._workflow.files.parts import TERMS
from tests.workflow.samples import FOLDER, NOISE, SAMPLES, W, answer, expected

KDE = FOLDER / "kernel_density.npz"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*outside the summary")
@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_from_another_process_gives_the_numbers_that_its_fit_gave(name):
    with jax.enable_x64(double := name == "float64"):
        fit, tolerance = jd.load(FOLDER / f"{name}.npz"), 1e-10 if double else 2e-5
        for question, numbers in expected()[name].items():
            found = answer(question, fit)
            np.testing.assert_allclose(found, numbers, tolerance, tolerance / 10, False, question)


def test_every_sample_is_saved_again_with_all_that_it_held(path, x64):
    for name in SAMPLES:
        jd.save(path, jd.load(FOLDER / f"{name}.npz"))
        old, new = archive.read(FOLDER / f"{name}.npz"), archive.read(path)
        assert archive.digest(old) == archive.digest(new), name


def descendants(node, children):
    found, new = set(), {node}
    while new:
        found |= new
        new = {child for node in new for child in children(node)} - found
    return found


def test_the_format_knows_every_class_and_field_and_the_docs_know_the_format():
    parts = descendants(
        ANY, lambda x: getattr(x, "parts", None) or getattr(x, "by_kind", {}).values()
    )
    names = [name for part in parts for name in [*part.names(), *getattr(part, "by_kind", ())]]
    for part in parts:
        assert len(set(part.names())) == len(part.names())
        if isinstance(part, Fields):
            assert set(part.declared()) == set(part.fields), part.cls
    bases = Density, Curve, Mixture, jd.noise.Observation
    classes = set().union(*(descendants(base, type.__subclasses__) for base in bases))
    final = {c for c in classes if not c.__subclasses__() and c.__module__.startswith("jdeconv")}
    unsaved = {cls.__name__ for cls in final - {kind.cls for kind in KINDS.values()}}
    assert unsaved <= {"Located", "_Density", "_Curve"}
    assert {str(archive.read(file)["kind"]) for file in FOLDER.glob("*.npz")} == set(KINDS)
    page = (Path(__file__).parents[2] / "docs/files.md").read_text()
    quoted = " ".join(re.findall("`([^`\n]+)`", page))
    assert set(re.findall(r"\w+", " ".join(names))) <= set(re.findall(r"\w+", quoted))


@pytest.mark.slow
def test_a_fit_comes_back_bit_for_bit_and_compiles_nothing_again(path, compilations):
    fit = jd.density(W, NOISE)
    fit = fit.replace(check=fit.check.replace(unit="µg / L"))
    values = fit.pdf(W)
    jd.save(str(path), fit)
    with compilations() as seen:
        loaded = jd.load(str(path))
        np.testing.assert_array_equal(loaded.pdf(W), values)
    assert not seen and jax.tree.structure(loaded) == jax.tree.structure(fit)
    np.testing.assert_equal(*jax.device_get([jax.tree.leaves(loaded), jax.tree.leaves(fit)]))
    assert os.listdir(path.parent) == ["fit"]


def test_a_summary_merges_with_a_new_one():
    old = jd.load(FOLDER / "summary.npz")
    assert (old + jd.summarize(W, NOISE, bounds=(-2, 5), cells=256)).rows == 2 * old.rows


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["é", "b"]),
        pd.RangeIndex(5, 7),
        pd.date_range("2020", periods=2),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]),
    ],
)
def test_a_law_keeps_its_float64_limits_and_its_index(path, index):
    limits = pd.Series([1e9 + 0.25, 0.1], index)
    jd.save(path, jd.noise.Censored(NOISE, upper=limits))
    law = jd.load(path)
    assert list(law.upper) == list(limits) and law.upper.index.equals(index) and law.lower is None


@given(st.lists(st.text() | st.integers() | st.dates(), min_size=2, max_size=4, unique_by=str))
def test_any_labels_are_still_recognised(labels):
    table, entries = {"$a/b": pd.Series(pd.Categorical(labels, labels))}, {}
    TERMS.write(terms := Terms.of(table), entries, "")
    np.testing.assert_equal(TERMS.read(entries, "").columns(table), terms.columns(table))


def test_float64_without_x64_is_rounded_aloud_or_refused(path):
    with pytest.warns(UserWarning, match="rounded to float32"):
        fit = jd.load(FOLDER / "float64.npz")
    ((question, numbers),) = expected()["float64"].items()
    assert fit.dtype == np.float32
    np.testing.assert_allclose(answer(question, fit), numbers, 1e-5)
    entries = archive.read(FOLDER / "float64.npz")
    for change in ({"status_figures": np.float32([200, 1e9])}, {"axis/step": np.array(1e-50)}):
        archive.write(path, entries | change)
        with pytest.raises(ValueError, match="Turn x64 on"):
            jd.load(path)
    with jax.enable_x64():
        assert jd.load(KDE).pdf(0.0).dtype == np.float32


@given(st.integers(0, KDE.stat().st_size - 1), st.booleans())
def test_a_cut_or_a_flipped_bit_never_gives_other_numbers(tmp_path_factory, place, cut):
    data, path = bytearray(KDE.read_bytes()), tmp_path_factory.getbasetemp() / "broken"
    data[place] ^= 1
    path.write_bytes(data[:place] if cut else data)
    try:
        # Some bytes, such as those of a date, mean nothing.
        assert archive.digest(archive.read(path)) == archive.digest(archive.read(KDE)) and not cut
    except ValueError as error:
        assert re.search("damaged|not a file from", str(error))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("The file was unpickled.",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bandwidth": np.float32(1)}, "changed after"),
        ({"extra": 1}, "changed after"),
        ({"version": 2}, "newer release"),
        ({"format": "other"}, "not a file from"),
        ({"level": np.array([Trap()])}, "other than arrays"),
    ],
)
def test_an_edited_file_is_refused(path, change, message):
    with np.load(KDE) as entries, path.open("wb") as file:
        np.savez(file, **dict(entries) | change)
    with pytest.raises(ValueError, match=message):
        jd.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "os.system"}, "newer release.*os.system"),
        ({"extra": 1}, "newer release.*extra"),
        ({"status": 999}, "newer release.*999"),
        ({"kind": "curve"}, "damaged: it lacks"),
        ({"level": "text"}, "damaged: level"),
    ],
)
def test_a_whole_file_with_unknown_names_is_refused(path, change, message):
    archive.write(path, archive.read(KDE) | {name: np.array(x) for name, x in change.items()})
    with pytest.raises(ValueError, match=message):
        jd.load(path)


def test_what_cannot_be_saved(path):
    class Own(jd.noise.Normal): ...

    for law in (Own(sd=1.0), jd.noise.Censored(Own(sd=1.0), lower=0)):
        with pytest.raises(TypeError, match="Own is your own class"):
            jd.save(path, law)
    for thing in ([NOISE], Pytree(), Result(None)):
        with pytest.raises(TypeError, match="save takes a fit"):
            jd.save(path, thing)
    with pytest.raises(TypeError, match="must be a path"):
        jd.save(NOISE, path)
    with pytest.raises(TypeError, match="finished"):
        jax.jit(lambda law: jd.save(path, law))(NOISE)
    with pytest.raises(FileNotFoundError, match="fit"):
        jd.save(path / "fit", NOISE)
    with pytest.raises(OSError, match="folder"):
        jd.save(path.parent, NOISE)
    assert not os.listdir(path.parent)


def test_a_write_is_whole_or_absent_and_keeps_permissions_and_links(path, monkeypatch):
    (link := path.with_name("link")).symlink_to(path)
    (usual := path.with_name("usual")).touch()
    jd.save(path, NOISE)
    assert path.stat().st_mode == usual.stat().st_mode
    path.chmod(0o640)
    jd.save(link, jd.noise.Exact())
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640

    def interrupted(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jd.save(path, NOISE)
    assert jd.load(path).sd == 0 and len(os.listdir(path.parent)) == 3
