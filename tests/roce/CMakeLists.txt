# SPDX-License-Identifier: MIT
umbra_add_test(roce_packet SOURCES packet.c LIBRARIES umbra-roce-packet)
umbra_add_script_test(roce_option option)
