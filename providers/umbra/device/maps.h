/* SPDX-License-Identifier: MIT */
#ifndef UMBRA_DEVICE_MAPS_H
#define UMBRA_DEVICE_MAPS_H

#include <stdbool.h>
#include <stdint.h>

/* Whether a maps file of /proc shows all of a range readable, and writable if @write. */
bool maps_allow(int dir_fd, const char *path, uint64_t start, uint64_t end, bool write);

#endif
