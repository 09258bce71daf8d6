# The messages of Caffe2's nets. Text nets need their descriptors, so unlike ONNX's these are not lite.

set(proto_dir ${PROJECT_SOURCE_DIR}/src/convert/caffe2)
add_custom_command(OUTPUT ${generated}/lockstep_caffe2.pb.cc ${generated}/lockstep_caffe2.pb.h
                   COMMAND protobuf::protoc -I ${proto_dir} --cpp_out ${generated} lockstep_caffe2.proto
                   DEPENDS ${proto_dir}/lockstep_caffe2.proto)
target_sources(lockstep_convert PRIVATE ${generated}/lockstep_caffe2.pb.cc)
set_source_files_properties(${generated}/lockstep_caffe2.pb.cc PROPERTIES COMPILE_OPTIONS -w)
