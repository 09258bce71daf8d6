"""ONNX Runtime's own attention operators, and what goes with them in a decoder."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.elements import FLOAT, FLOAT16, INT8, INT32, UINT8
from lockstep.fuzzing.operators._grids import operand, optional_zero, scales
from lockstep.fuzzing.registry import contrib


def _states(b: Builder, element: int, *shape: int) -> Value:
    return b.tensor(element, shape, 0.05, low=-1.5, high=1.5)


def _counts(b: Builder, values: Any) -> Value:
    return b.ints(values, 0.1, INT32)


def _angles(b: Builder, element: int, positions: int, pairs: int) -> list[Value]:
    angles = b.rng.uniform(-3, 3, (positions, pairs))
    return [b.given(elements.array(function(angles), element), 0.8) for function in (np.cos, np.sin)]


def _score_bias(b: Builder, element: int, scores: Shape) -> Value:
    return _states(b, element, b.pick((1, scores[0])), b.pick((1, scores[1])), *scores[2:])


def _key_mask(b: Builder, batch: int, queries: int, keys: int, *, starts: bool) -> Value | None:
    """In any of its forms. Each query keeps the first key, unless the sequences have `starts`."""
    ends = b.integers(batch, 1, keys)
    match b.pick(("none", "none", "ends", "packed", "flags", "rows", *["starts"] * starts)):
        case "ends":
            return _counts(b, ends)
        case "starts":
            return _counts(b, ends + [b.integer(0, end - 1) for end in ends])
        case "packed":
            return _counts(b, [*ends, *range(0, (batch + 1) * queries, queries), 0, *itertools.accumulate(ends)])
        case "none":
            return None
        case form:
            flags = b.rng.random((batch, keys) if form == "flags" else (batch, queries, keys)) < 0.7
            flags[..., 0] = True
            return _counts(b, flags)


def _options(b: Builder, heads: int) -> dict[str, Any]:
    return {
        "num_heads": heads,
        "scale": b.maybe(b.real(0.05, 1), 0.4),
        "mask_filter_value": b.maybe(b.pick((-100.0, -1e9)), 0.15),
    }


@contrib("Attention", "QAttention")
def projecting_attention(b: Builder) -> None:
    batch, tokens, features = b.integer(1, 3), b.size(longest=33), b.size(longest=65)
    heads, depth, past = b.integer(1, 3), b.size(longest=33), b.maybe(b.integer(1, 5), 0.35)
    plain = b.op == "Attention"
    widths = [heads * depth] * 2 + [heads * (b.size() if plain and not past and b.chance(0.3) else depth)]
    keys, reach = tokens + (past or 0), features**-0.5
    bias, mask = b.weights(FLOAT, (sum(widths),), low=-1, high=1), _key_mask(b, batch, tokens, keys, starts=True)
    cache = _states(b, FLOAT, 2, batch, heads, past, depth) if past else None
    inputs: list[Value | None]
    if plain:
        x = _states(b, FLOAT, batch, tokens, features)
        scores = _score_bias(b, FLOAT, (batch, heads, tokens, keys)) if not past and b.chance(0.3) else None
        inputs = [x, b.weights(FLOAT, (features, sum(widths)), low=-reach, high=reach), bias, mask, cache, scores]
    else:
        x = operand(b, UINT8, (batch, tokens, features), 0.05)
        w, columns = operand(b, b.pick((INT8, UINT8)), (features, sum(widths)), 0.8), b.pick(((), (sum(widths),)))
        steps = [b.given(scales(b, FLOAT, (), 1 / 100), 0.5), b.given(scales(b, FLOAT, columns, reach / 100), 0.9)]
        inputs = [x, w, bias, *steps, mask, optional_zero(b, x, ()), optional_zero(b, w, columns), cache]
    b.node(
        *inputs,
        outputs=2 if past else 1,
        unidirectional=b.flag(),
        qkv_hidden_sizes=b.maybe(widths, 1 if widths[2] != widths[0] else 0.3 * plain),
        **_options(b, heads),
    )


@contrib("MultiHeadAttention", weight=1)
def multi_head_attention(b: Builder) -> None:
    element = b.element((FLOAT, FLOAT16))
    batch, heads, queries, depth = b.integer(1, 3), b.integer(1, 3), b.size(longest=33), b.size(longest=64)
    cached = b.chance(0.3)  # The keys and the values of cross-attention come split into heads.
    causal = None if cached else b.flag()
    past = None if cached else b.maybe(b.integer(1, 5), 0.4)
    fresh = queries if causal or past else b.size(longest=33)
    keys, value_depth = fresh + (past or 0), depth if past or cached else b.mostly(depth, b.size())
    shows_scores = b.chance(0.2)
    b.finite = not shows_scores

    def part(size: int) -> Value:
        return _states(b, element, *((batch, heads, fresh, size) if cached else (batch, fresh, heads * size)))

    b.node(
        _states(b, element, batch, queries, heads * depth),
        part(depth),
        part(value_depth),
        b.weights(element, (heads * (2 * depth + value_depth),), low=-1, high=1) if b.chance() else None,
        _key_mask(b, batch, queries, keys, starts=False),
        _score_bias(b, element, (batch, heads, queries, keys)) if b.chance(0.3) else None,
        *(_states(b, element, batch, heads, past, depth) for _ in range(2) if past),
        outputs=[True, bool(past), bool(past), shows_scores],
        unidirectional=causal,
        **_options(b, heads),
    )


def _grouped(b: Builder, element: int, shape: Shape, key_heads: int, fresh: int) -> list[Value | None]:
    """The queries [batch, heads, tokens, depth] with their keys and values, apart or packed."""
    batch, heads, tokens, depth = shape
    if fresh and b.chance(0.35):
        return [_states(b, element, batch, tokens, (heads + 2 * key_heads) * depth), None, None]
    pair = [_states(b, element, batch, fresh, key_heads * depth) for _ in range(2)]
    return [_states(b, element, batch, tokens, heads * depth), *pair]


@contrib("GroupQueryAttention", weight=2)
def group_query_attention(b: Builder) -> None:
    element, key_heads, depth = b.element((FLOAT, FLOAT16)), b.integer(1, 3), b.pick((8, 16, 16, 32, 48, 64))
    heads, tokens = key_heads * b.integer(1, 3), b.pick((1, b.size(longest=33)))
    cache = b.weighted({"growing": 3, "preallocated": 3, "sliding": 3, "borrowed": 1})
    past, padded = b.pick((0, b.size(longest=65), b.size(longest=65))), cache != "borrowed" and b.chance(0.15)
    # Several tokens after a past need a batch of one, or their counts.
    batch = 1 if past and tokens > 1 and not padded else b.integer(1, 3)
    counts = b.integers(batch, 1, tokens) if padded else [tokens] * batch
    total = past + tokens
    last = [(b.integer(1, past) if i and past else past) + count - 1 for i, count in enumerate(counts)]
    window = b.maybe(b.size(longest=17), 1 if cache == "sliding" else 0.3)
    room = b.pick((0, b.integer(1, 5)))
    held = {"growing": past, "preallocated": total + room, "sliding": (window or 0) + room, "borrowed": total}[cache]
    rotates, shown = depth % 16 == 0 and b.chance(), b.maybe(b.integer(1, 2), 0.25 * (cache != "sliding"))
    b.node(
        *_grouped(b, element, (batch, heads, tokens, depth), key_heads, 0 if cache == "borrowed" else tokens),
        *(_states(b, element, batch, key_heads, held, depth) if held or padded else None for _ in range(2)),
        _counts(b, last),
        _counts(b, total),
        *(_angles(b, element, total + 3, 8 * b.integer(1, depth // 16)) if rotates else [None, None]),
        b.ints(b.rng.integers(0, 4, (batch, tokens)), 0.1) if rotates and b.chance(0.3) else None,
        _score_bias(b, element, (batch, heads, tokens, total)) if b.chance(0.25) else None,
        _states(b, element, heads) if b.chance(0.25) else None,
        *[None] * 4,
        _counts(b, counts) if padded else None,
        outputs=4 if shown else 3,
        num_heads=heads,
        kv_num_heads=key_heads,
        scale=b.maybe(b.real(0.05, 1), 0.4),
        softcap=b.maybe(b.real(0.5, 5), 0.25),
        smooth_softmax=b.maybe(1, 0.15),
        causal=b.maybe(0, 0.1 * (not window and not padded)),
        local_window_size=window,
        sliding_window_cache=1 if cache == "sliding" else None,
        do_rotary=int(rotates),
        rotary_interleaved=b.flag(),
        qk_output=shown,
    )


@contrib("SparseAttention")
def sparse_attention(b: Builder) -> None:
    element, key_heads, depth = b.element((FLOAT, FLOAT16)), b.integer(1, 2), b.pick((16, 32, 64))
    layouts, block, blocks = b.integer(1, 2), b.mostly(16, 32), b.integer(1, 4)
    batch, heads, total = b.integer(1, 2), key_heads * layouts * b.integer(1, 2), b.integer(1, block * blocks)
    tokens, rotates = b.pick((1, total)), b.chance()
    lengths = [total] + [b.mostly(total, b.integer(min(2, total), total)) for _ in range(batch - 1)]
    masks = np.tril(b.rng.random((layouts, blocks, blocks)) < 0.5) | np.eye(blocks, dtype=bool)
    columns = np.full((layouts, masks.sum(axis=(1, 2)).max()), -1)
    for row, mask in zip(columns, masks, strict=True):
        row[: mask.sum()] = mask.nonzero()[1]
    b.node(
        *_grouped(b, element, (batch, heads, tokens, depth), key_heads, tokens),
        *(b.input(b.values(element, (batch, key_heads, block * blocks, depth))) for _ in range(2)),
        b.ints(np.pad(masks.sum(axis=2).cumsum(axis=1), [(0, 0), (1, 0)]), element=INT32),
        b.ints(columns, element=INT32),
        _counts(b, total),
        _counts(b, lengths),
        *(_angles(b, element, block * blocks, depth // 2) if rotates else []),
        outputs=3,
        num_heads=heads,
        kv_num_heads=key_heads,
        sparse_block_size=block,
        scale=b.maybe(b.real(0.05, 1), 0.4),
        do_rotary=int(rotates),
        rotary_interleaved=b.flag(),
    )


@contrib("RotaryEmbedding", "MRotaryEmbedding")
def rotary_embedding(b: Builder) -> None:
    element, batch, heads, tokens = b.element((FLOAT, FLOAT16)), b.integer(1, 3), b.integer(1, 3), b.size(longest=17)
    pairs = b.size(longest=65, long=0.25)
    turned, flat = b.maybe(b.integer(1, pairs)), b.chance()
    sections: dict[str, Any] = {}
    if b.op == "MRotaryEmbedding":
        height, width = b.integers(2, 0, (turned or pairs) // 3)
        sections = {"mrope_section": [(turned or pairs) - height - width, height, width], "mrope_layout": b.flag()}
    positions = (3, batch, tokens) if sections else b.mostly((batch, tokens), (1,))
    b.node(
        b.tensor(element, (batch, tokens, heads * 2 * pairs) if flat else (batch, heads, tokens, 2 * pairs)),
        b.given(b.indices(positions, 5, negative=False)),
        *_angles(b, element, tokens + 4, b.mostly(turned or pairs, pairs, rate=0 if sections else 0.2)),
        num_heads=b.maybe(heads, 1 if turned or sections else 0.5),
        rotary_embedding_dim=turned and 2 * turned,
        interleaved=b.flag(),
        **sections,
    )


@contrib("LinearAttention")
def linear_attention(b: Builder) -> None:
    element = b.element((FLOAT, FLOAT16))
    batch, tokens, depth, value_depth = b.integer(1, 2), b.size(longest=65), b.size(longest=33), b.size(longest=33)
    key_heads, share = b.integer(1, 2), b.integer(1, 3)
    value_heads = key_heads * b.integer(1, 2)
    heads = b.pick((key_heads, value_heads * share))
    stated = b.pick((None, "linear", "gated", "delta", "gated_delta"))
    rule, reach = stated or "gated_delta", depth**-0.5  # The delta rule is stable for keys no longer than 1.

    def per_token(width: int, low: float, high: float) -> Value:
        return b.tensor(element, (batch, tokens, width), 0.05, low=low, high=high)

    b.node(
        per_token(heads * depth, -2, 2),
        per_token(key_heads * depth, -reach, reach),
        per_token(value_heads * value_depth, -2, 2),
        b.tensor(element, (batch, value_heads, depth, value_depth)) if b.chance() else None,
        per_token(value_heads * b.pick((1, depth)), -1, 0) if "gated" in rule else None,
        per_token(b.pick((1, value_heads)), 0, 1) if "delta" in rule else None,
        outputs=2,
        q_num_heads=heads,
        kv_num_heads=value_heads,
        update_rule=stated,
        scale=b.pick((None, 0.0, b.real(0.1, 1))),
        chunk_size=b.maybe(b.pick((1, 2, 16)), 0.3),
    )


@contrib("LinearAttentionGate")
def linear_attention_gate(b: Builder) -> None:
    element, shape, reach = b.element((FLOAT, FLOAT16)), b.shape(3, empty=0), b.mostly(3, 40)
    rate = b.tensor(element, shape, low=-reach, high=reach) if b.chance(0.7) else None
    b.node(
        b.tensor(element, shape, low=-reach, high=reach),
        b.weights(FLOAT, shape[2:]),
        b.weights(FLOAT, shape[2:], low=-16, high=0),
        rate,
        outputs=2 if rate else 1,
    )


@contrib("CausalConvWithState")
def causal_conv(b: Builder) -> None:
    element = b.element((FLOAT, FLOAT16))
    batch, taps, dilation, last = b.integer(1, 3), b.integer(1, 5), b.maybe(b.integer(1, 3)), b.flag()
    axes = b.shape((1, 2) if last else 1, empty=0, most=65)
    channels = int(np.prod(axes))

    def tokens(count: int) -> Value:
        return b.tensor(element, (batch, count, *axes) if last else (batch, channels, count))

    b.node(
        tokens(b.size(longest=65)),
        b.weights(element, (channels, 1, taps)),
        b.weights(element, (channels,)) if b.chance() else None,
        tokens((taps - 1) * (dilation or 1)) if b.chance() else None,
        outputs=2,
        dilation=dilation,
        channels_last=last,
        activation=b.pick((None, "none", "silu", "swish")),
    )
