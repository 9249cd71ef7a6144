# Compiler settings that every target shares, through tutti_options.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# A unity build makes one file of each target. That instantiates each template once, and a small
# call on the CPU, which crosses most files of its layer, is much quicker for it.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_library(tutti_options INTERFACE)
target_include_directories(tutti_options INTERFACE ${PROJECT_SOURCE_DIR}/include)
# Contracting a multiply and an add would change the bits of a result.
target_compile_options(tutti_options INTERFACE
  -Wall -Wextra -Wshadow -ffp-contract=off $<$<BOOL:${TUTTI_WERROR}>:-Werror>)
target_compile_definitions(tutti_options INTERFACE TUTTI_VERSION_STRING="${PROJECT_VERSION}")
target_link_libraries(tutti_options INTERFACE Threads::Threads ${CMAKE_DL_LIBS})

# What is installed carries its own libstdc++: a program that preloads it may bring an older or a
# newer one, and a wheel may go to a system with neither.
add_library(tutti_own_runtime INTERFACE)
if(NOT TUTTI_SANITIZE)
  target_link_options(tutti_own_runtime INTERFACE
    -static-libstdc++ LINKER:--gc-sections LINKER:--no-undefined)
endif()

if(TUTTI_SANITIZE)
  add_compile_options(-fsanitize=${TUTTI_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${TUTTI_SANITIZE})
endif()
