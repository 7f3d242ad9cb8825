/* SPDX-License-Identifier: MIT */
/*
 * A side is one end of a connection: a context of its own with a PD, CQs, a QP and a registered
 * buffer. It lives in the test's process or in a peer, and every helper works on either kind, so a
 * test reads as one sequence. For plain verbs calls, give the role to the local side, or run a step.
 *
 * If UMBRA_TEST_FAR_DIR is set, peers use that fabric, which is host 2 of wire/hosts.sh, and the
 * test runs on host 1.
 *
 * The test may read and change any side's fields, but pointers hold only in the side's process.
 */
#ifndef UMBRA_TESTS_SIDE_H
#define UMBRA_TESTS_SIDE_H

#include <infiniband/verbs.h>

#include "support/peer.h"
#include "support/settle.h"

#define PORT 1
#define LOOPBACK_GID_INDEX 0
#define QKEY 0x12345678

#define ACCESS_REMOTE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define ACCESS_ALL (IBV_ACCESS_LOCAL_WRITE | ACCESS_REMOTE)

/* This many unregistered bytes are mapped on both sides of the buffer. */
#define MARGIN 4096L

struct side_config {
	unsigned int device; /* its place in ibv_get_device_list() */
	size_t size; /* of the buffer */
	bool shareable; /* it maps a memfd, as all do if UMBRA_TEST_SHAREABLE is set */
	bool movable; /* it is ordinary memory, likewise with UMBRA_TEST_MOVABLE; else unmovable */
	int cqe;
	bool one_cq; /* for both queues */
	bool channel;
	enum ibv_qp_type qp_type;
	struct ibv_qp_cap cap;
	bool sq_sig_all;
	bool srq; /* takes the receives; IBV_QPT_XRC_RECV implies it */
	uint64_t send_ops; /* for ibv_wr_*() */
	unsigned int
		host; /* from 1, for a peer in a fabric of several whose test opens no device */
	const char *xrcd_path; /* of a file through which to share the XRC domain */
};

extern const struct side_config default_config;

struct side {
	struct peer *peer; /* NULL for a local side */
	struct side *remote; /* holds only in the test's process */
	struct side_config config; /* with the capabilities that the QP was given */
	struct ibv_qp_attr attr; /* what side_move() applies */

	union ibv_gid gid;
	uint16_t lid;
	uint32_t qp_num;
	uint32_t srq_num;
	uint32_t lkey;
	uint32_t rkey;
	uint64_t iova; /* by which the keys address buf[0] */

	uint8_t *buf;
	int memfd; /* or -1 */
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_pd *other_pd;
	struct ibv_mr *mr;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq;
	struct ibv_cq *recv_cq;
	struct ibv_qp *qp;
	struct ibv_srq *srq;
	struct ibv_xrcd *xrcd;
	struct ibv_ah *ah; /* a UD side has one from RTS on */
	struct ibv_mw *mw;
};

struct pair {
	struct side *local;
	struct side *peer;
};

struct ibv_context *open_device(void);
struct ibv_context *open_device_at(unsigned int place);
void *map_private(size_t size, int prot);
/* Private memory that stays where it is when it is registered, and so is reached by address. */
void *map_unmovable(size_t size);
void *map_file(int fd, size_t size, off_t offset, int prot);

/* A NULL @config means the default. The QP is in RESET. The test's teardown closes every side. */
struct side *side_open(const struct side_config *config);
struct side *side_spawn(const struct side_config *config);
struct pair pair_open(const struct side_config *config);
struct pair pair_connect(const struct side_config *config);
struct pair pair_connect_as(enum ibv_qp_type type);
void close_sides(void);

/* Runs @step in the side's process. */
void side_call(struct side *side, step_fn *step, void *arg, size_t size);

/* Replaces the buffer's MR. Without @set_iova it is addressed by its virtual address. */
struct registration {
	unsigned int access;
	bool other_pd;
	bool set_iova;
	uint64_t iova;
};

void side_register(struct side *side, struct registration registration);
void side_deregister(struct side *side);
void side_create_qp(struct side *side);
void side_destroy_qp(struct side *side);

/* For a local side: another QP like its own, which the caller destroys. NULL sets errno. */
struct ibv_qp_init_attr_ex side_qp_attr(const struct side *side);
struct ibv_qp *side_try_qp(struct side *side);

/* For a local side: the domain of the file at @path, or a private one if that is NULL. */
struct ibv_xrcd *side_try_xrcd(struct side *side, const char *path, int oflags);
struct ibv_srq *side_try_srq(struct side *side, uint32_t max_wr, uint32_t max_sge);

/* Points each side's attributes at the other's QP. pair_open() has done so. */
void sides_introduce(struct side *a, struct side *b);

/* The attributes that the specification requires for the step up to @state. */
int required_mask_of(enum ibv_qp_type type, enum ibv_qp_state state);
#define required_mask(state) required_mask_of(IBV_QPT_RC, state)

/* side_modify() returns what ibv_modify_qp() does; the others expect success. */
int side_modify(struct side *side, enum ibv_qp_state state, int mask);
void side_move(struct side *side, enum ibv_qp_state state);
/* From RESET through each state up to @state. */
void side_raise(struct side *side, enum ibv_qp_state state);
/* Both, from RESET to RTS, or to RTR for an XRC target. */
void sides_connect(struct side *a, struct side *b);
/* The same from any state. */
void sides_reconnect(struct side *a, struct side *b);

/* Makes @branch another connection that shares all of @side's queues, and returns its peer. */
struct side *side_branch_off(struct side *branch, const struct side *side);

/* Makes the side give up on a silent peer within milliseconds. Call it before connecting. */
void side_shorten_timeout(struct side *side);

/*
 * On one host, a request has arrived and been answered when its post returns. With
 * UMBRA_TEST_SETTLE, this gives both hosts' daemons the turns that it takes between two.
 */
void settle_the_wire(void);

/*
 * Returns once the daemon has dealt with what every running side has done so far, and has retried
 * the requests that began to wait. On the wire, packets have also been answered, and the answers
 * read. Only the test's process can call it.
 */
void sides_settle(void);

/* The same, and the timers of @side's daemon that are due within @us have expired. */
void side_outlast(struct side *side, uint64_t us);

/* How long all tries of a request of @side's take while its peer is silent. */
uint64_t side_timeout_us(const struct side *side);

int harness_setup(void **state);
int harness_teardown(void **state);

#define TEST(name) cmocka_unit_test_setup_teardown(name, harness_setup, harness_teardown)

/* The program's arguments are a pattern that selects tests, or --except and names of tests. */
int run_selected_tests(const struct CMUnitTest *tests, size_t count, char **argv);
#define RUN_TESTS(tests, argv) run_selected_tests(tests, ARRAY_SIZE(tests), argv)

#endif
