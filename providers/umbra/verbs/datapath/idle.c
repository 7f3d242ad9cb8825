// SPDX-License-Identifier: MIT
#include "verbs/datapath/idle.h"

#include <limits.h>
#include <sched.h>

#include "engine/engine.h"
#include "mem/file.h"
#include "shm/poll_sleep.h"
#include "verbs/context/mkeys.h"
#include "verbs/datapath/qp.h"

/* After this many empty polls in a row, what the caller waits for may need its CPU. */
#define POLLS_BEFORE_YIELD 4096
#define POLLS_PER_YIELD 256
#define POLLS_PER_SLEEP 32

/* In a processor's word, below the name: that poller sleeps until another writes its own. */
#define POLLER_SLEEPS 1u
#define VAIN_YIELDS 8
#define TURN_NS 100000
/* A poller that was last met longer ago than a few time slices has only passed through. */
#define MEETINGS_APART_NS 30000000

/* Requests that were the daemon's to finish would never complete, so the engine fails their QPs. */
static void see_to_orphans(struct umbra_cq *cq)
{
	struct umbra_wq *wq;

	biased_lock(&cq->lock);
	cq->target.shm->orphaned = true;
	LIST_FOREACH(wq, &cq->queues, cq_link)
		engine_run(cq->ctx->view, wq->qp->shm, NULL, UINT_MAX);
	biased_unlock(&cq->lock);
}

static bool meets_again(struct umbra_cq *cq)
{
	uint64_t now = umbra_now(), last = load_relaxed(&cq->met_poller_at);

	store_relaxed(&cq->met_poller_at, now);
	return now - last < MEETINGS_APART_NS;
}

static bool yields_are_vain(struct umbra_cq *cq, bool last_was_vain)
{
	uint32_t count = load_relaxed(&cq->vain_yields);

	count = last_was_vain ? min_u64(count + 1, 4 * VAIN_YIELDS) : count / 2;
	store_relaxed(&cq->vain_yields, count);
	return last_was_vain && count >= VAIN_YIELDS;
}

/* A yield does not reach a process of another session, so once yields change nothing this sleeps. */
static bool take_turns(struct umbra_cq *cq)
{
	struct fabric_view *view = cq->ctx->view;
	_Atomic uint32_t *word =
		&view->fabric->cpus[(unsigned int)sched_getcpu() % SHM_CPUS].poller;
	uint32_t name = (view_tid(view) + (uint32_t)view->pid_namespace * SHM_ID_FACTOR_A) << 1;
	uint32_t other = load_relaxed(word);

	if (likely((other & ~POLLER_SLEEPS) == name))
		return false;
	/* One swap, or the other could go to sleep between our look and our name, and not be woken. */
	other = atomic_exchange(word, name);
	named_point(poller_named);
	if (other & POLLER_SLEEPS)
		syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
	if (!meets_again(cq))
		return false;
	/* The one that we have woken may have had its turn already. */
	if (load_relaxed(word) != name)
		return true;
	sys_yield();
	if (yields_are_vain(cq, load_relaxed(word) == name) &&
	    atomic_compare_exchange_strong(word, &name, name | POLLER_SLEEPS)) {
		named_point(poller_giving_way);
		syscall(SYS_futex, word, FUTEX_WAIT, name | POLLER_SLEEPS,
			&(struct timespec){ .tv_nsec = TURN_NS }, NULL, 0);
	}
	return true;
}

/* Whether none of the context's CQs has had a completion since the last look. */
static bool context_is_idle(struct umbra_context *ctx)
{
	if (!load_relaxed(&ctx->client.busy))
		return true;
	store_relaxed(&ctx->client.busy, false);
	return false;
}

bool umbra_cq_idle(struct umbra_cq *cq, uint32_t polls)
{
	struct fabric_view *view = cq->ctx->view;

	if (unlikely(shm_daemon_is_dead(view->fabric)) && !cq->target.shm->orphaned) {
		see_to_orphans(cq);
		return true;
	}
	if (polls % IDLE_POLLS_PER_LOOK)
		return false;
	if (context_is_idle(cq->ctx) && take_turns(cq))
		return true;
	if (polls % POLLS_PER_SLEEP)
		return false;
	poll_sleep_if_allowed(shm_client(view->fabric, view->id), &cq->seen_wake_seq);
	if (polls >= POLLS_BEFORE_YIELD) {
		store_relaxed(&cq->empty_polls, polls - POLLS_PER_YIELD);
		umbra_mkeys_tend(cq->ctx);
		file_sweep(view, false);
		sys_yield();
	}
	return true;
}
