# As a module, it offers tensorweld_embed_headers. As a script, it writes the source file that the function asks for.

# tensorweld_embed_headers(<target> <function> <root> <patterns...>) adds to a target the definition of
# `std::span<const Header> tensorweld::cuda::<function>()`, which gives the matching files, named relative to <root>.
function(tensorweld_embed_headers target function root)
  list(TRANSFORM ARGN PREPEND ${root}/)
  file(GLOB files CONFIGURE_DEPENDS ${ARGN})
  set(output ${CMAKE_CURRENT_BINARY_DIR}/${function}.cpp)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DFUNCTION=${function} -DROOT=${root} "-DFILES=${files}" -DOUTPUT=${output}
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${files} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  target_sources(${target} PRIVATE ${output})
  set_property(SOURCE ${output} PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE)
  foreach(path IN LISTS FILES)
    file(RELATIVE_PATH name ${ROOT} ${path})
    string(MAKE_C_IDENTIFIER ${name} array)
    # Characters one by one, because MSVC limits the length of a string literal.
    file(READ ${path} hex HEX)
    string(REGEX REPLACE "(..)" "'\\\\x\\1'," characters "${hex}")
    string(APPEND arrays "static constexpr char ${array}[] = {${characters}0};\n")
    string(APPEND entries "{\"${name}\", {${array}, sizeof(${array}) - 1}},\n")
  endforeach()
  file(WRITE ${OUTPUT} "#include \"backend/cuda/nvrtc.h\"\nnamespace tensorweld::cuda {\n${arrays}"
       "static constexpr Header kHeaders[] = {\n${entries}};\n"
       "std::span<const Header> ${FUNCTION}() { return kHeaders; }\n}\n")
endif()
