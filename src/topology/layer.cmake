target_include_directories(tutti_topology SYSTEM PRIVATE ${TUTTI_PUGIXML_INCLUDE})
target_link_libraries(tutti_topology PRIVATE ${TUTTI_PUGIXML_LIBRARY})
