target_include_directories(tutti_transport SYSTEM PRIVATE ${TUTTI_sodium_INCLUDE} ${TUTTI_crypto_INCLUDE})
target_link_libraries(tutti_transport PRIVATE ${TUTTI_sodium_LIBRARY} ${TUTTI_crypto_LIBRARY})
target_include_directories(tutti_transport SYSTEM PUBLIC ${TUTTI_VERBS_INCLUDE})
