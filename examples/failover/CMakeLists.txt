# SPDX-License-Identifier: MIT
add_executable(failover failover.c rail.c)
target_link_libraries(failover PRIVATE PkgConfig::IBVERBS)
