# Compiler and linker flags shared by every target.

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base directory, two checkouts share their cached objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
endif()

set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# A contracted multiply-add rounds once, not twice. Kernels that want one ask for it.
add_compile_options(-ffp-contract=off -fno-math-errno -fno-trapping-math)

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
