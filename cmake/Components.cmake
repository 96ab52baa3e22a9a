# tensorweld_component(<name> <folder> [libraries...]) makes the static library tensorweld_<name> of a folder's sources.
# It is compiled once, and only if a library or program needs it.
function(tensorweld_component name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(tensorweld_${name} STATIC EXCLUDE_FROM_ALL ${sources})
  target_include_directories(tensorweld_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(tensorweld_${name} PUBLIC fmt::fmt-header-only ${ARGN})
  target_compile_options(tensorweld_${name} PRIVATE $<IF:$<BOOL:${MSVC}>,/W3,-Wall -Wextra -Wno-missing-field-initializers>)
endfunction()
