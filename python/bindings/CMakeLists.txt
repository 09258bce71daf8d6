find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOSTRIP ${binding_sources})
target_link_libraries(_core PRIVATE lockstep Python::NumPy nlohmann_json::nlohmann_json)
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  # Export nothing of libonnx, since the onnx package may load another version into the same process.
  target_link_options(_core PRIVATE -Wl,--exclude-libs,ALL)
endif()
lockstep_flags(_core)
lockstep_limit_new(_core)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION lockstep COMPONENT python)
else()
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_SOURCE_DIR}/python/lockstep)
endif()
