"""Imports, exports, progress and the tour."""

import pathlib
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import jaxrobust
from jaxrobust import _progress
from jaxrobust.__main__ import main
from jaxrobust._checks import as_count
from jaxrobust._extras import import_extra

ROOT = pathlib.Path(__file__).parents[1]


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], cwd=ROOT, encoding="utf-8")


def test_importing_touches_no_device_and_no_extra():
    script = (
        "import sys, jaxrobust; assert 'jax' not in sys.modules;"
        "[getattr(jaxrobust, name) for name in ('boolean', 'linear', 'losses', 'plot')];"
        "assert 'flax' not in sys.modules; jaxrobust.deep, jaxrobust.noisy;"
        "from jax._src.xla_bridge import backends_are_initialized;"
        "print(backends_are_initialized(), {'matplotlib', 'pandas', 'sklearn'} & set(sys.modules))"
    )
    assert python("-c", script).strip() == "False set()"


@pytest.mark.parametrize("area", jaxrobust._AREAS)
def test_every_export_is_documented(area):
    module = getattr(jaxrobust, area)
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    for name in module.__all__:
        assert getattr(module, name).__doc__, name
        assert f"`{name}" in manual or f".{name}" in manual, name


def test_a_missing_extra_gives_an_install_hint():
    with pytest.raises(ModuleNotFoundError, match="pip install some-package"):
        import_extra("some_absent_module", "some-package")


def test_the_tour_names_all_missing_extras_at_once(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["jaxrobust"])
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.setitem(sys.modules, "sklearn", None)
    with pytest.raises(SystemExit, match="1"):
        main()
    assert capsys.readouterr().err.endswith("Run: pip install pandas scikit-learn\n")


def test_a_count_without_a_limit_of_its_own_names_none():
    with pytest.raises(ValueError, match="seed must be a whole number of at least 0, but it is -1"):
        as_count("seed", -1, 0)
    with pytest.raises(ValueError, match="from 0 to 4,611,686,018,427,387,904"):
        as_count("seed", 2**70, 0)


def test_progress_stops_its_workers_once_the_caller_has_left(monkeypatch):
    monkeypatch.setattr(_progress, "_DELAY_SECONDS", -1)
    with _progress.Progress("work", jobs=2) as progress:
        progress.report(0, 0.5)
    with pytest.raises(KeyboardInterrupt):
        progress.report(1, 0.5)


@pytest.mark.optimized
def test_the_tour(tmp_path):
    output = python("-X", "utf8", "-m", "jaxrobust", "--figure", tmp_path / "tour.png")
    assert "500 converged" in output
    assert "Lasso()" in output
    assert "CrossValidation of 800 points" in output
    assert "Audit of 1,347 rows in 10 classes" in output
    assert "0.127037" in output
    assert (tmp_path / "tour.png").read_bytes().startswith(b"\x89PNG")


def test_an_audit_names_its_worst_rows_by_the_frames_index():
    y = np.arange(60) % 2
    X = pd.DataFrame({"size": 6 * y + np.sin(np.arange(60))}).rename(index="oil{}".format)
    y[:8] = 1 - y[:8]
    # Passing no number of folds gives the default, as elsewhere in scikit-learn.
    report = jaxrobust.estimators.ROWClassifier("linear", cv=None).fit(X, y).audit_
    assert re.search(r"position +index .*\n +([0-7]) +oil\1 ", report.summary())
