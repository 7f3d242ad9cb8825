# SPDX-License-Identifier: MIT
umbra_add_script_test(cluster_settings settings.sh)
add_executable(cluster-names names.c)
target_link_libraries(cluster-names PRIVATE PkgConfig::CMOCKA)
umbra_add_script_test(cluster_hosts hosts.sh ARGS $<TARGET_FILE:cluster-names>)

add_executable(cluster-addressing addressing.c)
target_include_directories(cluster-addressing PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(cluster-addressing PRIVATE umbra-harness)
umbra_add_script_test(cluster_addressing addressing.sh ARGS $<TARGET_FILE:cluster-addressing>)
set_tests_properties(cluster_addressing PROPERTIES RESOURCE_LOCK xrc_domain)

if(TARGET PkgConfig::EXAMPLE_RDMACM)
  add_executable(cluster-faults faults.c)
  target_link_libraries(cluster-faults PRIVATE umbra-harness PkgConfig::EXAMPLE_RDMACM)
  umbra_add_script_test(cluster_faults faults.sh
    ARGS $<TARGET_FILE:cluster-faults> $<TARGET_FILE:failover>)
endif()
add_executable(cluster-wire-later wire_later.c)
target_link_libraries(cluster-wire-later PRIVATE umbra-harness)
umbra_add_script_test(cluster_wire wire.sh ARGS $<TARGET_FILE:cluster-wire-later>)
add_executable(cluster-mistakes mistakes.c)
target_link_libraries(cluster-mistakes PRIVATE umbra-harness)
umbra_add_script_test(cluster_mistakes mistakes.sh ARGS $<TARGET_FILE:cluster-mistakes>)

pkg_check_modules(CLUSTER_RDMACM REQUIRED IMPORTED_TARGET librdmacm)
add_executable(cluster-cm cm.c)
target_link_libraries(cluster-cm PRIVATE cm-harness umbra-harness PkgConfig::CLUSTER_RDMACM)
foreach(adapter umbra connectx-roce connectx-ib)
  umbra_add_script_test(cluster_cm_${adapter} cm.sh ARGS $<TARGET_FILE:cluster-cm> ${adapter})
endforeach()


add_executable(cluster-adapter adapter.c)
target_include_directories(cluster-adapter PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(cluster-adapter PRIVATE umbra-harness)
umbra_add_script_test(cluster_adapters adapters.sh ARGS $<TARGET_FILE:cluster-adapter>)

add_executable(cluster-umad umad.c)
target_link_libraries(cluster-umad PRIVATE umbra-harness)
umbra_add_script_test(cluster_diags diags.sh ARGS $<TARGET_FILE:cluster-umad>)
