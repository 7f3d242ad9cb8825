# SPDX-License-Identifier: MIT
umbra_add_test(device_shadow SOURCES shadow.c LABELS threads)
umbra_add_test(device_cq_ring SOURCES cq_ring.c LIBRARIES umbra-device LABELS threads)
