# One static library per layer, in dependency order.
set(TUTTI_LAYERS base reduce driver schedule protocol tuning plugin topology transport control host cuda comm)

add_library(tutti_internal INTERFACE)
target_include_directories(tutti_internal INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tutti_internal INTERFACE tutti_options tutti_fmt)

set(below tutti_internal)
foreach(layer IN LISTS TUTTI_LAYERS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(sources)
    add_library(tutti_${layer} STATIC ${sources})
    target_link_libraries(tutti_${layer} PUBLIC ${below})
    target_precompile_headers(tutti_${layer} REUSE_FROM tutti_headers)
  else()
    add_library(tutti_${layer} INTERFACE)
    target_link_libraries(tutti_${layer} INTERFACE ${below})
  endif()
  include(${CMAKE_CURRENT_SOURCE_DIR}/${layer}/layer.cmake OPTIONAL)
  set(below tutti_${layer})
endforeach()

include(${CMAKE_CURRENT_SOURCE_DIR}/api/library.cmake)
