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
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} EXPORT_NAME ${exported} VERSION ${PROJECT_VERSION}
    SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

tensorweld_shared_library(tensorweld_runtime_shared runtime tensorweld_slim tensorweld_c_api tensorweld_engine)
tensorweld_shared_library(tensorweld_shared tensorweld
  tensorweld_library tensorweld_c_api tensorweld_webnn tensorweld_compiler tensorweld_engine)

add_executable(tensorweld_program ${PROJECT_SOURCE_DIR}/src/cli/main/main.cpp)
target_link_libraries(tensorweld_program PRIVATE tensorweld_cli)
set_target_properties(tensorweld_program PROPERTIES OUTPUT_NAME tensorweld RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tensorweld)
install(TARGETS tensorweld_shared tensorweld_runtime_shared EXPORT tensorweld)
install(TARGETS tensorweld_program)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(EXPORT tensorweld NAMESPACE tensorweld:: FILE tensorweldConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tensorweldConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tensorweldConfigVersion.cmake DESTINATION ${package_folder})
