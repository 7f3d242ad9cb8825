// SPDX-License-Identifier: MIT
#include "cli/inspect/table.h"

#include <ctype.h>
#include <inttypes.h>
#include <json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "cli/common/cli.h"
#include "cli/report/text.h"

struct column {
	const char *member; /* NULL after the last column */
	int width;
	bool numeric;
};

static bool is_among(const char *member, const char *const *members, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!strcmp(member, members[i]))
			return true;
	return false;
}

/* These are written as in the explanations of errors. */
static bool is_handle(const char *member)
{
	static const char *const handles[] = { "qpn",	  "dest_qpn", "pd", "cqn",
					       "send_cq", "recv_cq",  "key" };

	return is_among(member, handles, ARRAY_SIZE(handles));
}

static char *list_text(struct json_object *array)
{
	char *text = cli_format("%s", "");

	for (size_t i = 0; i < json_object_array_length(array); i++) {
		char *longer =
			cli_format("%s%s%s", text, i ? "," : "",
				   json_object_get_string(json_object_array_get_idx(array, i)));

		free(text);
		text = longer;
	}
	return text;
}

/* Without a @row, the heading. */
static char *cell_text(const struct column *column, struct json_object *row)
{
	const char *value;
	char *text;

	if (row) {
		struct json_object *cell = json_object_object_get(row, column->member);

		if (json_object_is_type(cell, json_type_int) && is_handle(column->member))
			return cli_format("%#" PRIx64, json_object_get_uint64(cell));
		if (json_object_is_type(cell, json_type_array))
			return list_text(cell);
		value = json_object_get_string(cell);
		return cli_format("%s", value && *value ? value : "-");
	}
	text = cli_format("%s", column->member);
	for (char *c = text; *c; c++)
		*c = (char)toupper((unsigned char)*c);
	return text;
}

static bool is_number(struct json_object *value)
{
	return json_object_is_type(value, json_type_int) ||
	       json_object_is_type(value, json_type_double);
}

static void measure_row(struct column *column, struct json_object *row)
{
	for (; column->member; column++) {
		char *text = cell_text(column, row);
		int width = text_make_printable(text);

		if (width > column->width)
			column->width = width;
		if (is_number(json_object_object_get(row, column->member)))
			column->numeric = true;
		free(text);
	}
}

static void print_row(struct column *column, struct json_object *row)
{
	for (; column->member; column++) {
		char *text = cell_text(column, row);
		int padding = column->width - text_make_printable(text);

		printf("%*s%s", column->numeric ? padding : 0, "", text);
		if (column[1].member)
			printf("%*s  ", column->numeric ? 0 : padding, "");
		free(text);
	}
	putchar('\n');
}

static bool tells_ports_apart(const char *member)
{
	static const char *const members[] = { "host", "device", "link", "tx_bytes", "rx_bytes" };

	return is_among(member, members, ARRAY_SIZE(members));
}

static struct column *columns_of(struct json_object *row, bool of_one_port)
{
	struct column *columns =
		cli_must(calloc(json_object_object_length(row) + 1, sizeof(*columns)));
	struct json_object_iterator end = json_object_iter_end(row);
	struct column *column = columns;

	for (struct json_object_iterator it = json_object_iter_begin(row);
	     !json_object_iter_equal(&it, &end); json_object_iter_next(&it))
		if (!of_one_port || !tells_ports_apart(json_object_iter_peek_name(&it)))
			column++->member = json_object_iter_peek_name(&it);
	return columns;
}

static void for_each_row(const struct rows *rows, struct column *columns,
			 void (*handle)(struct column *columns, struct json_object *row))
{
	struct json_object *row;

	for (size_t i = 0; (row = rows->get(rows->source, i)); i++) {
		handle(columns, row);
		json_object_put(row);
	}
}

void table_print(const struct rows *rows)
{
	struct json_object *first = rows->get(rows->source, 0);
	struct column *columns;

	if (!first)
		return;
	columns = columns_of(first, rows->of_one_port);
	measure_row(columns, NULL);
	for_each_row(rows, columns, measure_row);
	print_row(columns, NULL);
	for_each_row(rows, columns, print_row);
	free(columns);
	json_object_put(first);
}

/* Returns the number of rows. Commas part them, and each follows @indent. */
static size_t print_json_rows(const struct rows *rows, const char *indent, int style)
{
	struct json_object *row;
	size_t count;

	for (count = 0; (row = rows->get(rows->source, count)); count++) {
		char *text = cli_format("%s", json_object_to_json_string_ext(
						      row, style | JSON_C_TO_STRING_NOSLASHESCAPE));

		text_make_valid(text);
		printf("%s%s%s", count ? "," : "", indent, text);
		free(text);
		json_object_put(row);
	}
	return count;
}

void table_print_json(const struct rows *rows)
{
	putchar('[');
	puts(print_json_rows(rows, "\n  ", JSON_C_TO_STRING_SPACED) ? "\n]" : "]");
}

void table_print_compact_json(const struct rows *rows)
{
	putchar('[');
	print_json_rows(rows, "", JSON_C_TO_STRING_PLAIN);
	putchar(']');
}

static struct json_object *get_from_array(void *array, size_t index)
{
	return json_object_get(json_object_array_get_idx(array, index));
}

struct rows rows_of_array(struct json_object *array)
{
	return (struct rows){ get_from_array, .source = array };
}
