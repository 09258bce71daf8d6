"""Attention, its linear form, and rotary embeddings."""

from __future__ import annotations

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.registry import recipe


def _mask(b: Builder, element: int, scores: Shape) -> Value:
    """Of booleans, or of floats of which some may be minus infinity. Each query most often keeps a key."""
    shape = (*(b.mostly(size, 1, rate=0.4) for size in scores[b.integer(0, 2) : 2]), b.mostly(scores[2], 1), scores[3])
    seen = b.rng.random(shape) < 0.7
    if b.chance(0.85):
        seen[..., 0] = True
    if b.chance():
        return b.given(seen)
    bias = b.rng.uniform(-2, 2, shape)
    return b.given(elements.array(np.where(seen, bias, -np.inf) if b.chance(0.4) else bias, element))


@recipe("Attention", weight=4)
def attention(b: Builder) -> None:
    element, batch, packed = b.type("T1"), b.integer(1, 3), b.chance()
    b.symbolic = False  # Shape inference takes an unknown size for 0.
    key_heads = b.integer(1, 3)
    heads = key_heads * b.mostly(1, 2, 3, rate=0.4)
    queries = b.size(1, 5, longest=65, long=0.06)
    keys = queries if b.chance() else b.size(longest=129, long=0.06)
    depth = b.size(longest=64, long=0.15)
    value_depth = b.mostly(depth, b.size(longest=33), rate=0.4)
    cache = b.weighted({"none": 5, "inside": 3, "outside": 2 * (b.version >= 24)})
    past = b.size(0 if b.chance(0.1) else 1, longest=33) if cache == "inside" else 0
    lengths = b.integers(batch, 1, keys) if cache == "outside" else None
    masked = b.integer(max(lengths or [1]), past + keys) if b.version >= 24 and b.chance(0.15) else past + keys

    def states(count: int, tokens: int, size: int, flat: bool) -> Value:
        shape = (batch, tokens, count * size) if flat else (batch, count, tokens, size)
        return b.tensor(element, shape, 0.05, low=-1.5, high=1.5)

    causal, shows_scores = b.flag(), b.chance(0.3)
    b.finite = not shows_scores  # Masked scores are minus infinity.
    b.node(
        states(heads, queries, depth, packed),
        states(key_heads, keys, depth, packed),
        states(key_heads, keys, value_depth, packed),
        _mask(b, element, (batch, heads, queries, masked)) if b.chance() else None,
        states(key_heads, past, depth, False) if cache == "inside" else None,
        states(key_heads, past, value_depth, False) if cache == "inside" else None,
        b.ints(lengths, 0.2) if lengths else None,
        outputs=[True, cache == "inside", cache == "inside", shows_scores],
        q_num_heads=heads if packed else None,
        kv_num_heads=key_heads if packed else None,
        is_causal=causal,
        scale=b.maybe(b.real(0.05, 1), 0.4),
        softcap=b.maybe(b.real(0.5, 5), 0.25),
        softmax_precision=b.maybe(b.pick((elements.FLOAT, elements.DOUBLE, element)), 0.15),
        qk_matmul_output_mode=b.maybe(b.integer(0, 3), 0.85 * shows_scores),
        left_window_size=b.maybe(b.integer(-1, 3), 0.4 * b.has("left_window_size")),
        right_window_size=b.maybe(b.integer(-1, 0 if causal else 3), 0.4 * b.has("right_window_size")),
    )


@recipe("LinearAttention")
def linear_attention(b: Builder) -> None:
    element, batch, tokens = b.type("T"), b.integer(1, 2), b.size(longest=65)
    key_heads, share, depth, value_depth = b.integer(1, 3), b.integer(1, 3), b.size(longest=33), b.size(longest=33)
    by_values = b.has("v_num_heads") and b.chance(0.4)
    heads, value_heads = (key_heads, key_heads * share) if by_values else (key_heads * share, key_heads)
    stated = b.pick((None, "linear", "gated", "delta", "gated_delta"))
    rule = stated or "gated_delta"
    reach = depth**-0.5  # The delta rule is stable for keys no longer than 1.

    def per_token(width: int, low: float, high: float) -> Value:
        return b.tensor(element, (batch, tokens, width), 0.05, low=low, high=high)

    state = b.mostly(element, elements.FLOAT)
    b.node(
        per_token(heads * depth, -2, 2),
        per_token(key_heads * depth, -reach, reach),
        per_token(value_heads * value_depth, -2, 2),
        b.tensor(state, (batch, value_heads, depth, value_depth)) if b.chance() else None,
        per_token(value_heads * b.pick((1, depth)), -1, 0) if "gated" in rule else None,
        per_token(b.pick((1, value_heads)), 0, 1) if "delta" in rule else None,
        outputs=b.integer(2, len(b.schema.outputs)),
        q_num_heads=heads,
        kv_num_heads=key_heads,
        v_num_heads=value_heads if by_values else None,
        update_rule=stated,
        scale=b.pick((None, 0.0, b.real(0.1, 1))),
        chunk_size=b.maybe(b.pick((1, 2, 16)), 0.3),
    )


@recipe("RotaryEmbedding")
def rotary_embedding(b: Builder) -> None:
    element, batch, heads, tokens = b.type("T"), b.integer(1, 3), b.integer(1, 3), b.size(longest=17)
    pairs, packed = b.size(longest=65, long=0.25), b.chance()
    turned = b.maybe(b.integer(1, pairs), 0.4)
    positions = b.maybe(b.integer(b.mostly(tokens, 1, rate=0.1), 2 * tokens + 2), 0.6)
    angles = b.rng.uniform(-3, 3, (*((positions,) if positions else (batch, tokens)), turned or pairs))
    b.node(
        b.tensor(element, (batch, tokens, heads * 2 * pairs) if packed else (batch, heads, tokens, 2 * pairs)),
        b.given(elements.array(np.cos(angles), element), 0.6),
        b.given(elements.array(np.sin(angles), element), 0.6),
        b.given(b.indices((batch, tokens), positions, negative=False)) if positions else None,
        num_heads=heads if packed else None,
        interleaved=b.flag(),
        rotary_embedding_dim=2 * turned if turned else b.maybe(0, 0.2),
    )
