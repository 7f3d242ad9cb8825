// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <json.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/commands.h"
#include "cli/inspect/fetch.h"
#include "cli/inspect/rates.h"
#include "cli/inspect/screen.h"
#include "cli/inspect/table.h"

#define MIN_INTERVAL 0.01
#define MAX_INTERVAL 3600.0
/* The summary, and a gap and a heading for each table. */
#define FRAME_LINES 5

enum {
	OPTION_COUNT = CLI_FIRST_OPTION,
	OPTION_INTERVAL,
};

struct settings {
	double interval;
	uint64_t count; /* of reports; zero for no end */
	int json;
	bool screen;
};

/* Three digits and a decimal prefix. It stays a number, so that a table aligns it as one. */
static struct json_object *shorten(uint64_t number)
{
	static const char prefixes[] = "kMGTPE";
	double value = (double)number / 1000;
	size_t prefix = 0;
	char text[16];

	if (number < 10000)
		return json_object_new_uint64(number);
	while (value >= 999.5) {
		value /= 1000;
		prefix++;
	}
	snprintf(text, sizeof(text), "%.*f%c", (value < 99.95) + (value < 9.995), value,
		 prefixes[prefix]);
	return json_object_new_double_s((double)number, text);
}

/* The first rows of a table, with their rates shortened. */
struct excerpt {
	struct rows all;
	size_t limit;
};

static struct json_object *get_readable(void *source, size_t index)
{
	const struct excerpt *excerpt = source;
	struct json_object_iter cell;
	struct json_object *row =
		index < excerpt->limit ? excerpt->all.get(excerpt->all.source, index) : NULL;

	if (!row)
		return NULL;
	json_object_object_foreachC(row, cell)
	{
		if (json_object_is_type(cell.val, json_type_int) && strstr(cell.key, "/s"))
			json_object_object_add(row, cell.key,
					       shorten(json_object_get_uint64(cell.val)));
	}
	return row;
}

static void print_rows(struct rows rows, size_t count)
{
	if (count)
		putchar('\n');
	table_print(&(struct rows){ get_readable, &(struct excerpt){ rows, count },
				    fabric_has_one_port() });
}

static void print_total(struct json_object *processes, const char *name)
{
	uint64_t sum = 0;

	for (size_t i = 0; i < json_object_array_length(processes); i++)
		sum += row_number(json_object_array_get_idx(processes, i), name);
	printf("  %s%s: %" PRIu64 "%s", sum ? screen_style(STYLE_ALARM) : "", name, sum,
	       screen_style(STYLE_PLAIN));
}

static void print_text(const struct settings *settings, struct rates *rates)
{
	struct json_object *processes = rates->processes;
	size_t num_processes = json_object_array_length(processes);
	size_t num_qps = rates->num_qps;
	size_t room = SIZE_MAX, process_lines;
	time_t now = time(NULL);
	struct tm local = { 0 };
	char clock[16];

	if (settings->screen)
		room = max_u64(screen_clear(), FRAME_LINES + 2) - FRAME_LINES;
	localtime_r(&now, &local);
	strftime(clock, sizeof(clock), "%T", &local);
	printf("%s%s%s  processes: %zu  QPs: %zu", screen_style(STYLE_BOLD), clock,
	       screen_style(STYLE_PLAIN), num_processes, num_qps);
	print_total(processes, "errors");
	print_total(processes, "drops");
	putchar('\n');

	process_lines = min_u64(num_processes, room - min_u64(num_qps, room / 2));
	print_rows(rows_of_array(processes), process_lines);
	print_rows(rates_of_qps(rates), min_u64(num_qps, room - process_lines));
}

static void print_json(struct rates *rates)
{
	struct rows processes = rows_of_array(rates->processes), qps = rates_of_qps(rates);

	printf("{\"time\":%jd,\"seconds\":%.6f,\"processes\":", (intmax_t)time(NULL),
	       rates->seconds);
	table_print_compact_json(&processes);
	fputs(",\"qps\":", stdout);
	table_print_compact_json(&qps);
	puts("}");
}

static void report(const struct settings *settings, const struct sample *before,
		   const struct sample *after)
{
	struct rates rates;

	rates_compute(&rates, before, after);
	if (settings->json)
		print_json(&rates);
	else
		print_text(settings, &rates);
	rates_free(&rates);
}

static int watch(const struct settings *settings)
{
	uint64_t interval = (uint64_t)(settings->interval * NSEC_PER_SEC);
	/* A screen should not stay empty for long. */
	uint64_t wait = settings->screen ? min_u64(interval, NSEC_PER_SEC / 4) : interval;
	struct sample before, after;
	bool ok = sample_take(&before);

	for (uint64_t i = 0; ok && (!settings->count || i < settings->count); i++) {
		if (!screen_wait(before.time + wait) || ferror(stdout))
			break;
		ok = sample_take(&after);
		if (ok && i && !settings->screen && !settings->json)
			putchar('\n');
		if (ok)
			report(settings, &before, &after);
		sample_free(&before);
		before = after;
		wait = interval;
	}
	sample_free(&before);
	screen_close();
	return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int take_interval(const char *text, double *seconds)
{
	char *end;

	*seconds = strtod(text, &end);
	if (!*end && *seconds >= MIN_INTERVAL && *seconds <= MAX_INTERVAL)
		return 0;
	return cli_misuse("--interval takes seconds from %g to %g, not '%s'", MIN_INTERVAL,
			  MAX_INTERVAL, text);
}

static int top(int argc, char **argv)
{
	struct settings settings = { .interval = 1 };
	const struct option options[] = {
		{ "count", required_argument, NULL, OPTION_COUNT },
		{ "interval", required_argument, NULL, OPTION_INTERVAL },
		{ "json", no_argument, &settings.json, 1 },
		CLI_HELP_OPTION,
		{ 0 },
	};
	bool counted = false;
	int option, status = 0;

	while (!status && (option = cli_next_option(argc, argv, options, true)) != -1) {
		counted |= option == OPTION_COUNT;
		if (option == OPTION_COUNT)
			status = cli_number("--count", optarg, 0, UINT32_MAX, &settings.count);
		else if (option == OPTION_INTERVAL)
			status = take_interval(optarg, &settings.interval);
	}
	if (status)
		return status;
	cli_refuse_extra(argv[optind]);

	settings.screen = !settings.json && screen_open();
	if (!counted)
		settings.count = !settings.screen;
	return watch(&settings);
}

const struct subcommand top_command = {
	.name = "top",
	.arguments = "[--interval SECONDS] [--count N] [--json]",
	.summary = "Watch rates, errors and queue depths by process and QP",
	.details = "\n"
		   "  --interval SECONDS   Between reports; 1 by default\n"
		   "  --count N            Stop after N reports, or with 0 never. By default a\n"
		   "                       terminal is redrawn until q, and all else gets one\n"
		   "  --json               Print each report as an object on one line\n",
	.run = top,
};
