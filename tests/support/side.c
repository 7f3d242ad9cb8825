// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/process.h"
#include "support/side.h"

#define MAX_SIDES 16
#define WATCHDOG_SECONDS 60

const struct side_config default_config = {
	.size = 128 * KIB,
	.cqe = 256,
	.qp_type = IBV_QPT_RC,
	.cap = { .max_send_wr = 64,
		 .max_recv_wr = 64,
		 .max_send_sge = 4,
		 .max_recv_sge = 4,
		 .max_inline_data = 64 },
};

static const struct ibv_qp_attr default_attr = {
	.path_mtu = IBV_MTU_4096,
	.qkey = QKEY,
	.qp_access_flags = ACCESS_REMOTE,
	.ah_attr = { .grh = { .sgid_index = LOOPBACK_GID_INDEX, .hop_limit = 1 },
		     .is_global = 1,
		     .port_num = PORT },
	.max_rd_atomic = 4,
	.max_dest_rd_atomic = 4,
	.min_rnr_timer = 12,
	.port_num = PORT,
	.timeout = 18,
	.retry_cnt = 7,
	.rnr_retry = 7,
};

static const union ibv_gid loopback_gid = { .raw = { [10] = 0xff, 0xff, 127, 0, 0, 1 } };

static const union ibv_gid first_host_gid = { .raw = { [10] = 0xff, 0xff, 10, 0, 0, 1 } };

static struct side *sides[MAX_SIDES];
static unsigned int side_count;

static struct ibv_context *hosts[2];
static pid_t settler;

struct ibv_context *open_device_at(unsigned int place)
{
	struct ibv_device **list = expect_created(ibv_get_device_list(NULL));
	struct ibv_context *context;

	for (unsigned int i = 0; i <= place; i++)
		expect_true(list[i]);
	context = expect_created(ibv_open_device(list[place]));
	ibv_free_device_list(list);
	return context;
}

struct ibv_context *open_device(void)
{
	return open_device_at(0);
}

void *map_private(size_t size, int prot)
{
	void *memory = mmap(NULL, size, prot, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	expect_true(memory != MAP_FAILED);
	return memory;
}

void *map_unmovable(size_t size)
{
	return map_private(size, PROT_READ | PROT_WRITE | PROT_EXEC);
}

void *map_file(int fd, size_t size, off_t offset, int prot)
{
	void *memory = mmap(NULL, size, prot, MAP_SHARED, fd, offset);

	expect_true(memory != MAP_FAILED);
	return memory;
}

void side_call(struct side *side, step_fn *step, void *arg, size_t size)
{
	if (!side->peer || side->peer->pid == getpid()) {
		step(side, arg);
		return;
	}
	peer_start(side->peer, step, arg, size);
	peer_finish(side->peer, arg, size);
}

static void deregister_step(struct side *side, void *arg)
{
	if (side->mw)
		expect_ok(ibv_dealloc_mw(side->mw));
	side->mw = NULL;
	if (side->mr)
		expect_ok(ibv_dereg_mr(side->mr));
	side->mr = NULL;
}

static void register_step(struct side *side, void *arg)
{
	const struct registration *how = arg;
	struct ibv_pd *pd = side->pd;

	deregister_step(side, NULL);
	if (how->other_pd) {
		if (!side->other_pd)
			side->other_pd = expect_created(ibv_alloc_pd(side->context));
		pd = side->other_pd;
	}
	side->iova = how->set_iova ? how->iova : (uintptr_t)side->buf;
	side->mr = expect_created(
		ibv_reg_mr_iova2(pd, side->buf, side->config.size, side->iova, how->access));
	side->lkey = side->mr->lkey;
	side->rkey = side->mr->rkey;
}

struct ibv_qp_init_attr_ex side_qp_attr(const struct side *side)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = side->send_cq,
		.recv_cq = side->recv_cq,
		.srq = side->srq,
		.cap = side->config.cap,
		.qp_type = side->config.qp_type,
		.sq_sig_all = side->config.sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = side->pd,
		.send_ops_flags = side->config.send_ops,
	};

	if (init.qp_type == IBV_QPT_XRC_RECV)
		return (struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV,
						     .comp_mask = IBV_QP_INIT_ATTR_XRCD,
						     .xrcd = side->xrcd };
	if (init.qp_type == IBV_QPT_XRC_SEND) {
		init.recv_cq = NULL;
		init.srq = NULL;
		init.cap.max_recv_wr = 0;
		init.cap.max_recv_sge = 0;
	}
	if (init.send_ops_flags)
		init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	return init;
}

struct ibv_qp *side_try_qp(struct side *side)
{
	struct ibv_qp_init_attr_ex init = side_qp_attr(side);
	struct ibv_qp *qp = ibv_create_qp_ex(side->context, &init);

	if (qp && init.qp_type != IBV_QPT_XRC_RECV)
		side->config.cap = init.cap;
	return qp;
}

static void create_qp_step(struct side *side, void *arg)
{
	side->qp = expect_created(side_try_qp(side));
	side->qp_num = side->qp->qp_num;
}

struct ibv_xrcd *side_try_xrcd(struct side *side, const char *path, int oflags)
{
	struct ibv_xrcd_init_attr init = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1,
		.oflags = oflags,
	};
	struct ibv_xrcd *xrcd;

	expect_true(!path || init.fd >= 0);
	xrcd = ibv_open_xrcd(side->context, &init);
	if (path)
		close(init.fd);
	return xrcd;
}

struct ibv_srq *side_try_srq(struct side *side, uint32_t max_wr, uint32_t max_sge)
{
	struct ibv_srq_init_attr_ex init = {
		.srq_context = side,
		.attr = { .max_wr = max_wr, .max_sge = max_sge },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
		.srq_type = IBV_SRQT_BASIC,
		.pd = side->pd,
	};

	if (side->xrcd) {
		init.comp_mask |= IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
		init.srq_type = IBV_SRQT_XRC;
		init.xrcd = side->xrcd;
		init.cq = side->recv_cq;
	}
	return ibv_create_srq_ex(side->context, &init);
}

static void create_srq(struct side *side)
{
	const struct side_config *config = &side->config;

	if (config->qp_type == IBV_QPT_XRC_RECV)
		side->xrcd = expect_created(side_try_xrcd(side, config->xrcd_path, O_CREAT));
	else if (!config->srq)
		return;
	side->srq = expect_created(
		side_try_srq(side, config->cap.max_recv_wr, config->cap.max_recv_sge));
	if (side->xrcd)
		expect_ok(ibv_get_srq_num(side->srq, &side->srq_num));
}

static void destroy_qp_step(struct side *side, void *arg)
{
	if (side->qp)
		expect_ok(ibv_destroy_qp(side->qp));
	side->qp = NULL;
}

static struct ibv_cq *create_cq(struct side *side)
{
	return expect_created(
		ibv_create_cq(side->context, side->config.cqe, side, side->channel, 0));
}

static uint8_t *map_buffer(struct side *side, size_t size)
{
	side->memfd = -1;
	if (side->config.movable || (!side->config.shareable && getenv("UMBRA_TEST_MOVABLE")))
		return map_private(size, PROT_READ | PROT_WRITE);
	if (!side->config.shareable && !getenv("UMBRA_TEST_SHAREABLE"))
		return map_unmovable(size);
	side->memfd = memfd_create("buffer", MFD_CLOEXEC);
	expect_ok(ftruncate(side->memfd, size));
	return map_file(side->memfd, size, 0, PROT_READ | PROT_WRITE);
}

static void choose_host(struct side *side)
{
	const char *far_dir = getenv("UMBRA_TEST_FAR_DIR");

	side->gid = far_dir ? first_host_gid : loopback_gid;
	if (far_dir)
		side->attr.ah_attr.grh.sgid_index = LOOPBACK_GID_INDEX + 1;
	if (far_dir && side->peer) {
		expect_ok(setenv("UMBRA_DIR", far_dir, true));
		side->gid.raw[15]++;
	}
	if (side->config.host)
		enter_host(side->config.host);
}

/* Only the first device has a GID 0 that is known beforehand, and not if it is link-local. */
static void find_address(struct side *side)
{
	struct ibv_port_attr port;
	union ibv_gid first;

	expect_ok(ibv_query_port(side->context, PORT, &port));
	side->lid = port.lid;
	expect_ok(ibv_query_gid(side->context, PORT, 0, &first));
	if (first.raw[0] == 0xfe || side->config.host || side->config.device)
		side->gid = first;
	side->attr.ah_attr.grh.dgid = side->gid;
	side->attr.ah_attr.dlid = side->lid;
}

static void open_step(struct side *side, void *arg)
{
	choose_host(side);
	side->buf = map_buffer(side, side->config.size + 2 * MARGIN) + MARGIN;
	side->context = open_device_at(side->config.device);
	find_address(side);
	side->pd = expect_created(ibv_alloc_pd(side->context));
	if (side->config.channel)
		side->channel = expect_created(ibv_create_comp_channel(side->context));
	side->send_cq = create_cq(side);
	side->recv_cq = side->config.one_cq ? side->send_cq : create_cq(side);
	register_step(side, &(struct registration){ .access = ACCESS_ALL });
	create_srq(side);
	create_qp_step(side, NULL);
}

static void close_step(struct side *side, void *arg)
{
	destroy_qp_step(side, NULL);
	deregister_step(side, NULL);
	if (side->ah)
		expect_ok(ibv_destroy_ah(side->ah));
	if (side->srq)
		expect_ok(ibv_destroy_srq(side->srq));
	if (side->xrcd)
		expect_ok(ibv_close_xrcd(side->xrcd));
	if (side->recv_cq && side->recv_cq != side->send_cq)
		expect_ok(ibv_destroy_cq(side->recv_cq));
	if (side->send_cq)
		expect_ok(ibv_destroy_cq(side->send_cq));
	if (side->channel)
		expect_ok(ibv_destroy_comp_channel(side->channel));
	if (side->other_pd)
		expect_ok(ibv_dealloc_pd(side->other_pd));
	if (side->pd)
		expect_ok(ibv_dealloc_pd(side->pd));
	if (side->context)
		expect_ok(ibv_close_device(side->context));
	if (side->buf)
		munmap(side->buf - MARGIN, side->config.size + 2 * MARGIN);
	if (side->buf && side->memfd >= 0)
		close(side->memfd);
}

static struct side *side_init(struct side *side, const struct side_config *config)
{
	expect_true(side_count < MAX_SIDES);
	sides[side_count++] = side;
	side->config = config ? *config : default_config;
	side->attr = default_attr;
	/* Each side has its own PSN, close enough to 2^24 that most tests wrap around. */
	side->attr.sq_psn = 0xffffff - side_count;
	if (side->peer)
		peer_fork(side->peer, side);
	side_call(side, open_step, NULL, 0);
	return side;
}

struct side *side_open(const struct side_config *config)
{
	return side_init(expect_created(calloc(1, sizeof(struct side))), config);
}

struct side *side_spawn(const struct side_config *config)
{
	struct side *side = shared_alloc(sizeof(*side));

	side->peer = shared_alloc(sizeof(*side->peer));
	return side_init(side, config);
}

static void close_peer(struct side *side)
{
	struct peer *peer = side->peer;

	if (peer->pid && !peer->busy) {
		peer_continue(peer);
		side_call(side, close_step, NULL, 0);
	}
	if (peer->pid)
		peer_kill(peer);
	munmap(peer, sizeof(*peer));
	munmap(side, sizeof(*side));
}

void close_sides(void)
{
	while (side_count) {
		struct side *side = sides[--side_count];

		if (side->peer) {
			close_peer(side);
		} else {
			close_step(side, NULL);
			free(side);
		}
	}
}

struct pair pair_open(const struct side_config *config)
{
	struct pair pair;

	/* The peer comes first, so that it inherits nothing of the local side. */
	pair.peer = side_spawn(config);
	pair.local = side_open(config);
	sides_introduce(pair.local, pair.peer);
	return pair;
}

struct pair pair_connect(const struct side_config *config)
{
	struct pair pair = pair_open(config);

	sides_connect(pair.local, pair.peer);
	return pair;
}

struct pair pair_connect_as(enum ibv_qp_type type)
{
	struct side_config config = default_config;

	config.qp_type = type;
	return pair_connect(&config);
}

void side_register(struct side *side, struct registration registration)
{
	side_call(side, register_step, &registration, sizeof(registration));
}

void side_deregister(struct side *side)
{
	side_call(side, deregister_step, NULL, 0);
}

void side_create_qp(struct side *side)
{
	side_call(side, create_qp_step, NULL, 0);
}

void side_destroy_qp(struct side *side)
{
	side_call(side, destroy_qp_step, NULL, 0);
}

static void aim(struct side *side, struct side *remote)
{
	side->remote = remote;
	side->attr.dest_qp_num = remote->qp_num;
	side->attr.rq_psn = remote->attr.sq_psn;
	side->attr.ah_attr.grh.dgid = remote->gid;
	side->attr.ah_attr.dlid = remote->lid;
}

void sides_introduce(struct side *a, struct side *b)
{
	aim(a, b);
	aim(b, a);
}

int required_mask_of(enum ibv_qp_type type, enum ibv_qp_state state)
{
	const bool reliable = type != IBV_QPT_UD && type != IBV_QPT_UC;
	int mask = IBV_QP_STATE;

	if (state == IBV_QPS_INIT)
		mask |= IBV_QP_PKEY_INDEX | IBV_QP_PORT |
			(type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR && type != IBV_QPT_UD)
		mask |= IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	if (state == IBV_QPS_RTR && reliable && type != IBV_QPT_XRC_SEND)
		mask |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	if (state == IBV_QPS_RTS)
		mask |= IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT : 0);
	if (state == IBV_QPS_RTS && reliable && type != IBV_QPT_XRC_RECV)
		mask |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
	return mask;
}

static void modify_step(struct side *side, void *arg)
{
	int *mask_then_result = arg;

	*mask_then_result = ibv_modify_qp(side->qp, &side->attr, *mask_then_result);
	if (side->config.qp_type == IBV_QPT_UD && side->attr.qp_state == IBV_QPS_RTS && !side->ah)
		side->ah = expect_created(ibv_create_ah(side->pd, &side->attr.ah_attr));
}

int side_modify(struct side *side, enum ibv_qp_state state, int mask)
{
	side->attr.qp_state = state;
	side_call(side, modify_step, &mask, sizeof(mask));
	return mask;
}

void side_move(struct side *side, enum ibv_qp_state state)
{
	int err = side_modify(side, state, required_mask_of(side->config.qp_type, state));

	if (err)
		fail_at(HERE, "moving a QP to state %d: %s", state, strerror(err));
}

void side_raise(struct side *side, enum ibv_qp_state state)
{
	for (enum ibv_qp_state next = IBV_QPS_INIT; next <= state; next++)
		side_move(side, next);
}

void sides_connect(struct side *a, struct side *b)
{
	side_raise(a, a->xrcd ? IBV_QPS_RTR : IBV_QPS_RTS);
	side_raise(b, b->xrcd ? IBV_QPS_RTR : IBV_QPS_RTS);
}

void sides_reconnect(struct side *a, struct side *b)
{
	side_move(a, IBV_QPS_RESET);
	side_move(b, IBV_QPS_RESET);
	/* Packets of the old connection may still be on their way. */
	if (getenv("UMBRA_TEST_FAR_DIR")) {
		a->attr.sq_psn = (a->attr.sq_psn + 0x10000) & 0xffffff;
		b->attr.sq_psn = (b->attr.sq_psn + 0x10000) & 0xffffff;
	}
	sides_introduce(a, b);
	sides_connect(a, b);
}

void side_shorten_timeout(struct side *side)
{
	/* Another host answers only when its daemon gets a processor. */
	side->attr.timeout = getenv("UMBRA_TEST_FAR_DIR") ? 15 : 10;
	side->attr.retry_cnt = 2;
}

void settle_the_wire(void)
{
	for (int turn = 0; turn < 4 && settler && getpid() == settler; turn++)
		expect_ok(ibv_dealloc_pd(expect_created(ibv_alloc_pd(hosts[turn % 2]))));
}

static bool takes_steps(const struct side *side)
{
	const struct peer *peer = side->peer;

	return side->context && (!peer || (peer->pid && !peer->busy && !peer->stopped));
}

static void await_daemon_step(struct side *side, void *arg)
{
	await_daemon(side->context);
}

static void await_timer_step(struct side *side, void *us)
{
	await_daemon_timer(side->context, *(uint64_t *)us);
}

/* Asks each side's daemon, or with @once only the last side's. */
static void await_first_retries(bool once)
{
	for (unsigned int i = side_count; i--;) {
		uint64_t us = FIRST_RETRY_US;

		if (!takes_steps(sides[i]))
			continue;
		side_call(sides[i], await_timer_step, &us, sizeof(us));
		if (once)
			return;
	}
}

void sides_settle(void)
{
	bool two_hosts = getenv("UMBRA_TEST_FAR_DIR");

	for (unsigned int i = 0; i < side_count; i++)
		if (takes_steps(sides[i]))
			side_call(sides[i], await_daemon_step, NULL, 0);
	await_first_retries(!two_hosts);
	/* Whichever host has sent, the other gets a turn after it, and then itself another. */
	if (two_hosts)
		await_first_retries(false);
}

void side_outlast(struct side *side, uint64_t us)
{
	sides_settle();
	side_call(side, await_timer_step, &us, sizeof(us));
}

uint64_t side_timeout_us(const struct side *side)
{
	return (side->attr.retry_cnt + 1) * (UINT64_C(4096) << side->attr.timeout) / 1000;
}

static void open_both_hosts(const char *far_dir)
{
	char *near_dir = strdup(expect_created(getenv("UMBRA_DIR")));

	expect_ok(setenv("UMBRA_DIR", far_dir, true));
	hosts[1] = open_device();
	expect_ok(setenv("UMBRA_DIR", near_dir, true));
	hosts[0] = open_device();
	free(near_dir);
	settler = getpid();
}

/* If a verb hangs, SIGALRM ends the program, and the last line of its output names the test. */
int harness_setup(void **state)
{
	describe("%s", "");
	alarm(WATCHDOG_SECONDS);
	return 0;
}

int harness_teardown(void **state)
{
	close_sides();
	alarm(0);
	return 0;
}

int run_selected_tests(const struct CMUnitTest *tests, size_t count, char **argv)
{
	const char *far_dir = getenv("UMBRA_TEST_FAR_DIR");
	struct CMUnitTest chosen[count];
	bool except = argv[1] && !strcmp(argv[1], "--except");

	memcpy(chosen, tests, sizeof(chosen));
	for (char **name = argv + 2; except && *name; name++) {
		size_t i = 0;

		while (i < count && strcmp(chosen[i].name, *name) != 0)
			i++;
		if (i == count) {
			print_error("there is no test %s\n", *name);
			return EXIT_FAILURE;
		}
		memmove(&chosen[i], &chosen[i + 1], (--count - i) * sizeof(chosen[0]));
	}
	if (far_dir && getenv("UMBRA_TEST_SETTLE"))
		open_both_hosts(far_dir);
	cmocka_set_test_filter(except ? NULL : argv[1]);
	return _cmocka_run_group_tests("tests", chosen, count, NULL, NULL);
}

struct side *side_branch_off(struct side *branch, const struct side *side)
{
	struct side *peer = side_spawn(NULL);

	*branch = *side;
	side_create_qp(branch);
	sides_reconnect(branch, peer);
	return peer;
}
