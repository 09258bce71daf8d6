#include "convert/caffe2/net.h"

#include <algorithm>
#include <cctype>

namespace lockstep::conversion::caffe2 {
namespace {

struct TypeName {
  int64_t number;
  std::string_view name;
  DType dtype;
};

constexpr TypeName kTypes[] = {
    {1, "FLOAT", DType::Float32},   {2, "INT32", DType::Int32},      {4, "STRING", DType::String},
    {5, "BOOL", DType::Bool},       {6, "UINT8", DType::UInt8},      {7, "INT8", DType::Int8},
    {8, "UINT16", DType::UInt16},   {9, "INT16", DType::Int16},      {10, "INT64", DType::Int64},
    {13, "DOUBLE", DType::Float64}, {12, "FLOAT16", DType::Float16},
};

}  // namespace

DType dtype_from_caffe2(int64_t number) {
  for (const TypeName& type : kTypes) {
    if (type.number == number) return type.dtype;
  }
  fail("{} is not the number of one of Caffe2's element types", number);
}

DType dtype_from_caffe2(std::string_view name) {
  const auto same = [](unsigned char given, char upper) { return std::toupper(given) == upper; };
  for (const TypeName& type : kTypes) {
    if (std::equal(name.begin(), name.end(), type.name.begin(), type.name.end(), same)) return type.dtype;
  }
  fail("'{}' is not one of Caffe2's element types", name);
}

int64_t caffe2_number(DType dtype) {
  for (const TypeName& type : kTypes) {
    if (type.dtype == dtype) return type.number;
  }
  unsupported("Caffe2 has no type {}", dtype);
}

}  // namespace lockstep::conversion::caffe2
