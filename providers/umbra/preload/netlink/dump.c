// SPDX-License-Identifier: MIT
#include "preload/netlink/dump.h"

#include <poll.h>
#include <string.h>

#include "base/sys.h"

#define MAX_DUMPS 64

static struct dump {
	_Atomic uint64_t socket; /* its inode, or zero for a free place */
	pthread_mutex_t lock; /* for the rest */
	struct stand_in sock;
	struct entries entries;
	size_t sent; /* of their bytes */
	struct {
		struct nlmsghdr hdr;
		char attrs[96];
	} head;
} dumps[MAX_DUMPS];

void entries_release(struct entries *entries)
{
	if (entries->data)
		syscall(SYS_munmap, entries->data, entries->len);
	*entries = (struct entries){ 0 };
}

/* The bytes of as many of the next entries as @room holds. A malformed one ends them. */
static size_t next_entries(const struct dump *dump, size_t room)
{
	size_t len = 0, left = dump->entries.len - dump->sent;

	while (left - len >= NLA_HDRLEN) {
		const struct nlattr *entry = (void *)(dump->entries.data + dump->sent + len);
		size_t size = NLA_ALIGN(entry->nla_len);

		if (size < NLA_HDRLEN || size > left - len || size > room - len)
			break;
		len += size;
	}
	return len;
}

static int send_entries(struct dump *dump, size_t len)
{
	const struct nlattr table = { NLA_HDRLEN + len, dump->entries.table };
	__typeof__(dump->head) msg = dump->head;
	int err;

	memcpy((char *)&msg + msg.hdr.nlmsg_len, &table, sizeof(table));
	msg.hdr.nlmsg_len += sizeof(table);
	err = stand_in_deliver(&dump->sock, &msg.hdr, dump->entries.data + dump->sent, len);
	dump->sent += err ? 0 : len;
	return err;
}

static void finish(struct dump *dump)
{
	entries_release(&dump->entries);
	receive_watchers--;
	dump->socket = 0;
}

/* What finds the socket's buffer full is sent after the next receive. */
static void advance(struct dump *dump)
{
	size_t room = sizeof(struct nlmsg) - dump->head.hdr.nlmsg_len - NLA_HDRLEN;
	size_t len = next_entries(dump, room);
	struct nlmsghdr done = dump->head.hdr;
	const int status = 0;

	if (len && (send_entries(dump, len) || next_entries(dump, room)))
		return;
	done.nlmsg_len = NLMSG_HDRLEN;
	done.nlmsg_type = NLMSG_DONE;
	if (!stand_in_deliver(&dump->sock, &done, &status, sizeof(status)))
		finish(dump);
}

/* Nothing tells of a close(), so a dump is given up once its descriptor is found to be another's. */
static void drop_if_abandoned(struct dump *dump)
{
	if (pthread_mutex_trylock(&dump->lock))
		return;
	if (dump->socket && sys_socket_inode(dump->sock.fd) != dump->socket)
		finish(dump);
	pthread_mutex_unlock(&dump->lock);
}

/* Returns it locked. */
static struct dump *take_place(uint64_t socket)
{
	for (struct dump *dump = dumps; dump < dumps + MAX_DUMPS; dump++) {
		drop_if_abandoned(dump);
		if (dump->socket || pthread_mutex_trylock(&dump->lock))
			continue;
		if (!dump->socket) {
			receive_watchers++;
			dump->socket = socket;
			return dump;
		}
		pthread_mutex_unlock(&dump->lock);
	}
	return NULL;
}

static bool has_dump(uint64_t socket)
{
	for (size_t i = 0; i < MAX_DUMPS; i++)
		if (dumps[i].socket == socket)
			return true;
	return false;
}

int dump_start(const struct stand_in *sock, const struct nlmsg *head, struct entries *entries)
{
	uint64_t socket = sys_socket_inode(sock->fd);
	struct dump *dump = has_dump(socket) ? NULL : take_place(socket);

	if (!dump) {
		entries_release(entries);
		return EBUSY;
	}
	dump->sock = *sock;
	dump->entries = *entries;
	dump->sent = 0;
	memcpy(&dump->head, head, sizeof(dump->head));
	advance(dump);
	pthread_mutex_unlock(&dump->lock);
	return 0;
}

static bool has_input(int fd)
{
	struct pollfd state = { .fd = fd, .events = POLLIN };

	return syscall(SYS_ppoll, &state, 1, &(struct timespec){ 0 }, NULL, 0) == 1;
}

void dump_continue(int fd)
{
	int old_errno = errno;
	uint64_t socket = sys_socket_inode(fd);

	for (struct dump *dump = dumps; dump < dumps + MAX_DUMPS; dump++) {
		if (!dump->socket)
			continue;
		if (dump->socket != socket) {
			drop_if_abandoned(dump);
			continue;
		}
		pthread_mutex_lock(&dump->lock);
		if (dump->socket == socket && !has_input(fd)) {
			dump->sock.fd = fd;
			advance(dump);
		}
		pthread_mutex_unlock(&dump->lock);
	}
	errno = old_errno;
}
