"""The C++ recorder, in a program that runs a probe on ONNX Runtime's C++ library."""

import os
import subprocess
from pathlib import Path

import onnx
import pytest

import faults
from lockstep import cases
from lockstep._cli.main import main

PREFIX = os.environ.get("LOCKSTEP_ONNXRUNTIME_PREFIX")
LAYERS = Path(__file__).parents[2] / "examples" / "device" / "layers.onnxtxt"
PROGRAM = """
#include <onnxruntime_cxx_api.h>

#include "record.h"

int main(int, char** argv) {
  Ort::Env environment;
  environment.DisableTelemetryEvents();
  Ort::Session session(environment, argv[1], Ort::SessionOptions());
  Ort::AllocatorWithDefaultOptions allocator;
  const int64_t shape[] = {5, 3};
  Ort::Value x = Ort::Value::CreateTensor<float>(allocator, shape, 2);
  for (int i = 0; i < 15; ++i) x.GetTensorMutableData<float>()[i] = 0.3f * i - 2;

  Recording recording(argv[2]);
  const char* input = "x";
  recording.add(input, x);
  for (size_t i = 0; i < session.GetOutputCount(); ++i) {
    const auto name = session.GetOutputNameAllocated(i, allocator);
    const char* output = name.get();
    recording.add(output, session.Run(Ort::RunOptions(), &input, &x, 1, &output, 1)[0]);
  }
  return recording.finish() ? 0 : 1;
}
"""


@pytest.mark.skipif(not PREFIX, reason="LOCKSTEP_ONNXRUNTIME_PREFIX names no C++ library; use `make acceptance`")
def test_a_recording_from_cpp_shows_a_planted_fault(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["probe", str(LAYERS), "--count", "9", "--recorder", "record.h"]) == 0
    faulty = faults.Planted(["product2"], faults.scaled(1.01)).planted(cases.load_model("probe.onnx"), True)
    onnx.save(faulty, "faulty.onnx")
    Path("app.cc").write_text(PROGRAM)
    headers = next(Path(PREFIX, "include").rglob("onnxruntime_cxx_api.h")).parent
    library = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lonnxruntime"]
    subprocess.run(["c++", "-std=c++17", f"-I{headers}", "app.cc", "-o", "app", *library], check=True)
    for name, code in (("probe", 0), ("faulty", 1)):
        subprocess.run(["./app", f"{name}.onnx", f"{name}.npz"], check=True)
        assert main(["replay", str(LAYERS), f"{name}.npz"]) == code
    assert "MatMul 'product2': wrong" in capsys.readouterr().out
