# Each library is taken from the system if it is installed there, and otherwise downloaded.
include(FetchContent)

# Makes `target` of a library of headers, whose top file or folder is `entry`. That is in the folder `headers` of the
# release, whose own CMake project is left out so that it installs nothing beside us.
function(tensorweld_header_library target entry headers url sha256)
  string(MAKE_C_IDENTIFIER ${target} name)
  string(TOLOWER ${name} name)
  add_library(${target} INTERFACE IMPORTED)
  if(CMAKE_CROSSCOMPILING)
    find_file(${name}_on_host ${entry} PATHS /usr/include PATH_SUFFIXES eigen3 NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
  endif()
  if(${name}_on_host)
    # The host's copy serves any target, but the host's C library beside it must stay out of sight.
    set(folder ${CMAKE_BINARY_DIR}/_deps/host)
    file(MAKE_DIRECTORY ${folder})
    file(CREATE_LINK ${${name}_on_host} ${folder}/${entry} SYMBOLIC)
  else()
    FetchContent_Declare(${name} URL ${url} URL_HASH SHA256=${sha256} SOURCE_SUBDIR no-project)
    FetchContent_MakeAvailable(${name})
    set(folder ${${name}_SOURCE_DIR}/${headers})
  endif()
  target_include_directories(${target} INTERFACE ${folder})
endfunction()

find_package(Threads REQUIRED)

find_package(fmt 9 QUIET)
if(NOT fmt_FOUND)
  tensorweld_header_library(fmt::fmt-header-only fmt include
    https://github.com/fmtlib/fmt/archive/11.0.2.tar.gz
    6cb1e6d37bdcb756dbbe59be438790db409cdb4868c66e888d5df9f13f7c027f)
  target_compile_definitions(fmt::fmt-header-only INTERFACE FMT_HEADER_ONLY)
endif()

find_package(Eigen3 3.4 QUIET NO_MODULE)
if(NOT Eigen3_FOUND)
  tensorweld_header_library(Eigen3::Eigen Eigen .
    https://gitlab.com/libeigen/eigen/-/archive/3.4.0/eigen-3.4.0.tar.gz
    8586084f71f9bde545ee7fa6d00288b264a2b7ac3607b974e54d13e7162c1c72)
endif()

find_package(nlohmann_json 3.11 QUIET)
if(NOT nlohmann_json_FOUND)
  tensorweld_header_library(nlohmann_json::nlohmann_json nlohmann include
    https://github.com/nlohmann/json/archive/v3.11.3.tar.gz
    0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
endif()

find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(XXHASH_INCLUDE_DIR)
  add_library(tensorweld_xxhash INTERFACE IMPORTED)
  target_include_directories(tensorweld_xxhash INTERFACE ${XXHASH_INCLUDE_DIR})
else()
  tensorweld_header_library(tensorweld_xxhash xxhash.h .
    https://github.com/Cyan4973/xxHash/archive/v0.8.2.tar.gz
    baee0c6afd4f03165de7a4e67988d16f0f2b257b51d0e3cb91909302a26a79c4)
endif()
target_compile_definitions(tensorweld_xxhash INTERFACE XXH_INLINE_ALL)

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp)
if(PROTOZERO_INCLUDE_DIR)
  add_library(tensorweld_protozero INTERFACE IMPORTED)
  target_include_directories(tensorweld_protozero INTERFACE ${PROTOZERO_INCLUDE_DIR})
else()
  tensorweld_header_library(tensorweld_protozero protozero include
    https://github.com/mapbox/protozero/archive/v1.7.1.tar.gz
    27e0017d5b3ba06d646a3ec6391d5ccc8500db821be480aefd2e4ddc3de5ff99)
endif()

find_package(CLI11 2 QUIET)
if(NOT CLI11_FOUND)
  tensorweld_header_library(CLI11::CLI11 CLI include
    https://github.com/CLIUtils/CLI11/archive/refs/tags/v2.4.2.tar.gz
    f2d893a65c3b1324c50d4e682c0cdc021dd0477ae2c048544f39eed6654b699a)
endif()

if(TENSORWELD_TESTS)
  set(INSTALL_GTEST OFF)
  FetchContent_Declare(GTest URL https://github.com/google/googletest/archive/v1.15.2.tar.gz
    URL_HASH SHA256=7b42b4d6ed48810c5362c265a17faebe90dc2373c885e5216439d37927f02926 FIND_PACKAGE_ARGS)
  FetchContent_MakeAvailable(GTest)
endif()

# Only ONNX Runtime's header is needed, which is the same on every system. Its delegate is left out without one.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session)
if(TENSORWELD_COMPILER AND NOT ONNXRUNTIME_INCLUDE_DIR)
  set(folder ${CMAKE_BINARY_DIR}/_deps/onnxruntime)
  set(release onnxruntime-cpp-1.20.1-h641f3bf_0_cpu)
  if(NOT EXISTS ${folder}/include AND NOT FETCHCONTENT_FULLY_DISCONNECTED)
    # With EXPECTED_HASH, a machine that is offline could not build at all.
    file(DOWNLOAD https://conda.anaconda.org/conda-forge/linux-64/${release}.conda ${folder}/package.zip
      STATUS ignored INACTIVITY_TIMEOUT 20 TIMEOUT 120)
    file(SHA256 ${folder}/package.zip hash)
    if(hash STREQUAL 7f922be30f5aa09c14ca836f69dc31114d20fbcc44271eb7b4ee4a73c3693541)
      file(ARCHIVE_EXTRACT INPUT ${folder}/package.zip DESTINATION ${folder})
      file(ARCHIVE_EXTRACT INPUT ${folder}/pkg-${release}.tar.zst DESTINATION ${folder} PATTERNS include/*)
    endif()
    file(REMOVE ${folder}/package.zip ${folder}/pkg-${release}.tar.zst)
  endif()
  find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h PATHS ${folder}/include/onnxruntime/core/session
    NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
endif()
if(TENSORWELD_COMPILER AND NOT ONNXRUNTIME_INCLUDE_DIR)
  message(WARNING "The onnxruntime back end is left out: set ONNXRUNTIME_INCLUDE_DIR to the folder of onnxruntime_c_api.h")
endif()
