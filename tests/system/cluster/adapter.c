// SPDX-License-Identifier: MIT
/*
 * What a device refuses under an adapter profile. adapters.sh checks what each one reports, and
 * chooses these tests by the first word of their names.
 */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/mw.h"
#include "support/work.h"

#define PAGE ((size_t)getpagesize())

/* That of small.txt in adapters.sh, for each kind of object. */
#define FEW 3

static struct ibv_device_attr_ex query(struct side *side)
{
	struct ibv_device_attr_ex attr;

	expect_ok(ibv_query_device_ex(side->context, NULL, &attr));
	return attr;
}

/* Returns 0, or the errno of the refusal. */
static int try_qp(struct side *side, enum ibv_qp_type type, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = side->send_cq, .recv_cq = side->recv_cq, .cap = cap, .qp_type = type
	};
	struct ibv_qp *qp = ibv_create_qp(side->pd, &attr);

	return qp ? ibv_destroy_qp(qp) : errno;
}

static int try_mr(struct side *side, void *addr, size_t length, unsigned int access)
{
	struct ibv_mr *mr = ibv_reg_mr_iova2(side->pd, addr, length, (uintptr_t)addr, access);

	return mr ? ibv_dereg_mr(mr) : errno;
}

static void expect_limit(struct side *side, uint32_t *member, struct ibv_qp_cap *cap, int limit)
{
	for (int datagram = 0; datagram < 2; datagram++) {
		*member = limit;
		expect_ok(try_qp(side, datagram ? IBV_QPT_UD : IBV_QPT_RC, *cap));
		*member = limit + 1;
		expect_eq(try_qp(side, datagram ? IBV_QPT_UD : IBV_QPT_RC, *cap), EINVAL);
	}
	*member = 1;
}

static void all_queues_reach_their_limits_and_no_further(void **state)
{
	struct side *side = side_open(NULL);
	const struct ibv_device_attr attr = query(side).orig_attr;
	struct ibv_qp_cap cap = { 1, 1, 1, 1, 1 };
	struct ibv_cq *cq;

	expect_limit(side, &cap.max_send_wr, &cap, attr.max_qp_wr);
	expect_limit(side, &cap.max_recv_wr, &cap, attr.max_qp_wr);
	expect_limit(side, &cap.max_send_sge, &cap, attr.max_sge);
	expect_limit(side, &cap.max_recv_sge, &cap, attr.max_sge);
	expect_limit(side, &cap.max_inline_data, &cap,
		     (int)strtol(expect_created(getenv("EXPECTED_INLINE")), NULL, 10));

	cq = expect_created(ibv_create_cq(side->context, attr.max_cqe, NULL, NULL,
					  side->context->num_comp_vectors - 1));
	expect_eq(cq->cqe, attr.max_cqe);
	expect_eq(ibv_resize_cq(cq, attr.max_cqe + 1), EINVAL);
	expect_ok(ibv_destroy_cq(cq));
	expect_refused(ibv_create_cq(side->context, attr.max_cqe + 1, NULL, NULL, 0), EINVAL);
	expect_refused(ibv_create_cq(side->context, 1, NULL, NULL, side->context->num_comp_vectors),
		       EINVAL);

	if (!attr.max_srq)
		return;
	expect_ok(ibv_destroy_srq(
		expect_created(side_try_srq(side, attr.max_srq_wr, attr.max_srq_sge))));
	expect_refused(side_try_srq(side, attr.max_srq_wr + 1, 1), EINVAL);
	expect_refused(side_try_srq(side, 1, attr.max_srq_sge + 1), EINVAL);
}

static void all_reads_in_flight_have_the_reported_limit(void **state)
{
	struct side *side = pair_open(NULL).local;

	side_move(side, IBV_QPS_INIT);
	side->attr.max_dest_rd_atomic = query(side).orig_attr.max_qp_rd_atom + 1;
	expect_eq(side_modify(side, IBV_QPS_RTR, required_mask(IBV_QPS_RTR)), EINVAL);
	side->attr.max_dest_rd_atomic--;
	side_move(side, IBV_QPS_RTR);
}

static void all_features_work_just_if_they_are_reported(void **state)
{
	struct side *side = pair_connect(NULL).local;
	const struct ibv_device_attr_ex attr = query(side);
	const unsigned int caps = attr.orig_attr.device_cap_flags;
	struct ibv_modify_cq_attr moderation = { IBV_CQ_ATTR_MODERATE, { 1, 1 } };
	struct ibv_mw *mw = ibv_alloc_mw(side->pd, IBV_MW_TYPE_1);
	struct ibv_xrcd *xrcd;
	struct ibv_srq *srq;
	struct ibv_dm *dm;

	expect_eq(mw ? ibv_dealloc_mw(mw) : errno, attr.orig_attr.max_mw ? 0 : EOPNOTSUPP);
	xrcd = side_try_xrcd(side, NULL, O_CREAT);
	expect_eq(xrcd ? ibv_close_xrcd(xrcd) : errno, caps & IBV_DEVICE_XRC ? 0 : EOPNOTSUPP);
	dm = ibv_alloc_dm(side->context, &(struct ibv_alloc_dm_attr){ .length = 64 });
	expect_eq(dm ? ibv_free_dm(dm) : errno, attr.max_dm_size ? 0 : EOPNOTSUPP);
	expect_eq(try_mr(side, side->buf, PAGE, IBV_ACCESS_ON_DEMAND),
		  attr.odp_caps.general_caps ? 0 : EOPNOTSUPP);
	expect_eq(ibv_modify_cq(side->send_cq, &moderation),
		  attr.cq_mod_caps.max_cq_count ? 0 : EOPNOTSUPP);

	srq = side_try_srq(side, 1, 1);
	expect_eq(srq ? 0 : errno, attr.orig_attr.max_srq ? 0 : EOPNOTSUPP);
	if (srq) {
		expect_eq(
			ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 9 }, IBV_SRQ_MAX_WR),
			caps & IBV_DEVICE_SRQ_RESIZE ? 0 : EINVAL);
		expect_ok(ibv_destroy_srq(srq));
	}

	transfer(side, .opcode = IBV_WR_RDMA_WRITE, .length = 5000);
	if (attr.orig_attr.atomic_cap)
		transfer(side, .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8);
	else
		expect_eq(try_send(side, &(struct work){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
							 .length = 8 }),
			  EINVAL);
}

static void all_refuse_a_misaligned_iova(void **state)
{
	struct side *side = side_open(NULL);

	expect_refused(ibv_reg_mr_iova(side->pd, side->buf + 8, PAGE, 0, 0), EINVAL);
	expect_ok(
		ibv_dereg_mr(expect_created(ibv_reg_mr_iova(side->pd, side->buf + 8, PAGE, 8, 0))));
}

static void e810_has_no_uc_and_no_wr_calls(void **state)
{
	struct side *side = side_open(NULL);
	struct ibv_qp_init_attr_ex attr = side_qp_attr(side);

	expect_eq(try_qp(side, IBV_QPT_UC, side->config.cap), EOPNOTSUPP);
	attr.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
	attr.send_ops_flags = IBV_QP_EX_WITH_SEND;
	expect_refused(ibv_create_qp_ex(side->context, &attr), EOPNOTSUPP);
}

static void e810_drops_a_datagram_above_its_mtu(void **state)
{
	struct pair pair = pair_connect_as(IBV_QPT_UD);

	post_recv(pair.peer, .length = 2048);
	post_send(pair.local, .opcode = IBV_WR_SEND, .length = 1025, .unsignaled = true);
	post_send(pair.local, .opcode = IBV_WR_SEND, .length = 1024, .unsignaled = true);
	expect_datagram(pair.peer, pair.local, .byte_len = GRH_SIZE + 1024);
}

static void fork_and_register(struct side *side, size_t length)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(try_mr(side, map_private(length, PROT_READ), length, 0));
	expect_eq(waitpid(child, &status, 0), child);
	expect_eq(status, 0);
}

/* As ib_umem_get(): whole pages, once for each MR, and for each process. */
static void exceed_memlock(struct side *side, void *unused)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct ibv_mr *mr;

	expect_ok(ibv_dereg_mr(side->mr));
	side->mr = NULL;
	expect_ok(syscall(SYS_capset, &header, none));
	expect_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 2 * PAGE, 2 * PAGE }));
	expect_eq(try_mr(side, side->buf + 1, 2 * PAGE, 0), ENOMEM);
	mr = expect_created(ibv_reg_mr(side->pd, side->buf, 2 * PAGE, 0));
	expect_eq(try_mr(side, side->buf, 1, 0), ENOMEM);
	expect_ok(try_mr(side, side->buf, 2 * PAGE, IBV_ACCESS_ON_DEMAND));
	fork_and_register(side, 2 * PAGE);
	expect_ok(ibv_dereg_mr(mr));
	expect_ok(try_mr(side, side->buf, 2 * PAGE, 0));

	expect_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 0, 0 }));
	expect_eq(try_mr(side, side->buf, 1, 0), EPERM);
	setenv("UMBRA_MEMLOCK", "off", 1);
	expect_ok(try_mr(side, side->buf, 2 * PAGE, 0));
}

static void small_applies_the_memlock_limit(void **state)
{
	side_call(side_spawn(NULL), exceed_memlock, NULL, 0);
}

static void small_refuses_to_write_to_a_file_on_disk(void **state)
{
	struct side *side = side_open(NULL);
	int fd = open("/var/tmp", O_TMPFILE | O_RDWR, 0600), memfd = memfd_create("test", 0);
	char *pages = map_private(3 * PAGE, PROT_READ | PROT_WRITE), *middle = pages + PAGE;
	struct statfs fs = { 0 };

	expect_ok(ftruncate(memfd, PAGE));
	expect_true(mmap(middle, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memfd, 0) ==
		    middle);
	expect_ok(try_mr(side, middle, PAGE, ACCESS_ALL));
	expect_refused(ibv_reg_dmabuf_mr(side->pd, 0, PAGE, 0, memfd, 0), EINVAL);
	close(memfd);

	if (fd < 0 || fstatfs(fd, &fs) || fs.f_type == TMPFS_MAGIC || fs.f_type == RAMFS_MAGIC)
		skip();
	expect_ok(ftruncate(fd, PAGE));
	expect_true(mmap(middle, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
		    middle);
	expect_eq(try_mr(side, middle, PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	expect_eq(try_mr(side, pages, 3 * PAGE, IBV_ACCESS_LOCAL_WRITE), EFAULT);
	expect_ok(try_mr(side, middle, PAGE, IBV_ACCESS_REMOTE_READ));
	expect_true(mmap(middle, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, fd, 0) ==
		    middle);
	expect_ok(try_mr(side, middle, PAGE, ACCESS_ALL));
	close(fd);
}

static void small_counts_objects_for_each_device(void **state)
{
	struct ibv_context *first = open_device_at(0), *again = open_device_at(0);
	struct ibv_context *second = open_device_at(1);
	struct ibv_pd *pds[FEW];

	for (int i = 0; i < FEW; i++)
		pds[i] = expect_created(ibv_alloc_pd(first));
	expect_refused(ibv_alloc_pd(again), ENOMEM);
	expect_ok(ibv_dealloc_pd(expect_created(ibv_alloc_pd(second))));
	for (int i = 0; i < FEW; i++)
		expect_ok(ibv_dealloc_pd(pds[i]));
	expect_ok(ibv_dealloc_pd(expect_created(ibv_alloc_pd(again))));
	ibv_close_device(first);
	ibv_close_device(again);
	ibv_close_device(second);
}

static void small_limits_qps_and_multicast(void **state)
{
	struct side_config config = default_config;
	const union ibv_gid group = { .raw = { 0xff, 0x0e, [15] = 1 } };
	const union ibv_gid other = { .raw = { 0xff, 0x0e, [15] = 2 } };
	struct ibv_qp *second, *third;
	struct side *side;

	config.qp_type = IBV_QPT_UD;
	side = side_open(&config);
	second = expect_created(side_try_qp(side));
	third = expect_created(side_try_qp(side));
	expect_refused(side_try_qp(side), ENOMEM);

	expect_ok(ibv_attach_mcast(second, &group, 0));
	expect_eq(ibv_attach_mcast(third, &group, 0), ENOMEM);
	expect_eq(ibv_attach_mcast(second, &other, 0), ENOMEM);
	expect_ok(ibv_detach_mcast(second, &group, 0));
	expect_ok(ibv_destroy_qp(second));
	expect_ok(ibv_destroy_qp(third));
}

static void small_limits_the_size_of_a_message(void **state)
{
	struct side_config config = default_config;
	struct side *side;

	config.size = MIB + 1;
	side = pair_connect(&config).local;
	carry(side, IBV_WR_RDMA_WRITE, MIB);
	post_send(side, .opcode = IBV_WR_RDMA_WRITE, .length = MIB + 1);
	expect_sent(side, .status = IBV_WC_LOC_LEN_ERR);
}

/* A few writes first, so that the wrong key meets the fast path's caches. */
static struct pair warm_pair(void)
{
	struct side_config config = default_config;
	struct pair pair;

	config.shareable = true;
	pair = pair_connect(&config);
	for (int i = 0; i < 3; i++)
		transfer(pair.local, .opcode = IBV_WR_RDMA_WRITE, .length = 512);
	return pair;
}

static void small_takes_no_lkey_for_an_rkey(void **state)
{
	struct pair pair = warm_pair();

	pair.peer->rkey = pair.peer->lkey;
	post_send(pair.local, .opcode = IBV_WR_RDMA_WRITE, .length = 512);
	expect_sent(pair.local, .status = IBV_WC_REM_ACCESS_ERR);
}

static void small_takes_no_rkey_for_an_lkey(void **state)
{
	struct pair pair = warm_pair();

	pair.local->lkey = pair.local->rkey;
	post_send(pair.local, .opcode = IBV_WR_RDMA_WRITE, .length = 512);
	expect_sent(pair.local, .status = IBV_WC_LOC_PROT_ERR);
}

static void small_binds_windows_to_regions_with_two_keys(void **state)
{
	struct pair pair = pair_connect(NULL);

	mw_open(pair.local, IBV_MW_TYPE_2);
	mw_bind(pair.local, 0, PAGE, ACCESS_REMOTE);
	transfer(pair.peer, .opcode = IBV_WR_RDMA_WRITE, .length = 512);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(all_queues_reach_their_limits_and_no_further),
		TEST(all_reads_in_flight_have_the_reported_limit),
		TEST(all_features_work_just_if_they_are_reported),
		TEST(all_refuse_a_misaligned_iova),
		TEST(e810_has_no_uc_and_no_wr_calls),
		TEST(e810_drops_a_datagram_above_its_mtu),
		TEST(small_applies_the_memlock_limit),
		TEST(small_refuses_to_write_to_a_file_on_disk),
		TEST(small_counts_objects_for_each_device),
		TEST(small_limits_qps_and_multicast),
		TEST(small_limits_the_size_of_a_message),
		TEST(small_takes_no_lkey_for_an_rkey),
		TEST(small_takes_no_rkey_for_an_lkey),
		TEST(small_binds_windows_to_regions_with_two_keys),
	};

	return RUN_TESTS(tests, argv);
}
