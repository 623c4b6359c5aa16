"""Each repair's own arithmetic, against what the pixels show and against plain algebra."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import special

import cbm_jax
from cbm_jax import core
from cbm_jax.config.augmentations import AUGMENTATIONS
from cbm_jax.ops.augmentation import augment, move_masks
from cbm_jax.repair import Erase, Guide, Paste, Reweight
from cbm_jax.repair.base import Cutouts
from cbm_jax.repair.marked import Marked
from data_pipelines.errors import InputError

KEY = jax.random.key(0)
SHADES = np.array([50, 100, 150, 200])


def squares(concepts, marked=True, **keywords):
    """Concept j is a square of its own grey, in its own quarter of a black image."""
    concepts = np.array(concepts, float)
    masks = np.zeros((*concepts.shape, 16, 16), bool)
    for j in range(4):
        masks[:, j, j // 2 * 8 + 2 : j // 2 * 8 + 6, j % 2 * 8 + 2 : j % 2 * 8 + 6] = True
    masks &= (concepts == 1)[..., None, None]
    images = (masks * SHADES[:, None, None]).sum(1).astype(np.uint8)
    masks &= np.broadcast_to(marked, concepts.shape)[..., None, None]
    data = cbm_jax.Dataset.from_arrays(
        *(images, concepts, np.arange(len(images)) % 2),
        masks=masks,
        splits=["train"] * (len(images) - 2) + ["val", "test"],
        **{"concept_names": list("abcd")} | keywords,
    )
    return data.splits["train"], Marked.of(data.description, data.splits["train"])


def edited(repair, train, marked, size=200):
    rng = np.random.default_rng(0)
    rows, (sources, bits, concepts) = repair.sampler(marked)(rng, rng.choice(len(train), size))
    masks = np.unpackbits(bits, axis=1).reshape(-1, 16, 16).astype(bool)
    before = core.Batch(train.images[rows], train.concepts[rows], train.labels[rows])
    after = jax.jit(repair.edit)(KEY, before, Cutouts(train.images[sources], masks, concepts))
    return before, jax.device_get(after)


def visible(images):
    """`(images, concepts)`: how many pixels of each square there are."""
    return (images[..., None] == SHADES).all(3).sum((1, 2))


@pytest.mark.parametrize("repair", [Erase(), Paste(zoom=0, rotation=0)], ids=lambda r: r.name)
def test_edited_images_show_what_their_concepts_say(repair):
    hands = np.tile([[1, 1, 0, 0], [0, 1, 1, 1]], (8, 1))
    before, after = edited(repair, *squares(hands, marked=np.arange(16)[:, None] < 2))
    count, pixels = repair.count(200), visible(after.inputs)
    assert (pixels[after.concepts == 1] >= 16).all()
    assert (pixels[after.concepts == 0] == 0).all()
    assert (after.labels[:count] == -1).all()
    for old, new in zip(before, after, strict=True):
        np.testing.assert_array_equal(new[count:], old[count:])
    # Partners are parted, which no natural image does.
    assert ((after.concepts[:, 2] == 1) & (after.concepts[:, 3] == 0)).any()
    assert np.isnan(after.concepts).any() == (repair.name == "paste")


def test_a_turned_patch_keeps_its_size_and_goes_anywhere():
    train, marked = squares([[1, 0, 0, 0]] + [[0, 0, 0, 0]] * 200)
    before, after = edited(Paste(share=1, rotation=45), train, marked)
    images = after.inputs[before.concepts[:, 0] == 0]
    assert 14 < visible(images)[:, 0].mean() < 18
    assert images.any((0, 3))[1:-1, 1:-1].mean() > 0.95


def test_a_present_concept_with_no_region_may_be_under_the_paint():
    _, after = edited(Erase(share=1), *squares([[1, 1, 1, 0]] * 6, marked=np.arange(4) < 2))
    assert np.isnan(after.concepts[:, 2]).all()
    assert (after.concepts[:, 3] == 0).all()
    assert set(after.concepts[:, :2].sum(1)) == {0, 1}


def test_a_region_that_is_partly_inside_is_unknown():
    _, marked = squares([[1, 1, 1, 0]] * 4)
    mask = np.zeros((16, 16), bool)
    mask[:8, :12] = True
    found = marked.within(np.array([0]), np.packbits(mask)[None])
    np.testing.assert_array_equal(found, [[1, np.nan, 0, 0]])


def test_a_categorical_attribute_becomes_unknown_and_never_absent():
    names = {"concept_names": ["a", "b", "c=x", "c=y"], "categorical": "c"}
    hands = np.tile([[1, 0, 1, 0], [1, 1, 0, 1]], (4, 1))
    _, after = edited(Erase(share=1), *squares(hands, **names))
    shown, group = visible(after.inputs)[:, 2:].any(1), after.concepts[:, 2:]
    assert 0 < shown.mean() < 1
    assert np.isnan(group[~shown]).all()
    assert (group[shown].sum(1) == 1).all()
    assert np.isnan(edited(Paste(share=1), *squares(hands, **names))[1].concepts[:, 2:]).all()

    _, only_categorical = squares(hands, marked=np.arange(4) > 1, **names)
    for repair in (Erase(), Paste()):
        with pytest.raises(InputError, match="Use --repair=guide"):
            repair.sampler(only_categorical)


def test_guidance_asks_for_the_concept_from_its_region_and_for_doubt_without_it():
    rng = np.random.default_rng(0)
    weights, images = rng.normal(size=(4, 4, 3, 3)) / 4, rng.normal(size=(3, 4, 4, 3))
    masks = rng.random((3, 4, 4)) < 0.4
    masks[2] = False  # Cropped away.
    schema = core.CBM(None, core.Sigmoid(), exclusive=[[1, 2]]).schema
    nan = np.nan
    truths = [
        [[1, nan, nan], [0, nan, nan]],
        *([[nan, *own], [nan, 0.5, 0.5]] for own in np.eye(2)),
    ]
    found = Guide(weight=2).penalty(
        lambda x: core.Outputs(jnp.tensordot(x, weights, 3), schema=schema),
        Cutouts(jnp.asarray(images), masks, np.array(truths)),
    )

    def logits(i, kept):
        return np.tensordot(
            np.where(kept[..., None], images[i], images[i - 1].mean((0, 1))), weights, 3
        )

    lone = special.log_expit([logits(0, masks[0])[0], -logits(0, ~masks[0])[0]]).sum()
    shown, hidden = (special.log_softmax(logits(1, m)[1:]) for m in (masks[1], ~masks[1]))
    assert found == pytest.approx(-2 * (lone + shown[0] + hidden.mean()) / 6, 1e-5)


def test_a_penalty_of_the_core_can_take_the_models_gradient():
    def slope(forward, batch):
        return jnp.square(jax.grad(lambda x: forward(x).concepts.sum())(batch.inputs)).sum()

    model, batch = core.CBM(nn.Dense(1), core.Sigmoid()), core.Batch(jnp.ones((1, 3)))
    init, step = core.make_trainer(model, lambda *_: 0.0, optax.sgd(0.1), penalty=slope)
    state = init(KEY, batch.inputs)
    old, new = (s.variables["params"]["encoder"]["kernel"] for s in (state, step(state, batch)[0]))
    np.testing.assert_allclose(new, 0.8 * old, 1e-6)


def test_an_unknown_label_is_left_out_of_the_task_loss():
    logits = np.random.default_rng(0).normal(size=(4, 3))

    def loss(rows, labels):
        return core.task_loss()(core.Outputs(None, logits[rows]), core.Batch(None, None, labels))

    assert loss(slice(4), np.array([-1, 2, -1, 0])) == pytest.approx(loss([1, 3], np.array([2, 0])))
    assert loss(slice(4), np.full(4, -1)) == 0


@pytest.mark.parametrize("name", ["photos", "medical"])
def test_masks_move_with_their_images(name):
    masks = np.random.default_rng(0).random((6, 16, 16)) < 0.3
    images = np.repeat(masks[..., None], 3, -1) * np.uint8(255)
    moved = jax.jit(move_masks, static_argnums=1)(masks, AUGMENTATIONS[name], key=KEY)
    expected = jax.jit(augment, static_argnums=1)(images, AUGMENTATIONS[name], key=KEY)
    np.testing.assert_array_equal(moved, expected[..., 1] > 0.5)
    assert (moved != masks).any()


def test_reweighting_evens_out_combinations_up_to_a_limit():
    kinds = np.repeat([0, 1, 2, 0], [900, 99, 1, 2])
    _, marked = squares(np.array([[1, 1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 1]])[kinds])
    rows, _ = Reweight().sampler(marked)(np.random.default_rng(0), np.zeros(10**5))
    np.testing.assert_allclose(np.bincount(kinds[rows]) / 10**5, [0.495, 0.495, 0.01], atol=0.004)
    assert Reweight().remarks(marked) == [
        "It cannot part concepts that always occur together: c and d.",
        "It cannot draw what no training image shows: b without a.",
    ]
    _, even = squares([[1, 0, 0, 0], [0, 1, 0, 0]] * 4)
    assert "change little" in " ".join(Reweight().remarks(even))


def test_reweighting_does_not_take_unknown_for_absent():
    concepts = np.repeat([[1, 1], [1, 0], [1, np.nan]], [6, 2, 2], axis=0)
    np.testing.assert_allclose(Reweight().chances(concepts), [0.4 / 6] * 6 + [0.2] * 2 + [0.1] * 2)


def test_unseen_hands_are_all_the_others_of_the_same_cards():
    seen, unseen = (
        cbm_jax.load_dataset(name, num_samples=count, image_size=16)
        for name, count in (("class_level_cards", 40), ("unseen_hands", 200))
    )
    assert unseen.concept_names == seen.concept_names
    old, new = ({*map(tuple, data.splits["train"].concepts)} for data in (seen, unseen))
    assert (len(old), old & new) == (6, set())
    assert len(new) > 70
    assert {sum(hand) for hand in new} == {3}
