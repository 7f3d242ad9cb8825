# SPDX-License-Identifier: MIT
# The breakpoints are written for these processors.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|aarch64")
  return()
endif()

add_library(umbra-chaos STATIC fabric.c trap.c victim.c)
target_link_libraries(umbra-chaos PUBLIC umbra-harness umbra-common PkgConfig::JSONC)
set_target_properties(umbra-chaos PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

umbra_add_test(chaos SOURCES chaos.c end.c traffic.c worker.c LIBRARIES umbra-chaos AS_NOBODY)
umbra_add_test(chaos_points SOURCES points.c LIBRARIES umbra-chaos umbradv AS_NOBODY)
umbra_add_test(chaos_copies SOURCES copies.c LIBRARIES umbra-chaos AS_NOBODY)
umbra_add_script_test(chaos_pid_reuse pid-reuse ARGS $<TARGET_FILE:chaos_copies>)
