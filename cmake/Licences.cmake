# The licences of the libraries that are compiled in, as their packages have them.
function(tutti_install_licences destination)
  foreach(package libfmt-dev libcli11-dev nlohmann-json3-dev libtomlplusplus-dev libpugixml-dev
                  libsodium-dev libssl-dev)
    get_filename_component(notice /usr/share/doc/${package}/copyright REALPATH)
    install(FILES ${notice} DESTINATION ${destination} RENAME ${package} OPTIONAL ${ARGN})
  endforeach()
endfunction()
