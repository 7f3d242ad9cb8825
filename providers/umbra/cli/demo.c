// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/commands.h"
#include "cli/launch/enter.h"
#include "cli/launch/program.h"

/* Where a figure is in a program's output: so many words into the line after the marker's. */
struct figure {
	const char *marker;
	int word;
	const char *unit;
};

static const struct figure round_trip = { "Mbit/sec", 6, "us per round trip" };
static const struct figure latency = { "#bytes", 4, "us typical latency" };
static const struct figure bandwidth = { "#bytes", 3, "Gbit/s" };

static char device[IBV_SYSFS_NAME_MAX];

#define DEVICE "-d", device
#define SMALL DEVICE, "-F", "-s", "8"
/* For an adapter that it knows, perftest would ask for more inline data than an E810 has. */
#define INLINE SMALL, "-I", "8"
#define LARGE DEVICE, "-F", "-s", "65536", "-n", "5000", "--report_gbits"

static const char *const devinfo[] = { "ibv_devinfo", DEVICE, NULL };

static const struct trial {
	const char *words[PROGRAM_MAX_WORDS];
	const char *size;
	const struct figure *figure;
	bool needs_atomics;
} trials[] = {
	{ { "ibv_rc_pingpong", DEVICE, "-g", "0", "-c", "-s", "4096" },
	  "4 KiB",
	  &round_trip,
	  false },
	{ { "ib_send_lat", INLINE }, "8 B", &latency, false },
	{ { "ib_write_lat", INLINE }, "8 B", &latency, false },
	{ { "ib_read_lat", SMALL }, "8 B", &latency, false },
	{ { "ib_atomic_lat", DEVICE, "-F" }, "8 B", &latency, true },
	{ { "ib_send_bw", LARGE }, "64 KiB", &bandwidth, false },
	{ { "ib_write_bw", LARGE }, "64 KiB", &bandwidth, false },
	{ { "ib_read_bw", LARGE }, "64 KiB", &bandwidth, false },
};

static bool check_programs(void)
{
	bool utils = program_exists(devinfo[0]), perftest = true;

	for (size_t i = 0; i < ARRAY_SIZE(trials); i++) {
		const char *name = trials[i].words[0];

		if (!program_exists(name))
			*(strncmp(name, "ibv_", 4) ? &perftest : &utils) = false;
	}
	if (!utils)
		cli_fail(
			EXIT_FAILURE,
			"the demo needs the package ibverbs-utils (libibverbs-utils on Fedora and RHEL)");
	if (!perftest)
		cli_fail(EXIT_FAILURE, "the demo needs the package perftest");
	return utils && perftest;
}

static bool find_figure(const char *output, const struct figure *figure, double *value)
{
	const char *at = strstr(output, figure->marker);
	char *end;

	at = at ? strchr(at, '\n') : NULL;
	if (!at)
		return false;
	for (int i = 0; i < figure->word; i++) {
		at += strspn(at, " \t\n");
		at += strcspn(at, " \t\n");
	}
	*value = strtod(at, &end);
	return end != at;
}

static bool run_trial(const struct trial *trial)
{
	char *output;
	double value;
	bool found;

	if (trial->needs_atomics && !adapter_has(enter_adapter(), FEATURE_ATOMICS))
		return true;
	output = program_run_pair(trial->words);
	if (!output)
		return false;
	found = find_figure(output, trial->figure, &value);
	if (found) {
		printf("  %-16s %7s %10.2f %s\n", trial->words[0], trial->size, value,
		       trial->figure->unit);
	} else {
		fputs(output, stderr);
		cli_fail(EXIT_FAILURE, "found no result in the output of %s", trial->words[0]);
	}
	free(output);
	return found;
}

static int demo(int argc, char **argv)
{
	const struct option options[] = { CLI_HELP_OPTION, { 0 } };
	char *output;

	cli_refuse_extra(argv[cli_parse(argc, argv, options, true)]);
	if (!check_programs() || !enter_fabric(getpid()))
		return EXIT_FAILURE;

	snprintf(device, sizeof(device), "%s0", enter_adapter()->device_prefix);
	setlinebuf(stdout);
	output = program_run(devinfo);
	if (!output)
		return EXIT_FAILURE;
	printf("$ umbra run ibv_devinfo\n%s", output);
	free(output);

	printf("Unmodified programs, each between two processes on %s:\n", device);
	for (size_t i = 0; i < ARRAY_SIZE(trials); i++)
		if (!run_trial(&trials[i]))
			return EXIT_FAILURE;
	puts("\nRun your own with: umbra run -- COMMAND...");
	return EXIT_SUCCESS;
}

const struct subcommand demo_command = {
	.name = "demo",
	.arguments = "",
	.summary = "Measure latency and bandwidth with stock programs",
	.details = "It needs the packages ibverbs-utils and perftest.\n",
	.run = demo,
};
