# SPDX-License-Identifier: MIT
umbra_add_test(daemon-loop SOURCES loop.c LIBRARIES umbrad-core)
umbra_add_test(daemon-events SOURCES events.c LIBRARIES umbrad-core)
umbra_add_test(daemon-conn SOURCES conn.c LIBRARIES umbra-common IN_FABRIC)
umbra_add_test(daemon-log SOURCES log.c LIBRARIES umbra-common)
umbra_add_script_test(daemon-start start.sh)
umbra_add_script_test(daemon-idle idle.sh)
