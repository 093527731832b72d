"""The data sets against their check values, and the metrics against closed forms."""

import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orthogen.app.examples import icu_study
from orthogen.app.study import Study
from orthogen.benchmarks import synthetic
from orthogen.benchmarks.icu import fill_and_scale, simulate_semi
from orthogen.benchmarks.metrics import crps, gaussian_crps, transport_cost, wasserstein
from orthogen.benchmarks.physionet import PhysionetReal, PhysionetSemi
from orthogen.benchmarks.scoring import Scorer
from orthogen.errors import InputError, TrainingError
from orthogen.readers import physionet


@pytest.fixture(scope="module")
def cohort():
    return synthetic.simulate(50_000, 20, np.random.default_rng(100))


def test_synthetic_moments(cohort):
    x, y, a = cohort
    assert y.mean((0, 1)) == pytest.approx([-0.04, 0.20, -0.27], abs=0.01)
    assert y.std((0, 1)) == pytest.approx([0.84, 0.73, 0.97], abs=0.01)
    assert [x.std(), a.mean()] == pytest.approx([0.92, 0.5], abs=0.01)


@pytest.mark.parametrize(
    ("tau", "floor", "follow", "mean"),
    [
        (1, 0.118, 0.50, [-0.45, -0.13, 0.04]),
        (2, 0.174, 0.23, [0.03, 0.32, -0.64]),
        (3, 0.201, 0.11, [-0.37, -0.08, -0.05]),
        (4, 0.216, 0.050, [0.10, 0.36, -0.65]),
        (5, 0.228, 0.023, [-0.32, -0.05, -0.04]),
    ],
)
def test_synthetic_horizons(cohort, tau, floor, follow, mean):
    (x, y, a), plan = cohort, synthetic.alternating(tau)
    assert (a[:, -tau:] == plan).all(1).mean() == pytest.approx(follow, rel=0.07)
    outcomes = synthetic.intervene(x[:, 19 - tau], y[:, 19 - tau], plan, 2, np.random.default_rng(0))
    assert outcomes.mean((0, 1)) == pytest.approx(mean, abs=0.015)
    assert Scorer(synthetic.Synthetic(test=150).build(tau, 100), 100).floor() == pytest.approx(
        floor, abs=0.008
    )


@pytest.fixture
def stays(data_file):
    data_file("physionet2012/set-c.tar.gz")
    return physionet.load_stays()


def test_physionet_cohort(stays):
    assert len(stays.age) == 11_675
    assert [np.nanmean(stays.pressure), np.nanstd(stays.pressure)] == pytest.approx([59.27, 13.30], abs=0.005)
    assert [np.isfinite(stays.pressure).mean(), stays.ventilated.mean()] == pytest.approx(
        [0.895, 0.502], abs=5e-4
    )
    on, later = stays.ventilated[:, 4] == 1, stays.ventilated[:, 5:10]
    assert [later[on].all(1).mean(), later[~on].all(1).mean()] == pytest.approx([0.98, 0.05], abs=0.01)
    assert later[on].any(1).all()


@pytest.mark.parametrize(
    ("tau", "floor", "follow"),
    [(1, 5e-5, 0.45), (2, 1e-4, 0.12), (3, 1.5e-4, 0.028), (4, 2.1e-4, 0.006), (5, 2.6e-4, 0.0015)],
)
def test_physionet_semi(stays, tau, floor, follow):
    dataset = PhysionetSemi()
    assert Scorer(dataset.build(tau, 100), 100).floor() == pytest.approx(floor, rel=0.1)
    y, b, _ = simulate_semi(np.tile(dataset.sample(100)[1], (6, 1, 1)), np.random.default_rng(0))
    assert y.std() == pytest.approx(3.3, abs=0.1)
    assert b[:, -tau:].all(1).mean() == pytest.approx(follow, rel=0.1, abs=6e-4)


def training_followers(dataset):
    """For tau = 1 to 5, whether each training window follows the plan."""
    benchmark = dataset.build(5, 100)
    plans = [benchmark.plan.first(tau) for tau in range(1, 6)]
    return [plan.followed(benchmark.train)[plan.origins(benchmark.train), -1].numpy() for plan in plans]


def test_shares_of_synthetic_training_windows_that_follow_the_plan():
    shares = [follows.mean() for follows in training_followers(synthetic.Synthetic())]
    assert shares == pytest.approx([0.50, 0.23, 0.11, 0.050, 0.023], rel=0.03)


def test_shares_of_semi_synthetic_training_windows_that_follow_the_plan(stays):
    followers = training_followers(PhysionetSemi())
    shares = [follows.mean() for follows in followers]
    assert shares == pytest.approx([0.44, 0.12, 0.026, 0.0055, 0.0013], rel=0.03)
    assert len(followers[-1]) == 45_000
    assert 50 <= followers[-1].sum() <= 60


@pytest.mark.parametrize(("tau", "baseline"), [(1, 0.31), (3, 0.37), (5, 0.40)])
def test_physionet_real(stays, tau, baseline):
    scorers = [Scorer(PhysionetReal().build(tau, seed), seed) for seed in range(100, 104)]
    assert np.mean([scorer.baseline() for scorer in scorers]) == pytest.approx(baseline, abs=0.015)
    assert np.mean([len(scorer.patients) for scorer in scorers]) == pytest.approx(520, abs=35)


def test_filling_uses_only_the_past_and_the_training_mean():
    nan = np.nan
    values = np.array([[nan, 1, nan, 5], [3, nan, nan, nan], [nan, nan, 9, nan]])[..., None]
    filled = np.array([[3, 1, 1, 5], [3, 3, 3, 3], [3, 3, 9, 9.0]])
    assert fill_and_scale(values, 2)[..., 0] == pytest.approx((filled - filled[:2].mean()) / filled[:2].std())
    assert not fill_and_scale(np.stack([np.full((3, 4), 7.1), np.full((3, 4), nan)], -1), 2).any()


def write_archive(path, stays):
    lines = [
        "Time,Parameter,Value",
        "00:00,Age,60",
        "00:00,Gender,1",
        "02:10,MechVent,1",
        "03:00,,5",
        "47:00,HR,99",
    ]
    lines += [f"{hour:02}:30,NIDiasABP,50" for hour in range(10)] + ["00:59,DiasABP,70", "01:00,DiasABP,201"]
    text = "\n".join(lines).encode()
    with tarfile.open(path, "w:gz") as archive:
        for stay in range(stays):
            member = tarfile.TarInfo(f"set-a/{stay}.txt")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))


def test_an_archive_is_parsed_by_the_rules_and_a_truncated_one_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(physionet, "STAYS_PER_ARCHIVE", 3)
    write_archive(path := tmp_path / "set-a.tar.gz", 3)
    stays = physionet.to_stays(physionet.read_archive(path))
    assert stays.pressure[0, :3].tolist() == [60, 50, 50]
    assert np.flatnonzero(stays.ventilated[0]).tolist() == list(range(2, 9))
    path.write_bytes(path.read_bytes()[:150])
    with pytest.raises(InputError, match="truncated or damaged"):
        physionet.read_archive(path)


def test_a_download_is_kept_only_if_its_hash_matches(tmp_path, monkeypatch):
    for name in ("good", "bad"):
        (tmp_path / name).write_bytes(b"content")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setattr(physionet, "URL", f"http://127.0.0.1:{server.server_port}/")
    monkeypatch.setattr(
        physionet,
        "ARCHIVES",
        {"good": hashlib.sha256(b"content").hexdigest(), "bad": "0" * 64, "gone": "0" * 64},
    )
    monkeypatch.setenv("ORTHOGEN_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    try:
        assert physionet.locate("good").read_bytes() == b"content"
        for name in ("bad", "gone"):
            with pytest.raises(InputError, match="download failed"):
                physionet.locate(name)
    finally:
        server.shutdown()
        server.server_close()
    assert [path.name for path in (tmp_path / "data" / "physionet2012").iterdir()] == ["good"]


@given(st.integers(1, 60), st.integers(1, 4), st.sampled_from([0.0, 1e-3, 1.0, 1e3]), st.integers(0, 1000))
def test_the_fast_wasserstein_paths_equal_pot(draws, outcomes, scale, seed):
    rng = np.random.default_rng(seed)
    first, second = rng.standard_t(2, (draws, outcomes)), 1 + scale * rng.standard_normal((draws, outcomes))
    assert wasserstein(first[None], second[None])[0] == pytest.approx(transport_cost(first, second), rel=1e-9)


def test_wasserstein_against_enumeration_and_a_shift():
    first, second = np.random.default_rng(0).standard_normal((2, 1, 5, 2))
    best = min(np.square(first[0] - second[0, list(order)]).sum(1).mean() for order in permutations(range(5)))
    assert wasserstein(first, second) == pytest.approx(best)
    assert wasserstein(first, np.tile(first, (1, 2, 1)) + np.array([3, 4])) == pytest.approx(25)


def test_a_nan_is_never_a_perfect_score():
    with pytest.raises(TrainingError):
        wasserstein(np.full((1, 3, 2), np.nan), np.zeros((1, 3, 2)))


def test_crps_of_few_draws_is_unbiased_for_the_closed_form():
    draws = 1 + 2 * np.random.default_rng(0).standard_normal((100_000, 4))
    assert crps(draws, np.full(len(draws), 0.3)).mean() == pytest.approx(
        gaussian_crps(1.0, 2.0, 0.3), abs=0.005
    )
    assert gaussian_crps(0.0, 1.0, 0.0) == pytest.approx((np.sqrt(2) - 1) / np.sqrt(np.pi))


def test_a_simulators_plan_sets_its_oracle_and_its_origin():
    benchmark = synthetic.Synthetic(train=50, validation=4, test=3000, plan=[0, 0]).build(3, 100)
    assert (benchmark.plan.stages, benchmark.origin) == ((0, 0), 17)
    treated = synthetic.Synthetic(train=50, validation=4, test=3000, plan=[1, 1]).build(2, 100)
    off, on = (b.oracle(4, np.random.default_rng(0)).mean((0, 1)) for b in (benchmark, treated))
    assert on[0] < off[0] - 1


@pytest.mark.parametrize("kind", [synthetic.Synthetic, PhysionetSemi])
@pytest.mark.parametrize("plan", [[1], [0, 1], [1, 0]])
def test_without_confounding_a_plans_followers_have_its_oracles_outcomes(kind, plan, request):
    if kind is PhysionetSemi:
        request.getfixturevalue("stays")
    benchmark = kind(train=100, validation=4, test=8000, plan=plan, confounding=0).build(3, 100)
    test = benchmark.test
    rows = benchmark.plan.completed(test) & test.at(benchmark.origin)
    truth = benchmark.oracle(8, np.random.default_rng(0)).mean(1)[test.patient[rows]]
    errors = test.ahead(test.labels, len(plan))[rows].numpy() - truth
    assert (np.abs(errors.mean(0)) < 4 * errors.std(0) / len(errors) ** 0.5).all()


def test_confounding_scales_how_the_state_drives_treatment():
    def correlation(confounding):
        x, _, a = synthetic.simulate(5000, 3, np.random.default_rng(100), confounding)
        return np.corrcoef(x[:, 1, 0], a[:, 1])[0, 1]

    assert abs(correlation(0)) < 0.05 and 0.3 < correlation(1) < correlation(3) - 0.2


def test_the_median_and_the_worst_patients_share():
    scorer = Scorer(synthetic.Synthetic(train=50, validation=4, test=100).build(1, 100), 100)
    shifts = np.where(np.arange(100) < 2, 7.0, 1.0)[:, None, None]
    figures = scorer.figures(scorer.truth + shifts)
    assert figures == pytest.approx({"score": 3 * 1.96, "median": 3, "worst_share": 0.5})


def test_resampling_the_raw_icu_records_agrees_with_the_benchmarks_own_parser(data_file, tmp_path):
    archive = data_file("physionet2012/set-a.tar.gz")
    (tmp_path / "study.yaml").write_text(icu_study().replace("file: records", f"file: {archive}"))
    records = Study.read(tmp_path / "study.yaml").panel.records
    stays = physionet.to_stays(physionet.read_archive(archive))
    pressure = records.layout.grid(records.values["DiasABP"], 20, np.nan)
    kept = ~np.isnan(records.static["Gender"]) & ((~np.isnan(pressure)).sum(1) >= 10)
    np.testing.assert_allclose(pressure[kept], stays.pressure)
    vent = np.array(records.labels["vent"], float)[records.values["vent"].astype(int)]
    vent = records.layout.grid(vent, 20, np.nan)[kept]
    assert (vent == stays.ventilated)[~np.isnan(vent)].all() and np.isnan(vent).mean() < 0.01
