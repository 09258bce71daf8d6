"""Plug-in runtimes: Lockstep's engine with planted faults."""

import os

import lockstep


def buggy(model, feeds, optimize):
    """Tanh is a little off, Floor crashes, and Ceil has no kernel."""
    for node in model.graph.node:
        if node.op_type == "Tanh":
            node.op_type = "Erf"
        if node.op_type == "Floor":
            os.abort()
        if node.op_type == "Ceil":
            raise NotImplementedError("no kernel for Ceil")
    return lockstep.Evaluator(model).run(None, feeds)


def eager(model, feeds, optimize):
    """Its optimiser drops a Not before a Where, and forgets to swap the branches."""
    negated = {node.output[0]: node.input[0] for node in model.graph.node if node.op_type == "Not"}
    for node in model.graph.node:
        if optimize and node.op_type == "Where":
            node.input[0] = negated.get(node.input[0], node.input[0])
    return lockstep.Evaluator(model).run(None, feeds)
