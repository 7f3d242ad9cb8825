// SPDX-License-Identifier: MIT
/* Makes a CQ for each of its jobs, and destroys none. */
#include "pair.h"

int main(int argc, char **argv)
{
	bool fixed = wants_fix(argc, argv);
	struct pair pair;

	pair_open(&pair);
	for (int job = 0; job < 3; job++) {
		struct ibv_cq *cq = ibv_create_cq(pair.context, DEPTH, NULL, NULL, 0);

		if (!cq)
			err(EXIT_FAILURE, "ibv_create_cq");
		if (fixed)
			ibv_destroy_cq(cq);
	}
	pair_close(&pair);
	return EXIT_SUCCESS;
}
