# Mappings run once for each node and mostly build strings, so optimising them further costs build time alone.
file(GLOB_RECURSE mapping_sources CONFIGURE_DEPENDS src/convert/*/to_onnx/*.cc src/convert/*/from_onnx/*.cc)
set_source_files_properties(${mapping_sources} PROPERTIES COMPILE_OPTIONS "-O1;-fno-inline")

# The messages of Caffe2's nets. Text nets need their descriptors, so unlike ONNX's these are not lite.

set(proto_dir ${PROJECT_SOURCE_DIR}/src/convert/caffe2)
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/lockstep_caffe2.pb.cc ${generated}/lockstep_caffe2.pb.h
                   COMMAND protobuf::protoc -I ${proto_dir} --cpp_out ${generated} lockstep_caffe2.proto
                   DEPENDS ${proto_dir}/lockstep_caffe2.proto)
target_sources(lockstep PRIVATE ${generated}/lockstep_caffe2.pb.cc)
set_source_files_properties(${generated}/lockstep_caffe2.pb.cc ${proto_dir}/reader.cc ${proto_dir}/writer.cc
                            PROPERTIES INCLUDE_DIRECTORIES ${generated})
set_source_files_properties(${generated}/lockstep_caffe2.pb.cc PROPERTIES COMPILE_OPTIONS -w)
