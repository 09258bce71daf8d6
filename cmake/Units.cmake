# Sources are compiled in units of several files, which read the headers and instantiate the templates once between
# them. CMake's own UNITY_BUILD leaves out a file with options of its own, and names its files by absolute paths, which
# keeps two checkouts from sharing them through ccache.

function(lockstep_write_unit unit root)
  set(text "")
  set(for_each_target "")
  foreach(file ${ARGN})
    file(STRINGS ${file} includes_itself REGEX "^#include <hwy/foreach_target.h>")
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${root})
    if(includes_itself)
      string(APPEND for_each_target "#include \"${file}\"\n")
    else()
      string(APPEND text "#include \"${file}\"\n")
    endif()
  endforeach()
  # Highway includes a file again for each instruction set. Here that file is the unit, which must say so again at its
  # end, since each of its files has named itself meanwhile.
  if(for_each_target)
    set(name_unit "#undef HWY_TARGET_INCLUDE\n#define HWY_TARGET_INCLUDE \"${unit}\"\n")
    set(text "${name_unit}#include <hwy/foreach_target.h>\n${for_each_target}${name_unit}#if HWY_ONCE\n${text}#endif\n")
  endif()
  file(CONFIGURE OUTPUT ${unit} CONTENT "${text}")
endfunction()

# lockstep_unit(TARGET NAME [ALONE] [ROOT FOLDER] FILES GLOB... [OPTIONS OPTION...])
#
# Adds to TARGET, as one unit, the files that match and that no earlier unit has taken. So a last unit with a wide
# pattern picks up new files. A glob is recursive and relative to ROOT, which is the current folder by default.
# ALONE compiles each file by itself.
function(lockstep_unit target name)
  cmake_parse_arguments(PARSE_ARGV 2 arg ALONE ROOT "FILES;OPTIONS")
  if(NOT arg_ROOT)
    set(arg_ROOT ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  list(TRANSFORM arg_FILES PREPEND ${arg_ROOT}/)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${arg_FILES})
  get_property(taken TARGET ${target} PROPERTY LOCKSTEP_FILES)
  list(REMOVE_ITEM files ${taken})
  if(NOT files)
    return()
  endif()
  set_property(TARGET ${target} APPEND PROPERTY LOCKSTEP_FILES ${files})

  set(compiled ${files})
  if(LOCKSTEP_UNITY AND NOT arg_ALONE)
    set(compiled ${CMAKE_CURRENT_BINARY_DIR}/units/${name}.cc)
    lockstep_write_unit(units/${name}.cc ${arg_ROOT} ${files})
    target_include_directories(${target} PRIVATE ${arg_ROOT} ${CMAKE_CURRENT_BINARY_DIR})
  endif()
  target_sources(${target} PRIVATE ${compiled})
  set_source_files_properties(${compiled} PROPERTIES COMPILE_OPTIONS "${arg_OPTIONS}")
endfunction()

# Adds TARGET_files, which compiles each of TARGET's files by itself. Nothing depends on it: it gives every file an
# entry in compile_commands.json, for clang-tidy and editors.
function(lockstep_list_files target)
  if(NOT LOCKSTEP_UNITY)
    return()
  endif()
  get_property(files TARGET ${target} PROPERTY LOCKSTEP_FILES)
  get_property(compiled TARGET ${target} PROPERTY SOURCES)
  list(REMOVE_ITEM files ${compiled})
  add_library(${target}_files OBJECT EXCLUDE_FROM_ALL ${files})
  add_dependencies(${target}_files ${target})  # For the generated headers.
  foreach(property INCLUDE_DIRECTORIES COMPILE_DEFINITIONS COMPILE_OPTIONS)
    set_property(TARGET ${target}_files PROPERTY ${property} $<TARGET_PROPERTY:${target},${property}>)
  endforeach()
  get_property(libraries TARGET ${target} PROPERTY LINK_LIBRARIES)
  target_link_libraries(${target}_files PRIVATE ${libraries})
endfunction()
