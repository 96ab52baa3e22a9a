# Each library is taken from the system if it is installed there, and otherwise downloaded.
include(FetchContent)

# Makes `target` of the headers in the folder `headers` of a release. The release's own CMake project is left out, so
# that it installs nothing beside us.
function(tensorweld_download_headers target url headers)
  string(MAKE_C_IDENTIFIER ${target} name)
  string(TOLOWER ${name} name)
  FetchContent_Declare(${name} URL ${url} SOURCE_SUBDIR no-project)
  FetchContent_MakeAvailable(${name})
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${${name}_SOURCE_DIR}/${headers})
endfunction()

find_package(Threads REQUIRED)

find_package(fmt 9 QUIET)
if(NOT fmt_FOUND)
  tensorweld_download_headers(fmt::fmt-header-only https://github.com/fmtlib/fmt/archive/11.0.2.tar.gz include)
  target_compile_definitions(fmt::fmt-header-only INTERFACE FMT_HEADER_ONLY)
  target_compile_options(fmt::fmt-header-only INTERFACE $<$<CXX_COMPILER_ID:MSVC>:/utf-8>)
endif()

find_package(Eigen3 3.4 QUIET NO_MODULE)
if(NOT Eigen3_FOUND)
  tensorweld_download_headers(Eigen3::Eigen https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz .)
endif()

find_package(nlohmann_json 3.11 QUIET)
if(NOT nlohmann_json_FOUND)
  tensorweld_download_headers(nlohmann_json::nlohmann_json https://github.com/nlohmann/json/archive/v3.11.3.tar.gz include)
endif()

find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(XXHASH_INCLUDE_DIR)
  add_library(tensorweld_xxhash INTERFACE IMPORTED)
  target_include_directories(tensorweld_xxhash INTERFACE ${XXHASH_INCLUDE_DIR})
else()
  tensorweld_download_headers(tensorweld_xxhash https://github.com/Cyan4973/xxHash/archive/v0.8.2.tar.gz .)
endif()
target_compile_definitions(tensorweld_xxhash INTERFACE XXH_INLINE_ALL)

if(TENSORWELD_TESTS)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(GTest URL https://github.com/google/googletest/archive/v1.15.2.tar.gz FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(GTest)
endif()
