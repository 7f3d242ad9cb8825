# SPDX-License-Identifier: MIT
umbra_add_script_test(clients_devinfo devinfo)
umbra_add_script_test(clients_network_namespaces namespaces)

add_library(quick-clock MODULE quick_clock.c)
set_target_properties(quick-clock PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Both ends spin: each test has two processors to itself.
function(add_pair_test setting)
  string(JOIN "" name clients_ ${ARGN} _${setting})
  if(setting STREQUAL without_process_vm)
    umbra_register_test(${name} "" $<TARGET_FILE:deny-process-vm>
      ${CMAKE_CURRENT_SOURCE_DIR}/pair plain ${ARGN})
  else()
    umbra_add_script_test(${name} pair ARGS ${setting} ${ARGN})
  endif()
  set_tests_properties(${name} PROPERTIES PROCESSORS 2)
endfunction()

foreach(setting plain pid_namespaces without_process_vm)
  add_pair_test(${setting} ibv_rc_pingpong)
  add_pair_test(${setting} ibv_rc_pingpong -e)
  foreach(measure lat bw)
    add_pair_test(${setting} ib_atomic_${measure})
    foreach(operation send write read)
      add_pair_test(${setting} ib_${operation}_${measure} -a)
    endforeach()
  endforeach()
endforeach()

# -a sends five messages of each size; these fill the queues.
foreach(operation send write read)
  add_pair_test(plain ib_${operation}_bw)
  add_pair_test(plain ib_${operation}_lat)
endforeach()
add_pair_test(without_process_vm ib_send_bw)
add_pair_test(pid_namespaces ib_send_bw)
add_pair_test(plain ib_send_lat -e)
add_pair_test(plain ib_read_lat -e)
add_pair_test(plain ib_write_bw -b -q4)
add_pair_test(daemon_in_pid_namespace ibv_rc_pingpong)
add_pair_test(daemon_in_pid_namespace ib_write_bw)
