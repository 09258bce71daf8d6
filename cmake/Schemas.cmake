# Lists libonnx's operator schemas, so that src/model/schema_table.cc can build each when it is first needed.

get_target_property(onnx_includes ${LOCKSTEP_ONNX} INTERFACE_INCLUDE_DIRECTORIES)
string(REGEX REPLACE "\\$<BUILD_INTERFACE:([^>]*)>" "\\1" onnx_includes "${onnx_includes}")
find_path(defs operator_sets.h PATHS ${onnx_includes} PATH_SUFFIXES onnx/defs NO_DEFAULT_PATH NO_CACHE REQUIRED)
file(GLOB headers ${defs}/operator_sets*.h)

set(schemas "")
foreach(header ${headers})
  file(READ ${header} text)
  string(REPLACE "ONNX_PREVIEW_OPERATOR_SET_SCHEMA_CLASS_NAME(" "ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME(OnnxPreview, " text
                 "${text}")
  string(REGEX MATCHALL "\nclass ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME\\([^)]*\\)" found "${text}")
  list(JOIN found "" found)
  string(REPLACE "class ONNX_OPERATOR_SET_SCHEMA_CLASS_NAME" "LOCKSTEP_SCHEMA" found "${found}")
  string(APPEND schemas "${found}\n")
endforeach()
file(CONFIGURE OUTPUT ${generated}/schemas.inc CONTENT "${schemas}")
