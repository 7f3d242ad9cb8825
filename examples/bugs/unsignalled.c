// SPDX-License-Identifier: MIT
/* Never asks for a completion, and takes the full send queue for a passing trouble. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;
	int written = 0;

	pair_open(&pair);
	for (int i = 1; i <= 4 * DEPTH; i++) {
		unsigned int flags = fixed && i % DEPTH == 0 ? IBV_SEND_SIGNALED : 0;

		written += !try_write(&pair.client, pair.server.in, 0, i, flags);
		if (flags)
			await(&pair.client);
	}
	printf("posted %d of %d writes\n", written, 4 * DEPTH);
	pair_close(&pair);
	return EXIT_SUCCESS;
}
