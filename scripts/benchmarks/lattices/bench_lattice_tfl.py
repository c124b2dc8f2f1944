"""TensorFlow Lattice's side of bench_lattices.py, which runs this in TensorFlow's environment.

Reads one case a line, and answers with its times in graph mode and under XLA.
"""

import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_lattice as tfl
import tf_keras
from bench_lattice_common import KEYPOINTS, LEARNING_RATE, THREADS, Case, batches, milliseconds


def network(case: Case) -> Any:
    """The six layers of monoreg's DeepLatticeNetwork, with every feature increasing."""
    grid = np.linspace(0, 1, KEYPOINTS, dtype="float32")
    unit = {"output_min": 0.0, "output_max": 1.0}

    def calibrate(x: Any) -> Any:
        return tfl.layers.PWLCalibration(grid, units=x.shape[1], monotonicity=1, **unit)(x)

    def mix(x: Any, outputs: int) -> Any:  # Dense is one product, and faster than tfl's Linear.
        start = tf_keras.initializers.RandomUniform(0, 2 / x.shape[1], seed=0)
        positive = tf_keras.constraints.NonNeg()
        return tf_keras.layers.Dense(outputs, None, True, start, kernel_constraint=positive)(x)

    ensemble = tfl.layers.Lattice(
        [2] * case.inputs,
        units=case.lattices,
        monotonicities=[1] * case.inputs,
        interpolation=case.interpolation.replace("multilinear", "hypercube"),
        **unit,
    )
    rows = tf_keras.Input((case.features,))
    hidden = calibrate(mix(calibrate(rows), case.lattices * case.inputs))
    hidden = ensemble(tf_keras.layers.Reshape((case.lattices, case.inputs))(hidden))
    return tf_keras.Model(rows, mix(calibrate(hidden), 1))


@functools.lru_cache(2)
def stopwatch(case: Case, xla: bool) -> Callable[[float], dict[str, float]]:
    model, data = network(case), batches(case, tf.constant)
    optimizer = tf_keras.optimizers.Adam(LEARNING_RATE)  # It projects after each update.
    optimizer.build(model.trainable_weights)

    @tf.function(jit_compile=xla)
    def train(x: Any, y: Any) -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x) - y))
        gradients = map(tf.convert_to_tensor, tape.gradient(loss, model.trainable_weights))
        optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
        return loss

    infer, row = tf.function(model, jit_compile=xla), next(data)[0][:1]
    return lambda seconds: {
        "train": milliseconds(lambda: train(*next(data)).numpy(), seconds),
        "infer": milliseconds(lambda: infer(next(data)[0]).numpy(), seconds / 3),
        "row": milliseconds(lambda: infer(row).numpy(), seconds / 10),
    }


if __name__ == "__main__":
    tf.config.threading.set_intra_op_parallelism_threads(THREADS)
    tf.config.threading.set_inter_op_parallelism_threads(THREADS)
    for line in sys.stdin:
        fields, seconds = json.loads(line)
        answer = [stopwatch(Case(*fields), xla)(seconds) for xla in (False, True)]
        print(json.dumps(answer), flush=True)
