/* SPDX-License-Identifier: MIT */
/* Connections on which the daemon writes bare records: completion channels and async events. */
#ifndef UMBRA_DAEMON_EVENTS_H
#define UMBRA_DAEMON_EVENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EVENTS_MAX_RECORD 16

struct events;

/* Takes a reference to the open connection that greeted with @inode. NULL if there is none. */
struct events *events_get(uint64_t inode);
void events_put(struct events *events);

/*
 * Queues a record of 8 to EVENTS_MAX_RECORD bytes, and never blocks. It does nothing once the
 * reader has closed. With no memory for the backlog, the reader sees the end of the file, not a gap.
 */
void events_write(struct events *events, const void *record, size_t len);

/* After what is in its socket, the reader finds the end of the file: the device is gone. */
void events_end(struct events *events);

/*
 * Removes the unread records that start with @first_word, and returns their number. @reader_fd is
 * the reader's own end; given any other descriptor, only the backlog is purged.
 */
unsigned int events_purge(struct events *events, int reader_fd, uint64_t first_word);

/* Whether the daemon has lacked the memory for a record. It has then closed the connection. */
bool events_were_lost(const struct events *events);

#endif
