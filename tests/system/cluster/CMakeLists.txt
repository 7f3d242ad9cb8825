# SPDX-License-Identifier: MIT
umbra_add_script_test(cluster_settings settings.sh)
add_executable(cluster-names names.c)
target_link_libraries(cluster-names PRIVATE PkgConfig::CMOCKA)
umbra_add_script_test(cluster_hosts hosts.sh ARGS $<TARGET_FILE:cluster-names>)
