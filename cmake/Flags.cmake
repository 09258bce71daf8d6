# Compiler and linker flags shared by every target.

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, two checkouts share their cached objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# A contracted multiply-add rounds once, not twice. Kernels that want one ask for it.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)

# Highway compiles a file once per target, so keep to those that current machines choose. Each release adds more for x86.
set(x86_targets "HWY_AVX2|HWY_AVX3")
if(LOCKSTEP_SANITIZE)
  set(x86_targets HWY_AVX2)
endif()
set(other_x86_targets "((2LL<<HWY_HIGHEST_TARGET_BIT_X86)-1)&~(${x86_targets})")
set(LOCKSTEP_HWY_DEFINITIONS "HWY_DISABLED_TARGETS=((${other_x86_targets})|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

# For our own targets. libonnx is built alike everywhere, so that ccache can share it.
function(lockstep_flags target)
  if(LOCKSTEP_SANITIZE)
    target_compile_options(${target} BEFORE PRIVATE -O1 -g1 -UNDEBUG -fno-omit-frame-pointer
                           -fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all)
    target_link_options(${target} PRIVATE -fsanitize=${LOCKSTEP_SANITIZE})
  endif()
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC 12 raises these falsely inside libstdc++'s strings, optionals and variants.
    target_compile_options(${target} PRIVATE -Wno-restrict -Wno-maybe-uninitialized -Wno-psabi)
    # It takes the files of a unit for headers, in which an unnamed namespace would be a fault.
    target_compile_options(${target} PRIVATE -Wno-subobject-linkage)
  endif()
  if(LOCKSTEP_WERROR)
    target_compile_options(${target} PRIVATE -Werror)
  endif()
endfunction()

# Holds what a program's own code takes from operator new to the limits: see src/core/limited_new.cc.
function(lockstep_limit_new target)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SIZEOF_VOID_P EQUAL 8)
    target_link_options(${target} PRIVATE LINKER:--wrap=_Znwm,--wrap=_Znam,-u,__wrap__Znwm)
  endif()
endfunction()
