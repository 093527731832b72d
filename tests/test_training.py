"""Lightning's loop on a network with one weight, whose path can be worked out by hand."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import make_problem, random_trajectories
from pytorch_lightning import Callback
from pytorch_lightning.callbacks import ModelCheckpoint

from orthogen.data.histories import HistoryBatch
from orthogen.errors import InputError, TrainingError
from orthogen.learning.problem import require_rows
from orthogen.learning.settings import Part
from orthogen.nn.encoder import Encoder
from orthogen.nn.laws import HistoryNetwork
from orthogen.training.batches import Objective
from orthogen.training.loop import train
from orthogen.training.module import NetworkModule
from orthogen.training.optimiser import parameter_groups
from orthogen.training.runtime import Attachments, Runtime, Task
from orthogen.training.settings import TrainerSettings

COHORT = random_trajectories()
TASK = Task("bias", "target")


class Bias(Encoder):
    def __init__(self, shape):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(1))
        self.dtypes = set()

    def forward(self, sequences):
        self.dtypes.add((sequences.summary @ sequences.summary.T).dtype)
        return self.bias.expand(len(sequences.summary), 1)


class Bare(HistoryNetwork):
    def view(self, context, batch):
        summary = batch.summary
        self.dtype_of_head = (summary @ summary.T).dtype
        return context


class GoalBatch(NamedTuple):
    histories: HistoryBatch
    goal: float


class Distance(Objective):
    """The distance of the one weight from a goal. Adam nears it by one learning rate an update."""

    def __init__(self, goal, patients=1):
        self.goal = goal
        self.histories = COHORT.histories
        self.rows = np.arange(patients) * COHORT.steps
        self.size = self.total = patients

    def batch(self, picked, turn):
        return GoalBatch(self.histories.batch(self.rows[picked]), self.goal)


class DistanceModule(NetworkModule):
    def loss(self, view, batch):
        return (view - batch.goal).abs().sum()


def train_bias(goal, attached=None, patients=1, network=None, **options):
    """The final weight, and the number of epochs."""
    network = network or Bare(COHORT.shape, Bias)
    epochs = []
    plain = {"epochs": 20, "min_steps": 0, "batch_size": 1, "learning_rate": 1.0, "ema": 0}
    plain |= {"schedule": "constant", "optimizer": "adamw"}
    module = DistanceModule(
        network, Distance(100, patients), Distance(goal), TrainerSettings(**plain | options)
    )
    train(
        module,
        TASK,
        Runtime(torch.device("cpu"), epochs.append, attach=lambda task: attached or Attachments()),
    )
    assert not network.training
    return round(network.encoder.bias.item(), 4), len(epochs)


def test_best_weights_patience_warm_up_and_the_best_average():
    assert train_bias(3, patience=2) == (3, 5)
    assert train_bias(3, patience=2, warmup=6) == (7, 9)
    assert train_bias(-1, patience=2) == (0, 2)
    assert train_bias(2.2, patience=2, ema=0.5) == (2.125, 5)  # averages 0.5, 1.25, 2.125, 3.06


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, (8, 2)),
        ({"max_epochs": 3}, (12, 3)),
        ({"max_steps": 4}, (4, 1)),
        ({"accumulate_grad_batches": 2}, (4, 2)),
        ({"accumulate_grad_batches": 4, "ema": 0.5}, (1.25, 2)),
        ({"limit_train_batches": 1}, (2, 2)),
        ({"limit_val_batches": 0}, (8, 2)),
        ({"check_val_every_n_epoch": 5}, (8, 2)),
        ({"fast_dev_run": True}, (1, 1)),
        ({"schedule": "one_cycle"}, (pytest.approx(4, abs=0.1), 2)),
    ],
)
def test_lightnings_arguments_do_what_they_say(options, expected):
    assert train_bias(100, patients=4, epochs=2, **options) == expected


@pytest.mark.parametrize(
    ("precision", "encoder", "head"),
    [("bf16-mixed", torch.bfloat16, torch.float32), ("64-true", torch.float64, torch.float64)],
)
def test_precision_reaches_the_encoder_and_leaves_32_bit_weights(precision, encoder, head):
    network = Bare(COHORT.shape, Bias)
    assert train_bias(3, network=network, patience=2, precision=precision) == (3, 5)
    assert (network.encoder.dtypes, network.dtype_of_head) == ({encoder}, head)
    assert network.encoder.bias.dtype == torch.float32


@pytest.mark.parametrize(("worsened", "weight"), [(0, 1), (7, 0)])
def test_a_gain_that_chance_could_explain_does_not_replace_the_start(worsened, weight):
    """One update gains 1 on each validation batch, but loses 1 on some."""

    class Mixed(Distance):
        def __init__(self):
            super().__init__(100)
            self.histories = random_trajectories(16).histories
            self.rows = np.arange(16) * COHORT.steps
            self.size = self.total = 16

        def batch(self, picked, turn):
            return GoalBatch(
                self.histories.batch(self.rows[picked]),
                torch.tensor(np.where(picked < worsened, -9, 9))[:, None],
            )

    for margin, expected in ((0, 1), (1.5, weight)):
        network = Bare(COHORT.shape, Bias)
        settings = TrainerSettings(
            epochs=1,
            min_steps=0,
            learning_rate=1,
            ema=0,
            schedule="constant",
            optimizer="adamw",
            start_margin=margin,
        )
        train(DistanceModule(network, Distance(100), Mixed(), settings), TASK, Runtime(torch.device("cpu")))
        assert network.encoder.bias.item() == pytest.approx(expected, abs=1e-3)


def test_a_callback_sees_every_batch_and_the_logged_losses():
    class Witness(Callback):
        def on_train_batch_end(self, trainer, *arguments):
            losses.append(float(trainer.callback_metrics["step_loss"]))

    losses = []
    train_bias(100, Attachments(callbacks=[Witness()]), patients=3, epochs=2, log_every_n_steps=1)
    assert losses == pytest.approx([100, 99, 98, 97, 96, 95], abs=1e-3)


@pytest.mark.parametrize("optimizer", ["soap", "adamw"])
def test_the_checkpoint_of_a_fit_that_had_stopped_gives_its_best_weights(tmp_path, optimizer):
    options = {"patience": 2, "ema": 0.5, "optimizer": optimizer}
    first = train_bias(2.2, Attachments(callbacks=[ModelCheckpoint(tmp_path)]), **options)
    assert train_bias(2.2, Attachments(checkpoint=next(tmp_path.iterdir())), **options) == (first[0], 0)


def test_the_optimiser_changes_no_rate_and_no_decay():
    law = make_problem(COHORT, COHORT).blueprint.law(Part())
    found = []
    for optimizer in ("soap", "adamw"):
        groups = parameter_groups(law, TrainerSettings(optimizer=optimizer, backbone_rate=4))
        found.append({w: (g["lr"], g["lr"] * g["weight_decay"]) for g in groups for w in g["params"]})
    assert found[0] == found[1] and len(found[0]) == len(list(law.parameters()))
    assert found[1][law.family.backbone.from_context.weight] == pytest.approx((0.04, 0.001))
    assert found[1][law.head.weight] == pytest.approx((0.01, 0.001))


def test_an_empty_or_non_finite_validation_is_an_error():
    with pytest.raises(InputError, match="No validation patient"):
        require_rows(TASK, Distance(1), Distance(1, patients=0))
    with pytest.raises(TrainingError, match=r"validation loss .* not finite"):
        train_bias(torch.nan)


def test_training_ignores_slurm_and_its_stale_checkpoints(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("stale")
    assert train_bias(3, patience=2) == (3, 5)


@pytest.mark.parametrize("optimizer", ["soap", "adamw"])
@pytest.mark.parametrize(("clip", "seen"), [(0, 1.0), (0.25, 0.25)])
def test_the_optimiser_gets_clipped_gradients(optimizer, clip, seen):
    class Witness(Callback):
        def on_train_end(self, trainer, module):
            (state,) = trainer.optimizers[0].state.values()
            momenta.append(float(state.get("momentum", state.get("exp_avg"))))

    momenta = []
    train_bias(100, Attachments(callbacks=[Witness()]), epochs=1, optimizer=optimizer, gradient_clip_val=clip)
    assert momenta == pytest.approx([-0.1 * seen], rel=1e-4)


@pytest.mark.parametrize("ema", [0, 0.5])
def test_a_callbacks_change_to_the_final_weights_stands(ema):
    class Doubling(Callback):
        def on_train_end(self, trainer, module):
            module.network.encoder.bias.data *= 2

    plain = train_bias(2.2, patience=2, ema=ema)[0]
    assert train_bias(2.2, Attachments(callbacks=[Doubling()]), patience=2, ema=ema)[0] == 2 * plain


def test_min_epochs_outlasts_both_the_patience_and_a_share_of_the_epochs():
    assert train_bias(1, epochs=2, patience=1, min_epochs=6) == (1, 6)
