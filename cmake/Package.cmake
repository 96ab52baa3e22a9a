# The two shared libraries and the command line, and their installation as the CMake package `tensorweld`.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# tensorweld_shared_library(<target> <exported name> <components...>) exports what the components mark TENSORWELD_API.
function(tensorweld_shared_library target exported)
  add_library(${target} SHARED)
  add_library(tensorweld::${exported} ALIAS ${target})
  foreach(component IN LISTS ARGN)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${component}>)
  endforeach()
  target_link_libraries(${target} PRIVATE ${ARGN})
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_compile_definitions(${target} INTERFACE TENSORWELD_SHARED)
  target_compile_features(${target} INTERFACE cxx_std_20)
  if(CMAKE_SYSTEM_NAME STREQUAL Linux)
    target_link_options(${target} PRIVATE LINKER:--no-undefined LINKER:--gc-sections)
  endif()
  string(REPLACE "_shared" "" file ${target})
  # The C++ interface may change with a minor version. The C one has TENSORWELD_ABI_VERSION.
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} EXPORT_NAME ${exported} SOVERSION 1
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  if(WIN32)
    # The same names from every compiler. With the prefix, the program `tensorweld` shares none with the library.
    set_target_properties(${target} PROPERTIES PREFIX lib IMPORT_PREFIX lib IMPORT_SUFFIX .lib)
  endif()
  # A wheel has no links, so it would hold a second copy.
  if(SKBUILD)
    set(links LIBRARY NAMELINK_SKIP)
  endif()
  install(TARGETS ${target} EXPORT tensorweld ${links})
endfunction()

tensorweld_shared_library(tensorweld_runtime_shared runtime tensorweld_slim tensorweld_c_api tensorweld_engine)
if(TENSORWELD_COMPILER)
  tensorweld_shared_library(tensorweld_shared tensorweld
    tensorweld_library tensorweld_c_api tensorweld_webnn tensorweld_compiler tensorweld_engine)
endif()

# In a wheel, the extension holds the command line.
if(TENSORWELD_COMPILER AND NOT SKBUILD)
  add_executable(tensorweld_program ${PROJECT_SOURCE_DIR}/src/cli/main/main.cpp)
  target_link_libraries(tensorweld_program PRIVATE tensorweld_cli)
  set_target_properties(tensorweld_program PROPERTIES OUTPUT_NAME tensorweld
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  if(WIN32)
    # 8 MB as on Linux, where Windows gives 1.
    target_link_options(tensorweld_program PRIVATE $<IF:$<BOOL:${MSVC}>,/STACK:8388608,-Wl$<COMMA>--stack$<COMMA>8388608>)
  endif()
  install(TARGETS tensorweld_program)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensorweld)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(EXPORT tensorweld NAMESPACE tensorweld:: FILE tensorweldConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tensorweldConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorweldConfigVersion.cmake DESTINATION ${package_folder})
