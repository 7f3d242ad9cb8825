// SPDX-License-Identifier: MIT
#include "verbs/context/channel.h"

#include <fcntl.h>

#include "proto/linger.h"
#include "shm/cq.h"
#include "shm/mailbox.h"
#include "verbs/range/memcheck.h"

/* Channels with a higher descriptor are read by their sockets alone. */
#define MAX_FDS 1024

/* Linux 5.16's futex_waitv(), under names that do not clash with its headers. */
#define SYS_WAIT_VECTOR 449
#define WAIT_32_BITS 2

struct awaited_word {
	uint64_t value;
	uint64_t address;
	uint32_t flags;
	uint32_t reserved;
};

/* What the readers of a context's channels need of it. A program may close it while they wait. */
struct umbra_channels {
	struct fabric_view *view; /* NULL once it is closed */
	struct shm_fabric *fabric;
	unsigned int refs;
	RB_HEAD(source_tree, umbra_comp_events) cqs;
};

struct channel {
	_Atomic uint64_t inode; /* zero if the descriptor is not known as one */
	struct umbra_channels *owner;
	struct shm_mailbox *mailbox;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct channel by_fd[MAX_FDS];
static atomic_bool cannot_wait;
static pthread_key_t wait_key; /* set while the thread waits */

static int compare_sources(const struct umbra_comp_events *a, const struct umbra_comp_events *b)
{
	return umbra_compare(a->cq_id, b->cq_id);
}

RB_GENERATE_INTERNAL(source_tree, umbra_comp_events, tree_link, compare_sources,
		     __attribute__((unused)) static)

static struct umbra_channels *channels_of(struct umbra_context *ctx)
{
	struct umbra_channels *channels = ctx->client.channels;

	if (!channels && (channels = malloc(sizeof(*channels))))
		*channels = (struct umbra_channels){ ctx->view, ctx->view->fabric, .refs = 1 };
	return ctx->client.channels = channels;
}

void umbra_channel_add_cq(struct umbra_context *ctx, struct umbra_comp_events *comp, uint32_t id,
			  struct shm_cq *shm)
{
	struct channel *channel;

	if (!comp->events.fd || !shm->mailbox)
		return;
	pthread_mutex_lock(&lock);
	/* valgrind 3.19 warns of the call. */
	if ((unsigned int)*comp->events.fd >= MAX_FDS || umbra_under_valgrind ||
	    !channels_of(ctx)) {
		shm->mailbox = 0;
	} else {
		channel = &by_fd[*comp->events.fd];
		comp->cq_id = id;
		comp->cq = shm;
		RB_INSERT(source_tree, &ctx->client.channels->cqs, comp);
		channel->owner = ctx->client.channels;
		channel->mailbox = mailbox_at(ctx->view->fabric, shm->mailbox);
		channel->inode = comp->events.inode;
	}
	pthread_mutex_unlock(&lock);
}

void umbra_channel_remove_cq(struct umbra_context *ctx, struct umbra_comp_events *comp)
{
	if (!comp->cq)
		return;
	pthread_mutex_lock(&lock);
	RB_REMOVE(source_tree, &ctx->client.channels->cqs, comp);
	comp->cq = NULL;
	pthread_mutex_unlock(&lock);
}

void umbra_channel_bypass_mailbox(const struct umbra_comp_events *comp)
{
	uint64_t inode = comp->events.inode;

	if (comp->cq && (unsigned int)*comp->events.fd < MAX_FDS)
		atomic_compare_exchange_strong(&by_fd[*comp->events.fd].inode, &inode, 0);
}

static void put_channels(struct umbra_channels *channels)
{
	bool is_last;

	pthread_mutex_lock(&lock);
	is_last = !--channels->refs;
	pthread_mutex_unlock(&lock);
	if (!is_last)
		return;
	munmap(channels->fabric, sizeof(*channels->fabric));
	free(channels);
}

void umbra_channels_cleanup(struct umbra_context *ctx)
{
	struct umbra_channels *channels = ctx->client.channels;

	if (!channels)
		return;
	pthread_mutex_lock(&lock);
	for (unsigned int fd = 0; fd < MAX_FDS; fd++)
		if (by_fd[fd].owner == channels)
			by_fd[fd].inode = 0;
	channels->view = NULL;
	/* A child has none of the threads that were waiting. */
	if (umbra_is_inherited(ctx->client.view_forks))
		channels->refs = 1;
	pthread_mutex_unlock(&lock);
	view_give_away_fabric(ctx->view);
	put_channels(channels);
}

void umbra_channels_forget(void)
{
	pthread_mutex_init(&lock, NULL);
	for (unsigned int fd = 0; fd < MAX_FDS; fd++)
		if (by_fd[fd].inode)
			by_fd[fd].inode = 0;
}

/* Any other descriptor's reader may be a signal handler, and must not meet the lock. */
static bool get_channel(int fd, struct channel *channel)
{
	uint64_t inode = (unsigned int)fd < MAX_FDS ? by_fd[fd].inode : 0;
	bool found;

	if (likely(!inode) || cannot_wait || syscall(SYS_fcntl, fd, F_GETFL) & O_NONBLOCK)
		return false;
	if (sys_socket_inode(fd) != inode) {
		atomic_compare_exchange_strong(&by_fd[fd].inode, &inode, 0);
		return false;
	}
	pthread_mutex_lock(&lock);
	found = by_fd[fd].inode == inode;
	if (found) {
		*channel = (struct channel){ inode, by_fd[fd].owner, by_fd[fd].mailbox };
		channel->owner->refs++;
	}
	pthread_mutex_unlock(&lock);
	return found;
}

/* Returns the cookie of the CQ that the letter names, if that has an event left, or zero. */
static uint64_t open_letter(const struct channel *channel)
{
	uint32_t id = atomic_exchange(&channel->mailbox->letter, MAILBOX_EMPTY);
	struct umbra_channels *owner = channel->owner;
	struct umbra_comp_events *comp;
	uint64_t cookie = 0;

	if (id == MAILBOX_EMPTY || id == MAILBOX_AWAITED)
		return 0;
	named_point(letter_opened);
	pthread_mutex_lock(&lock);
	comp = owner->view ? RB_FIND(source_tree, &owner->cqs,
				     &(struct umbra_comp_events){ .cq_id = id }) :
			     NULL;
	if (comp && comp->events.inode == channel->inode && cq_take_events(comp->cq, 1)) {
		comp->taken++;
		cookie = (uintptr_t)comp->events.object;
	}
	if (comp && cq_has_events(comp->cq))
		owner->view->ops->notify(owner->view, NOTICE_CQ_FIRED, id, 0);
	pthread_mutex_unlock(&lock);
	return cookie;
}

/* Like a read(), and unlike any wait with a timeout, this is restarted under SA_RESTART. */
static int sleep_until_rung(const struct channel *channel, uint32_t bell)
{
	_Atomic uint32_t *life = &channel->owner->fabric->daemon_life;
	uint32_t daemon = atomic_fetch_or(life, FUTEX_WAITERS) | FUTEX_WAITERS;
	const struct awaited_word words[] = {
		{ bell, (uintptr_t)&channel->mailbox->bell, .flags = WAIT_32_BITS },
		{ daemon, (uintptr_t)life, .flags = WAIT_32_BITS },
	};
	int err, type;

	if (daemon & FUTEX_OWNER_DIED)
		return 0;
	/* NOLINTNEXTLINE(cert-pos47-c): around one system call, as libc does. */
	pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &type);
	err = syscall(SYS_WAIT_VECTOR, words, ARRAY_SIZE(words), 0L, NULL, 0L) < 0 ? errno : 0;
	pthread_setcanceltype(type, NULL);
	/* At the daemon's death the kernel wakes only one. */
	if (shm_daemon_is_dead(channel->owner->fabric))
		syscall(SYS_futex, life, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
	return err == EAGAIN ? 0 : err;
}

static ssize_t wait_at(const struct channel *channel, int fd, uint64_t *cookie)
{
	struct shm_mailbox *mailbox = channel->mailbox;
	int err = 0;

	mailbox->used = true;
	while (!err && !shm_daemon_is_dead(channel->owner->fabric)) {
		uint32_t bell = mailbox->bell, letter = MAILBOX_EMPTY;

		if (mailbox->channel != channel->inode)
			break;
		if (umbra_has_input(&fd))
			return 0;
		if (atomic_compare_exchange_strong(&mailbox->letter, &letter, MAILBOX_AWAITED) ||
		    letter == MAILBOX_AWAITED)
			err = sleep_until_rung(channel, bell);
		*cookie = mailbox->channel == channel->inode ? open_letter(channel) : 0;
		if (*cookie)
			return sizeof(*cookie);
		if (sys_socket_inode(fd) != channel->inode)
			err = err == EINTR ? err : sys_await_signal();
	}
	if (err == ENOSYS || err == EPERM)
		cannot_wait = true;
	errno = err;
	return err == EINTR ? -1 : 0;
}

/* For a thread that ends in a wait. A producer may have just woken it, and left the event to it. */
static void cancel_wait(void *arg)
{
	const struct channel *channel = arg;
	struct fabric_view *view;
	uint32_t id = 0;

	if (channel->mailbox->channel == channel->inode)
		id = atomic_exchange(&channel->mailbox->letter, MAILBOX_EMPTY);
	pthread_mutex_lock(&lock);
	view = channel->owner->view;
	if (view && id != MAILBOX_EMPTY && id != MAILBOX_AWAITED)
		view->ops->notify(view, NOTICE_CQ_FIRED, id, 0);
	pthread_mutex_unlock(&lock);
	put_channels(channel->owner);
}

static void create_wait_key(void)
{
	if (pthread_key_create(&wait_key, cancel_wait))
		cannot_wait = true;
}

/* A signal handler may jump out of the wait, which would leave a cleanup handler on a dead stack. */
static ssize_t wait_cancellably(const struct channel *channel, int fd, uint64_t *cookie)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static _Thread_local struct channel awaited;
	ssize_t result;

	pthread_once(&once, create_wait_key);
	awaited = *channel;
	if (cannot_wait || pthread_setspecific(wait_key, &awaited))
		return 0;
	result = wait_at(channel, fd, cookie);
	pthread_setspecific(wait_key, NULL);
	return result;
}

ssize_t umbra_channel_wait(int fd, void *buf, size_t len)
{
	struct channel channel;
	uint64_t cookie = 0;
	ssize_t result;

	if (len != sizeof(cookie) || !get_channel(fd, &channel))
		return 0;
	result = wait_cancellably(&channel, fd, &cookie);
	put_channels(channel.owner);
	if (result > 0)
		memcpy(buf, &cookie, sizeof(cookie));
	return result;
}
