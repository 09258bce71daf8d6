"""Export language models, as optimum and onnxruntime-genai's builder write them.

    python tools/language_models.py optimum-t5-float32 builder-lfm2-int4

Each becomes a folder under language/ in the cache of tools/models.py, and its path is printed. With no name, all the
tiny ones are made.
The two exporters need different releases of transformers, and so run in the interpreters that
$LOCKSTEP_OPTIMUM_PYTHON and $LOCKSTEP_BUILDER_PYTHON name. Only SmolLM2 is downloaded: the rest have seeded weights.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from models import UnavailableError, cache_folder

WORDS = ["<pad>", "<s>", "</s>", "<unk>", "The", "capital", "of", "France", "is", *(f"w{i}" for i in range(247))]
_TOKENS = {"vocab_size": len(WORDS), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = _TOKENS | {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 256,
}
_ONE_AND_A_HALF_BILLION = {
    "vocab_size": 151936,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_hidden_layers": 28,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
    "dtype": "float16",
}
_WINDOW = {"sliding_window": 48}  # Longer than the usual prefill, so that it takes a set of its own.
_ALTERNATING = _WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
_SEQ2SEQ = _TOKENS | {"d_model": 64, "decoder_start_token_id": 1}
_WHISPER = _SEQ2SEQ | {
    f"{side}_{key}": size
    for side in ("encoder", "decoder")
    for key, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 128))
}
_LINEAR = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "head_dim": 64,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}

# By the model type of transformers.
CONFIGS: dict[str, dict[str, Any]] = {
    "llama": _DECODER,
    "mistral": _DECODER | _WINDOW,
    "gemma2": _DECODER | _ALTERNATING | {"query_pre_attn_scalar": 16},
    "qwen3": _DECODER,
    "qwen2": _TOKENS | _ONE_AND_A_HALF_BILLION,
    "phi": _DECODER | {"num_key_value_heads": 2, "num_attention_heads": 2, "head_dim": 32},
    "gpt2": _TOKENS | {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 256},
    "bloom": _TOKENS | {"hidden_size": 64, "n_layer": 2, "n_head": 4},
    "gpt_oss": _DECODER | _ALTERNATING | {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64},
    "lfm2": _DECODER | {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    "qwen3_5": {
        "text_config": _DECODER | _LINEAR,
        "vision_config": {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2},
    },
    "t5": _SEQ2SEQ | {"d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0},
    # The builder takes 30 seconds of sound for granted, which are 1,500 positions.
    "whisper": _WHISPER | {"max_target_positions": 64, "suppress_tokens": None, "begin_suppress_tokens": None},
}
ARCHITECTURES = {
    "optimum": ["llama", "gemma2", "gpt2", "bloom", "gpt_oss", "t5", "whisper"],
    "builder": ["llama", "mistral", "gemma2", "qwen3", "phi", "gpt_oss", "lfm2", "qwen3_5", "whisper"],
}
PRECISIONS = {"float32": "fp32", "float16": "fp16", "int4": "int4"}
NAMES = [f"{tool}-{kind}-{form}" for tool, kinds in ARCHITECTURES.items() for kind in kinds for form in PRECISIONS]
NAMES += ["builder-phi-float16_cpu", "builder-llama-float16_cpu"]
SMOLLM2 = [f"{tool}-smollm2-{form}" for tool in ARCHITECTURES for form in PRECISIONS]
LARGE = ["builder-qwen2-float16", "builder-qwen2-int4"]


def _smollm2() -> Path:
    return cache_folder() / "smollm2"


def _save_checkpoint(kind: str, folder: Path, **changes: Any) -> None:
    import tokenizers
    import torch
    import transformers

    if kind == "smollm2":
        shutil.copytree(_smollm2(), folder, dirs_exist_ok=True)
        return
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **CONFIGS[kind] | changes)
    loaders = {"whisper": "SpeechSeq2Seq", "t5": "Seq2SeqLM", "qwen3_5": "ImageTextToText"}
    model = getattr(transformers, f"AutoModelFor{loaders.get(kind, 'CausalLM')}").from_config(config)
    model.save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    special = dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), WORDS, strict=False))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special).save_pretrained(folder)


def _convert(folder: Path, precision: str) -> None:
    """Each model in place, as the copies on model hubs are made."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from optimum.onnx import merge_decoders

    from faults import in_float16

    merged = folder / "decoder_model_merged.onnx"
    for path in set(folder.glob("*.onnx")) - {merged}:
        if precision == "int4":
            quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)
            quantizer.process()
        onnx.save(quantizer.model.model if precision == "int4" else in_float16(onnx.load(path)), path)
    if merged.exists():
        parts = (folder / "decoder_model.onnx", folder / "decoder_with_past_model.onnx")
        merge_decoders(*parts, save_path=merged, strict=False)


def _add_packed_experts(checkpoint: Path) -> None:
    """The builder makes gpt-oss's int4 experts only from the MXFP4 blocks of its published checkpoint."""
    import torch
    from safetensors.torch import load_file, save_file

    weights = load_file(checkpoint / "model.safetensors")
    for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, rows, columns = weights[name].shape
        weights[f"{name}_blocks"] = torch.randint(256, (experts, columns, rows // 32, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.randint(119, 122, (experts, columns, rows // 32), dtype=torch.uint8)
    save_file(weights, checkpoint / "packed", {"format": "pt"})
    (checkpoint / "packed").replace(checkpoint / "model.safetensors")


def _export_with_optimum(kind: str, precision: str, folder: Path, scratch: Path) -> None:
    from optimum.exporters.onnx import main_export

    # With no GPU, optimum's own float16 export of the two has a norm of mixed types, which does not load.
    if precision == "int4" or (precision == "float16" and kind in ("gpt2", "whisper")):
        shutil.copytree(_export(f"optimum-{kind}-float32"), folder)
        _convert(folder, precision)
        return
    _save_checkpoint(kind, scratch, **({"max_source_positions": 24} if kind == "whisper" else {}))
    tasks = {"whisper": "automatic-speech-recognition", "t5": "text2text-generation"}
    task = tasks.get(kind, "text-generation") + "-with-past"
    main_export(str(scratch), folder, task, dtype=PRECISIONS[precision], do_validation=False, nb_max_frames=48)
    shutil.copy(scratch / "tokenizer.json", folder)


def _export_with_builder(kind: str, precision: str, folder: Path, scratch: Path) -> None:
    # The builder is a script, which needs nothing of the package around it.
    package = importlib.util.find_spec("onnxruntime_genai")
    assert package is not None
    assert package.origin is not None
    sys.path.append(str(Path(package.origin).with_name("models")))
    builder = importlib.import_module("builder")

    _save_checkpoint(kind, scratch)
    if (kind, precision) == ("gpt_oss", "int4"):
        _add_packed_experts(scratch)
    # People ship float16 for a GPU, and the CPU runs that too. The builder's float16 for the CPU is another graph.
    provider = "webgpu" if precision == "float16" else "cpu"
    arguments = (
        None,
        str(scratch),
        str(folder),
        PRECISIONS[precision.removesuffix("_cpu")],
        provider,
        str(scratch / "cache"),
    )
    options = ["hf_token=false", "fuse_qk_norm_gqa=false"]  # Only a GPU has that fusion's kernel.
    builder.create_model(*arguments, **builder.parse_extra_options(*arguments, options))


def _folder(name: str) -> Path:
    return cache_folder() / "language" / name


def _export(name: str) -> Path:
    folder, (tool, kind, precision) = _folder(name), name.split("-")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:  # So that no half-written model is ever found.
            export = _export_with_optimum if tool == "optimum" else _export_with_builder
            export(kind, precision, Path(scratch, "export"), Path(scratch, "checkpoint"))
            Path(scratch, "export").replace(folder)
    return folder


def model_folders(names: Sequence[str]) -> list[Path]:
    """Those that are not in the cache yet are exported, by one process for each exporter."""
    if any(name in SMOLLM2 and not _folder(name).exists() for name in names):
        from huggingface_hub import hf_hub_download

        for file in ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"):
            hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", file, local_dir=_smollm2())
    for tool in ARCHITECTURES:
        if missing := [name for name in names if name.startswith(tool) and not _folder(name).exists()]:
            variable = f"LOCKSTEP_{tool.upper()}_PYTHON"
            python = os.environ.get(variable) or sys.executable
            offline = dict.fromkeys(("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"), "1")
            command = [python, __file__, "--in-process", *missing]
            run = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | offline)
            if run.returncode != 0:
                cause = (run.stderr.strip().splitlines() or [f"exit code {run.returncode}"])[-1]
                failed = ", ".join(name for name in missing if not _folder(name).exists())
                raise UnavailableError(f"{python} could not export {failed} ({variable} chooses another): {cause}")
    return [_folder(name) for name in names]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES + SMOLLM2 + LARGE))
    parser.add_argument("--in-process", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*NAMES, *SMOLLM2, *LARGE}:
        parser.error(f"there is no model {min(unknown)}")
    if arguments.in_process:
        failures = []
        for name in arguments.names:
            try:
                _export(name)
            except Exception:  # The others are still worth the import of PyTorch.
                failures.append(f"{name}: {traceback.format_exc()}")
        print(*failures, sep="\n", file=sys.stderr)
        return int(bool(failures))
    try:
        print(*model_folders(arguments.names or NAMES), sep="\n")
    except UnavailableError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
