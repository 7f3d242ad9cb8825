/* SPDX-License-Identifier: MIT */
/* Comes first in a file that defines calls of libc's. */
#ifndef UMBRA_PRELOAD_EXPORT_H
#define UMBRA_PRELOAD_EXPORT_H

/* With these, libc's headers would rename the calls or define them inline. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#undef _TIME_BITS

#define EXPORT __attribute__((visibility("default")))

#endif
