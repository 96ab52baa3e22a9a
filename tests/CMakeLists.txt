include(GoogleTest)

# tensorweld_test(<name> [libraries...]) makes the program <name>_test of cpp/<name>/*.cpp.
function(tensorweld_test name)
  file(GLOB sources CONFIGURE_DEPENDS cpp/${name}/*.cpp)
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE cpp)
  target_link_libraries(${name}_test PRIVATE GTest::gtest_main GTest::gmock ${ARGN})
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST)
endfunction()

tensorweld_test(base tensorweld_base)
tensorweld_test(ir tensorweld_ir)
tensorweld_test(ops tensorweld_passes)
tensorweld_test(passes tensorweld_passes)
tensorweld_test(cpu tensorweld_cpu tensorweld_ops)
