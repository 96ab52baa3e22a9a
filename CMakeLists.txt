cmake_minimum_required(VERSION 3.24)
project(tensorweld VERSION 0.1.0 LANGUAGES CXX)

option(TENSORWELD_TESTS "Build the C++ tests" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(cmake/Dependencies.cmake)
include(cmake/Components.cmake)
include(cmake/EmbedHeaders.cmake)

add_subdirectory(src)
if(TENSORWELD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
