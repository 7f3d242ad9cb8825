/* SPDX-License-Identifier: MIT */
/*
 * The names of a fabric's hosts, as if /etc/hosts had them. A name gives the address of the host's
 * first device, and that of any device gives the name.
 */
#ifndef UMBRA_PRELOAD_HOST_RESOLVER_H
#define UMBRA_PRELOAD_HOST_RESOLVER_H

#include <netdb.h>

#include "preload/host/self.h"

/* Each is its namesake in libc, to which it leaves all other names and addresses. */
int resolver_getaddrinfo(const struct self *self, const char *node, const char *service,
			 const struct addrinfo *hints, struct addrinfo **result);
int resolver_getnameinfo(const struct self *self, const struct sockaddr *address, socklen_t len,
			 char *node, socklen_t node_room, char *service, socklen_t service_room,
			 int flags);

/* What gethostbyname() and its relatives find. */
struct resolver_entry {
	unsigned int host;
	struct in_addr address;
};

/* These return false unless the question is about one of the hosts. @self may be NULL. */
bool resolver_find_name(const struct self *self, const char *name, int family,
			struct resolver_entry *found);
bool resolver_find_address(const struct self *self, const void *address, socklen_t len, int family,
			   struct resolver_entry *found);

/* Answer with @found as gethostbyname_r() does, and as gethostbyname() does. */
int resolver_answer_r(const struct resolver_entry *found, struct hostent *entry, char *buf,
		      size_t room, struct hostent **result, int *h_err);
struct hostent *resolver_answer(const struct resolver_entry *found);

#endif
