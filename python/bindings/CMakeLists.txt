find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# What depends on the version of Python is in the nanobind-backend package, so one build serves 3.10 and all later ones.
nanobind_add_module(_core BACKEND_MODULE nanobind_backend NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP)
lockstep_unit(_core bindings FILES *.cc OPTIONS -O1)
# Of an inline function that several libraries hold, the linker keeps the first copy, so the best optimised come first.
target_link_libraries(_core PRIVATE lockstep_engine lockstep_ops lockstep_model lockstep_simd lockstep_core
                                    lockstep_verify lockstep_convert Python::NumPy)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Export nothing of libonnx, since the onnx package may load another version into the same process.
  target_link_options(_core PRIVATE -Wl,--exclude-libs,ALL)
endif()
lockstep_flags(_core)
lockstep_limit_new(_core)
lockstep_list_files(_core)

if(SKBUILD)
  # So that it finds libraries outside the system's folders, such as conda's.
  set_target_properties(_core PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS _core LIBRARY DESTINATION lockstep COMPONENT python)
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/lockstep)
endif()
