# SPDX-License-Identifier: MIT
pkg_check_modules(IBVERBS REQUIRED IMPORTED_TARGET GLOBAL libibverbs)

# libibverbs 1.14.44.0 belongs to rdma-core 44.
string(REGEX REPLACE "^[0-9]+\\.[0-9]+\\.([0-9]+).*" "\\1" release "${IBVERBS_VERSION}")
if(NOT release MATCHES "^[0-9]+$" OR release LESS 36 OR release GREATER 65)
  message(FATAL_ERROR "Umbra needs rdma-core 36 to 65, but found libibverbs ${IBVERBS_VERSION}")
endif()

list(GET IBVERBS_LINK_LIBRARIES 0 library)
file(STRINGS "${library}" private_version REGEX "^IBVERBS_PRIVATE_[0-9]+$" LIMIT_COUNT 1)
if(NOT private_version MATCHES "([0-9]+)$")
  message(FATAL_ERROR "${library} cannot load providers: it has no IBVERBS_PRIVATE symbols")
endif()
set(UMBRA_PLUGIN_ABI ${CMAKE_MATCH_1} CACHE INTERNAL "The N in libumbra-rdmavN.so")

add_library(umbra-abi OBJECT check.c derived.c plugin.c slots.c)
target_compile_definitions(umbra-abi PRIVATE
  ABI_NUMBER=${UMBRA_PLUGIN_ABI} ABI_RELEASE=${release})
target_link_libraries(umbra-abi PUBLIC PkgConfig::IBVERBS ${CMAKE_DL_LIBS})
