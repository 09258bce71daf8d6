find_package(GTest REQUIRED)

add_executable(lockstep_tests)
lockstep_unit(lockstep_tests convert FILES convert/*.cc)
lockstep_unit(lockstep_tests simd FILES simd/*.cc)
lockstep_unit(lockstep_tests ops_a_to_o FILES ops/[a-o]*.cc)
lockstep_unit(lockstep_tests ops FILES ops/*.cc)
lockstep_unit(lockstep_tests rest FILES *.cc)
target_include_directories(lockstep_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(lockstep_tests PRIVATE ${LOCKSTEP_HWY_DEFINITIONS}
                                                  LOCKSTEP_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
# Tests are mostly tables, which take far longer to optimise than to run.
target_compile_options(lockstep_tests PRIVATE -O0)
target_link_libraries(lockstep_tests PRIVATE lockstep PkgConfig::lockstep_hwy PkgConfig::lockstep_system
                                             GTest::gmock GTest::gtest_main)
lockstep_flags(lockstep_tests)
lockstep_limit_new(lockstep_tests)
lockstep_list_files(lockstep_tests)
add_test(NAME lockstep_tests COMMAND lockstep_tests --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
