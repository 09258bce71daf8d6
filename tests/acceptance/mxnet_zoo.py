"""Exports one of Gluon's architectures with random weights: `python mxnet_zoo.py NAME SIZE FOLDER`, on real MXNet."""

import sys

import mxnet as mx
import numpy as np

name, size, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
mx.random.seed(0)
net = mx.gluon.model_zoo.vision.get_model(name, classes=10)
net.initialize(mx.init.Xavier(factor_type="in", magnitude=4))
net.hybridize()
image = mx.nd.random.uniform(-1, 1, (1, 3, size, size))
net(image)
# Biases and statistics start as zeros and ones, which would hide a mix-up among them.
for parameter in net.collect_params().values():
    if len(parameter.shape) == 1:
        parameter.set_data(parameter.data() + mx.nd.random.uniform(-0.2, 0.2, parameter.shape))
np.savez(f"{folder}/inputs.npz", data=image.asnumpy())
np.savez(f"{folder}/expected.npz", net(image).asnumpy())
net.export(f"{folder}/model")
