// SPDX-License-Identifier: MIT
#include "verbs/context/context.h"

#include <fcntl.h>

#include "runtime/journal.h"
#include "verbs/context/memory.h"
#include "verbs/context/mkeys.h"
#include "verbs/range/rules.h"

unsigned int umbra_forks;

static pthread_mutex_t adoption_lock = PTHREAD_MUTEX_INITIALIZER;

static void count_fork(void)
{
	umbra_forks++;
	umbra_events_forget();
	rule_forget_pinned();
	pthread_mutex_init(&adoption_lock, NULL);
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, count_fork);
}

static enum direct_mode read_direct_mode(void)
{
	const char *setting = secure_getenv("UMBRA_DIRECT");

	if (!setting || !*setting || !strcmp(setting, "on"))
		return DIRECT_SAFE;
	if (!strcmp(setting, "off"))
		return DIRECT_OFF;
	if (!strcmp(setting, "all"))
		return DIRECT_ALL;
	umbra_log(UMBRA_LOG_WARN, "UMBRA_DIRECT is '%s', not on, off or all, and is ignored",
		  setting);
	return DIRECT_SAFE;
}

/* Sets up the view and ctx->client, which must be zeroed. */
static int start(struct umbra_context *ctx)
{
	int err;

	ctx->client.direct = read_direct_mode();
	biased_lock_setup();
	pthread_mutex_init(&ctx->client.lock, NULL);
	pthread_mutex_init(&ctx->client.waiting_lock, NULL);
	pthread_mutex_init(&ctx->client.bindings_lock, NULL);
	LIST_INIT(&ctx->client.all_cqs);
	TAILQ_INIT(&ctx->client.waiting);

	err = umbra_attach(ctx);
	if (err)
		return err;
	err = umbra_mkeys_init(ctx);
	if (err) {
		umbra_detach(ctx);
		return umbra_refuse(err, "ibv_open_device: cannot make the pools of keys");
	}
	ctx->client.async_inode = sys_socket_inode(ctx->dv.verbs.context.async_fd);
	ctx->forks = umbra_forks;
	journal_attach();
	journal_note_device(ctx->dv.verbs.context.device->name);
	umbra_log(UMBRA_LOG_INFO, "opened %s as client %#x", ctx->dv.verbs.context.device->name,
		  ctx->view->id);
	return 0;
}

/* The parent's state is kept for good, since the objects that the child inherited point into it. */
static int adopt(struct umbra_context *ctx)
{
	int *async_fd = &ctx->dv.verbs.context.async_fd;
	int old_async_fd = *async_fd;
	struct umbra_context *parent = malloc(sizeof(*parent));
	int err;

	if (!parent)
		return ENOMEM;
	*parent = *ctx;
	memset(&ctx->client, 0, sizeof(ctx->client));
	ctx->client.parent = parent;
	err = start(ctx);
	if (err) {
		ctx->view = parent->view;
		ctx->client.proc.maps_fd = -1;
		ctx->client.proc.pagemap_fd = -1;
		ctx->client.view_forks = ctx->forks;
		ctx->client.socket = parent->client.socket;
	} else {
		ctx->view->delivers_late = parent->view->delivers_late;
		/* The application may know the number already, and have set O_NONBLOCK. */
		fcntl(*async_fd, F_SETFL, fcntl(old_async_fd, F_GETFL));
		dup3(*async_fd, old_async_fd, O_CLOEXEC);
		sys_close(parent->client.socket);
	}
	if (*async_fd != old_async_fd)
		sys_close(*async_fd);
	*async_fd = old_async_fd;
	return err;
}

int umbra_adopt(struct umbra_context *ctx)
{
	int err = 0;

	if (!umbra_is_inherited(ctx->forks))
		return 0;
	pthread_mutex_lock(&adoption_lock);
	if (umbra_is_inherited(ctx->forks))
		err = umbra_has_descriptors(ctx) ? adopt(ctx) : EBADF;
	pthread_mutex_unlock(&adoption_lock);
	if (err == EBADF)
		return umbra_refuse(err, UMBRA_LOST_DESCRIPTORS);
	return err ? umbra_refuse(err, "cannot use the context after fork()") : 0;
}

int umbra_context_init(struct umbra_context *ctx)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int err;

	pthread_once(&once, watch_forks);
	ctx->host = host_of_process();
	err = umbra_events_init(ctx);
	if (!err)
		err = umbra_memory_init(ctx);
	return err ? err : start(ctx);
}

void umbra_context_cleanup(struct umbra_context *ctx)
{
	umbra_events_cleanup(ctx);
	if (!umbra_is_inherited(ctx->forks))
		umbra_mkeys_cleanup(ctx);
	umbra_detach(ctx);
	id_table_cleanup(&ctx->client.bindings);
	id_table_cleanup(&ctx->client.cqs);
	id_table_cleanup(&ctx->client.qps);
	id_table_cleanup(&ctx->client.srqs);
}

int umbra_check_handle(const char *verb, const char *kind, uint32_t handle, uint32_t id)
{
	if (likely(handle == id))
		return 0;
	return umbra_refuse(ENOENT, "%s: the %s's handle is %#x, but it was made as %#x", verb,
			    kind, handle, id);
}
