"""Runs a saved model on Paddle Inference: `python run_paddle.py INPUTS.npz OUTPUTS.npz PROGRAM [PARAMETERS]`."""

from __future__ import annotations

import sys

import numpy as np
from paddle import inference


def main(inputs: str, outputs: str, program: str, params: str = "") -> None:
    config = inference.Config(program, params)
    config.disable_glog_info()
    # The program as it was saved is what the export must match, so none of Paddle's rewrites may touch it.
    config.switch_ir_optim(False)
    config.disable_mkldnn()
    config.enable_new_ir(program.endswith(".json"))
    predictor = inference.create_predictor(config)
    with np.load(inputs) as arrays:
        for i, name in enumerate(arrays["arr_0"]):
            predictor.get_input_handle(str(name)).copy_from_cpu(arrays[f"arr_{i + 1}"])
    predictor.run()
    np.savez(outputs, *(predictor.get_output_handle(name).copy_to_cpu() for name in predictor.get_output_names()))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # Paddle's message has several lines, and only the last would be shown.
        sys.exit(" ".join(str(error).rpartition("Error Message Summary:")[2].split()).lstrip("- "))
