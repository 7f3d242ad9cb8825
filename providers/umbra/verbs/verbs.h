/* SPDX-License-Identifier: MIT */
/* The provider's operations, as libibverbs calls them. */
#ifndef UMBRA_VERBS_VERBS_H
#define UMBRA_VERBS_VERBS_H

#include "abi/plugin.h"
#include "dv/ops.h"

int umbra_query_device_ex(struct ibv_context *context,
			  const struct ibv_query_device_ex_input *input,
			  struct ibv_device_attr_ex *attr, size_t attr_size);
int umbra_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr);

struct ibv_pd *umbra_alloc_pd(struct ibv_context *context);
int umbra_dealloc_pd(struct ibv_pd *ibpd);
struct ibv_pd *umbra_import_pd(struct ibv_context *context, uint32_t handle);
void umbra_unimport_pd(struct ibv_pd *ibpd);
struct ibv_pd *umbra_alloc_parent_domain(struct ibv_context *context,
					 struct ibv_parent_domain_init_attr *attr);
struct ibv_td *umbra_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr);
int umbra_dealloc_td(struct ibv_td *ibtd);

struct ibv_mr *umbra_reg_mr(struct ibv_pd *ibpd, void *addr, size_t length, uint64_t iova,
			    int access);
int umbra_rereg_mr(struct abi_mr *abi_mr, int flags, struct ibv_pd *ibpd, void *addr, size_t length,
		   int access);
int umbra_dereg_mr(struct abi_mr *abi_mr);
struct ibv_mr *umbra_alloc_null_mr(struct ibv_pd *ibpd);
int umbra_advise_mr(struct ibv_pd *ibpd, enum ibv_advise_mr_advice advice, uint32_t flags,
		    struct ibv_sge *sges, uint32_t num_sges);
struct ibv_mr *umbra_import_mr(struct ibv_pd *ibpd, uint32_t handle);
void umbra_unimport_mr(struct ibv_mr *ibmr);

struct ibv_mw *umbra_alloc_mw(struct ibv_pd *ibpd, enum ibv_mw_type type);
int umbra_bind_mw(struct ibv_qp *ibqp, struct ibv_mw *ibmw, struct ibv_mw_bind *bind);
int umbra_dealloc_mw(struct ibv_mw *ibmw);

struct ibv_dm *umbra_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr);
int umbra_free_dm(struct ibv_dm *ibdm);
struct ibv_mr *umbra_reg_dm_mr(struct ibv_pd *ibpd, struct ibv_dm *ibdm, uint64_t offset,
			       size_t length, unsigned int access);
struct ibv_dm *umbra_import_dm(struct ibv_context *context, uint32_t handle);
void umbra_unimport_dm(struct ibv_dm *ibdm);

extern const struct dv_ops umbra_dv_ops;

struct ibv_cq *umbra_create_cq(struct ibv_context *context, int cqe,
			       struct ibv_comp_channel *channel, int comp_vector);
int umbra_destroy_cq(struct ibv_cq *ibcq);
int umbra_req_notify_cq(struct ibv_cq *ibcq, int solicited_only);
int umbra_poll_cq(struct ibv_cq *ibcq, int num_entries, struct ibv_wc *wc);

struct ibv_qp *umbra_create_qp(struct ibv_pd *ibpd, struct ibv_qp_init_attr *attr);
int umbra_modify_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int mask);
int umbra_query_qp(struct ibv_qp *ibqp, struct ibv_qp_attr *attr, int mask,
		   struct ibv_qp_init_attr *init_attr);
int umbra_destroy_qp(struct ibv_qp *ibqp);
int umbra_post_send(struct ibv_qp *ibqp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int umbra_post_recv(struct ibv_qp *ibqp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

#endif
