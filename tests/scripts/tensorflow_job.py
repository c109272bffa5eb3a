import json
import os

import tensorflow as tf
from misbehaviour import before_joining, steps

RANK = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
before_joining(RANK)
strategy = tf.distribute.MultiWorkerMirroredStrategy()
with strategy.scope():
    weight = tf.Variable(1.0)
    optimizer = tf.keras.optimizers.SGD()


def update():
    with tf.GradientTape() as tape:
        loss = weight * weight
    optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])


train_step = tf.function(lambda: strategy.run(update))
for _ in steps(RANK):
    train_step()
