# The system libraries. The installed package includes this file too.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
# Since version 22 protobuf needs Abseil, which only its own package file knows. Older ones often come without that.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf REQUIRED)
endif()
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(lockstep_hwy REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(lockstep_system REQUIRED IMPORTED_TARGET libzip re2 libutf8proc)
