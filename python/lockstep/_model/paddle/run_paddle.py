"""Runs a saved model on Paddle Inference."""

from __future__ import annotations

from typing import Any

from paddle import inference

from lockstep._process.remote import serve_function


def run(feeds: dict[str, Any], program: str, params: str = "") -> list[Any]:
    config = inference.Config(program, params)
    config.disable_glog_info()
    # The program as it was saved is what the export must match, so none of Paddle's rewrites may touch it.
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    config.enable_new_ir(program.endswith(".json"))
    predictor = inference.create_predictor(config)
    for name, value in feeds.items():
        predictor.get_input_handle(name).copy_from_cpu(value)
    predictor.run()
    return [predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()]


def _cause(error: Exception) -> str:
    return " ".join(str(error).rpartition("Error Message Summary:")[2].split()).lstrip("- ")


def serve(connection: int) -> None:
    serve_function(connection, run, _cause)
