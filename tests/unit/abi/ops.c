// SPDX-License-Identifier: MIT
/* Each public call of stock libibverbs must arrive at the operation of its name. */
#include <errno.h>
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "abi/private.h"
#include "base/util.h"
#include "verbs/context/context.h"
#include "verbs/objects/verbs.h"

#define OP_COUNT (sizeof(struct umbra_ops) / sizeof(void (*)(void)))

struct wrapper {
	char before[40];
	struct verbs_context verbs;
	char after[40];
};

static struct ibv_context *context;
static struct ibv_pd pd;
static struct ibv_cq cq;
static struct abi_qp qp;
static struct abi_mr mr;
static int events[2];

static bool covered[OP_COUNT];
static int hits, misses;

static long hit(void)
{
	hits++;
	return 0;
}

static long miss(void)
{
	misses++;
	return 0;
}

static void aim_at(size_t offset)
{
	long (*table[OP_COUNT])(void);
	struct umbra_ops ops;

	for (size_t i = 0; i < OP_COUNT; i++)
		table[i] = miss;
	table[offset / sizeof(table[0])] = hit;
	covered[offset / sizeof(table[0])] = true;
	memcpy(&ops, table, sizeof(ops));
	abi_set_ops(verbs_get_ctx(context), &ops);
	hits = misses = 0;
}

static void expect_hit(const char *op)
{
	if (hits != 1 || misses)
		fail_msg("%s: expected 1 call and no others, got %d and %d others", op, hits,
			 misses);
}

#define REACHES(op, call) (aim_at(offsetof(struct umbra_ops, op)), (void)(call), expect_hit(#op))

static struct verbs_context *open_context(struct ibv_device *device, int cmd_fd)
{
	static const struct umbra_ops defaults;
	struct wrapper *wrapper = abi_alloc_context(device, cmd_fd, sizeof(*wrapper),
						    offsetof(struct wrapper, verbs), &defaults);

	return wrapper ? &wrapper->verbs : NULL;
}

static struct verbs_context *open_device(struct ibv_device *device, int cmd_fd, void *data)
{
	return open_context(device, cmd_fd);
}

/* libibverbs opens no node for a device without a sysfs record. */
static const struct abi_driver driver = { .open = open_device };
static struct abi_device device = { .driver = &driver, .references = 1 };

static void free_context(struct verbs_context *verbs)
{
	abi_uninit_context(verbs);
	free(container_of(verbs, struct wrapper, verbs));
}

static int setup(void **state)
{
	context = ibv_open_device(&device.ibv);
	if (!context || pipe(events))
		return -1;
	context->async_fd = events[0];
	pd.context = cq.context = qp.ex.qp_base.context = mr.ibv.context = context;
	qp.ex.qp_base.pd = mr.ibv.pd = &pd;
	return 0;
}

static int teardown(void **state)
{
	free_context(verbs_get_ctx(context));
	return close(events[1]);
}

static void device_calls(void)
{
	struct ib_uverbs_async_event_desc event = { .event_type = IBV_EVENT_GID_CHANGE };
	struct ibv_xrcd xrcd = { .context = context };
	struct ibv_td td = { .context = context };

	assert_int_equal(write(events[1], &event, sizeof(event)), sizeof(event));
	REACHES(async_event, ibv_get_async_event(context, &(struct ibv_async_event){ 0 }));
	REACHES(query_device_ex, ibv_query_device(context, &(struct ibv_device_attr){ 0 }));
	REACHES(query_port, ibv_query_port(context, 1, &(struct ibv_port_attr){ 0 }));
#if ABI_RELEASE >= 62
	REACHES(query_port_speed, ibv_query_port_speed(context, 1, &(uint64_t){ 0 }));
#else
	aim_at(offsetof(struct umbra_ops, query_port_speed)); /* no call leads there */
#endif
	REACHES(query_rt_values, ibv_query_rt_values_ex(context, &(struct ibv_values_ex){ 0 }));
	REACHES(free_context, ibv_close_device(context));
	REACHES(alloc_pd, ibv_alloc_pd(context));
	REACHES(alloc_parent_domain, ibv_alloc_parent_domain(context, NULL));
	REACHES(dealloc_pd, ibv_dealloc_pd(&pd));
	REACHES(import_pd, ibv_import_pd(context, 0));
	REACHES(unimport_pd, ibv_unimport_pd(&pd));
	REACHES(alloc_td, ibv_alloc_td(context, NULL));
	REACHES(dealloc_td, ibv_dealloc_td(&td));
	REACHES(open_xrcd, ibv_open_xrcd(context, NULL));
	REACHES(close_xrcd, ibv_close_xrcd(&xrcd));
}

static void memory_calls(void)
{
	struct ibv_mw mw = { .context = context, .pd = &pd, .type = IBV_MW_TYPE_1 };
	struct ibv_mw_bind bind = { .bind_info.mr = &mr.ibv };
	struct ibv_dm dm = { .context = context };

	REACHES(reg_mr, ibv_reg_mr(&pd, &mr, 1, 0));
	REACHES(reg_dmabuf_mr, ibv_reg_dmabuf_mr(&pd, 0, 1, 0, -1, 0));
	REACHES(rereg_mr, ibv_rereg_mr(&mr.ibv, IBV_REREG_MR_CHANGE_PD, &pd, NULL, 0, 0));
	REACHES(dereg_mr, ibv_dereg_mr(&mr.ibv));
	REACHES(alloc_null_mr, ibv_alloc_null_mr(&pd));
	REACHES(advise_mr, ibv_advise_mr(&pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, NULL, 0));
	REACHES(import_mr, ibv_import_mr(&pd, 0));
	REACHES(unimport_mr, ibv_unimport_mr(&mr.ibv));
	REACHES(alloc_mw, ibv_alloc_mw(&pd, IBV_MW_TYPE_1));
	REACHES(bind_mw, ibv_bind_mw(&qp.ex.qp_base, &mw, &bind));
	REACHES(dealloc_mw, ibv_dealloc_mw(&mw));
	REACHES(alloc_dm, ibv_alloc_dm(context, NULL));
	REACHES(free_dm, ibv_free_dm(&dm));
	REACHES(reg_dm_mr, ibv_reg_dm_mr(&pd, &dm, 0, 1, 0));
	REACHES(import_dm, ibv_import_dm(context, 0));
	REACHES(unimport_dm, ibv_unimport_dm(&dm));
#if ABI_RELEASE >= 59
	REACHES(reg_mr_ex, ibv_reg_mr_ex(&pd, &(struct ibv_mr_init_attr){ 0 }));
	REACHES(alloc_dmah, ibv_alloc_dmah(context, NULL));
	REACHES(dealloc_dmah, ibv_dealloc_dmah(&(struct ibv_dmah){ context }));
#else
	aim_at(offsetof(struct umbra_ops, reg_mr_ex)); /* no call leads to these */
	aim_at(offsetof(struct umbra_ops, alloc_dmah));
	aim_at(offsetof(struct umbra_ops, dealloc_dmah));
#endif
#if ABI_RELEASE >= 62
	REACHES(dm_export_dmabuf_fd, ibv_dm_export_dmabuf_fd(&dm));
#else
	aim_at(offsetof(struct umbra_ops, dm_export_dmabuf_fd));
#endif
}

static void cq_calls(void)
{
	struct ib_uverbs_comp_event_desc event = { .cq_handle = (uintptr_t)&cq };
	struct ibv_comp_channel channel = { .context = context, .fd = events[0] };
	struct ibv_cq *event_cq;
	void *cq_context;

	assert_int_equal(write(events[1], &event, sizeof(event)), sizeof(event));
	REACHES(cq_event, ibv_get_cq_event(&channel, &event_cq, &cq_context));
	REACHES(create_cq, ibv_create_cq(context, 1, NULL, NULL, 0));
	REACHES(create_cq_ex, ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ 0 }));
	REACHES(modify_cq, ibv_modify_cq(&cq, NULL));
	REACHES(resize_cq, ibv_resize_cq(&cq, 1));
	REACHES(destroy_cq, ibv_destroy_cq(&cq));
	REACHES(poll_cq, ibv_poll_cq(&cq, 0, NULL));
	REACHES(req_notify_cq, ibv_req_notify_cq(&cq, 0));
}

static void qp_calls(void)
{
	struct ibv_qp *base = &qp.ex.qp_base;
	struct ibv_ece ece = { .vendor_id = 1 };
	struct ibv_ah ah = { .context = context };

	REACHES(create_qp, ibv_create_qp(&pd, &(struct ibv_qp_init_attr){ 0 }));
	REACHES(create_qp_ex, ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){ 0 }));
	REACHES(open_qp, ibv_open_qp(context, NULL));
	REACHES(modify_qp, ibv_modify_qp(base, NULL, 0));
	REACHES(query_qp, ibv_query_qp(base, NULL, 0, NULL));
#ifdef __x86_64__
	REACHES(query_qp_data_in_order, ibv_query_qp_data_in_order(base, IBV_WR_SEND, 0));
#else
	aim_at(offsetof(struct umbra_ops, query_qp_data_in_order)); /* libibverbs never asks */
#endif
	REACHES(query_ece, ibv_query_ece(base, &ece));
	REACHES(set_ece, ibv_set_ece(base, &ece));
	REACHES(destroy_qp, ibv_destroy_qp(base));
	REACHES(post_send, ibv_post_send(base, NULL, NULL));
	REACHES(post_recv, ibv_post_recv(base, NULL, NULL));
	REACHES(create_ah, ibv_create_ah(&pd, NULL));
	REACHES(destroy_ah, ibv_destroy_ah(&ah));
	REACHES(attach_mcast, ibv_attach_mcast(base, NULL, 0));
	REACHES(detach_mcast, ibv_detach_mcast(base, NULL, 0));
}

static void srq_calls(void)
{
	struct ibv_srq_init_attr_ex attr = { .comp_mask = IBV_SRQ_INIT_ATTR_XRCD };
	struct ibv_srq srq = { .context = context };

	REACHES(create_srq, ibv_create_srq(&pd, NULL));
	REACHES(create_srq_ex, ibv_create_srq_ex(context, &attr));
	REACHES(modify_srq, ibv_modify_srq(&srq, NULL, 0));
	REACHES(query_srq, ibv_query_srq(&srq, NULL));
	REACHES(get_srq_num, ibv_get_srq_num(&srq, NULL));
	REACHES(destroy_srq, ibv_destroy_srq(&srq));
	REACHES(post_srq_recv, ibv_post_srq_recv(&srq, NULL, NULL));
}

static void every_operation_is_reached_by_its_call(void **state)
{
	device_calls();
	memory_calls();
	cq_calls();
	qp_calls();
	srq_calls();
	for (size_t i = 0; i < OP_COUNT; i++)
		if (!covered[i])
			fail_msg("no call is tried for member %zu of struct umbra_ops", i);
}

static void operation_left_out_is_unsupported(void **state)
{
	assert_null(ibv_alloc_pd(context));
	assert_int_equal(errno, EOPNOTSUPP);
}

static void only_a_plain_mr_can_be_reregistered(void **state)
{
	struct abi_mr other = { .ibv = mr.ibv };

	for (other.type = ABI_MR_NULL; other.type <= ABI_MR_DMABUF; other.type++)
		assert_int_equal(ibv_rereg_mr(&other.ibv, IBV_REREG_MR_CHANGE_PD, &pd, NULL, 0, 0),
				 IBV_REREG_MR_ERR_INPUT);
}

static void only_a_marked_qp_is_extended(void **state)
{
	struct abi_qp other = { .mask = ~ABI_QP_EXTENDED };

	assert_null(ibv_qp_to_qp_ex(&other.ex.qp_base));
	other.mask = ABI_QP_EXTENDED;
	assert_ptr_equal(ibv_qp_to_qp_ex(&other.ex.qp_base), &other.ex);
}

static int access_seen;

static struct ibv_mr *note_access(struct ibv_pd *domain, void *addr, size_t length, uint64_t iova,
				  int access)
{
	access_seen = access;
	return NULL;
}

static void device_can_ask_for_optional_access_flags(void **state)
{
	abi_set_ops(verbs_get_ctx(context), &(struct umbra_ops){ .reg_mr = note_access });
	device.features = ABI_DEVICE_OPTIONAL_MR_ACCESS;
	assert_null(ibv_reg_mr(&pd, &mr, 1, IBV_ACCESS_RELAXED_ORDERING));
	assert_int_equal(access_seen, IBV_ACCESS_RELAXED_ORDERING);
}

static void only_the_one_port_has_a_speed_while_it_is_up(void **state)
{
	static struct shm_device one_port = { .num_ports = 1 };
	static struct shm_fabric fabric;
	static struct fabric_view view = { .fabric = &fabric, .device = &one_port };
	static struct umbra_context ctx = { .view = &view };
	uint64_t speed = 0;

	fabric.settings = settings_default();
	assert_int_equal(umbra_query_port_speed(&ctx.dv.verbs.context, 1, &speed), 0);
	assert_int_equal(speed, 1000);
	assert_int_equal(umbra_query_port_speed(&ctx.dv.verbs.context, 2, &speed), EINVAL);

	umbra_port(&ctx, 1)->down = true;
	assert_int_equal(umbra_query_port_speed(&ctx.dv.verbs.context, 1, &speed), 0);
	assert_int_equal(speed, 0);
}

#if ABI_RELEASE >= 64
static void allocated_buffer_is_shareable(void **state)
{
	struct ibv_buf *buf;
	char *memory = ibv_alloc_buf(&pd, 10000, &buf);
	int status;

	assert_non_null(memory);
	if (!fork()) {
		memory[9999] = 'x';
		_exit(0);
	}
	assert_true(wait(&status) > 0);
	assert_int_equal(memory[9999], 'x');
	ibv_free_buf(buf);
}
#endif

static void context_holds_its_descriptor_and_device(void **state)
{
	int fd = dup(events[1]);
	int references = device.references;
	struct verbs_context *verbs = open_context(&device.ibv, fd);

	assert_non_null(verbs);
	assert_int_equal(verbs->context.cmd_fd, fd);
	assert_int_equal(device.references, references + 1);
	free_context(verbs);
	assert_int_equal(fcntl(fd, F_GETFD), -1);
	assert_int_equal(device.references, references);
}

static void library_built_against_passes_the_check(void **state)
{
	assert_true(abi_layout_matches());
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_operation_is_reached_by_its_call),
		TEST(operation_left_out_is_unsupported),
		TEST(only_a_plain_mr_can_be_reregistered),
		TEST(only_a_marked_qp_is_extended),
		TEST(device_can_ask_for_optional_access_flags),
		TEST(only_the_one_port_has_a_speed_while_it_is_up),
#if ABI_RELEASE >= 64
		TEST(allocated_buffer_is_shareable),
#endif
		TEST(context_holds_its_descriptor_and_device),
		TEST(library_built_against_passes_the_check),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
