# SPDX-License-Identifier: MIT
umbra_add_test(roce_packet SOURCES packet.c LIBRARIES umbra-roce-packet)
umbra_add_script_test(roce_option option)

add_executable(roce-relay relay.c)
target_include_directories(roce-relay PRIVATE ${PROJECT_SOURCE_DIR}/providers/umbra)

foreach(half requester responder)
  add_executable(roce-${half} ${half}.c stranger.c)
  target_include_directories(roce-${half} PRIVATE ${PROJECT_SOURCE_DIR}/providers/umbra)
  target_link_libraries(roce-${half} PRIVATE umbra-harness umbra-roce-packet)
  umbra_add_script_test(roce_${half} on-loopback ARGS $<TARGET_FILE:roce-${half}>)
endforeach()
