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

add_library(lockstep_onnx STATIC)
foreach(name onnx-ml onnx-operators-ml onnx-data)
  add_custom_command(OUTPUT ${root}/onnx/${name}.pb.cc ${root}/onnx/${name}.pb.h
                     COMMAND protobuf::protoc -I ${root} --cpp_out ${root} ${root}/onnx/${name}.proto
                     DEPENDS ${root}/onnx/${name}.proto)
  target_sources(lockstep_onnx PRIVATE ${root}/onnx/${name}.pb.cc)
endforeach()
# A schema is a long chain of calls that runs once, and so is the making of the version converter. tensor_proto_util.cc
# must come before every file that uses its templates.
lockstep_unit(lockstep_onnx onnx_schemas ROOT ${root} FILES onnx/defs/*/*.cc OPTIONS -O0)
lockstep_unit(lockstep_onnx onnx_converter ROOT ${root} OPTIONS -O0
              FILES onnx/common/ir_pb_converter.cc onnx/defs/printer.cc onnx/defs/tensor_proto_util.cc onnx/inliner/*.cc
                    onnx/version_converter/*.cc)
lockstep_unit(lockstep_onnx onnx ROOT ${root} FILES onnx/checker.cc onnx/common/*.cc onnx/defs/*.cc onnx/shape_inference/*.cc)

# In C++17, libstdc++ supplies std::string's functions ready compiled.
set_target_properties(lockstep_onnx PROPERTIES CXX_STANDARD 17)
target_include_directories(lockstep_onnx SYSTEM PUBLIC $<BUILD_INTERFACE:${root}>)
# Lite messages register no descriptors, so they cannot clash with another copy of ONNX in the process.
target_compile_definitions(lockstep_onnx PUBLIC ONNX_ML=1 ONNX_NAMESPACE=onnx ONNX_USE_LITE_PROTO=1
                                                __ONNX_NO_DOC_STRINGS)
target_compile_options(lockstep_onnx PRIVATE -O1 -g0 -w -fno-sanitize=all -DNDEBUG)
target_link_libraries(lockstep_onnx PUBLIC protobuf::libprotobuf)
set(LOCKSTEP_ONNX lockstep_onnx)
