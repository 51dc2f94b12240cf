"""Exact answers for the two example models, from every run of gusts and from the queue's generator matrix."""

from itertools import product
from pathlib import Path

import numpy as np
from scipy.linalg import expm

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


def vehicle_runs(steps, gain=3):
    """The gusts (steps, n) and positions (steps + 1, n) of all the equally likely runs."""
    gusts = np.array([*product((-1, 0, 1), repeat=steps)]).T
    wind = speed = position = np.zeros(gusts.shape[1], int)
    positions = [position]
    for gust in gusts:
        moved = position + speed + wind + gust
        wind, speed, position = wind + gust, speed - gain * np.sign(moved) + 2 * np.sign(position), moved
        positions.append(position)
    return gusts, np.array(positions)


class Tandem:
    def __init__(self, c=5):
        self.states = list(product(range(c + 1), (1, 2), range(c + 1)))
        self.a, self.phase, self.b = np.array(self.states).T
        self.rates = np.zeros((len(self.states),) * 2)
        for row, (a, phase, b) in zip(self.rates, self.states, strict=True):
            for possible, rate, target in (
                (a < c, 4 * c, (a + 1, phase, b)),
                (a and phase == 1, 0.2, (a, 2, b)),
                (a and b < c, 1.8 if phase == 1 else 2, (a - 1, 1, b + 1)),
                (b, 4, (a, phase, b - 1)),
            ):
                if possible:
                    row[self.states.index(target)] += rate
        self.rates -= np.diag(self.rates.sum(axis=1))
        self.start = np.eye(len(self.states))[self.states.index((0, 1, 0))]

    def moves(self, time, stop=False):
        """The transition matrix, with the states in `stop` absorbing."""
        return expm(time * self.rates * ~np.broadcast_to(stop, len(self.rates))[:, None])

    def reach(self, goal, time, avoid=False):
        """The probability from each state."""
        return self.moves(time, goal | avoid) @ goal

    def until(self, goal, reward):
        """The expected integral of the reward before the goal, and the distribution on arrival."""
        visits = np.linalg.solve(-self.rates[np.ix_(~goal, ~goal)].T, self.start[~goal])
        return visits @ np.broadcast_to(reward, goal.shape)[~goal], visits @ self.rates[~goal] * goal
