# Wheels for Python 3.12 and later ask for the stable ABI. Other builds never do, so the extension has one name in the
# source tree and a stale one cannot hide it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
# NOMINSIZE, because the call path is in here.
nanobind_add_module(_core STABLE_ABI NB_STATIC NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_core PRIVATE tensorweld_aten tensorweld_compiler tensorweld_webnn tensorweld_cli)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION tensorweld)
else()
  # Where PYTHONPATH=python finds it. The generator expression keeps multi-configuration builds from adding a folder.
  set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY $<1:${CMAKE_CURRENT_SOURCE_DIR}/tensorweld>)
endif()
