/* SPDX-License-Identifier: MIT */
/* Writes a table of `umbra show` or `rdma resource` to a file, a few rows in each turn of the loop. */
#ifndef UMBRA_DAEMON_OBJECTS_LISTING_H
#define UMBRA_DAEMON_OBJECTS_LISTING_H

#include <json.h>
#include <stdio.h>

#include "umbrad/core/job.h"
#include "umbrad/objects/walk.h"

/* A table may put members of its own after these. */
struct listing {
	struct json_object *rows; /* an array, to which a step appends flat objects */
	struct walk walk; /* for the table's use; it is ended with the listing */
	const void *request; /* what the caller has sent; only during begin() */
	bool failed; /* a step sets this for want of memory */

	/* The rest is private. */
	const struct listing_table *table;
	struct job job;
	struct deferred_reply reply;
	FILE *file;
	bool has_rows;
	off_t unwanted; /* bytes that are yet to be given back, if the caller has gone */
};

/* Its rows all have the same members. It has all_rows(), or else a walk, a step() or both. */
struct listing_table {
	void (*all_rows)(struct json_object *rows); /* for one that is always short */
	bool binary; /* it has no rows, but uses listing_write() */

	size_t size; /* of a zeroed structure that starts with the listing, if it has one */
	struct walk walk; /* if it names tables, the listing begins a copy over all clients */
	void (*begin)(struct listing *listing); /* optional */
	bool (*step)(struct listing *listing); /* replaces the walk's; false after the last row */
	void (*end)(struct listing *listing); /* optional; also if it is cut short */
};

/* Answers @req with the file, once that is complete. Returns as a handler does. */
int listing_start(struct request *req, const struct listing_table *table);

void listing_write(struct listing *listing, const void *data, size_t len);

static inline struct listing *listing_of(struct walk *walk)
{
	return container_of(walk, struct listing, walk);
}

void row_put_number(struct json_object *row, const char *name, uint64_t value);
void row_put_text(struct json_object *row, const char *name, const char *value);
void row_put_hex(struct json_object *row, const char *name, uint64_t value);

/* The columns "host", which counts from 1, and "device". */
void row_put_device(struct json_object *row, const struct device *device);

/* Hands @row over to the array @rows. */
void row_append(struct json_object *rows, struct json_object *row);

/* The same, after adding the columns that name @client. */
void row_finish(struct json_object *rows, struct json_object *row, struct client *client);

#endif
