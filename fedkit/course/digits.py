"""The task that the labs train unless they are given another."""

import fedkit as fk


def digits_task(clients: int = 50, seed: int = 0) -> fk.KerasTask:
    """A small network that reads handwritten digits. Its first weights follow from `seed`."""
    import keras

    model = keras.Sequential([keras.Input((64,))])
    for layer, (units, activation) in enumerate([(32, "relu"), (10, "softmax")]):
        initializer = keras.initializers.GlorotUniform(2 * seed + layer)
        model.add(keras.layers.Dense(units, activation, kernel_initializer=initializer))
    model.compile(keras.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return fk.KerasTask(model, fk.data.partition(fk.data.digits(), fk.data.IID(), clients, seed), batch_size=10)
