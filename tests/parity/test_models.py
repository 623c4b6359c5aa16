import functools

import jax
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from sklearn.datasets import load_sample_image
from sklearn.metrics import roc_auc_score
from torch import nn

import cbm_jax
from cbm_jax.config.groups import DataSettings, ExecutionSettings, TrainSettings
from cbm_jax.config.plan import Hyperparameters
from cbm_jax.core import Batch
from cbm_jax.encoders.densenet import DenseNet
from cbm_jax.encoders.weights import to_state_dict, to_variables
from cbm_jax.metrics import impurity, probes
from cbm_jax.ops.compiling import run_once
from cbm_jax.registry import ENCODERS
from cbm_jax.runs.folder import RunFolder
from cbm_jax.runs.history import History
from cbm_jax.training.job import Job
from experiments.baseline import measures, models
from tests.support import lamps


def images(size, count=2):
    x = np.random.default_rng(0).normal(size=(count, size, size, 3)).astype("f")
    return x, torch.tensor(x).permute(0, 3, 1, 2)


def call(fn, x):
    return jax.jit(lambda fn, x: fn(x))(fn, x)


@pytest.mark.parametrize(
    ("name", "size"),
    [("vgg11_bn", 299), ("vgg16_bn", 299), ("resnet18", 97), ("resnet50", 97), ("densenet121", 97)],
)
def test_logits_match_torchvision(twins, agree, name, size):
    (model, fn), (x, tensor) = twins(name), images(size)
    agree(call(fn, x), model(tensor), 1e-4)


@pytest.mark.parametrize("name", ["vgg11_bn", "densenet121"])
def test_logits_match_timm(agree, tmp_path, name):
    model, (x, tensor) = models.unsettle(timm.create_model(name, num_classes=10)), images(224, 1)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "w.safetensors")
    agree(call(cbm_jax.import_encoder(name, tmp_path / "w.safetensors"), x), model(tensor), 1e-4)


def test_a_real_resnet_on_a_real_photograph(agree):
    photograph = load_sample_image("china.jpg")[None, 100:324, 100:324] / 255
    x = ((photograph - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype("f")
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(
        torch.tensor(x).permute(0, 3, 1, 2)
    )
    agree(call(cbm_jax.import_encoder("resnet18", "timm/resnet18.a1_in1k"), x), expected, 1e-4)


def test_a_whole_model_comes_in_and_goes_back(agree, tmp_path):
    def cbm():
        return nn.ModuleDict(
            {"encoder": models.encoder("resnet18", 7), "predictor": models.predictor(7, 3)}
        )

    theirs = models.unsettle(cbm())
    renamed = {
        k.replace("encoder.", "x_to_c.")
        .replace("predictor.0", "c_to_y.b")
        .replace("predictor.2", "c_to_y.a"): v
        for k, v in theirs.state_dict().items()
    }
    torch.save({"epoch": 3, "state_dict": renamed}, tmp_path / "cbm.pth")
    model = cbm_jax.import_model(
        tmp_path / "cbm.pth",
        encoder="resnet18",
        image_size=64,
        mean=[0.5] * 3,
        std=[2] * 3,
        encoder_prefix="x_to_c.",
        predictor_prefix="c_to_y.",
    )
    pixels = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    concepts = theirs["encoder"](
        (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 2
    ).sigmoid()
    agree(model.predict(pixels).task, theirs["predictor"](concepts).softmax(1), 1e-4)
    model.export(tmp_path / "back.safetensors")
    back = cbm()
    back.load_state_dict(safetensors.torch.load_file(tmp_path / "back.safetensors"), strict=True)
    assert all(
        torch.equal(tensor, theirs.state_dict()[name]) for name, tensor in back.state_dict().items()
    )


@pytest.mark.parametrize(
    ("name", "mode"),
    [("compact", "joint"), ("compact_local", "independent"), ("resnet18", "joint")],
)
def test_three_steps_match_pytorch(agree, name, mode):
    """The thesis's loss, with momentum and decay. Weights' changes and statistics are compared."""
    head = {"head": "local"} if name.endswith("local") else {}
    settings = TrainSettings(
        preset="thesis_poker_cards",
        modes=mode,
        encoder=name.split("_")[0],
        augmentation="none",
        batch_size=16,
        momentum=0.9,
        **head,
    )
    [pipeline] = Job(
        lamps(), RunFolder("unused"), DataSettings(image_size=64), settings, ExecutionSettings()
    ).pipelines
    setup, train = next(iter(pipeline.setups.values())), pipeline.data.splits["train"]
    member, ratios = Hyperparameters(0, 0.002, 0.01, 0.96, 0), np.float32([1, 2, 3, 4])
    state = run_once(setup.init, member, train.images[:1], {})
    # ResNet magnifies rounding a hundredfold each step here, so it is compared in float64.
    dtype = np.float64 if name == "resnet18" else np.float32
    state = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), state)
    inputs = (train.images / dtype(255) - 0.5) / 2

    theirs = nn.ModuleDict(
        {"encoder": models.encoder(name, 4)}
        | ({"predictor": models.predictor(4, 3)} if mode == "joint" else {})
    )
    before = to_state_dict(state.variables)
    theirs.load_state_dict({key: torch.tensor(value) for key, value in before.items()}, assign=True)
    optimizer, step = (
        torch.optim.SGD(theirs.parameters(), 0.002, momentum=0.9, weight_decay=0.01),
        jax.jit(setup.step),
    )
    for i in range(3):
        batch = Batch(
            *(array[16 * i : 16 * i + 16] for array in (inputs, train.concepts, train.labels))
        )
        with jax.enable_x64(dtype == np.float64):
            state, our_loss = jax.device_get(step(state, batch, member, 1.0, i, ratios))
        logits = theirs["encoder"](torch.tensor(batch.inputs).permute(0, 3, 1, 2))
        each = nn.functional.binary_cross_entropy_with_logits(
            logits, torch.tensor(batch.concepts.astype(dtype)), reduction="none"
        )
        loss = 0.96 * (each.mean(0) * torch.tensor(ratios)).sum() / (4 if mode == "joint" else 16)
        if mode == "joint":
            loss += nn.functional.cross_entropy(
                theirs["predictor"](logits.sigmoid()), torch.tensor(batch.labels).long()
            )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert float(our_loss) == pytest.approx(loss.item(), rel=1e-3)
    after = to_state_dict(state.variables)
    for statistics in (False, True):
        keys = [key for key in before if before[key].ndim and ("running" in key) == statistics]
        ours, expected = (
            np.concatenate([(np.asarray(d[k]) - before[k]).ravel() for k in keys])
            for d in (after, theirs.state_dict())
        )
        assert np.linalg.norm(ours - expected) < 0.003 * np.linalg.norm(expected)


def test_the_plateau_schedule_matches_pytorch():
    losses, history = (
        np.random.default_rng(0).random(40) + np.linspace(3, 0, 40).clip(1),
        History.empty(1, 40),
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], 1)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2, eps=0)
    for epoch, loss in enumerate(losses[:, None]):
        history.end_epoch(epoch, {"train_loss": loss, "val_loss": loss}, loss, np.array([2]))
        schedule.step(loss.item())
        assert history.rate_factor[0] == pytest.approx(optimizer.param_groups[0]["lr"])
        if not history.active[0]:
            break
    assert history.rate_factor[0] < 0.05


@pytest.mark.parametrize("samples", [90, 700])
def test_ois_matches_one_helper_at_a_time(agree, samples):
    rng = np.random.default_rng(0)
    true = (rng.random((samples, 3)) < [0.5, 0.2, 0.7]).astype("f")
    predicted = (0.6 * true + 0.2 * np.roll(true, 1, 1) + 0.2 * rng.random(true.shape)).astype("f")
    result, trial = (
        cbm_jax.metrics.oracle_impurity(predicted, true, seed=4),
        impurity.draw_trial(samples, (4, 0, 1), 125),
    )
    matrices = np.empty((2, 3, 3))
    for kind, sources in enumerate((predicted, true)):
        inputs = sources.T[..., None]
        [(_, _, weights)] = probes.train(inputs, np.arange(3), true, trial, counted=bool(kind))
        logits = probes.logits(weights, inputs[:, trial.held_out])
        for i, j in np.ndindex(3, 3):
            start = probes.first_weights((*trial.seed, i + 1), 3)[..., j]
            scores = measures.helper_scores(
                sources[:, i], true[:, j], start, trial.batches, trial.held_out
            )
            agree(logits[j, i], scores, 2e-3)
            matrices[kind, i, j] = roc_auc_score(true[trial.held_out, j], scores)
    assert result.score == pytest.approx(np.linalg.norm(matrices[0] - matrices[1]) / 1.5, abs=0.01)


def test_vgg_in_training_keeps_pytorchs_statistics(agree):
    """Our convolutions leave their biases to the batch norms there."""
    theirs, (x, tensor) = models.unsettle(models.encoder("vgg11_convolutions", 3)), images(32, 8)
    module = ENCODERS["vgg11_bn_pooled"].build(3)
    tensors = {k: v.numpy().copy() for k, v in theirs.state_dict().items() if v.ndim}
    variables = to_variables(tensors, jax.eval_shape(module.init, jax.random.key(0), x), "")
    apply = jax.jit(functools.partial(module.apply, train=True, mutable="batch_stats"))
    logits, updated = apply(variables, x)
    agree(logits, theirs.train()(tensor), 1e-3)
    for name, values in to_state_dict(updated).items():
        if "running" in name:
            agree(values, theirs.state_dict()[name], 1e-4)


def test_densenet_in_training_has_pytorchs_gradients_and_statistics(agree):
    """Ours shares moments between layers there, and pools before each transition."""
    theirs = models.unsettle(torchvision.models.DenseNet(32, (2, 3, 1), num_classes=3)).double()
    module, x = DenseNet(3, (2, 3, 1)), images(36, 4)[0]
    tensors = {k: v.numpy().copy() for k, v in theirs.state_dict().items() if v.ndim}
    variables = to_variables(tensors, jax.eval_shape(module.init, jax.random.key(0), x), "")
    variables, x = jax.tree.map(lambda leaf: np.asarray(leaf, float), (variables, x))

    def loss(params):
        logits, updated = module.apply(
            variables | {"params": params}, x, train=True, mutable="batch_stats"
        )
        return (logits**2).sum(), updated

    with jax.enable_x64():
        slopes, updated = jax.device_get(jax.jit(jax.grad(loss, has_aux=True))(variables["params"]))
    theirs.train()(torch.tensor(x).permute(0, 3, 1, 2)).square().sum().backward()
    ours = to_state_dict({"params": slopes, **updated})
    for name, weight in theirs.named_parameters():
        agree(ours[name], weight.grad, 1e-5)
    for name, values in theirs.named_buffers():
        if "running" in name:
            agree(ours[name], values, 1e-5)
