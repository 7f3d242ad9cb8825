# SPDX-License-Identifier: MIT
add_executable(wire-cm cm.c ${PROJECT_SOURCE_DIR}/providers/umbra/umbrad/cm/mad.c)
target_link_libraries(wire-cm PRIVATE cm-harness umbra-proto umbra-packet)
umbra_add_script_test(wire_cm cm ARGS $<TARGET_FILE:wire-cm>)

add_executable(wire-routes routes.c)
target_link_libraries(wire-routes PRIVATE umbra-harness)
umbra_add_script_test(wire_router router ARGS $<TARGET_FILE:wire-routes>)

add_executable(wire-crowd crowd.c)
target_link_libraries(wire-crowd PRIVATE umbra-harness)
umbra_add_script_test(wire_many_reads crowd ARGS $<TARGET_FILE:wire-crowd> read 2000 1)
foreach(operation read write)
  umbra_add_script_test(wire_incast_${operation} crowd
    ARGS $<TARGET_FILE:wire-crowd> ${operation} 200 4)
endforeach()

# For soft-roce, which scripts/test-soft-roce runs.
add_library(late-connect MODULE late_connect.c)
target_link_libraries(late-connect PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(late-connect PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Programs that spin, and a daemon for each.
function(add_programs_test name setting)
  umbra_add_script_test(wire_${name} programs ARGS ${setting} ${ARGN})
  set_tests_properties(wire_${name} PROPERTIES PROCESSORS 2)
endfunction()

set(perftest)
foreach(operation send write read atomic)
  list(APPEND perftest ib_${operation}_lat ib_${operation}_bw)
endforeach()
list(TRANSFORM perftest APPEND " -R" OUTPUT_VARIABLE perftest_with_cm)

add_programs_test(rdmacm ipv4 rping ucmatose udaddy)
add_programs_test(pingpongs ipv4 ibv_rc_pingpong ibv_uc_pingpong ibv_ud_pingpong)
add_programs_test(perftest ipv4 ${perftest})
add_programs_test(perftest_with_cm ipv4 ${perftest_with_cm})
add_programs_test(ipv6 ipv6 rping udaddy)
add_programs_test(lossy_cm lossy_cm "ucmatose -c 2" udaddy)
if(TARGET blockio)
  add_programs_test(blockio ipv4 blockio)
  add_programs_test(lossy lossy rping blockio)
endif()

# tests/system/compat builds the program, where it can.
foreach(implementation mpich openmpi)
  if(TARGET compat-${implementation} AND mpiexec.${implementation}_PATH)
    umbra_add_script_test(wire_${implementation} mpi ARGS ${implementation})
    set_tests_properties(wire_${implementation} PROPERTIES PROCESSORS 2)
  endif()
endforeach()
