# SPDX-License-Identifier: MIT
pkg_check_modules(CM_RDMACM REQUIRED IMPORTED_TARGET librdmacm)

add_library(cm-harness OBJECT common.c)
target_link_libraries(cm-harness PUBLIC umbra-harness PkgConfig::CM_RDMACM)

foreach(topic bind close connect death recent)
  umbra_add_test(cm_${topic} SOURCES ${topic}.c LIBRARIES cm-harness AS_NOBODY)
endforeach()
umbra_add_test(cm_channel SOURCES channel.c LIBRARIES cm-harness LABELS threads AS_NOBODY)
umbra_add_test(cm_commands SOURCES commands.c LIBRARIES umbra-harness AS_NOBODY)

add_executable(cm-network network.c)
target_link_libraries(cm-network PRIVATE cm-harness)
umbra_add_script_test(cm_network network ARGS $<TARGET_FILE:cm-network>)

add_executable(cm-echo echo.c)
foreach(case rping ucmatose udaddy mckey cmtime rdma_server rdma_xserver_r rdma_xserver_x rstream
    riostream rcopy udpong ib_send_lat ib_write_bw ib_read_bw librspreload)
  umbra_add_script_test(cm_programs_${case} programs ARGS ${case})
endforeach()

# scripts/test-compat also runs them on other adapters, on one host and between two.
if(UMBRA_COMPAT)
  foreach(adapter connectx-ib connectx-roce)
    foreach(case rping ucmatose udaddy mckey rdma_server rdma_xserver_x rstream udpong ib_send_lat
        ib_write_bw)
      umbra_add_script_test(compat_cm_${adapter}_${case} programs ARGS ${case} ${adapter}
        LABELS compat)
      umbra_add_script_test(compat_cm_${adapter}_${case}_apart programs
        ARGS ${case} ${adapter} apart LABELS compat)
    endforeach()
  endforeach()
endif()

add_library(late-listen MODULE late_listen.c)
target_link_libraries(late-listen PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(late-listen PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
umbra_add_script_test(cm_programs_late_listener programs ARGS late_listener)
