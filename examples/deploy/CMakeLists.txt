# Programs that use an installed tensorweld: cmake -S examples/deploy -B build/example -DCMAKE_PREFIX_PATH=<prefix>
cmake_minimum_required(VERSION 3.24)
project(tensorweld_examples LANGUAGES C CXX)

find_package(tensorweld 0.1 REQUIRED)

add_executable(run_engine run_engine.c)
target_link_libraries(run_engine PRIVATE tensorweld::runtime)

add_executable(compile_and_run compile_and_run.cpp)
target_link_libraries(compile_and_run PRIVATE tensorweld::tensorweld)
