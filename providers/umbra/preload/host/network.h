/* SPDX-License-Identifier: MIT */
/* A host's addresses, where programs look for their own: among the interfaces, and on sockets. */
#ifndef UMBRA_PRELOAD_HOST_NETWORK_H
#define UMBRA_PRELOAD_HOST_NETWORK_H

#include <ifaddrs.h>
#include <sys/socket.h>

#include "preload/host/self.h"

/* Returns false unless @address, which may be NULL, is a device's: plain, or mapped into IPv6. */
bool network_find_device(const struct self *self, const struct sockaddr *address, socklen_t len,
			 unsigned int *host, unsigned int *device);

/* getifaddrs(), with the addresses of the host's devices first. */
int network_getifaddrs(const struct self *self, struct ifaddrs **list);

/* Frees what that has added to @list, and returns the rest, which is libc's. */
struct ifaddrs *network_free_added(struct ifaddrs *list);

/*
 * The kernel would call any of 127/8 from 127.0.0.1. So if @fd is unbound and @to is a device's, this
 * binds it to the address of the same device on this host. It keeps errno.
 */
void network_before_connect(const struct self *self, int fd, const struct sockaddr *to,
			    socklen_t len);

/* bind(). With own_ports, a port on the wildcard address is taken on the host's first one. */
int network_bind(const struct self *self, int fd, const struct sockaddr *address, socklen_t len);

#endif
