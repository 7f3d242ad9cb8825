// SPDX-License-Identifier: MIT
/* Probes of memory registration. They run under `umbra run`. */
#include <errno.h>
#include <infiniband/umbradv.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

#define PAGE 4096
#define WARM_UP 1000
#define IDLE_TICKS 1000
#define IDLE_TICK_US 10000

static struct ibv_pd *pd;
static char *pages;

static struct {
	struct ibv_mr *mr;
	struct ibv_qp *qp;
	struct umbradv_mr *region;
} fast;

static void open_device(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_context *context = list && list[0] ? ibv_open_device(list[0]) : NULL;

	pd = context ? ibv_alloc_pd(context) : NULL;
	require(pd, "open the device");
	ibv_free_device_list(list);
	pages = buffer(3 * PAGE);
}

static void check(int err, const char *what)
{
	errno = err;
	require(!err, what);
}

static struct ibv_mr *reg(size_t size)
{
	struct ibv_mr *mr =
		ibv_reg_mr(pd, pages, size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);

	require(mr, "ibv_reg_mr");
	return mr;
}

static void reg_and_dereg(void *unused, size_t count)
{
	while (count--)
		check(ibv_dereg_mr(reg(PAGE)), "ibv_dereg_mr");
}

double probe_reg_mr(size_t unused)
{
	open_device();
	return time_each(reg_and_dereg, NULL);
}

double probe_reg_mr_memory(size_t count)
{
	open_device();
	reg_and_dereg(NULL, WARM_UP);
	return growth(resident_kib, reg_and_dereg, NULL, count);
}

/* Leaves @count keys in their pool. Using another pool gives them the chance to age. */
double probe_idle_keys(size_t count)
{
	void **mrs = buffer(count * sizeof(*mrs));

	open_device();
	for (size_t i = 0; i < count; i++)
		mrs[i] = reg(PAGE);
	for (size_t i = 0; i < count; i++)
		check(ibv_dereg_mr(mrs[i]), "ibv_dereg_mr");
	for (int i = 0; i < IDLE_TICKS; i++) {
		struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);

		require(mw, "ibv_alloc_mw");
		check(ibv_dealloc_mw(mw), "ibv_dealloc_mw");
		usleep(IDLE_TICK_US);
	}
	return 0;
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.path_mtu = IBV_MTU_4096,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .is_global = 1, .port_num = 1 },
	};

	require(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid), "ibv_query_gid");
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS),
	      "move to INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_AV |
				    IBV_QP_RQ_PSN | IBV_QP_MIN_RNR_TIMER |
				    IBV_QP_MAX_DEST_RD_ATOMIC),
	      "move to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
	      "move to RTS");
}

/* Puts two separate pages under one key, and invalidates it. */
static void fast_reg_and_invalidate(void *unused, size_t count)
{
	const struct ibv_sge list[] = { { (uintptr_t)pages, PAGE, fast.mr->lkey },
					{ (uintptr_t)pages + 2 * PAGE, PAGE, fast.mr->lkey } };
	const struct umbradv_reg_wr reg_wr = {
		.mr = fast.region,
		.sg_list = list,
		.num_sge = 2,
		.access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
	};
	struct ibv_send_wr *bad,
		wr = { .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED };
	struct ibv_wc wc;
	int found;

	while (count--) {
		check(umbradv_post_reg_mr(fast.qp, &reg_wr), "umbradv_post_reg_mr");
		wr.invalidate_rkey = fast.region->rkey;
		check(ibv_post_send(fast.qp, &wr, &bad), "ibv_post_send");
		while (!(found = ibv_poll_cq(fast.qp->send_cq, 1, &wc)))
			continue;
		check(found < 0 || wc.status != IBV_WC_SUCCESS ? EIO : 0, "invalidate");
	}
}

static void prepare_fast_region(void)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC,
					 .cap = { .max_send_wr = 16, .max_send_sge = 2 } };

	open_device();
	fast.mr = reg(3 * PAGE);
	attr.send_cq = ibv_create_cq(pd->context, 16, NULL, NULL, 0);
	attr.recv_cq = attr.send_cq;
	fast.qp = attr.send_cq ? ibv_create_qp(pd, &attr) : NULL;
	require(fast.qp, "create a QP");
	connect_to_itself(fast.qp);
	fast.region = umbradv_alloc_mr(pd, 2);
	require(fast.region, "umbradv_alloc_mr");
	fast_reg_and_invalidate(NULL, 1);
}

double probe_fast_reg(size_t unused)
{
	prepare_fast_region();
	return time_each(fast_reg_and_invalidate, NULL);
}

/* Lets the traced @child run to its next SIGSTOP, and counts its system calls on the way. */
static long calls_until_stop(pid_t child)
{
	int status;

	for (long stops = 0;; stops++) {
		require(!ptrace(PTRACE_SYSCALL, child, NULL, NULL), "ptrace");
		require(waitpid(child, &status, 0) == child && WIFSTOPPED(status), "trace");
		if (WSTOPSIG(status) == SIGSTOP)
			return stops / 2;
	}
}

double probe_fast_reg_syscalls(size_t count)
{
	pid_t child = fork();
	long overhead, calls;

	require(child >= 0, "fork");
	if (!child) {
		prepare_fast_region();
		require(!ptrace(PTRACE_TRACEME, 0, NULL, NULL), "ptrace");
		raise(SIGSTOP);
		/* Nothing lies between these two, which shows what stopping itself takes. */
		raise(SIGSTOP);
		fast_reg_and_invalidate(NULL, count);
		raise(SIGSTOP);
		_exit(0);
	}
	require(waitpid(child, NULL, 0) == child, "waitpid");
	overhead = calls_until_stop(child);
	calls = calls_until_stop(child);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	return (double)(calls - overhead);
}
