# SPDX-License-Identifier: MIT
add_executable(wire-cm cm.c ${PROJECT_SOURCE_DIR}/providers/umbra/daemon/cm/mad.c)
target_link_libraries(wire-cm PRIVATE cm-harness umbra-common umbra-roce-packet)
umbra_add_script_test(wire_cm cm ARGS $<TARGET_FILE:wire-cm>)
