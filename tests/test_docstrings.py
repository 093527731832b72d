"""Runs the examples in the public API's docstrings, with fewer epochs."""

import doctest
import inspect

import pytest
from helpers import quick_settings

import orthogen as og
from orthogen.inference.prediction import Prediction

PUBLIC = [og.Panel, og.Estimator, og.Settings, og.load, Prediction, og.plots.patient, og.plots.cdfs]
PUBLIC += [og.plots.overlap, og.plots.calibration, og.plots.curves]
PUBLIC += [
    member
    for kind in (og.Estimator, Prediction)
    for name, member in vars(kind).items()
    if inspect.isfunction(member) and not name.startswith("_") and name != "decisions"
]


def run_examples(owner, names):
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(owner), names, owner.__name__, None, None)
    result = doctest.DocTestRunner().run(test, clear_globs=False)
    assert result.attempted and not result.failed
    return test.globs


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("examples"))
        patch.setattr("orthogen.estimator.Settings", quick_settings)
        yield run_examples(og, {})


@pytest.mark.parametrize("owner", PUBLIC, ids=lambda owner: owner.__qualname__)
def test_the_example_gives_what_it_shows(owner, names):
    run_examples(owner, names)
