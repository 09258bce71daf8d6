"""A real runtime with a fault planted in it."""

import onnx

from lockstep.runtimes import Runtime


class Tampering(Runtime):
    """Hands `runtime` each model with the node called `victim` made a LeakyRelu of another slope."""

    def __init__(self, runtime, victim):
        self.name, self._runtime, self._victim = runtime.name, runtime, victim

    def prepare(self, model, **options):
        proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        for node in proto.graph.node:
            if node.name.partition("/")[0] == self._victim:
                node.CopyFrom(onnx.helper.make_node("LeakyRelu", node.input, node.output, node.name, alpha=0.25))
        return self._runtime.prepare(proto.SerializeToString(), **options)

    def placement(self, model, feeds):
        return self._runtime.placement(model, feeds)
