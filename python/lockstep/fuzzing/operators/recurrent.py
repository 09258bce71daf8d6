"""RNN, GRU and LSTM."""

from __future__ import annotations

from typing import Any

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.registry import recipe

# Gates, and activations in one direction.
_CELLS = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}
# How many of alpha and beta each takes. ThresholdedRelu is missing, since no input keeps every step from its edge.
_BOUNDED = {"Sigmoid": 0, "Tanh": 0, "Softsign": 0, "HardSigmoid": 2, "ScaledTanh": 2}
_ACTIVATIONS = {**_BOUNDED, "Relu": 0, "Softplus": 0, "LeakyRelu": 1, "Elu": 1, "Affine": 2}


def _activations(b: Builder, count: int, steps: int) -> dict[str, Any]:
    names = [b.pick(_ACTIVATIONS if steps <= 3 else _BOUNDED) for _ in range(count)]
    alphas, betas = ([b.real(0.2, 0.9) for name in names if _ACTIVATIONS[name] > i] for i in range(2))
    return {"activations": names, "activation_alpha": alphas or None, "activation_beta": betas or None}


@recipe("RNN", "GRU", "LSTM", weight=2)
def recurrent(b: Builder) -> None:
    element, (gates, functions), lstm = b.type("T"), _CELLS[b.op], b.op == "LSTM"
    steps, batch = b.size(1, 5, long=0.05, longest=17), b.size(1, 3, long=0.05, longest=17)
    features, hidden = b.size(longest=33), b.size(longest=65)
    direction = b.pick((None, "forward", "reverse", "bidirectional", "bidirectional"))
    directions = 2 if direction == "bidirectional" else 1
    layout = b.mostly(None, 0, 1) if b.has("layout") else None

    def weights(*shape: int, inputs: int = 1) -> Value:
        """Small enough that the gates do not saturate, and that rounding does not grow from step to step."""
        return b.weights(element, (directions, *shape), low=-(inputs**-0.5), high=inputs**-0.5)

    def state() -> Value | None:
        shape = (batch, directions, hidden) if layout else (directions, batch, hidden)
        return b.tensor(element, shape, low=-1, high=1) if b.chance() else None

    inputs = [
        b.tensor(element, (batch, steps, features) if layout else (steps, batch, features), 0.05, low=-2, high=2),
        weights(gates * hidden, features, inputs=features),
        weights(gates * hidden, hidden, inputs=hidden),
        weights(2 * gates * hidden) if b.chance(0.7) else None,
        b.ints(b.integers(batch, b.mostly(1, 0, rate=0.1), steps), 0.2, elements.INT32) if b.chance(0.4) else None,
        state(),
    ]
    if lstm:
        inputs += [state(), weights(3 * hidden) if b.chance(0.4) else None]
    outputs = [b.chance(0.7) for _ in b.schema.outputs]
    outputs[b.integer(0, len(outputs) - 1)] = True
    b.node(
        *inputs,
        outputs=outputs,
        hidden_size=hidden,
        direction=direction,
        layout=layout,
        clip=b.maybe(b.real(0.3, 2), 0.2),
        output_sequence=1 if b.has("output_sequence") and outputs[0] else None,
        **{name: b.flag() for name in ("linear_before_reset", "input_forget") if b.has(name) and b.chance(0.6)},
        **(_activations(b, directions * functions, steps) if b.chance(0.35) else {}),
    )
