// SPDX-License-Identifier: MIT
/* Destroying objects, whose unread events must go with them. */
#include "verbs/context/events.h"

#include <sys/socket.h>

#include "proto/event_queue.h"
#include "verbs/context/channel.h"

struct event_socket {
	struct umbra_context *ctx;
	uint64_t inode;
	int fd;
	uint64_t doomed; /* the cookie of the object that is being purged, or zero */
	uint32_t purged;
};

/* Events that have left their socket unread. It exists only while there are some. */
struct stash {
	RB_ENTRY(stash) tree_link;
	struct umbra_context *ctx;
	uint64_t inode;
	struct event_queue queue;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static RB_HEAD(stash_tree, stash) stashes = RB_INITIALIZER(&stashes);
static uint32_t last_placeholder;

/* Stashes, and purges that may make one. While there are none, a read() need not look here. */
static _Atomic unsigned int num_stashes;

static int compare_stashes(const struct stash *a, const struct stash *b)
{
	return umbra_compare(a->inode, b->inode);
}

RB_GENERATE_INTERNAL(stash_tree, stash, tree_link, compare_stashes, __attribute__((unused)) static)

static struct stash *find_stash(uint64_t inode)
{
	return RB_FIND(stash_tree, &stashes, &(struct stash){ .inode = inode });
}

static struct stash *add_stash(const struct event_socket *channel)
{
	struct stash *stash = malloc(sizeof(*stash));

	if (!stash)
		return NULL;
	*stash = (struct stash){ .ctx = channel->ctx, .inode = channel->inode };
	event_queue_init(&stash->queue);
	RB_INSERT(stash_tree, &stashes, stash);
	num_stashes++;
	return stash;
}

static void free_stash(struct stash *stash)
{
	RB_REMOVE(stash_tree, &stashes, stash);
	event_queue_clear(&stash->queue);
	free(stash);
	num_stashes--;
}

static void free_if_empty(struct stash *stash)
{
	if (stash && !event_queue_first(&stash->queue))
		free_stash(stash);
}

/* Returns 0, EAGAIN if the socket is full, or another errno if the daemon writes no more. */
static int ask_to_write(const struct event_socket *channel, struct event_record record)
{
	struct cmd_write_event cmd = { .inode = channel->inode, .record = record };
	int64_t result;
	int err = umbra_ask(channel->ctx, NULL, CMD_WRITE_EVENT, &cmd, sizeof(cmd), &result);

	return err ? err : (int)result;
}

static void enqueue(const struct event_socket *channel, const struct event_record *record)
{
	struct stash *stash = find_stash(channel->inode);

	if (!stash)
		stash = add_stash(channel);
	/* Without memory, it goes to the end of the daemon's queue. */
	if (!stash || event_queue_push(&stash->queue, record))
		ask_to_write(channel, *record);
	free_if_empty(stash);
}

/* Its length is zero if the socket is empty. */
static struct event_record receive(const struct event_socket *channel, int flags)
{
	struct event_record record = { 0 };
	long len = syscall(SYS_recvfrom, channel->fd, record.words, sizeof(record.words),
			   flags | MSG_DONTWAIT, NULL, NULL);

	record.len = len > 0 ? len : 0;
	return record;
}

/* Takes whatever is first in the socket: a thread in read() may have had what was peeked at. */
static void take_first(struct event_socket *channel)
{
	struct event_record record = receive(channel, 0);

	if (record.len <= EVENT_PLACEHOLDER_LEN)
		return;
	if (channel->doomed && record.words[0] == channel->doomed)
		channel->purged++;
	else
		enqueue(channel, &record);
}

/*
 * Takes all events out of the socket. A new placeholder goes in first, so that the descriptor stays
 * readable throughout. Returns false if the daemon cannot write one.
 */
static bool gather(struct event_socket *channel)
{
	struct event_record placeholder = { .len = EVENT_PLACEHOLDER_LEN }, first;
	int err;

	last_placeholder++;
	memcpy(placeholder.words, &last_placeholder, EVENT_PLACEHOLDER_LEN);
	while ((err = ask_to_write(channel, placeholder)) == EAGAIN &&
	       receive(channel, MSG_PEEK).len)
		take_first(channel);
	while ((first = receive(channel, MSG_PEEK)).len &&
	       memcmp(&first, &placeholder, sizeof(first)) != 0)
		take_first(channel);
	return !err || err == EAGAIN;
}

/* Other processes, and other contexts that may outlive this one, must find their events. */
static void give_back(const struct event_socket *channel)
{
	struct stash *stash = find_stash(channel->inode);
	const struct event_record *record;

	while (stash && (record = event_queue_first(&stash->queue)) &&
	       !ask_to_write(channel, *record))
		event_queue_pop(&stash->queue);
	free_if_empty(stash);
}

/* Sees to it that a placeholder heads the socket if, and only if, events are stashed. */
static void settle(struct event_socket *channel)
{
	for (;;) {
		bool has_placeholder = receive(channel, MSG_PEEK).len == EVENT_PLACEHOLDER_LEN;

		if (has_placeholder == !!find_stash(channel->inode))
			return;
		if (has_placeholder)
			take_first(channel);
		else if (!gather(channel))
			return;
	}
}

/*
 * Removes the unread events of a destroyed object, and sets events->expected. @sent is what
 * the daemon has said of them. It needs the lock, but no memory, descriptor or living daemon.
 */
static void purge(struct umbra_context *ctx, struct umbra_events *events,
		  struct cmd_event_count sent)
{
	struct event_socket channel = { ctx, events->inode, .doomed = (uintptr_t)events->object };
	struct stash *stash;

	if (!events->fd || (sent.known && sent.count == events->reported))
		return;
	stash = find_stash(channel.inode);
	channel.purged = stash ? event_queue_purge(&stash->queue, channel.doomed) : 0;
	free_if_empty(stash);
	channel.fd = *events->fd;
	if (sys_socket_inode(channel.fd) != channel.inode)
		return;

	num_stashes++;
	if (!sent.known || sent.count != events->reported + channel.purged)
		gather(&channel);
	if (sent.shared)
		give_back(&channel);
	settle(&channel);
	num_stashes--;
	/* Unlike our own count, this includes an event that a thread has only just read. */
	if (sent.known)
		events->expected = sent.count - channel.purged;
}

int umbra_destroy_object(struct umbra_context *ctx, const char *verb, enum shm_table table,
			 uint32_t id, struct umbra_events *async, struct umbra_comp_events *comp)
{
	struct cmd_object cmd = { .table = table, .id = id };
	struct cmd_destroyed reply = { 0 };
	struct umbra_call call = { .op = CMD_DESTROY, CALL_IN(cmd), CALL_OUT(reply) };
	int err;

	/* From before the daemon destroys the object until its events have been purged. */
	if (async)
		pthread_mutex_lock(&lock);
	err = umbra_command(ctx, NULL, &call);
	if (umbra_is_cut_off(err))
		err = 0;
	if (!err && async)
		purge(ctx, async, reply.async);
	if (!err && comp) {
		reply.comp.count += comp->taken;
		purge(ctx, &comp->events, reply.comp);
	}
	if (async)
		pthread_mutex_unlock(&lock);
	return err ? umbra_refuse(err, "%s: %s", verb, call.why) : 0;
}

static void unlock_mutex(void *mutex)
{
	pthread_mutex_unlock(mutex);
}

/* Some programs acknowledge too many. */
static bool owes_acks(const struct umbra_events *events, uint32_t acked)
{
	return (int32_t)(events->reported - acked) > 0 ||
	       (events->expected && (int32_t)(events->expected - acked) > 0);
}

void umbra_await_acks(pthread_mutex_t *mutex, pthread_cond_t *cond, const uint32_t *acked,
		      const struct umbra_events *events)
{
	if (!events->reported && !events->expected)
		return;
	pthread_mutex_lock(mutex);
	pthread_cleanup_push(unlock_mutex, mutex);
	while (owes_acks(events, *acked))
		pthread_cond_wait(cond, mutex);
	pthread_cleanup_pop(true);
}

static size_t read_stashed(int fd, void *buf, size_t len)
{
	struct event_socket channel = { .fd = fd };
	const struct event_record *record;
	struct stash *stash;
	struct stat st;

	/* Any other descriptor's reader may be a signal handler, and must not meet the lock. */
	if (likely(!num_stashes) || !is_event_socket(fd, &st))
		return 0;
	channel.inode = st.st_ino;
	pthread_mutex_lock(&lock);
	stash = find_stash(channel.inode);
	record = stash ? event_queue_first(&stash->queue) : NULL;
	len = record ? min_u64(len, record->len) : 0;
	if (record) {
		memcpy(buf, record->words, len);
		channel.ctx = stash->ctx;
		event_queue_pop(&stash->queue);
		free_if_empty(stash);
		settle(&channel);
	}
	pthread_mutex_unlock(&lock);
	return len;
}

_Atomic uint64_t umbra_event_sources;

int umbra_events_init(struct umbra_context *ctx)
{
	static const struct event_readers readers = { read_stashed, umbra_channel_wait };

	if (!ioctl(ctx->dv.verbs.context.cmd_fd, UMBRA_IOCTL_SET_EVENT_READERS, &readers))
		return 0;
	return umbra_refuse(EPROTO, UMBRA_OTHER_PRELOAD);
}

void umbra_events_cleanup(struct umbra_context *ctx)
{
	struct stash *stash, *next;

	pthread_mutex_lock(&lock);
	RB_FOREACH_SAFE(stash, stash_tree, &stashes, next)
		if (stash->ctx == ctx)
			free_stash(stash);
	pthread_mutex_unlock(&lock);
}

void umbra_events_forget(void)
{
	pthread_mutex_init(&lock, NULL);
	RB_INIT(&stashes);
	num_stashes = 0;
	umbra_channels_forget();
}
