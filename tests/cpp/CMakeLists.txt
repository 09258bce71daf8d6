find_package(GTest REQUIRED)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *.cc)
add_executable(lockstep_tests ${test_sources})
target_include_directories(lockstep_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(lockstep_tests PRIVATE ${LOCKSTEP_HWY_DEFINITIONS})
set_source_files_properties(convert/conversions.cc PROPERTIES COMPILE_DEFINITIONS
                            LOCKSTEP_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
# Tests are mostly tables, which take far longer to optimise than to run.
target_compile_options(lockstep_tests PRIVATE -O0)
target_link_libraries(lockstep_tests PRIVATE lockstep ${LOCKSTEP_PRIVATE_LIBRARIES} GTest::gmock GTest::gtest_main)
lockstep_flags(lockstep_tests)
lockstep_limit_new(lockstep_tests)
add_test(NAME lockstep_tests COMMAND lockstep_tests --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
