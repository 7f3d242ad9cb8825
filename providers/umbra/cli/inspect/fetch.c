// SPDX-License-Identifier: MIT
#include "cli/inspect/fetch.h"

#include <json.h>
#include <stdlib.h>

#include "cli/common/ask.h"
#include "cli/common/cli.h"
#include "runtime/settings.h"

struct fetched {
	FILE *file; /* NULL without a daemon */
	char *line;
	size_t line_size;
};

static struct json_object *read_row(void *source, size_t index)
{
	struct fetched *fetched = source;
	struct json_object *row;

	if (!fetched->file)
		return NULL;
	if (!index)
		rewind(fetched->file);
	while (getline(&fetched->line, &fetched->line_size, fetched->file) > 0) {
		if (*fetched->line == '[')
			continue;
		if (*fetched->line == ']')
			return NULL;
		row = json_tokener_parse(fetched->line);
		if (!row)
			break;
		return row;
	}
	exit(cli_fail(EXIT_FAILURE, "cannot read the daemon's answer"));
}

bool fabric_has_one_port(void)
{
	struct fabric_settings settings;
	struct umbra_fabric fabric;
	char why[64];

	if (umbra_fabric_open(&fabric, false, why, sizeof(why)))
		return true;
	settings_load(fabric.fd, &settings);
	umbra_fabric_close(&fabric);
	return settings.num_hosts * settings.num_devices == 1;
}

bool show_fetch(enum umbra_table table, struct rows *rows)
{
	const struct umbra_tool_show request = { .table = table };
	struct fetched *fetched;
	int file;
	struct umbra_call call = {
		.op = UMBRA_TOOL_SHOW,
		CALL_IN(request),
		.out_fds = &file,
		.num_out_fds = 1,
	};
	enum answer answer = ask_daemon(&call);

	if (answer == ANSWER_FAILED)
		return false;
	fetched = cli_must(calloc(1, sizeof(*fetched)));
	if (answer == ANSWER_GIVEN)
		fetched->file = cli_must(fdopen(file, "r"));
	*rows = (struct rows){ read_row, fetched, fabric_has_one_port() };
	return true;
}

void show_release(struct rows *rows)
{
	struct fetched *fetched = rows->source;

	if (fetched->file)
		fclose(fetched->file);
	free(fetched->line);
	free(fetched);
}
