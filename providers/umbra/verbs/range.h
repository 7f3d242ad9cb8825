/* SPDX-License-Identifier: MIT */
#ifndef UMBRA_VERBS_RANGE_H
#define UMBRA_VERBS_RANGE_H

#include <stdbool.h>
#include <stddef.h>

/*
 * Whether all of a range of this process's memory is mapped readable, and writable if @write.
 * Peers write through /proc/PID/mem, which ignores protections, so registration must check them.
 */
bool umbra_range_is_accessible(void *addr, size_t length, bool write);

#endif
