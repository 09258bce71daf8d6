# Run by `cmake --install`. Copies `headers` and all that they include from `source` to `destination`.

cmake_policy(VERSION 3.25)

set(copied "")
while(headers)
  list(POP_FRONT headers header)
  if(header IN_LIST copied)
    continue()
  endif()
  list(APPEND copied ${header})
  get_filename_component(folder ${header} DIRECTORY)
  file(INSTALL "${source}/${header}" DESTINATION "${destination}/${folder}")
  # The project's own headers are the ones in quotes, each by its path under src/.
  file(STRINGS "${source}/${header}" included REGEX "^#include \"")
  list(TRANSFORM included REPLACE "^#include \"([^\"]+)\".*" "\\1")
  list(APPEND headers ${included})
endwhile()
