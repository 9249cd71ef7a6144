# What the Python package loads: libnccl's objects under another soname. The loader would give a
# libnccl.so.2 to every library that later asks for NVIDIA's, and the other way round.
add_library(tutti_python SHARED $<TARGET_OBJECTS:nccl>)
target_link_libraries(tutti_python PRIVATE $<TARGET_PROPERTY:nccl,LINK_LIBRARIES>)
target_link_options(tutti_python PRIVATE $<TARGET_PROPERTY:nccl,LINK_OPTIONS> LINKER:-Bsymbolic)
set_target_properties(tutti_python PROPERTIES OUTPUT_NAME tutti LINKER_LANGUAGE CXX)

# A wheel holds no links. So its libnccl.so, which some programs open by that name, is an empty
# library that needs libnccl.so.2.
file(CONFIGURE OUTPUT empty.c CONTENT "")
add_library(tutti_wheel_link MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
target_link_libraries(tutti_wheel_link PRIVATE nccl)
target_link_options(tutti_wheel_link PRIVATE LINKER:--no-as-needed)
set_target_properties(tutti_wheel_link PROPERTIES OUTPUT_NAME nccl
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
add_dependencies(tutti_python tutti_wheel_link)

# With PYTHONPATH=build/python, the sources work as the installed package does.
set(package ${CMAKE_CURRENT_BINARY_DIR}/tutti)
file(GLOB entries CONFIGURE_DEPENDS tutti/*.py tutti/*.pyi tutti/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(entry IN LISTS entries ITEMS ${CMAKE_CURRENT_SOURCE_DIR}/tutti/_torch
        ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
  get_filename_component(name ${entry} NAME)
  file(CREATE_LINK ${entry} ${package}/${name} SYMBOLIC)
endforeach()
file(WRITE ${package}_ccl.dist-info/METADATA "Name: tutti-ccl\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${package}_ccl.dist-info/entry_points.txt
     "[torch.backends]\ntutti = tutti._torch:autoload\n")

# Python cannot load a library that was built for a sanitizer.
if(NOT TUTTI_SANITIZE)
  add_subdirectory(native)
endif()
