# What `cmake --install` and CPack deliver. Every path in the tree is relative, so it can be moved.
# The library and the headers get folders of their own, where nothing takes them for NVIDIA's.
#
# Components: `runtime` needs no other file and holds no link; `development` is for building
# against the library; `system` ties the tree into the loader's and the shells' search paths.
include(CMakePackageConfigHelpers)
set(generated ${PROJECT_BINARY_DIR}/generated)

install(TARGETS tutti RUNTIME DESTINATION bin COMPONENT runtime)
install(TARGETS nccl-env-tutti LIBRARY DESTINATION lib/tutti COMPONENT runtime)
install(TARGETS nccl EXPORT TuttiTargets
        LIBRARY DESTINATION lib/tutti COMPONENT runtime NAMELINK_COMPONENT development
        INCLUDES DESTINATION include/tutti)
if(TARGET rccl)
  install(TARGETS rccl LIBRARY DESTINATION lib/tutti COMPONENT runtime NAMELINK_COMPONENT development
          OPTIONAL)
endif()

install(DIRECTORY include/ DESTINATION include/tutti COMPONENT development)
install(EXPORT TuttiTargets NAMESPACE Tutti:: FILE TuttiConfig.cmake DESTINATION lib/cmake/Tutti
        COMPONENT development)
write_basic_package_version_file(${generated}/TuttiConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${generated}/TuttiConfigVersion.cmake DESTINATION lib/cmake/Tutti COMPONENT development)
configure_file(cmake/tutti.pc.in ${generated}/tutti.pc @ONLY)
install(FILES ${generated}/tutti.pc DESTINATION lib/pkgconfig COMPONENT development)
# CMake drops a program's run path when it installs it, and the loader would then pick NCCL.
target_link_options(nccl INTERFACE "$<INSTALL_INTERFACE:LINKER:-rpath,$<INSTALL_PREFIX>/lib/tutti>")

# NVIDIA's library looks for the plugin on the loader's path.
file(CREATE_LINK tutti/libnccl-env-tutti.so ${generated}/libnccl-env-tutti.so SYMBOLIC)
install(FILES ${generated}/libnccl-env-tutti.so DESTINATION lib COMPONENT system)
install(FILES README.md LICENSE DESTINATION share/doc/tutti COMPONENT system)
include(${CMAKE_CURRENT_LIST_DIR}/Licences.cmake)
tutti_install_licences(share/doc/tutti/licences COMPONENT system)
install(DIRECTORY docs DESTINATION share/doc/tutti COMPONENT system)

# The command writes these itself, so it has to run here.
function(tutti_install_completion shell folder name)
  install(CODE "
    execute_process(COMMAND \"$<TARGET_FILE:tutti>\" --completion ${shell}
                    OUTPUT_FILE \"${generated}/tutti.${shell}\" COMMAND_ERROR_IS_FATAL ANY)"
    COMPONENT system)
  install(FILES ${generated}/tutti.${shell} DESTINATION share/${folder} RENAME ${name} COMPONENT system)
endfunction()
if(NOT CMAKE_CROSSCOMPILING)
  # Written now, so that installing as root leaves no file here that its owner cannot replace.
  file(TOUCH ${generated}/tutti.bash ${generated}/tutti.zsh ${generated}/tutti.fish)
  tutti_install_completion(bash bash-completion/completions tutti)
  tutti_install_completion(fish fish/vendor_completions.d tutti.fish)
  tutti_install_completion(zsh zsh/site-functions _tutti)
  # Where Debian's zsh looks under /usr.
  tutti_install_completion(zsh zsh/vendor-completions _tutti)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME tutti)
set(CPACK_PACKAGE_CONTACT "The Tutti developers")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_DESCRIPTION
    "Tutti stands in for NVIDIA's NCCL, on GPUs and on CPUs. It installs beside NCCL and\n\
replaces nothing: `tutti run PROGRAM` preloads it for one program.")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS libhwloc15) # Opened at run time where it is there.
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
