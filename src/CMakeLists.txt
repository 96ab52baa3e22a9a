tensorweld_component(base base Threads::Threads ${CMAKE_DL_LIBS})
tensorweld_component(ir ir)
tensorweld_component(ops ops tensorweld_ir)
tensorweld_component(cpu backend/cpu tensorweld_base tensorweld_ir Eigen3::Eigen)
