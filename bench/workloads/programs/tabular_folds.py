"""Regression on a table over five folds: a fresh model for each, with the usual callbacks."""

import harness
import keras
import numpy as np

ROWS, COLUMNS, FOLDS = 2003, 13, 5
watch = harness.Stopwatch()
rng = np.random.default_rng(0)
table = rng.normal(rng.normal(size=COLUMNS), rng.uniform(0.5, 3, COLUMNS), (ROWS, COLUMNS))
prices = np.sin(table[:, 0]) + table[:, 1] * table[:, 2] / 9 + rng.normal(0, 0.3, ROWS)

errors = []
for fold, held in enumerate(np.array_split(np.arange(ROWS), FOLDS)):
    keras.utils.set_random_seed(fold)
    kept = np.setdiff1d(np.arange(ROWS), held)
    scaled = (table - table[kept].mean(axis=0)) / table[kept].std(axis=0)
    model = keras.Sequential(
        [
            keras.Input((COLUMNS,)),
            keras.layers.Dense(64, "elu", kernel_regularizer=keras.regularizers.L2(1e-4)),
            keras.layers.BatchNormalization(),
            keras.layers.Dense(32, "elu"),
            keras.layers.Dense(1),
        ]
    )
    model.compile("rmsprop", "mse", metrics=["mae"])
    callbacks = [
        keras.callbacks.EarlyStopping(patience=20),
        keras.callbacks.LearningRateScheduler(lambda _, rate: rate * 0.9),
    ]
    validation = scaled[held], prices[held]
    model.fit(
        scaled[kept], prices[kept], 16, 20, 0, callbacks=callbacks, validation_data=validation
    )
    errors.append(np.abs(model.predict(scaled[held], verbose=0)[:, 0] - prices[held]).mean())
watch.report(errors)
