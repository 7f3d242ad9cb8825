// SPDX-License-Identifier: MIT
#include "cli/number.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli/cli.h"

int cli_number(const char *option, const char *text, uint64_t min, uint64_t max, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(text, &end, 10);
	if (isdigit((unsigned char)*text) && !*end && !errno && *number >= min && *number <= max)
		return 0;
	return cli_misuse("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'",
			  option, min, max, text);
}
