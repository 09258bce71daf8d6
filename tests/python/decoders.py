"""Small decoders, and the models around them."""

import numpy as np
import onnx

from graphs import normal, parse

WORDS, WIDTH = 8, 4
_WEIGHTS = {
    "table": normal(WORDS, WIDTH, seed=1),
    "places": normal(2048, WIDTH, seed=2),
    "w": normal(WIDTH, WORDS, seed=3) / 8,
    "one": np.array([1]),
}


def _parse(text, **more):
    weights = {name: value for name, value in (_WEIGHTS | more).items() if f"{name})" in text or f"({name}," in text}
    model = parse(text, **weights)
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model


def renamed(model, **names):
    for info in (*model.graph.input, *model.graph.output):
        info.name = names.get(info.name, info.name)
    for node in model.graph.node:
        for values in (node.input, node.output):
            values[:] = [names.get(name, name) for name in values]
    return model


def decoder(ballast=0):
    """Each token sees the sum of those that the mask keeps. The ballast is the bytes of a weight that is not used."""
    model = _parse(
        """(int64[batch,seq] input_ids, int64[batch,total] attention_mask, int64[batch,seq] position_ids,
            float[batch,past,4] past_key_0) => (float[batch,seq,8] logits, float[batch,total,4] present_key_0) {
            e = Gather (table, input_ids)  p = Gather (places, position_ids)  x = Add (e, p)
            present_key_0 = Concat <axis = 1> (past_key_0, x)
            kept = Cast <to = 1> (attention_mask)  row = Unsqueeze (kept, one)  seen = MatMul (row, present_key_0)
            h = Add (x, seen)  logits = MatMul (h, w)
        }"""
    )
    if ballast:
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(ballast, np.uint8), "ballast"))
    return model


def grouped(attributes="", dtype=np.float32):
    """As onnxruntime-genai's builder writes one: it counts its mask, and leaves the head's size open."""
    real = "float" if dtype == np.float32 else "float16"
    past, present = f"{real}[batch,1,past_length,kv_cache_dim]", f"{real}[batch,1,total,kv_cache_dim]"
    return _parse(
        f"""(int64[batch,seq] input_ids, int64[batch,total] attention_mask, {past} past_key, {past} past_value)
            => ({real}[batch,seq,8] logits, {present} present_key, {present} present_value) {{
            sums = ReduceSum <keepdims = 0> (attention_mask, one)  last = Sub (sums, one)  last32 = Cast <to = 6> (last)
            shape = Shape (attention_mask)  all = Gather (shape, second)  all32 = Cast <to = 6> (all)
            qkv = Gather (packed, input_ids)
            a, present_key, present_value = com.microsoft.GroupQueryAttention
                <num_heads = 1, kv_num_heads = 1{attributes}> (qkv, , , past_key, past_value, last32, all32)
            logits = MatMul (a, head)
        }}""",
        second=np.int64(1),
        packed=normal(WORDS, 48, dtype=dtype),
        head=normal(16, WORDS, seed=1, dtype=dtype),
    )


def encoder(speech=False):
    if speech:
        return _parse("(float[batch,6,4] features) => (float[batch,6,4] hidden) { hidden = Tanh (features) }")
    return _parse(
        """(int64[batch,source] input_ids, int64[batch,source] attention_mask)
            => (float[batch,source,4] last_hidden_state) {
            e = Gather (table, input_ids)  last_hidden_state = Tanh (e)
        }"""
    )


def crossing(kind, masked=True):
    """The decoder of an encoder, as optimum writes it: "first", "with_past" or "merged"."""
    mask = "int64[batch,source] encoder_attention_mask, " * masked
    states = "float[batch,source,4] encoder_hidden_states"
    past = "float[batch,past_length,4] past_decoder_key, float[batch,source,4] past_encoder_key"
    inputs = {"first": states, "with_past": past, "merged": f"{states}, {past}, bool[1] use_cache_branch"}[kind]
    crossed = ", float[batch,source,4] present_encoder_key" * (kind != "with_past")
    keys = {
        "first": "present_encoder_key = Neg (encoder_hidden_states)  keys = Identity (present_encoder_key)",
        "with_past": "keys = Identity (past_encoder_key)",
        "merged": """keys = If (use_cache_branch) <
                then_branch = cached () => (float[batch,source,4] old) { old = Identity (past_encoder_key) },
                else_branch = fresh () => (float[batch,source,4] new) { new = Neg (encoder_hidden_states) }>
            present_encoder_key = Identity (keys)""",
    }[kind]
    return _parse(
        f"""({mask}int64[batch,seq] input_ids, {inputs}) => (float[batch,seq,8] logits,
            float[batch,total,4] present_decoder_key{crossed}) {{
            {keys}  x = Gather (table, input_ids)
            present_decoder_key = {"Identity (x)" if kind == "first" else "Concat <axis = 1> (past_decoder_key, x)"}
            {"kept = Cast <to = 1> (encoder_attention_mask)  row = Unsqueeze (kept, one)" * masked}
            source_sum = {"MatMul (row, keys)" if masked else "ReduceSum (keys, one)"}
            own_sum = ReduceSum (present_decoder_key, one)
            h = Sum (x, source_sum, own_sum)  logits = MatMul (h, w)
        }}"""
    )
