// SPDX-License-Identifier: MIT
/* `umbra show adapters`. */
#include <inttypes.h>
#include <json.h>
#include <stdlib.h>
#include <string.h>

#include "adapters/builtin.h"
#include "adapters/fields.h"
#include "adapters/load.h"
#include "cli/commands.h"
#include "cli/launch/adapter.h"

static void put_text(struct json_object *row, const char *name, const char *text)
{
	json_object_object_add(row, name, cli_must(json_object_new_string(text)));
}

static void put_number(struct json_object *row, const char *name, uint64_t number)
{
	json_object_object_add(row, name, cli_must(json_object_new_uint64(number)));
}

/* Words of 64 bits are strings, as many readers of JSON would round them. */
static void put_details(struct json_object *row, const struct adapter *adapter)
{
	struct json_object *lacks = cli_must(json_object_new_array());

	for (const struct field *field = adapter_fields; field->name; field++) {
		char text[32];

		if (field->syntax == SYNTAX_TEXT) {
			put_text(row, field->name, (const char *)adapter + field->offset);
		} else if (field->syntax == SYNTAX_NUMBER && field->size == sizeof(uint64_t)) {
			snprintf(text, sizeof(text), "0x%" PRIx64, field_get(adapter, field));
			put_text(row, field->name, text);
		} else if (field->syntax == SYNTAX_NUMBER) {
			put_number(row, field->name, field_get(adapter, field));
		}
	}
	put_text(row, "keys", adapter->separate_keys ? "separate" : "same");
	for (unsigned int i = 0; i < NUM_FEATURES; i++)
		if (!adapter_has(adapter, i))
			json_object_array_add(lacks,
					      json_object_new_string(adapter_features[i].word));
	json_object_object_add(row, "lacks", lacks);
}

static struct json_object *row_of(const struct adapter *adapter, const char *summary, bool detailed)
{
	struct json_object *row = cli_must(json_object_new_object());
	char *device = cli_format("%s0", adapter->device_prefix);

	put_text(row, "name", adapter->name);
	put_text(row, "device", device);
	put_text(row, "link_layer", adapter_is_infiniband(adapter) ? "InfiniBand" : "Ethernet");
	put_text(row, "rate", adapter_rate_text(adapter).text);
	put_number(row, "mtu", 128u << adapter->active_mtu);
	put_text(row, "description", summary);
	if (detailed)
		put_details(row, adapter);
	free(device);
	return row;
}

struct json_object *adapters_fetch(const char *name, bool detailed)
{
	struct json_object *rows;
	struct adapter adapter;

	if (name && adapter_open(name, &adapter))
		return NULL;
	rows = cli_must(json_object_new_array());
	for (const struct builtin_profile *profile = builtin_profiles; profile->name; profile++)
		if ((!name || !strcmp(name, profile->name)) &&
		    adapter_find(profile->name, &adapter))
			json_object_array_add(rows, row_of(&adapter, profile->summary, detailed));
	if (name && !json_object_array_length(rows))
		json_object_array_add(rows, row_of(&adapter, "From a file", detailed));
	return rows;
}
