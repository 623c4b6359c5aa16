"""Where weights come from, and what tells that they or a module have changed."""

import functools
import hashlib
import http.server
import threading
from collections.abc import Callable

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy

from cbm_jax import InputError, core
from cbm_jax.config.augmentations import AUGMENTATIONS
from cbm_jax.config.choosing import preset_for
from cbm_jax.config.groups import DataSettings, ExecutionSettings, TrainSettings
from cbm_jax.encoders.siglip_text import _tokenizer
from cbm_jax.models.own import OwnParts
from cbm_jax.registry import ENCODERS
from cbm_jax.runs.folder import RunFolder, changed_objects
from cbm_jax.training.job import Job
from data_pipelines.files import read_json, write_json
from tests.support import finish, lamps, start
from tests.tiny_encoders import write_tokenizer

COMMIT = "ab" * 20
TENSORS = {"a.weight": np.ones(2, "f"), "b.weight": np.zeros(3, "f")}


def write_shards(folder):
    for name, tensor in TENSORS.items():
        safetensors.numpy.save_file({name: tensor}, folder / f"{name}.safetensors")
    places = {name: f"{name}.safetensors" for name in TENSORS}
    write_json(folder / "model.safetensors.index.json", {"weight_map": places})
    write_json(folder / "config.json", {})


def test_a_hub_name_with_shards_a_commit_or_a_slip(tmp_path):
    write_shards(tmp_path)

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            known = self.path.startswith((f"/us/net/resolve/{COMMIT}/", "/us/net/resolve/main/"))
            file = tmp_path / self.path.rpartition("/")[2]
            content = file.read_bytes() if known and file.exists() else b""
            self.send_response(200 if content else 404)
            headers = {
                "X-Repo-Commit": COMMIT,
                "ETag": hashlib.sha1(content).hexdigest(),
                "Content-Length": len(content),
            }
            headers |= (
                {} if content else {"X-Error-Code": "EntryNotFound" if known else "RepoNotFound"}
            )
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    script = f"""
from cbm_jax.encoders.checkpoints import *
from cbm_jax.config.hub import *
print(*read_state_dict("us/net@{COMMIT}")[0], commit_of("us/net"))
read_state_dict("us/nte")
"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        local = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "home/hub"),
            "NO_PROXY": "127.0.0.1",
        }
        output, errors = finish(start("-c", script, environment=local), status=1)
        server.shutdown()
    assert output.split() == [*TENSORS, COMMIT]
    assert "us/nte is not a file" in errors and "check the spelling" in errors


@pytest.mark.parametrize("form", ["{}", "{}/model.safetensors:ema"])
def test_weights_that_were_overwritten_are_refused(tmp_path, form):
    def train(scale):
        safetensors.numpy.save_file(
            {"ema.conv1.weight": np.full(2, scale, "f")}, tmp_path / "model.safetensors"
        )
        settings = TrainSettings(
            encoder="resnet18", weights=form.format(tmp_path), modes="joint", seeds=0
        )
        return Job(
            lamps(),
            RunFolder(tmp_path / "run"),
            DataSettings(image_size=32),
            settings,
            ExecutionSettings(),
        )

    RunFolder(tmp_path / "run").write_config(train(1).config)
    with pytest.raises(InputError, match="checksum of --weights"):
        train(2)


def test_a_checkpoints_own_config_is_read(tmp_path):
    scaling = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    write_json(
        tmp_path / "config.json", {"pretrained_cfg": scaling, "model_args": {"num_heads": 12}}
    )
    mean, std, fields = ENCODERS["vit_small"].configured(str(tmp_path))
    assert ([*mean], [*std], dict(fields)) == (*scaling.values(), {"heads": 12})


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "vgg11_bn", "vgg16_bn", "densenet121"])
def test_a_named_network_is_pretrained_for_photographs(name):
    settings = TrainSettings(encoder=name)
    assert name in preset_for(settings, "images")["weights"]
    assert preset_for(settings, "poker_cards")["weights"] is None


def test_naming_the_small_network_changes_no_recipe_and_nothing_is_mirrored():
    named, small = (preset_for(TrainSettings(encoder=e), "images", 64) for e in ("convnet", None))
    assert named == small
    assert not AUGMENTATIONS[named["stages"]["concepts"]["augmentation"]].flip_left_right


def test_a_tokenizer_that_asks_for_lower_case(tmp_path):
    pytest.importorskip("tokenizers")
    write_tokenizer(tmp_path)
    write_json(
        tmp_path / "tokenizer.json", read_json(tmp_path / "tokenizer.json") | {"normalizer": None}
    )
    write_json(tmp_path / "tokenizer_config.json", {"do_lower_case": True})
    assert _tokenizer(str(tmp_path), 4)("A Lamp") == [2, 6, 1, 1]


class Net(nn.Module):
    act: Callable = nn.relu
    training: bool = False

    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(self.act(nn.BatchNorm(not self.training)(x)))


@pytest.mark.parametrize(
    "pair",
    [
        (functools.partial(nn.leaky_relu), functools.partial(nn.gelu)),
        (nn.initializers.normal(0.01), nn.initializers.normal(1.0)),
        (lambda x: 2 * x, lambda x: 3 * x),
    ],
)
def test_functions_are_signed_by_what_they_hold(pair):
    first, again, second = (
        OwnParts.of(TrainSettings(encoder=Net(f))).signatures() for f in (pair[0], *pair)
    )
    assert first == again and changed_objects(first, second)


def test_a_mode_that_is_a_field_is_set():
    model, x = core.CBM(Net(), core.Sigmoid()), np.arange(6.0).reshape(3, 2)
    variables = model.init(jax.random.key(0), x)
    _, moved = model.apply(variables, x, train=True, mutable="batch_stats")
    np.testing.assert_allclose(
        moved["batch_stats"]["encoder"]["BatchNorm_0"]["mean"], [0.02, 0.03], 1e-4
    )
    evaluated = core.CBM(Net(training=True), core.Sigmoid()).apply(variables, x)
    np.testing.assert_array_equal(evaluated.concepts, model.apply(variables, x).concepts)


def test_a_package_that_hides_ours_is_named(tmp_path):
    (tmp_path / "data_pipelines").mkdir()
    finish(start("-c", "from cbm_jax import Dataset", cwd=tmp_path))
    (tmp_path / "data_pipelines/__init__.py").touch()
    assert "hides it" in finish(start("-c", "import cbm_jax", cwd=tmp_path), status=1)[1]
