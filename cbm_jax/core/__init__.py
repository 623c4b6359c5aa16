"""Concept bottleneck models, their losses and their training step, as pure functions.

Nothing here knows of settings, files or datasets. The built-in sweep is made of these pieces alone.

>>> import flax.linen as nn, jax, jax.numpy as jnp, optax
>>> model = CBM(nn.Dense(3), Sigmoid(), Predictor(num_classes=2, hidden=0))
>>> init, step = make_trainer(model, joint_loss(), optax.adam(1e-3))
>>> batch = Batch(jnp.ones((4, 5)), jnp.ones((4, 3)), jnp.zeros(4, int))
>>> states = jax.vmap(init, (0, None))(jax.random.split(jax.random.key(0), 8), batch.inputs)
>>> states, losses = jax.jit(jax.vmap(step, (0, None)))(states, batch)
>>> losses.shape
(8,)
"""

from cbm_jax.core.bottlenecks import Bottleneck, Concepts, Hard, Logit, Sigmoid
from cbm_jax.core.categorical import Categorical
from cbm_jax.core.concept_type import ConceptType
from cbm_jax.core.continuous import Continuous
from cbm_jax.core.embedding import Embedding
from cbm_jax.core.hybrid import Hybrid
from cbm_jax.core.losses import Batch, concept_loss, joint_loss, task_loss
from cbm_jax.core.model import CBM, Outputs, Predictor, encoder
from cbm_jax.core.multilabel import Multilabel
from cbm_jax.core.regression import Regression
from cbm_jax.core.task import TaskType
from cbm_jax.core.training import State, make_trainer
from cbm_jax.core.yes_no import YesNo
from cbm_jax.encoders.backbone import Features, Head

__all__ = [
    "CBM",
    "Batch",
    "Bottleneck",
    "Categorical",
    "ConceptType",
    "Concepts",
    "Continuous",
    "Embedding",
    "Features",
    "Hard",
    "Head",
    "Hybrid",
    "Logit",
    "Multilabel",
    "Outputs",
    "Predictor",
    "Regression",
    "Sigmoid",
    "State",
    "TaskType",
    "YesNo",
    "concept_loss",
    "encoder",
    "joint_loss",
    "make_trainer",
    "task_loss",
]
