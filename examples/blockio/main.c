// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <err.h>
#include <getopt.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "blockio.h"
#include "protocol.h"

#define EXIT_USAGE 2
#define MAX_COUNT 100000000

static const char usage[] =
	"Usage: blockio serve ADDRESS PORT FILE           Serve FILE as a disk\n"
	"       blockio put [-bd] ADDRESS PORT FILE       Copy FILE to the start of the disk\n"
	"       blockio get [-bd] ADDRESS PORT FILE       Copy the disk to a new FILE\n"
	"       blockio bench [-bdnw] ADDRESS PORT        Time random reads\n"
	"\n"
	"  -b BYTES   The size of an I/O (65536; at most 1048576)\n"
	"  -d DEPTH   I/Os in flight (16; at most 64)\n"
	"  -n COUNT   I/Os to time (10000)\n"
	"  -w         Time writes, which overwrite the disk with zeros\n";

static const struct command {
	const char *name;
	const char *letters;
	int operands;
	int (*run)(const struct options *options);
} commands[] = {
	{ "serve", "", 3, serve },
	{ "put", "b:d:", 3, copy_in },
	{ "get", "b:d:", 3, copy_out },
	{ "bench", "b:d:n:w", 2, benchmark },
	{ 0 },
};

static _Noreturn void misuse(void)
{
	fputs(usage, stderr);
	exit(EXIT_USAGE);
}

static uint32_t number(const char *what, const char *text, uint32_t min, uint32_t max)
{
	char *end;
	unsigned long long value = strtoull(text, &end, 10);

	if (!isdigit((unsigned char)*text) || *end || value < min || value > max)
		errx(EXIT_USAGE, "%s must be a number from %u to %u", what, min, max);
	return value;
}

static void parse_address(struct sockaddr_storage *address, const char *host, const char *port)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	struct addrinfo *found;
	int err;

	number("PORT", port, 0, UINT16_MAX);
	err = getaddrinfo(host, port, &hints, &found);
	if (err)
		errx(EXIT_FAILURE, "cannot resolve the address: %s", gai_strerror(err));
	memcpy(address, found->ai_addr, found->ai_addrlen);
	freeaddrinfo(found);
}

static void parse(struct options *options, const struct command *command, int argc, char **argv)
{
	for (int letter; (letter = getopt(argc, argv, command->letters)) != -1;) {
		if (letter == 'b')
			options->block_size = number("BYTES", optarg, 1, MAX_BLOCK_SIZE);
		else if (letter == 'd')
			options->depth = number("DEPTH", optarg, 1, MAX_DEPTH);
		else if (letter == 'n')
			options->count = number("COUNT", optarg, 1, MAX_COUNT);
		else if (letter == 'w')
			options->write = true;
		else
			misuse();
	}
	if (argc - optind != command->operands)
		misuse();
	parse_address(&options->address, argv[optind], argv[optind + 1]);
	options->path = argv[optind + 2];
}

int main(int argc, char **argv)
{
	struct options options = { .depth = 16, .block_size = 65536, .count = 10000 };
	const struct command *command = commands;

	if (argc < 2)
		misuse();
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h"))
		return fputs(usage, stdout) < 0;
	while (command->name && strcmp(command->name, argv[1]) != 0)
		command++;
	if (!command->name)
		misuse();
	parse(&options, command, argc - 1, argv + 1);
	return command->run(&options) ? EXIT_FAILURE : EXIT_SUCCESS;
}
