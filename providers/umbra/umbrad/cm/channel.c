// SPDX-License-Identifier: MIT
/* Events wait here, where they can be purged and migrated. The socket only says that they do. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "runtime/log.h"
#include "umbrad/cm/id.h"
#include "umbrad/core/job.h"
#include "umbrad/core/life.h"

static RB_HEAD(channel_tree, cm_channel) channels = RB_INITIALIZER(&channels);

/* An epoll set of all channels, which reports only those that have been closed. */
static struct loop_watch hangups;

/* The latest first, so that one with few ids does not wait for one with many. */
static LIST_HEAD(, cm_channel) closed_channels;

static int compare_channels(const struct cm_channel *a, const struct cm_channel *b)
{
	return umbra_compare(a->inode, b->inode);
}

RB_GENERATE_INTERNAL(channel_tree, cm_channel, tree_link, compare_channels,
		     __attribute__((unused)) static)

struct cm_channel *channel_find(uint64_t inode)
{
	struct cm_channel key = { .inode = inode };

	return RB_FIND(channel_tree, &channels, &key);
}

int channel_open(int program_fd, int fd, pid_t pid, unsigned int host)
{
	uint64_t inode = sys_socket_inode(program_fd);
	struct epoll_event watch = { 0 };
	struct cm_channel *channel;
	int err;

	if (!inode || channel_find(inode))
		return EINVAL;
	channel = calloc(1, sizeof(*channel));
	if (!channel)
		return ENOMEM;
	watch.data.ptr = channel;
	if (epoll_ctl(hangups.fd, EPOLL_CTL_ADD, fd, &watch)) {
		err = errno;
		free(channel);
		return err;
	}
	channel->inode = inode;
	channel->fd = fd;
	channel->pid = pid;
	channel->host = host;
	TAILQ_INIT(&channel->events);
	TAILQ_INIT(&channel->ids);
	RB_INSERT(channel_tree, &channels, channel);
	daemon_get();
	return 0;
}

static bool close_step(struct job *job)
{
	struct cm_channel *channel = LIST_FIRST(&closed_channels);

	if (!channel)
		return false;
	if (!TAILQ_EMPTY(&channel->ids)) {
		id_destroy(TAILQ_FIRST(&channel->ids));
		return true;
	}
	LIST_REMOVE(channel, in_closed);
	close(channel->fd);
	free(channel);
	daemon_put();
	return true;
}

static struct job closing = { .step = close_step };

static void channel_close(struct cm_channel *channel)
{
	RB_REMOVE(channel_tree, &channels, channel);
	epoll_ctl(hangups.fd, EPOLL_CTL_DEL, channel->fd, NULL);
	channel->closed = true;
	LIST_INSERT_HEAD(&closed_channels, channel, in_closed);
	job_start(&closing);
}

void channel_reap(void)
{
	struct epoll_event closed;

	while (epoll_wait(hangups.fd, &closed, 1, 0) == 1)
		channel_close(closed.data.ptr);
}

void channel_reap_fully(void)
{
	channel_reap();
	while (close_step(&closing))
		continue;
}

static void hung_up(struct loop_watch *watch, uint32_t events)
{
	channel_reap();
}

int channel_init(void)
{
	hangups = (struct loop_watch){ epoll_create1(EPOLL_CLOEXEC), hung_up };
	return hangups.fd < 0 ? errno : loop_add(&hangups, EPOLLIN);
}

void channel_settle(struct cm_channel *channel, int program_fd)
{
	unsigned int needed = !TAILQ_EMPTY(&channel->events);
	char byte;

	if (channel->tokens <= needed || sys_socket_inode(program_fd) != channel->inode)
		return;
	for (; channel->tokens > needed; channel->tokens--)
		recv(program_fd, &byte, sizeof(byte), MSG_DONTWAIT);
}

/* Each byte wakes only one of the threads that wait. They peek, so it stays. */
static void wake(struct cm_channel *channel)
{
	channel->tokens += send(channel->fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) == 1;
}

static void enqueue(struct cm_channel *channel, struct cm_event *event)
{
	TAILQ_INSERT_TAIL(&channel->events, event, in_channel);
	wake(channel);
}

static void dequeue(struct cm_event *event)
{
	TAILQ_REMOVE(&event->id->channel->events, event, in_channel);
	TAILQ_REMOVE(&event->id->events, event, in_id);
	event->id->events_queued--;
	if (event->child)
		event->id->backlog[event->child->path.transport->remote]++;
}

/* More than any one command gives rise to, on both ends of a connection. */
static struct cm_event *spares[8];
static unsigned int num_spares;

bool event_reserve(void)
{
	while (num_spares < ARRAY_SIZE(spares) &&
	       (spares[num_spares] = calloc(1, sizeof(struct cm_event))))
		num_spares++;
	return num_spares == ARRAY_SIZE(spares);
}

struct cm_event *event_raise(struct cm_id *id, enum cm_event_type type, int status)
{
	struct cm_event *event;

	if (!id->uid)
		return NULL;
	event = calloc(1, sizeof(*event));
	if (!event && num_spares)
		event = spares[--num_spares];
	if (!event) {
		umbra_log(UMBRA_LOG_ERROR, "no memory for a CM event of process %d",
			  id->channel->pid);
		return NULL;
	}
	event->id = id;
	event->resp.uid = id->uid;
	event->resp.id = id->handle;
	event->resp.event = type;
	event->resp.status = status;
	id->events_queued++;
	TAILQ_INSERT_TAIL(&id->events, event, in_id);
	enqueue(id->channel, event);
	return event;
}

struct cm_event *event_fetch(struct cm_channel *channel)
{
	struct cm_event *event = TAILQ_FIRST(&channel->events);

	if (!event)
		return NULL;
	dequeue(event);
	event->id->events_reported++;
	if (event->child)
		channel_adopt(channel, event->child);
	if (!TAILQ_EMPTY(&channel->events))
		wake(channel);
	return event;
}

void event_purge(struct cm_id *id, const struct cm_mcg_member *member)
{
	struct cm_event *event, *next;

	TAILQ_FOREACH_SAFE(event, &id->events, in_id, next) {
		if (member && event->member != member)
			continue;
		dequeue(event);
		if (event->child)
			id_destroy(event->child);
		free(event);
	}
}

void channel_adopt(struct cm_channel *channel, struct cm_id *id)
{
	struct cm_event *event;

	if (id->channel == channel)
		return;
	TAILQ_FOREACH(event, &id->events, in_id) {
		TAILQ_REMOVE(&id->channel->events, event, in_channel);
		enqueue(channel, event);
	}
	if (id->channel)
		TAILQ_REMOVE(&id->channel->ids, id, in_channel);
	TAILQ_INSERT_TAIL(&channel->ids, id, in_channel);
	id->channel = channel;
}
