/* SPDX-License-Identifier: MIT */
/* Which host this process is on, and the marks by which programs tell one host from another. */
#ifndef UMBRA_PRELOAD_HOST_SELF_H
#define UMBRA_PRELOAD_HOST_SELF_H

#include "runtime/hosts.h"

struct self {
	struct fabric_settings settings;
	unsigned int host;
	char name[HOST_NAME_ROOM];
	bool own_ports; /* see OWN_PORTS_VARIABLE */
};

/*
 * NULL unless the process has started in a fabric of several hosts; nothing else in this folder may
 * be called then, but self_opens(). It keeps errno, and a signal handler may call it.
 */
const struct self *self_get(void);

/* Each is its namesake in libc, for that host. */
int self_gethostname(const struct self *self, char *name, size_t room);
long self_gethostid(const struct self *self);

/*
 * Returns true if @path, which may be NULL, is a file of /proc that differs between hosts, with the
 * result of open() in @fd.
 */
bool self_opens(const char *path, int flags, int *fd);

#endif
