# Installs the library for find_package(lockstep).

include(CMakePackageConfigHelpers)
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME library)
set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)

install(TARGETS lockstep EXPORT lockstep-targets)
if(TARGET lockstep_onnx)
  install(TARGETS lockstep_onnx EXPORT lockstep-targets)
endif()
install(DIRECTORY src/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lockstep FILES_MATCHING PATTERN *.h)
install(EXPORT lockstep-targets NAMESPACE lockstep:: DESTINATION ${config_dir})

configure_file(cmake/lockstep-config.cmake.in lockstep-config.cmake @ONLY)
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/Dependencies.cmake ${PROJECT_BINARY_DIR}/lockstep-config.cmake
              ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake DESTINATION ${config_dir})
