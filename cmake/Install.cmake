# Installs the library for find_package(lockstep).

include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)

install(TARGETS lockstep ${LOCKSTEP_LAYERS} EXPORT lockstep-targets)
if(TARGET lockstep_onnx)
  install(TARGETS lockstep_onnx EXPORT lockstep-targets)
endif()
install(EXPORT lockstep-targets NAMESPACE lockstep:: DESTINATION ${config_dir})

# The headers that docs/cpp.md and docs/limits.md show. What they include is looked up as they are installed.
set(public_headers lockstep.h core/watchdog.h engine/observer.h engine/profiler.h model/test_case.h verify/check.h
                   verify/generate.h)
install(CODE "set(headers ${public_headers})
              set(source \"${PROJECT_SOURCE_DIR}/src\")
              set(destination \"${CMAKE_INSTALL_INCLUDEDIR}/lockstep\")
              cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY \"\${CMAKE_INSTALL_PREFIX}\")
              include(\"${CMAKE_CURRENT_LIST_DIR}/InstallHeaders.cmake\")")

configure_file(cmake/lockstep-config.cmake.in lockstep-config.cmake @ONLY)
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/Dependencies.cmake ${PROJECT_BINARY_DIR}/lockstep-config.cmake
              ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${config_dir})
