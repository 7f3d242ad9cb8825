/* SPDX-License-Identifier: MIT */
/*
 * Each port's counters in the sysfs tree. They go on from where the last daemon left them.
 *
 * No timer keeps them fresh. The daemon holds a lease on each file that can change, so the kernel
 * holds up whoever opens one, with or without libc, until the daemon has written them. The preload
 * library asks for that itself, since not every file system has leases.
 */
#ifndef UMBRA_DAEMON_PORT_COUNTER_FILES_H
#define UMBRA_DAEMON_PORT_COUNTER_FILES_H

#include "umbrad/objects/device.h"

/*
 * Needs the ports' directories. @wanted is called when a reader waits, and must bring about
 * counter_files_write() for each port of the first host. Returns a positive errno.
 */
int counter_files_init(void (*wanted)(void));

/*
 * These make the files that the first host or one @port lacks, with their last values. They return
 * a positive errno.
 */
int counter_files_restore(void);
int counter_files_restore_port(struct port *port);

/* Lets the readers in. Creates no file, so it cannot get in the way of the directory's removal. */
void counter_files_write(struct port *port, const uint64_t values[PORT_COUNTERS]);

/* What a file is to show for the @sum that this daemon has counted. */
uint64_t counter_file_value(const struct port *port, enum port_counter counter, uint64_t sum);

#endif
