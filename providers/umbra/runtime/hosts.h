/* SPDX-License-Identifier: MIT */
/*
 * The hosts of a fabric, which share one machine. Users count them from 1, and the code from 0.
 * The first also has the machine's own addresses.
 */
#ifndef UMBRA_RUNTIME_HOSTS_H
#define UMBRA_RUNTIME_HOSTS_H

#include <netinet/in.h>
#include <stdbool.h>

#include "runtime/settings.h"

/* Set by `umbra run` in a fabric of several hosts. */
#define HOST_VARIABLE "UMBRA_HOST"

/* If "on", a socket that is bound to the wildcard address takes its port on its own host only. */
#define OWN_PORTS_VARIABLE "UMBRA_OWN_PORTS"

/* A host's name is this and its number. */
#define HOST_NAME_PREFIX "host"
#define HOST_NAME_ROOM (sizeof(HOST_NAME_PREFIX) + 3)

/* From the fabric's directory: holds, under a host's number, the root of its /sys and /dev. */
#define HOST_ROOTS "/" UMBRA_FABRIC_SYSFS "/hosts"

/* The host that this process runs on. UMBRA_MAX_HOSTS if its variable names none. */
unsigned int host_of_process(void);

/* Writes the name of @host, and returns @name. */
char *host_name(char name[HOST_NAME_ROOM], unsigned int host);

/* The reverse of that, in either case of letters. Returns false if no host has @name. */
bool host_find_name(const struct fabric_settings *settings, const char *name, unsigned int *host);

/*
 * Appends to the fabric's directory in @path what leads to the root of @host's tree, which for the
 * first host is nothing. It needs HOST_ROOT_ROOM bytes, and returns the new end.
 */
#define HOST_ROOT_ROOM sizeof(HOST_ROOTS "/256")
char *host_append_root(char *path, unsigned int host);

/*
 * The IPv4 address of @host's @device. It is in 127/8, which reaches this machine by TCP as well,
 * and the devices that have one number make a /16. A lone host's first device has 127.0.0.1.
 */
struct in_addr host_address(const struct fabric_settings *settings, unsigned int host,
			    unsigned int device);

/* The reverse of that. Returns false if no device has @address. */
bool host_find_address(const struct fabric_settings *settings, struct in_addr address,
		       unsigned int *host, unsigned int *device);

#endif
