# DequantizePacked needs six large tables that the standard defines. They are taken from the pinned `onnx` package at
# build time, as lists of integers. See cmake/codebooks.py.

set(codebooks ${generated}/gguf_codebooks.inc)
add_custom_command(OUTPUT ${codebooks}
                   COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/cmake/codebooks.py ${codebooks}
                   DEPENDS ${PROJECT_SOURCE_DIR}/cmake/codebooks.py)
target_sources(lockstep_ops PRIVATE ${codebooks})
