tensorweld_component(base base Threads::Threads ${CMAKE_DL_LIBS})
tensorweld_component(ir ir)
tensorweld_component(ops ops tensorweld_ir)
