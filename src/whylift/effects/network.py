"""Small networks with a shared trunk and several heads. They are trained in JAX, and stored and run in NumPy."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
lazy import jax
lazy import jax.numpy as jnp
lazy import optax

from whylift.arrays import Floats, Integers
from whylift.errors import InputError
from whylift.hashing import uniform
from whylift.trees.bins import Binned, Layout
from whylift.trees.candidates import straight_terms
from whylift.trees.terms import Terms

Layer = tuple[Floats, Floats]
_COMMON_LEVELS, _BATCH, _STEPS_A_ROUND, _MOST_ROUNDS, _PATIENCE = 40, 256, 100, 150, 6
_RATE, _DECAY, _SPARSITY = 4e-3, 0.05, 0.25


def require_jax(model: str) -> None:
    if not (find_spec("jax") and find_spec("optax")):
        raise InputError(f'{model} needs JAX. Install it with: pip install ".[neural]"')


def network_inputs(layout: Layout) -> Terms:
    """Standardised numbers, and markers for blanks and for a category's common levels."""
    many = [
        Terms.of(int(feature), np.eye(layout.shares.shape[1])[1 : min(layout.bins[feature], _COMMON_LEVELS)])
        for feature in np.flatnonzero(layout.level_counts)
    ]
    return Terms.joined([straight_terms(layout, limit=4.0), *many])


def _forward(xp: Any, trunk: Any, head: Any, inputs: Any, masks: Any = None) -> Any:
    """`xp` is NumPy or JAX's. `masks(layer, shape)` gives the factors of dropout."""
    for at, (weights, biases) in enumerate((*trunk, *head[:-1])):
        inputs = inputs @ weights + biases
        inputs = inputs * (0.5 + 0.5 * xp.tanh(inputs / 2))
        inputs = inputs if masks is None else inputs * masks(at, inputs.shape)
    return inputs @ head[-1][0] + head[-1][1]


@dataclass(frozen=True)
class Network:
    inputs: Terms
    trunk: tuple[Layer, ...]
    heads: tuple[tuple[Layer, ...], ...]

    def outputs(self, features: Binned, head: int, masks: Any = None) -> Floats:
        return _forward(np, self.trunk, self.heads[head], self.inputs.columns(features).T.astype(np.float64), masks)


def train_network(
    features: Binned,
    head: Integers,
    response: Floats,
    weight: Floats,
    keys: Integers,
    loss: Literal["squared", "classes"],
    dropout: Floats,
    widths: tuple[int, ...],
    seed: int,
) -> Network:
    """Each row trains its own `head`, on a response of order one or a class. The last width is that of the heads."""
    order = np.argsort(features.get_keys())  # batches are drawn by index
    features = features.take(order)
    head, response, weight, keys, dropout = (column[order] for column in (head, response, weight, keys, dropout))
    terms, random = network_inputs(features.layout), np.random.default_rng(seed % 2**63)
    count, outputs = int(head.max()) + 1, 1 if loss == "squared" else int(response.max()) + 1
    stopping = uniform(keys, "stopping", seed) < min(0.15, 20_000 / len(keys))
    stopping = stopping if stopping.any() and not stopping.all() else np.arange(len(keys)) % 5 == 0
    columns = (terms.columns(features).T, head, response, weight / weight.mean(), dropout)
    data = [jnp.asarray(column, jnp.int32 if column is head else jnp.float32) for column in columns]
    learning, judging = jnp.asarray(np.flatnonzero(~stopping)), jnp.asarray(np.flatnonzero(stopping))

    def layer(inputs: int, width: int, scale: float = 1.0) -> Layer:
        return (scale * random.normal(size=(inputs, width)) / np.sqrt(inputs)).astype(np.float32), np.zeros(
            width, np.float32
        )

    sizes = (len(terms) + 1, *widths)
    # The heads start out alike, so that they differ only as far as the data makes them.
    start = tuple(map(layer, sizes[:-2], sizes[1:-1])), ((layer(*sizes[-2:]), layer(sizes[-1], outputs, 0.1)),) * count

    def error(parameters: Any, rows: Any, key: Any = None) -> Any:
        inputs, own, wanted, weights, rate = (column[rows] for column in data)

        def masks(at: int, shape: tuple[int, int]) -> Any:
            return jax.random.bernoulli(jax.random.fold_in(key, at), 1 - rate[:, None], shape) / (1 - rate[:, None])

        drops = masks if key is not None and dropout.any() else None
        found = sum(
            (own == at)[:, None] * _forward(jnp, parameters[0], one, inputs, drops)
            for at, one in enumerate(parameters[1])
        )
        if loss == "squared":
            return jnp.mean(weights * (found[:, 0] - wanted) ** 2)  # type: ignore[index]
        return jnp.mean(weights * optax.softmax_cross_entropy_with_integer_labels(found, wanted.astype(jnp.int32)))

    def penalised(parameters: Any, rows: Any, key: Any) -> Any:
        """A group lasso on each input's weights, since most features do not matter."""
        norms = jnp.sqrt(jnp.sum(parameters[0][0][0] ** 2, axis=1) + 1e-8)
        return error(parameters, rows, key) + _SPARSITY / len(keys) ** 0.5 * jnp.sum(norms)

    optimiser = optax.adamw(_RATE, weight_decay=_DECAY)

    def step(state: Any, key: Any) -> tuple[Any, None]:
        parameters, moments, mean = state
        rows = learning[jax.random.randint(key, (_BATCH,), 0, len(learning))]
        updates, moments = optimiser.update(
            jax.grad(penalised)(parameters, rows, jax.random.fold_in(key, 99)), moments, parameters
        )
        parameters = optax.apply_updates(parameters, updates)
        return (parameters, moments, optax.incremental_update(parameters, mean, 0.02)), None

    @jax.jit
    def run_round(state: Any, key: Any) -> tuple[Any, Any]:
        state = jax.lax.scan(step, state, jax.random.split(key, _STEPS_A_ROUND))[0]
        return state, error(state[2], judging)

    state, best, least, idle = (start, optimiser.init(start), start), start, np.inf, 0
    for key in jax.random.split(jax.random.key(seed % 2**31), _MOST_ROUNDS):
        state, held_out = run_round(state, key)
        best, least, idle = (state[2], float(held_out), 0) if held_out < least else (best, least, idle + 1)
        if idle == _PATIENCE:
            break
    return Network(terms, *jax.tree.map(np.asarray, best))
