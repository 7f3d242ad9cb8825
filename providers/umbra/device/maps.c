// SPDX-License-Identifier: MIT
#include "device/maps.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool scan(FILE *maps, uint64_t start, uint64_t end, bool write)
{
	char *line = NULL;
	size_t size = 0;

	while (start < end && getline(&line, &size, maps) > 0) {
		char *rest;
		uint64_t from = strtoull(line, &rest, 16);
		uint64_t to = strtoull(rest + 1, &rest, 16);

		if (to <= start)
			continue;
		if (from > start || rest[1] != 'r' || (write && rest[2] != 'w'))
			break;
		start = to;
	}
	free(line);
	return start >= end;
}

bool maps_allow(int dir_fd, const char *path, uint64_t start, uint64_t end, bool write)
{
	bool allowed = false;
	int cancel, fd;
	FILE *maps;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	maps = fd < 0 ? NULL : fdopen(fd, "r");
	if (maps) {
		allowed = scan(maps, start, end, write);
		fclose(maps);
	} else if (fd >= 0) {
		close(fd);
	}
	pthread_setcancelstate(cancel, NULL);
	return allowed;
}
