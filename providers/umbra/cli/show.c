// SPDX-License-Identifier: MIT
#include <json.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands.h"
#include "cli/inspect/errors.h"
#include "cli/inspect/fetch.h"
#include "cli/inspect/hosts.h"

static const char *const table_names[UMBRA_TABLE_COUNT] = {
	[UMBRA_TABLE_QP] = "qp",	   [UMBRA_TABLE_CQ] = "cq",	  [UMBRA_TABLE_MR] = "mr",
	[UMBRA_TABLE_CLIENTS] = "clients", [UMBRA_TABLE_POOLS] = "pools", [UMBRA_TABLE_CM] = "cm",
	[UMBRA_TABLE_PORT] = "port",	   [UMBRA_TABLE_WIRE] = "wire",
};

int show_table(unsigned int table, bool json)
{
	struct rows rows;

	if (!show_fetch(table, &rows))
		return EXIT_FAILURE;
	(json ? table_print_json : table_print)(&rows);
	show_release(&rows);
	return EXIT_SUCCESS;
}

/* Takes @array, which is NULL after a failure. */
static int show_array(struct json_object *array, bool of_one_port, bool json)
{
	struct rows rows = rows_of_array(array);

	rows.of_one_port = of_one_port;
	if (!array)
		return EXIT_FAILURE;
	(json ? table_print_json : table_print)(&rows);
	json_object_put(array);
	return EXIT_SUCCESS;
}

static int show(int argc, char **argv)
{
	int json = 0;
	const struct option options[] = { { "json", no_argument, &json, 1 },
					  CLI_HELP_OPTION,
					  { 0 } };
	int first = cli_parse(argc, argv, options, true);
	enum umbra_table table = 0;

	if (first == argc)
		return cli_misuse("say what to show");
	if (!strcmp(argv[first], "adapters")) {
		cli_refuse_extra(argv[first + 1] ? argv[first + 2] : NULL);
		return show_array(adapters_fetch(argv[first + 1], json), false, json);
	}
	cli_refuse_extra(argv[first + 1]);
	while (table < UMBRA_TABLE_COUNT &&
	       (!table_names[table] || strcmp(argv[first], table_names[table]) != 0))
		table++;
	if (table < UMBRA_TABLE_COUNT)
		return show_table(table, json);
	if (!strcmp(argv[first], "hosts"))
		return show_array(hosts_fetch(), false, json);
	if (strcmp(argv[first], "errors") != 0)
		return cli_misuse("cannot show '%s'", argv[first]);
	return show_array(errors_fetch(), fabric_has_one_port(), json);
}

const struct subcommand show_command = {
	.name = "show",
	.arguments = "qp|cq|mr|clients|pools|cm|port|wire|hosts|adapters|errors [--json]",
	.summary = "List the objects in the fabric",
	.details = "\n"
		   "  qp        Queue pairs\n"
		   "  cq        Completion queues\n"
		   "  mr        Memory regions\n"
		   "  clients   Open device contexts\n"
		   "  pools     Each context's pools of memory keys\n"
		   "  cm        The connection manager's ids\n"
		   "  port      Each port's messages and bytes, of queue pairs past and present\n"
		   "  wire      The addresses on the network, and their packets\n"
		   "  hosts     The names and addresses of the hosts\n"
		   "  adapters  The profiles for --adapter; or, given its NAME or FILE, that one\n"
		   "  errors    The latest failed calls and requests, with their causes\n"
		   "  --json    Print an array with one object per row\n",
	.run = show,
};
