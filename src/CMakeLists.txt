tensorweld_component(ir ir)
