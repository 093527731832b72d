"""Each fast path against a plain version, and the contract that every backbone keeps."""

import numpy as np
import pytest
import torch
import zuko
from helpers import make_problem, random_grids, random_trajectories, shaken
from hypothesis import given
from hypothesis import strategies as st

from orthogen.data.cohort import Cohort
from orthogen.learning.drawing import views
from orthogen.learning.settings import Part
from orthogen.nn.denoisers import HyperDenoiser
from orthogen.nn.diffusion import DiffusionSettings
from orthogen.nn.flow import FlowSettings
from orthogen.nn.gru import GruSettings
from orthogen.nn.linear import Examples, FixedLinear
from orthogen.nn.spline import Spline
from orthogen.nn.transformer import CausalBlock, TransformerSettings
from orthogen.training.soap import Soap, eigenvectors

PAPER_ENCODER = TransformerSettings(width=30, heads=3, feedforward=20, dropout=0.1, readout=20, local_width=0)
ENCODERS = {"tuned": TransformerSettings(), "paper": PAPER_ENCODER, "gru": GruSettings(layers=2)}
PAPER_DIFFUSION = DiffusionSettings("linear", 20, denoiser="hyper", width=8, embedding=4)
BACKBONES = {"flow": FlowSettings(), "cosine": DiffusionSettings(), "linear": PAPER_DIFFUSION}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def contexts(encoder, cohort, rows):
    return encoder.read(cohort.histories.batch(rows.numpy().nonzero()[0]))


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("uneven", [False, True])
def test_one_pass_equals_encoding_each_history_alone(name, uneven):
    grids = random_grids(patients=12, steps=150 if uneven else 7)
    if uneven:
        lengths = torch.tensor([3, 150, 1, 0, 9, 2, 40, 3, 3, 5, 1, 4])
        grids["valid"] = (torch.arange(150) < lengths[:, None]) & (torch.rand(12, 150) > 0.2)
    cohort = Cohort.from_grids(**grids)
    encoder = shaken(ENCODERS[name](cohort.shape))
    rows = np.flatnonzero(cohort.at_risk.numpy())
    assert (len(cohort.histories.batch(rows).groups) > 1) == uneven
    alone = torch.cat([encoder.read(cohort.histories.batch(rows[k : k + 1])) for k in range(len(rows))])
    torch.testing.assert_close(contexts(encoder, cohort, cohort.at_risk), alone, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ENCODERS)
def test_nothing_after_the_origin_and_nothing_in_a_gap_is_read(name):
    grids = random_grids()
    changed = random_grids()
    grids["valid"][:, 1] = False
    changed["valid"][:, [1, 5]] = False
    changed["covariates"][:, [1, 5]] = torch.nan
    changed["past_outcomes"][:, 4:] += 9
    changed["treatments"][:, 3:] = 1 - changed["treatments"][:, 3:]
    cohorts = Cohort.from_grids(**grids), Cohort.from_grids(**changed)
    encoder = shaken(ENCODERS[name](cohorts[0].shape))
    before, after = (contexts(encoder, c, c.at(3) | c.at(4) | c.at(6)).view(6, 3, -1) for c in cohorts)
    torch.testing.assert_close(before[:, 0], after[:, 0], atol=1e-6, rtol=0)
    assert not torch.allclose(before[:, 1], after[:, 1])


def test_the_block_equals_torchs_transformer_layer():
    ours, stock = (
        shaken(CausalBlock(PAPER_ENCODER)),
        torch.nn.TransformerEncoderLayer(30, 3, 20, batch_first=True),
    )
    pairs = {
        "mix": "self_attn.out_proj.",
        "project": "self_attn.in_proj_",
        "expand": "linear1.",
        "contract": "linear2.",
    }
    pairs |= {"first_norm": "norm1.", "second_norm": "norm2."}
    stock.load_state_dict({pairs[k.split(".")[0]] + k.split(".")[1]: v for k, v in ours.state_dict().items()})
    x, index = torch.randn(4, 6, 30), torch.tensor([0, 5, 9, 23])
    expected = stock.eval()(x, torch.ones(6, 6).triu(1).bool()).flatten(0, 1)[index]
    torch.testing.assert_close(ours(x, index), expected, atol=1e-5, rtol=1e-4)


@given(st.integers(2, 12), st.floats(1, 6), st.integers(0, 1000))
def test_the_spline_equals_zukos(bins, bound, seed):
    generator = torch.Generator().manual_seed(seed)
    parameters = (2 * torch.randn(1, 3 * bins - 1, 9, generator=generator).double()).requires_grad_()
    x = 3 * torch.randn(1, 5, 9, generator=generator).double()
    spline = Spline(parameters, bound)
    theirs = zuko.transforms.MonotonicRQSTransform(
        *parameters[0].T.split([bins, bins, bins - 1], -1), bound=bound
    )
    (y, log_slope), (their_y, their_slope) = spline.forward(x), theirs.call_and_ladj(x)
    torch.testing.assert_close((y, log_slope, spline.inverse(y)), (their_y, their_slope, x))
    gradients = [torch.autograd.grad(v.sum(), parameters)[0] for v in (y + log_slope, their_y + their_slope)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("outcomes", [1, 3])
def test_the_hypernetwork_denoiser_equals_one_mlp_per_row(outcomes):
    denoiser, context = HyperDenoiser(5, outcomes, 4, 6), torch.randn(2, 5)
    z, time = torch.randn(2, 7, outcomes), torch.randn(4)
    for row in range(2):
        from_z, from_time, bias, out, out_bias = denoiser.hyper(context[row]).split(denoiser.sizes)
        hidden = (z[row] @ from_z.view(6, -1).T + from_time.view(6, -1) @ time + bias).relu()
        for embedding in (time, time.expand(2, 7, 4)):
            torch.testing.assert_close(
                denoiser(context)(z, embedding)[row], hidden @ out.view(-1, 6).T + out_bias
            )


def law_and_row(backbone, outcomes, size=0.1):
    data = random_trajectories(outcomes=outcomes)
    law = shaken(make_problem(data, data, backbone).blueprint.stage_law(Part()), size)
    x = data.histories.summary
    examples = Examples(
        x, torch.randn(len(x), 50, outcomes) @ (torch.eye(outcomes) + 0.4), torch.ones(len(x))
    )
    law.start(examples, examples)
    return law.family, views(law, data, data.at_risk)[:3]


@pytest.mark.parametrize("name", BACKBONES)
@pytest.mark.parametrize("outcomes", [1, 3])
def test_backbone_contract(name, outcomes):
    law, encoded = law_and_row(BACKBONES[name], outcomes)
    noise = torch.randn(3, 4, outcomes)
    first, second = (law.sample(encoded, noise, torch.Generator().manual_seed(1)) for _ in range(2))
    assert first.shape == noise.shape and torch.equal(first, second)
    score = law.score(encoded, first.detach())
    assert score.shape == (3, 4) and score.isfinite().all()
    assert all(g.any() for g in torch.autograd.grad(score.sum(), list(law.backbone.parameters())))


@pytest.mark.parametrize("outcomes", [1, 2])
@torch.no_grad()
def test_the_flows_density_integrates_to_one_and_matches_its_draws(outcomes):
    law, encoded = law_and_row(FlowSettings(), outcomes)
    axis = torch.linspace(-12, 12, 400)
    grid = torch.cartesian_prod(*[axis] * outcomes).view(1, -1, outcomes)
    mass = law.score(encoded[:1], grid)[0].exp() * (axis[1] - axis[0]) ** outcomes
    draws = law.sample(encoded[:1], torch.randn(1, 100_000, outcomes), torch.Generator())[0]
    assert float(mass.sum()) == pytest.approx(1, abs=0.01)
    torch.testing.assert_close(draws.mean(0), mass @ grid[0], atol=0.03, rtol=0)
    torch.testing.assert_close(draws.T @ draws / len(draws), grid[0].T * mass @ grid[0], atol=0.05, rtol=0.03)
    if outcomes == 1:
        below = law.below(encoded[:1], torch.tensor([[[0.3]]]))
        assert float(below) == pytest.approx(float((draws < 0.3).float().mean()), abs=0.01)


@torch.no_grad()
def test_the_cosine_bound_and_sampler_are_exact_for_a_shifted_normal():
    diffusion, context, mean = DiffusionSettings()(4, 1), torch.zeros(1, 4), 0.8
    diffusion.denoiser.out.bias.fill_(-mean)  # the best prediction of v is -mean * sin(a)
    y = torch.full((1, 200_000, 1), 1.5)
    assert float(diffusion.score(context, y).mean()) == pytest.approx(
        float(torch.distributions.Normal(mean, 1).log_prob(y[0, 0])), abs=0.01
    )
    noise = torch.randn(1, 10, 1)
    torch.testing.assert_close(
        diffusion.sample(context, noise, torch.Generator()), noise + mean, atol=0.01, rtol=0
    )


@torch.no_grad()
def test_tail_risk_follows_the_history_beyond_the_splines_bound():
    law, encoded = law_and_row(FlowSettings(), 1)
    encoded[0, 0] -= 20  # a patient far sicker than the bound
    risk = law.below(encoded, torch.full((3, 1, 1), -10.0))
    assert risk[0] > 0.99 and risk[1] < 0.01


def test_the_linear_start_recovers_sparse_coefficients_and_the_noise():
    def examples():
        x = torch.randn(2000, 20)
        return Examples(x, (3 + 2 * x[:, :1] + 0.5 * torch.randn(2000, 1))[:, None], torch.ones(2000))

    linear = FixedLinear(20, 1)
    variance = linear.fit_ridge(examples(), examples())
    assert [float(variance), float(linear.weight[0]), float(linear.bias)] == pytest.approx(
        [0.25, 2, 3], abs=0.04
    )
    assert linear.weight[1:].abs().max() < 0.04


def test_soap_without_matrices_is_adam():
    ours, theirs, target = torch.zeros(5), torch.zeros(5), torch.randn(5)
    optimizers = Soap([{"params": [ours], "lr": 0.05}]), torch.optim.Adam([theirs], betas=(0.9, 0.97))
    for _ in range(30):
        for weight, optimizer in zip((ours, theirs), optimizers, strict=True):
            weight.grad, optimizer.param_groups[0]["lr"] = weight - target, 0.05
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def regression_loss(seed, precondition):
    torch.manual_seed(seed)
    x = torch.randn(200, 8) * torch.logspace(0, -2, 8) @ torch.linalg.qr(torch.randn(8, 8))[0]
    y = x @ torch.randn(8, 4)
    weight = torch.zeros(8, 4)
    optimizer = Soap([{"params": [weight], "lr": 0.1, "precondition": precondition}])
    for step in range(150):
        weight.grad = x.T @ (x @ weight - y)
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 150)
        optimizer.step()
    return float((x @ weight - y).square().mean())


def test_soap_solves_ill_conditioned_regressions_better_than_adam():
    ratios = torch.tensor([regression_loss(seed, True) / regression_loss(seed, False) for seed in range(6)])
    assert ratios.max() < 1 and ratios.mean() < 0.7


def test_soaps_iteration_finds_the_eigenvectors():
    vectors = torch.linalg.qr(torch.randn(6, 6, generator=torch.Generator().manual_seed(0)))[0]
    covariance = vectors * torch.logspace(0, -4, 6) @ vectors.T
    found = eigenvectors(covariance, eigenvectors(covariance, torch.eye(6)))
    torch.testing.assert_close((vectors.T @ found).abs(), torch.eye(6), atol=0.01, rtol=0)
