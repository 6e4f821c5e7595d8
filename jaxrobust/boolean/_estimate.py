"""The Monte Carlo front doors, `annealed` and `quenched`."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, TypeVar, get_args

import jax
import numpy as np
from jax import Array

from jaxrobust._checks import as_count, require, require_choice, require_concrete, require_one
from jaxrobust.boolean import _statistics
from jaxrobust.boolean._arguments import as_key
from jaxrobust.boolean._chain import Chain, has_chain, reads_distance
from jaxrobust.boolean._noise import Levels
from jaxrobust.boolean._quenched import Quenched
from jaxrobust.boolean._results import Annealed
from jaxrobust.boolean._runner import run
from jaxrobust.boolean._sampler import Sampler
from jaxrobust.boolean._simulation import Simulation
from jaxrobust.boolean._study import Study, is_fixed

MAX_QUENCHED_VALUES = 2**25
KERNELS = "a network's draw and apply"
# Towards a target error, a round aims this far past the draws that seem to be needed, and
# multiplies the draws by no more than the second figure.
_MARGIN, _MOST_GROWTH = 1.1, 32
_FEWEST_DRAWS = 50

Method = Literal["auto", "direct", "bfloat16"]
_Result = TypeVar("_Result")


def annealed(
    key: Array,
    model: Any,
    eps: Any = None,
    draws: int | None = None,
    *,
    flips: Any = None,
    n: Any = None,
    target_se: float | None = None,
    method: Method = "auto",
    chunk_size: int | None = None,
) -> Annealed:
    """Estimate noise sensitivity with a fresh network, input and noise in every draw.

    Args:
        key: A JAX key. It fixes the result, whatever the ``chunk_size``.
        model: A `DenseNet`, a `ConvNet`, a `RandomFunction`, a Boolean function, a callable on
            one vector of ±1, or a list of these.
        eps: The chance that each bit flips: a number, a list, or a function of n that gives one.
        draws: The number of draws, by default 100,000. With ``target_se`` it is the most to
            make, by default 10⁹.
        flips: Instead of ``eps``, the exact number of bits to flip, in the same forms.
        n: The number of inputs of a function that takes any, or a list of them.
        target_se: Draw until no covariance has a larger standard error.
        method: ``"auto"`` takes the fastest method that is exact in law. ``"direct"`` draws all
            weights and applies them.
        chunk_size: The draws that one call to the device makes, rounded up to whole blocks.

    >>> from jaxrobust.boolean import DenseNet
    >>> found = annealed(jax.random.key(0), DenseNet(n=256, depth=8), [0.01, 0.1], draws=10**6)
    >>> print(found.covariance.round(2))
    [0.13 0.03]
    """
    require_concrete("annealed", KERNELS, key := as_key(key), model, eps, flips)
    require_choice("method", method, get_args(Method))
    study = Study.of(model, eps, flips, n)
    most = as_count("draws", _default(draws, 10**5 if target_se is None else 10**9), 2)
    chained = [i for i, one in enumerate(study.models) if has_chain(one) and method == "auto"]
    groups = study.by_depth(chained, reads_distance)
    samplers: list[Sampler] = [
        Chain.of([study.models[i] for i in group], study.levels[group[0]]) for group in groups
    ]
    simulated = sorted(set(range(len(study.models))) - set(chained))
    samplers += _simulations(study, simulated, 1, key, method)
    groups += [[index] for index in simulated]
    counts = np.zeros((len(study.models), len(study.levels[0].values), 3), np.int64)
    order, odd, no_flip = np.concatenate(groups), study.odd(), study.unflipped()

    def extend(more: range) -> Annealed:
        counts[order] += np.concatenate(run("annealed", samplers, key, more, 1, chunk_size))
        found = study.arrange(counts)
        mean = np.where(odd, 0, _statistics.mean_output(found)[0])
        estimates = _statistics.covariance(found, odd), _statistics.flip_probability(found)
        return Annealed.of(study, *estimates, no_flip * (1 - mean**2), more.stop, _name(samplers))

    return _until(extend, lambda found: found.covariance_se, target_se, most)


def quenched(
    key: Array,
    model: Any,
    eps: Any = None,
    draws: int | None = None,
    inputs: int = 1024,
    *,
    flips: Any = None,
    n: Any = None,
    target_se: float | None = None,
    method: Method = "auto",
    chunk_size: int | None = None,
) -> Quenched:
    """Draw networks, and estimate the noise sensitivity of each from its own inputs.

    The other arguments are those of `annealed`. A network keeps its weights and its clean inputs
    across the noise levels. ``method="bfloat16"`` rounds the weights of a `DenseNet` to that type,
    for an accelerator's matrix units.

    Args:
        draws: The number of networks: by default 1,000, or 1 for a fixed function. With
            ``target_se`` it is the most to draw, by default 100,000.
        inputs: The number of input pairs for each network.
        target_se: Draw networks until no mean covariance has a larger standard error.

    >>> from jaxrobust.boolean import ConvNet
    >>> found = quenched(jax.random.key(0), ConvNet(depth=6, stride=2), 0.05, inputs=4096)
    >>> print(found.covariance.shape, found.spread().value.round(1))
    (1000,) 0.1
    """
    require_concrete("quenched", KERNELS, key := as_key(key), model, eps, flips)
    require_choice("method", method, get_args(Method))
    study = Study.of(model, eps, flips, n)
    inputs, fixed = as_count("inputs", inputs, 4, 2**40), all(map(is_fixed, study.models))
    room = MAX_QUENCHED_VALUES // math.prod(study.shape)
    usual = min(10**5, room) if target_se is not None else 1 if fixed else 1000
    if (most := as_count("draws", _default(draws, usual), 1)) > room:
        raise ValueError(
            f"quenched keeps a value for every network at every point, at most "
            f"{MAX_QUENCHED_VALUES:,}. That allows {room:,} draws here, not {most:,}."
        )
    samplers = _simulations(study, range(len(study.models)), inputs, key, method)
    rounds, key_data = [], np.asarray(jax.random.key_data(key))

    def extend(more: range) -> Quenched:
        rounds.append(run("quenched", samplers, key, more, inputs, chunk_size))
        counts = study.arrange(np.concatenate(rounds, axis=1).swapaxes(1, 2))
        known = study.odd(), study.unflipped(), key_data, fixed, _name(samplers)
        return Quenched(study.title, study.axes, study.grid, counts, *known)

    return _until(extend, lambda found: found.decomposition.quenched.se, target_se, most)


def _simulations(
    study: Study, indices: Sequence[int], inputs: int, key: Array, method: str
) -> list[Simulation]:
    """Prepare the models at these indices. Those with the same levels share their masks."""
    masks_of = cache(Levels.masks)
    return [
        Simulation.of(study.models[i], masks_of(study.levels[i]), inputs, key, asked=method)
        for i in indices
    ]


def _default(value: Any, usual: int) -> Any:
    return usual if value is None else value


def _name(samplers: Any) -> str:
    names = ("chain" if isinstance(one, Chain) else one.method for one in samplers)
    return " and ".join(sorted(set(names)))


def _until(
    extend: Callable[[range], _Result],
    errors: Callable[[_Result], Any],
    target_se: float | None,
    most: int,
) -> _Result:
    """Make ``most`` draws, or rounds of them until the errors are within the target."""
    if target_se is None:
        return extend(range(most))
    require_one("target_se", target_se)
    require("target_se", target_se, lambda se: se > 0, "positive")
    # Fewer draws could miss a rare kind of network that moves the mean by more than the target.
    more = range(math.ceil(min(max(_FEWEST_DRAWS, 2 / target_se), most)))
    while (worst := np.max(errors(result := extend(more)))) > target_se:
        if more.stop == most:
            warnings.warn(
                f"After {most:,} draws the standard error is {worst:.2g}, above "
                f"target_se={target_se:g}. Allow more with draws=.",
                RuntimeWarning,
                stacklevel=3,
            )
            break
        growth = _MARGIN * min(worst / target_se, _MOST_GROWTH**0.5) ** 2
        more = range(more.stop, min(math.ceil(more.stop * growth), most))
    return result
