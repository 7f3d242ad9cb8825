/* SPDX-License-Identifier: MIT */
/* Prints a JSON array of flat objects that all have the same members. */
#ifndef UMBRA_CLI_TABLE_H
#define UMBRA_CLI_TABLE_H

struct json_object;

/* Aligned columns under the members' names; nothing if there are no rows. */
void table_print(struct json_object *rows);

/* Valid JSON, one row a line. */
void table_print_json(struct json_object *rows);

#endif
