# SPDX-License-Identifier: MIT
add_library(blockio-common STATIC client.c link.c protocol.c util.c)
target_include_directories(blockio-common PUBLIC .)
target_link_libraries(blockio-common PUBLIC frmr::mw PkgConfig::EXAMPLE_RDMACM)
set_target_properties(blockio-common PROPERTIES
  ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(blockio bench.c copy.c main.c server.c session.c)
target_link_libraries(blockio PRIVATE blockio-common Threads::Threads)
