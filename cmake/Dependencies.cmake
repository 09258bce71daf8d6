# The system libraries. The installed package includes this file too.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Protobuf REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(lockstep_system REQUIRED IMPORTED_TARGET libhwy libzip re2 libutf8proc)

set(LOCKSTEP_PRIVATE_LIBRARIES PkgConfig::lockstep_system nlohmann_json::nlohmann_json protobuf::libprotobuf
                               Threads::Threads)

# Highway compiles a file once per target, so keep to those that current machines choose.
set(disabled_targets "HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128")
if(LOCKSTEP_SANITIZE)
  string(APPEND disabled_targets "|HWY_AVX3|HWY_AVX3_DL")
endif()
set(LOCKSTEP_HWY_DEFINITIONS "HWY_DISABLED_TARGETS=(${disabled_targets})")
