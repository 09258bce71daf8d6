"""The attention operators, the standard's and com.microsoft's, against ONNX Runtime."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from helpers import assert_agrees, node_model, random_array, seeded

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
TYPES = st.sampled_from([np.float32, np.float32, np.float16])
FLAGS = st.integers(0, 1)
LENGTHS = st.sampled_from([1, 2, 5, 19])
SCALES = st.sampled_from([None, 0.7])


def arrays(dtype, *shapes):
    return [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def packed(x):
    """From [batch, heads, tokens, depth] to [batch, tokens, hidden]."""
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)


def angles(positions, pairs, dtype):
    theta = random_array([positions, pairs])
    return np.cos(theta).astype(dtype), np.sin(theta).astype(dtype)


def padding_mask(data, batch, queries, keys):
    """One of com.microsoft's forms, in which every query sees the first key."""
    ends = np.array([data.draw(st.integers(1, keys)) for _ in range(batch)], np.int32)
    flags = (random_array([batch, queries, keys], bool) | (np.arange(keys) == 0)).astype(np.int32)
    return data.draw(st.sampled_from([None, ends, flags[:, 0], flags]))


@seeded(100)
@given(data=st.data(), dtype=TYPES, queries=LENGTHS, fresh=LENGTHS, past=st.sampled_from([0, 3]), causal=FLAGS)
def test_attention(data, dtype, queries, fresh, past, causal):
    heads, key_heads = data.draw(st.sampled_from([(1, 1), (2, 2), (4, 2), (3, 1)]))
    keys = past + fresh
    q, *rest = arrays(
        dtype, [2, heads, queries, 8], *([2, key_heads, n, depth] for n in (fresh, past) for depth in (8, 5))
    )
    mask_shape = data.draw(st.sampled_from([[queries, keys], [2, 1, queries, keys], [2, heads, queries, keys]]))
    mask = data.draw(st.sampled_from([None, random_array(mask_shape, bool), random_array(mask_shape, dtype)]))
    inputs = [q, *rest[:2], mask, *(rest[2:] if past else [])]
    attributes = {"is_causal": causal, "scale": data.draw(SCALES), "softcap": data.draw(st.sampled_from([0.0, 2.0]))}
    if data.draw(st.booleans()):
        inputs[:3] = map(packed, inputs[:3])
        attributes |= {"q_num_heads": heads, "kv_num_heads": key_heads}
    if not past and data.draw(st.booleans()):
        inputs += [None, None, np.array([keys, data.draw(st.integers(1, keys))])]
    # After a past, ONNX Runtime drops the causal mask of a single query, even where it hides some of the new keys.
    allow = ["wrong"] if causal and past and queries == 1 and fresh > 1 else []
    assert_agrees(*node_model("Attention", inputs, opset=24, outputs=3 if past else 1, **attributes), allow=allow)


@seeded(30)
@given(dtype=TYPES, tokens=LENGTHS, pairs=st.sampled_from([2, 8]), interleaved=FLAGS, flat=FLAGS, standard=FLAGS)
def test_rotary(dtype, tokens, pairs, interleaved, flat, standard):
    x = random_array([2, 3, tokens, 16], dtype)
    x, positions = packed(x) if flat else x, np.abs(random_array([2, tokens], np.int64))
    cos, sin = angles(30, pairs, dtype)
    inputs = [x, cos, sin, positions] if standard else [x, positions if flat else np.array([4]), cos, sin]
    attributes = {"num_heads": 3, "rotary_embedding_dim": 2 * pairs, "interleaved": interleaved}
    assert_agrees(*node_model("RotaryEmbedding", inputs, **attributes, **({"opset": 23} if standard else MICROSOFT)))


@seeded(50)
@given(data=st.data(), tokens=LENGTHS, past=st.sampled_from([0, 3]), causal=FLAGS, biased=FLAGS, scale=SCALES)
def test_projecting_attention(data, tokens, past, causal, biased, scale):
    widths = [16, 16, 16 if past else 6]
    x, weights, bias, cache, scores = arrays(
        np.float32, [2, tokens, 40], [40, sum(widths)], [sum(widths)], [2, 2, 2, past, 8], [1, 2, tokens, tokens]
    )
    mask = padding_mask(data, 2, tokens, past + tokens)
    inputs = [x, weights / 4, bias, mask, cache if past else None, scores if biased and not past else None]
    attributes = {"num_heads": 2, "unidirectional": causal, "scale": scale, "qkv_hidden_sizes": widths}
    assert_agrees(*node_model("Attention", inputs, outputs=2 if past else 1, constants=[1], **attributes, **MICROSOFT))


@seeded(50)
@given(data=st.data(), queries=LENGTHS, past=st.sampled_from([0, 3]), causal=FLAGS, biased=FLAGS, scale=SCALES)
def test_multi_head_attention(data, queries, past, causal, biased, scale):
    fresh = queries if causal or past else data.draw(LENGTHS)
    keys = past + fresh
    q, k, v, bias, scores, *caches = arrays(
        np.float32,
        [2, queries, 16],
        [2, fresh, 16],
        [2, fresh, 16],
        [48],
        [2, 1, queries, keys],
        *[[2, 2, past, 8]] * 2,
    )
    inputs = [
        q,
        k,
        v,
        bias,
        padding_mask(data, 2, queries, keys),
        scores if biased else None,
        *(caches if past else []),
    ]
    attributes = {"num_heads": 2, "unidirectional": causal, "scale": scale}
    assert_agrees(*node_model("MultiHeadAttention", inputs, outputs=3 if past else 1, **attributes, **MICROSOFT))


@seeded(100)
@given(data=st.data(), dtype=TYPES, tokens=LENGTHS, past=st.sampled_from([0, 6]), room=st.sampled_from([0, 25]))
def test_group_query_attention(data, dtype, tokens, past, room):
    batch = 1 if past and tokens > 1 else 2
    total = past + tokens
    q, k, v, scores, sinks, *caches = arrays(
        dtype,
        [batch, tokens, 64],
        *[[batch, tokens, 32]] * 2,
        [1, 4, tokens, total],
        [4],
        *[[batch, 2, past + room, 16]] * 2,
    )
    parts = [q, k, v] if data.draw(st.booleans()) else [np.concatenate([q, k, v], axis=-1), None, None]
    last = np.array([total - 1, total - 1 - past // 2][:batch], np.int32)
    rotates = data.draw(FLAGS)
    optional = [np.abs(random_array([batch, tokens], np.int64)) if rotates else None, scores, sinks]
    inputs = [*parts, *(caches if past + room else [None, None]), last, np.int32(total)]
    inputs += [
        *(angles(60, 8, dtype) if rotates else [None, None]),
        *(x if data.draw(FLAGS) else None for x in optional),
    ]
    attributes = {
        "do_rotary": rotates,
        "rotary_interleaved": data.draw(FLAGS),
        "local_window_size": data.draw(st.sampled_from([-1, 3])),
        "softcap": data.draw(st.sampled_from([0.0, 2.0])),
        "smooth_softmax": data.draw(FLAGS),
        "scale": data.draw(SCALES),
    }
    model = node_model("GroupQueryAttention", inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes, **MICROSOFT)
    assert_agrees(*model)


@seeded(15)
@given(past=st.sampled_from([0, 3]), valid=st.integers(1, 5))
def test_group_query_attention_with_padding(past, valid):
    q, k, v, *caches = arrays(np.float32, [2, 5, 64], *[[2, 5, 32]] * 2, *[[2, 2, 8, 16]] * 2)
    counts = np.array([5, valid], np.int32)
    inputs = [q, k, v, *caches, past + counts - 1, np.int32(past + 5), *angles(9, 8, np.float32)]
    inputs += [*[None] * 7, counts] if past else []  # Only a first prompt can be padded without query_seqlens.
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    # The padding's own outputs are open, and older releases lack query_seqlens.
    allow = ["unspecified", "failed"] if past else ["unspecified"]
    assert_agrees(*node_model("GroupQueryAttention", inputs, outputs=3, **attributes, **MICROSOFT), allow=allow)
