# One library for each folder. docs/building.md says how its files are grouped into units.

# Only loops that the compiler can vectorise gain from -O3, and code that runs once per node or file gains nothing from
# -O2. Either would only cost build time.
if(NOT LOCKSTEP_SANITIZE)
  set(hot -O3)
  set(cold -O1)
endif()
# Mappings run once for each node and mostly build strings. Their time goes into what they call.
set(mapping -O0)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

function(lockstep_layer name)
  set(target lockstep_${name})
  add_library(${target} STATIC)
  add_library(lockstep::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(${target} PRIVATE ${generated})
  target_link_libraries(${target} ${ARGN})
  lockstep_flags(${target})
  set(LOCKSTEP_LAYERS ${LOCKSTEP_LAYERS} ${target} PARENT_SCOPE)
endfunction()

lockstep_layer(core PUBLIC fmt::fmt PRIVATE Threads::Threads)
target_include_directories(lockstep_core PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}>
                                                $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/lockstep>)
target_compile_features(lockstep_core PUBLIC cxx_std_20)
# Only a program that asks for it can link this one.
lockstep_unit(lockstep_core limited_new ALONE FILES core/limited_new.cc)
lockstep_unit(lockstep_core core_hot ALONE FILES core/convert.cc OPTIONS ${hot})
lockstep_unit(lockstep_core core FILES core/*.cc)

lockstep_layer(simd PUBLIC lockstep_core PRIVATE PkgConfig::lockstep_hwy)
target_compile_definitions(lockstep_simd PRIVATE ${LOCKSTEP_HWY_DEFINITIONS})
lockstep_unit(lockstep_simd simd_a_to_h FILES simd/[a-h]*.cc OPTIONS ${hot})
lockstep_unit(lockstep_simd simd_i_to_q FILES simd/[i-q]*.cc OPTIONS ${hot})
lockstep_unit(lockstep_simd simd FILES simd/*.cc OPTIONS ${hot})

lockstep_layer(model PUBLIC lockstep_core PRIVATE ${LOCKSTEP_ONNX} PkgConfig::lockstep_system)
include(${PROJECT_SOURCE_DIR}/cmake/Schemas.cmake)
lockstep_unit(lockstep_model model_onnx FILES model/*_proto.cc model/anonymize.cc model/load.cc model/schema*.cc)
lockstep_unit(lockstep_model model FILES model/*.cc)

lockstep_layer(ops PUBLIC lockstep_model lockstep_simd PRIVATE PkgConfig::lockstep_system)
include(${PROJECT_SOURCE_DIR}/cmake/Codebooks.cmake)
lockstep_unit(lockstep_ops ops_hot ALONE FILES ops/rule.cc OPTIONS ${hot})
lockstep_unit(lockstep_ops ops_nn FILES ops/nn/*.cc)
lockstep_unit(lockstep_ops ops_sequences FILES ops/attention/*.cc ops/experts/*.cc ops/rnn/*.cc ops/signal/*.cc)
lockstep_unit(lockstep_ops ops_math FILES ops/math/*.cc ops/linalg/*.cc ops/reduce/*.cc ops/random/*.cc ops/training/*.cc)
lockstep_unit(lockstep_ops ops_quant_image FILES ops/quant/*.cc ops/image/*.cc)
lockstep_unit(lockstep_ops ops_ml_text FILES ops/ml/*.cc ops/text/*.cc)
lockstep_unit(lockstep_ops ops FILES ops/*.cc)

lockstep_layer(engine PUBLIC lockstep_ops)
lockstep_unit(lockstep_engine engine FILES engine/*.cc)

lockstep_layer(verify PUBLIC lockstep_engine PRIVATE PkgConfig::lockstep_system)
lockstep_unit(lockstep_verify verify_hot OPTIONS ${hot}
              FILES verify/bounds.cc verify/noise.cc verify/screen.cc verify/spread*.cc verify/steps.cc verify/triage.cc)
lockstep_unit(lockstep_verify verify_inputs FILES verify/inputs/*.cc verify/generate.cc OPTIONS ${cold})
lockstep_unit(lockstep_verify verify_damage FILES verify/damage/*.cc OPTIONS ${cold})
lockstep_unit(lockstep_verify verify_a_to_o FILES verify/[a-o]*.cc OPTIONS ${cold})
lockstep_unit(lockstep_verify verify FILES verify/*.cc OPTIONS ${cold})

lockstep_layer(convert PUBLIC lockstep_engine
               PRIVATE PkgConfig::lockstep_system nlohmann_json::nlohmann_json protobuf::libprotobuf)
include(${PROJECT_SOURCE_DIR}/cmake/Caffe2.cmake)
lockstep_unit(lockstep_convert convert_imports FILES convert/caffe2/to_onnx/*.cc convert/mxnet/to_onnx/*.cc
              OPTIONS ${mapping})
lockstep_unit(lockstep_convert convert_exports FILES convert/caffe2/from_onnx/*.cc convert/mxnet/from_onnx/*.cc
              OPTIONS ${mapping})
lockstep_unit(lockstep_convert convert FILES convert/*.cc OPTIONS ${cold})

foreach(layer ${LOCKSTEP_LAYERS})
  lockstep_list_files(${layer})
endforeach()

add_library(lockstep INTERFACE)
add_library(lockstep::lockstep ALIAS lockstep)
target_link_libraries(lockstep INTERFACE lockstep_convert lockstep_verify)
set(LOCKSTEP_LAYERS ${LOCKSTEP_LAYERS} PARENT_SCOPE)
