"""Trains the Mountain Car controller: python configs/studies/train_controller.py [OUTPUT.h5]

The motor is too weak to climb the hill, so the car must swing. The network learns from a rule: push along
the velocity until the car has nearly the energy to reach the top, then brake. It needs the tensorflow extra.
"""

import sys
from pathlib import Path

import keras
import numpy as np

GRAVITY, TOP = 0.0025, np.pi / 6


def energy(position, velocity):
    return velocity**2 / 2 + GRAVITY / 3 * np.sin(3 * position)


def rule(position, velocity):
    lacking = 0.9 * energy(TOP, 0) - energy(position, velocity)
    return np.tanh(velocity / 0.004) * np.tanh(lacking / 0.0003)


def train(path, epochs=60):
    keras.utils.set_random_seed(1)
    states = np.random.default_rng(1).uniform((-1.6, -0.08), (0.6, 0.08), (20_000, 2))
    network = keras.Sequential(
        [
            keras.Input((2,)),
            keras.layers.Normalization(mean=[-0.5, 0.0], variance=[0.4**2, 0.02**2]),
            keras.layers.Dense(16, activation="relu"),
            keras.layers.Dense(16, activation="relu"),
            keras.layers.Dense(1, activation="tanh"),
        ]
    )
    learner = keras.Sequential([network])  # so that the optimiser's state stays out of the file
    learner.compile(keras.optimizers.Adam(0.01), "mse")
    history = learner.fit(states, rule(*states.T), batch_size=500, epochs=epochs, verbose=0)
    network.save(path)
    print(f"Saved {path}; mean squared error {history.history['loss'][-1]:.4f}")


if __name__ == "__main__":
    train(sys.argv[1] if len(sys.argv) > 1 else Path(__file__).parents[1] / "mountain-car.h5")
