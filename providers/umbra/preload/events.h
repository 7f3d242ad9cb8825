/* SPDX-License-Identifier: MIT */
/* What a program reads from a completion channel or an async descriptor whose daemon has died. */
#ifndef UMBRA_PRELOAD_EVENTS_H
#define UMBRA_PRELOAD_EVENTS_H

#include <sys/types.h>

/* Follows a read() that has met the end of a file, and returns what the program sees. */
ssize_t events_after_end_of_file(int fd, void *buf, size_t len);

#endif
