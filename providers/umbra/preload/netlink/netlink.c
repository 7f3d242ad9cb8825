// SPDX-License-Identifier: MIT
/* What the kernel's netlink core does for a request, whatever it is about. */
#include "preload/netlink/netlink.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "preload/core/real.h"
#include "preload/core/tree.h"
#include "preload/netlink/nldev.h"
#include "preload/netlink/stand_in.h"

static bool is_stand_in(int fd)
{
	struct stand_in sock;

	return stand_in_recognise(fd, &sock);
}

/* Where a sandbox denies netlink this fails too, and libibverbs turns to the sysfs tree. */
int netlink_socket(int domain, int type, int protocol)
{
	int err, fd;

	if (domain != AF_NETLINK || protocol != NETLINK_RDMA || !tree_fabric())
		return REAL(socket)(domain, type, protocol);

	fd = REAL(socket)(domain, type, NETLINK_USERSOCK);
	err = fd < 0 ? 0 : stand_in_stamp(fd);
	if (!err)
		return fd;
	close(fd);
	errno = err;
	return -1;
}

static struct nlmsghdr reply_header(const struct stand_in *sock, const struct nlmsghdr *request,
				    uint16_t type, uint16_t flags)
{
	return (struct nlmsghdr){
		.nlmsg_len = NLMSG_HDRLEN,
		.nlmsg_type = type,
		.nlmsg_flags = flags,
		.nlmsg_seq = request->nlmsg_seq,
		.nlmsg_pid = sock->address.nl_pid,
	};
}

static bool caps_acks(const struct stand_in *sock)
{
	socklen_t len = sizeof(int);
	int on = 0;

	syscall(SYS_getsockopt, sock->fd, SOL_NETLINK, NETLINK_CAP_ACK, &on, &len);
	return on;
}

/* An acknowledgement quotes the request's header, and an error by default the whole of it. */
static int acknowledge(const struct stand_in *sock, const struct nlmsghdr *request, int err)
{
	bool capped = !err || caps_acks(sock);
	struct {
		struct nlmsghdr hdr;
		int error;
	} ack = { reply_header(sock, request, NLMSG_ERROR, capped ? NLM_F_CAPPED : 0), -err };

	ack.hdr.nlmsg_len = sizeof(ack);
	return stand_in_deliver(sock, &ack.hdr, request,
				capped ? sizeof(*request) : request->nlmsg_len);
}

/* A dump ends with NLMSG_DONE in place of an acknowledgement. */
static int deliver_dump(const struct stand_in *sock, const struct nlmsghdr *request,
			struct nlmsg *entry, unsigned int cursor)
{
	struct nlmsghdr done = reply_header(sock, request, NLMSG_DONE, NLM_F_MULTI);
	const int status = 0;
	int err = 0;

	while (!err && entry->hdr.nlmsg_len > NLMSG_HDRLEN) {
		entry->hdr.nlmsg_flags = NLM_F_MULTI;
		err = stand_in_deliver(sock, &entry->hdr, NULL, 0);
		entry->hdr = reply_header(sock, request, request->nlmsg_type, 0);
		if (cursor && nldev_answer(request, entry, NULL, &cursor))
			break;
	}
	return err ? err : stand_in_deliver(sock, &done, &status, sizeof(status));
}

static int start_dump(const struct stand_in *sock, const struct nlmsghdr *request,
		      struct nlmsg *head, struct entries *entries)
{
	int err;

	head->hdr.nlmsg_flags = NLM_F_MULTI;
	err = dump_start(sock, head, entries);
	return err ? acknowledge(sock, request, err) : 0;
}

/* Returns an errno only if an answer could not be queued. */
static int serve(const struct stand_in *sock, const struct nlmsghdr *request)
{
	struct nlmsg reply = { .hdr = reply_header(sock, request, request->nlmsg_type, 0) };
	struct entries entries = { 0 };
	unsigned int cursor = 0;
	int err;

	if ((request->nlmsg_flags & NLM_F_REQUEST) && request->nlmsg_type >= NLMSG_MIN_TYPE) {
		err = nldev_answer(request, &reply, &entries, &cursor);
		if (err)
			return acknowledge(sock, request, err);
		if (entries.table)
			return start_dump(sock, request, &reply, &entries);
		if (request->nlmsg_flags & NLM_F_DUMP)
			return deliver_dump(sock, request, &reply, cursor);
		err = stand_in_deliver(sock, &reply.hdr, NULL, 0);
		if (err)
			return err;
	}
	return request->nlmsg_flags & NLM_F_ACK ? acknowledge(sock, request, 0) : 0;
}

/* Like the kernel, it ignores all from the first message whose length is wrong. */
static int serve_all(const struct stand_in *sock, const char *datagram, size_t len)
{
	int err = 0;

	for (size_t at = 0; !err && at + NLMSG_HDRLEN <= len;) {
		const struct nlmsghdr *request = (const void *)(datagram + at);

		if (request->nlmsg_len < NLMSG_HDRLEN || request->nlmsg_len > len - at)
			break;
		at += NLMSG_ALIGN(request->nlmsg_len);
		err = serve(sock, request);
	}
	return err;
}

/* The copy is aligned and in one piece. It is not on the heap, as a signal handler may send. */
static ssize_t serve_datagram(const struct stand_in *sock, const struct msghdr *msg, int old_errno)
{
	char *copy, *end;
	size_t len = 0;
	int err;

	for (size_t i = 0; i < msg->msg_iovlen; i++)
		len += msg->msg_iov[i].iov_len;
	end = copy = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (copy == MAP_FAILED)
		return -1;
	for (size_t i = 0; i < msg->msg_iovlen; i++)
		end = mempcpy(end, msg->msg_iov[i].iov_base, msg->msg_iov[i].iov_len);
	err = serve_all(sock, copy, len);
	munmap(copy, len);
	errno = err ? err : old_errno;
	return err ? -1 : (ssize_t)len;
}

static bool names_kernel(const void *address, socklen_t len)
{
	struct sockaddr_nl to;

	if (len < sizeof(to))
		return false;
	memcpy(&to, address, sizeof(to));
	return to.nl_family == AF_NETLINK && !to.nl_pid;
}

/* By the time that the kernel finds nobody listening, it has read all of @msg. */
ssize_t netlink_after_failed_send(int fd, const struct msghdr *msg, int old_errno)
{
	struct stand_in sock;

	if (errno != ECONNREFUSED || !stand_in_recognise(fd, &sock))
		return -1;
	if (msg->msg_name && msg->msg_namelen && !names_kernel(msg->msg_name, msg->msg_namelen))
		return -1;
	return serve_datagram(&sock, msg, old_errno);
}

ssize_t netlink_after_failed_sendto(int fd, const void *buf, size_t len, const void *to,
				    socklen_t to_len, int old_errno)
{
	struct iovec part = { (void *)buf, len };
	const struct msghdr msg = {
		.msg_name = (void *)to,
		.msg_namelen = to_len,
		.msg_iov = &part,
		.msg_iovlen = 1,
	};

	return netlink_after_failed_send(fd, &msg, old_errno);
}

/* Careful programs take only what comes from the kernel's port. */
void netlink_after_receive(int fd, void *from, socklen_t room, socklen_t len)
{
	struct sockaddr_nl sender;

	if (!from || len != sizeof(sender) || room < len)
		return;
	memcpy(&sender, from, sizeof(sender));
	if (sender.nl_family != AF_NETLINK || !sender.nl_pid || !is_stand_in(fd))
		return;
	sender.nl_pid = 0;
	memcpy(from, &sender, sizeof(sender));
}

/* Connected to the kernel, the socket would refuse its own answers. It sends there in any case. */
void netlink_after_connect(int fd, const void *to, socklen_t len)
{
	const struct sockaddr nobody = { .sa_family = AF_UNSPEC };

	if (names_kernel(to, len) && is_stand_in(fd))
		syscall(SYS_connect, fd, &nobody, sizeof(nobody));
}

void netlink_after_getsockopt(int fd, int level, int name, void *value, const socklen_t *len)
{
	const int protocol = NETLINK_RDMA;

	if (level == SOL_SOCKET && name == SO_PROTOCOL && *len == sizeof(protocol) &&
	    is_stand_in(fd))
		memcpy(value, &protocol, sizeof(protocol));
}
