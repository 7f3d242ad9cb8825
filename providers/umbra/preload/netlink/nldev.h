/* SPDX-License-Identifier: MIT */
/* RDMA netlink's requests about devices and their objects. */
#ifndef UMBRA_PRELOAD_NETLINK_NLDEV_H
#define UMBRA_PRELOAD_NETLINK_NLDEV_H

#include "preload/netlink/dump.h"

/*
 * Answers the request at @hdr, which is aligned and complete, by appending attributes to @reply.
 * That comes with the request's type, and stays empty for a dump of nothing. A dump of objects sets
 * @entries too, which come zeroed. A dump of devices gives one in each call, and leaves @cursor,
 * which is zero at first, other than zero while more may follow. Returns a positive errno.
 */
int nldev_answer(const struct nlmsghdr *hdr, struct nlmsg *reply, struct entries *entries,
		 unsigned int *cursor);

#endif
