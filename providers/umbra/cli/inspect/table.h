/* SPDX-License-Identifier: MIT */
/* Prints rows, which are flat JSON objects that all have the same members, one at a time. */
#ifndef UMBRA_CLI_INSPECT_TABLE_H
#define UMBRA_CLI_INSPECT_TABLE_H

#include <stdbool.h>
#include <stddef.h>

struct json_object;

struct rows {
	/* Returns a new reference, or NULL after the last. @index is 0, or follows the last one. */
	struct json_object *(*get)(void *source, size_t index);
	void *source;
	bool of_one_port; /* so text needs no columns that tell ports apart */
};

/* They borrow @array. */
struct rows rows_of_array(struct json_object *array);

/* Aligned columns under the members' names; nothing if there are no rows. */
void table_print(const struct rows *rows);

/* A valid JSON array, one row a line. */
void table_print_json(const struct rows *rows);

/* The same without any space or line end. */
void table_print_compact_json(const struct rows *rows);

#endif
