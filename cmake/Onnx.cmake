# Sets LOCKSTEP_ONNX to a libonnx target. Distributions ship one that is too old, so unless CMake finds the
# pinned release, it is compiled from the sources that the `onnx` Python package carries.

set(LOCKSTEP_ONNX_VERSION 1.24)

find_package(ONNX ${LOCKSTEP_ONNX_VERSION} CONFIG QUIET)
if(ONNX_FOUND)
  set(LOCKSTEP_ONNX ONNX::onnx)
  return()
endif()

execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.metadata as m; d = m.distribution('onnx'); print(d.version, d.locate_file('onnx'), sep=';')"
  OUTPUT_VARIABLE package OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT package MATCHES "^${LOCKSTEP_ONNX_VERSION}\\.")
  message(FATAL_ERROR "Building needs onnx ${LOCKSTEP_ONNX_VERSION}: "
                      "${Python_EXECUTABLE} -m pip install 'onnx==${LOCKSTEP_ONNX_VERSION}.*'")
endif()
list(GET package 1 package_dir)

# A copy keeps the paths stable for ccache, since pip builds in a new temporary environment each time.
set(root ${PROJECT_BINARY_DIR}/libonnx)
file(COPY ${package_dir} DESTINATION ${root} FILES_MATCHING PATTERN *.cc PATTERN *.h PATTERN *.proto
     PATTERN backend EXCLUDE PATTERN reference EXCLUDE PATTERN cpp2py_export.cc EXCLUDE)
file(GLOB onnx_sources ${root}/onnx/checker.cc ${root}/onnx/shape_inference/*.cc ${root}/onnx/defs/*.cc
     ${root}/onnx/defs/*/*.cc ${root}/onnx/common/*.cc ${root}/onnx/version_converter/*.cc ${root}/onnx/inliner/*.cc)

foreach(name onnx-ml onnx-operators-ml onnx-data)
  add_custom_command(OUTPUT ${root}/onnx/${name}.pb.cc ${root}/onnx/${name}.pb.h
                     COMMAND protobuf::protoc -I ${root} --cpp_out ${root} ${root}/onnx/${name}.proto
                     DEPENDS ${root}/onnx/${name}.proto)
  list(APPEND onnx_sources ${root}/onnx/${name}.pb.cc)
endforeach()

add_library(lockstep_onnx STATIC ${onnx_sources})
target_include_directories(lockstep_onnx SYSTEM PUBLIC $<BUILD_INTERFACE:${root}>)
# Lite messages register no descriptors, so they cannot clash with another copy of ONNX in the process.
target_compile_definitions(lockstep_onnx PUBLIC ONNX_ML=1 ONNX_NAMESPACE=onnx ONNX_USE_LITE_PROTO=1
                                                __ONNX_NO_DOC_STRINGS)
target_compile_options(lockstep_onnx PRIVATE -O1 -g0 -w -fno-sanitize=all -DNDEBUG)
target_link_libraries(lockstep_onnx PUBLIC protobuf::libprotobuf)
set(LOCKSTEP_ONNX lockstep_onnx)
