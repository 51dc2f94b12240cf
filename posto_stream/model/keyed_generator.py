"""The generator that a vectorised Python model draws from."""

import math
from typing import Any, NoReturn

import numpy as np

from posto_stream.model.randomness import draw_normals, draw_uniforms, seed_lanes

Size = int | tuple[int, ...] | None


class KeyedGenerator:
    """NumPy's usual methods, with a stream for each trajectory, so that each can be recomputed alone.

    The last axis of every draw runs over the trajectories. With no `size`, each gets one number.
    """

    def __init__(self, seeds: np.ndarray) -> None:
        self._lanes = len(seeds)
        self._state = np.empty(2 * self._lanes, np.uint64)
        seed_lanes(self._state, np.uint64(0), seeds.astype(np.int64), self._lanes, self._lanes)

    def _draw(self, fill: Any, size: Size, *parameters: Any) -> np.ndarray:
        if size == self._lanes or (size is None and all(type(each) in (int, float) for each in parameters)):
            fill(self._state, self._lanes, row := np.empty(self._lanes))
            return row
        if size is None:
            shape = np.broadcast_shapes((self._lanes,), *map(np.shape, parameters))
        else:
            shape = tuple(size) if isinstance(size, (tuple, list)) else (size,)
        if shape[-1:] != (self._lanes,):
            raise ValueError(f"size must end with the number of trajectories ({self._lanes}), or be left out")
        rows = np.empty((math.prod(shape[:-1]), self._lanes))
        for row in rows:
            fill(self._state, self._lanes, row)
        return rows.reshape(shape)

    def _uniforms(self, size: Size, *parameters: Any) -> np.ndarray:
        return self._draw(draw_uniforms, size, *parameters)

    def random(self, size: Size = None) -> np.ndarray:
        return self._uniforms(size)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None) -> np.ndarray:
        return _shifted(self._uniforms(size, low, high), low, np.subtract(high, low))

    def standard_normal(self, size: Size = None) -> np.ndarray:
        return self._draw(draw_normals, size)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> np.ndarray:
        return _shifted(self._draw(draw_normals, size, loc, scale), loc, scale)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Size = None) -> np.ndarray:
        return np.exp(self.normal(mean, sigma, size))

    def standard_exponential(self, size: Size = None) -> np.ndarray:
        return self.exponential(1.0, size)

    def exponential(self, scale: Any = 1.0, size: Size = None) -> np.ndarray:
        return -np.log(self._uniforms(size, scale)) * scale

    def integers(self, low: Any, high: Any = None, size: Size = None, endpoint: bool = False) -> np.ndarray:
        low, high = (0, low) if high is None else (low, high)
        count = np.subtract(high, low) + endpoint
        return low + (count * self._uniforms(size, low, high)).astype(np.int64)

    def choice(self, a: Any, size: Size = None, *, p: Any = None) -> np.ndarray:
        values = np.arange(a) if np.ndim(a) == 0 else np.asarray(a)
        shares = np.cumsum(np.ones(len(values)) if p is None else p)
        if values.shape != shares.shape:
            raise ValueError("choice takes a flat list of values, and as many probabilities")
        return values[np.searchsorted(shares, shares[-1] * self._uniforms(size))]

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None) -> np.ndarray:
        return self._quantiles("laplace", size, loc, scale)

    def standard_t(self, df: Any, size: Size = None) -> np.ndarray:
        return self._quantiles("t", size, df)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Size = None) -> np.ndarray:
        return self._quantiles("gamma", size, shape, 0.0, scale)

    def beta(self, a: Any, b: Any, size: Size = None) -> np.ndarray:
        return self._quantiles("beta", size, a, b)

    def poisson(self, lam: Any = 1.0, size: Size = None) -> np.ndarray:
        return self._quantiles("poisson", size, lam).astype(np.int64)

    def binomial(self, n: Any, p: Any, size: Size = None) -> np.ndarray:
        return self._quantiles("binom", size, n, p).astype(np.int64)

    def _quantiles(self, law: str, size: Size, *parameters: Any) -> np.ndarray:
        from scipy import stats

        return getattr(stats, law).ppf(self._uniforms(size, *parameters), *parameters)

    def __getattr__(self, name: str) -> NoReturn:
        known = ", ".join(each for each in vars(KeyedGenerator) if not each.startswith("_"))
        raise AttributeError(f"the generator has no {name!r}; it has {known}")


def _shifted(draws: np.ndarray, offset: Any, factor: Any) -> np.ndarray:
    draws *= factor
    draws += offset
    return draws
