cmake_minimum_required(VERSION 3.25)
project(lockstep VERSION 0.1.0 LANGUAGES C CXX)

option(LOCKSTEP_PYTHON "Build the Python extension" OFF)
option(LOCKSTEP_TESTS "Build the C++ tests" OFF)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
set(LOCKSTEP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
include(cmake/Flags.cmake)
include(cmake/Dependencies.cmake)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
include(cmake/Onnx.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
add_library(lockstep STATIC ${sources})
add_library(lockstep::lockstep ALIAS lockstep)
target_include_directories(lockstep PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>
                                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/lockstep>)
target_compile_features(lockstep PUBLIC cxx_std_20)
target_compile_definitions(lockstep PRIVATE ${LOCKSTEP_HWY_DEFINITIONS})
target_link_libraries(lockstep PUBLIC fmt::fmt PRIVATE ${LOCKSTEP_ONNX} ${LOCKSTEP_PRIVATE_LIBRARIES})
lockstep_flags(lockstep)
include(cmake/Codebooks.cmake)

# Only loops that the compiler can vectorise gain from -O3, and code that runs once per node or file gains nothing from
# -O2. Either would only cost build time.
if(NOT LOCKSTEP_SANITIZE)
  file(GLOB_RECURSE cold_sources CONFIGURE_DEPENDS src/convert/*.cc src/verify/*.cc)
  file(GLOB_RECURSE hot_sources CONFIGURE_DEPENDS src/simd/*.cc src/core/convert.cc src/ops/rule.cc src/verify/bounds.cc
       src/verify/noise.cc)
  set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS -O1)
  set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O3)
endif()

if(LOCKSTEP_PYTHON)
  add_subdirectory(python/bindings)
endif()
if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
endif()
include(cmake/Install.cmake)
