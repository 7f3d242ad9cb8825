// SPDX-License-Identifier: MIT
#include "client.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>

#define RESOLVE_MS 2000

/* Soft-RoCE reports an invalidation with the kernel's own flag, which has another value. */
#define WITH_INVALIDATE (IBV_WC_WITH_INV | 1 << 2)

/* @call is the result of the call that leads to the event. @message takes its private data. */
static int await_cm(struct client *client, int call, enum rdma_cm_event_type expected,
		    union message *message)
{
	struct rdma_cm_event *event;
	int err = 0;

	if (call || rdma_get_cm_event(client->channel, &event))
		return report(errno, "cannot connect");
	if (event->event != expected)
		err = report(event->status < 0 ? -event->status : ECONNREFUSED,
			     "cannot connect (%s)", rdma_event_str(event->event));
	else if (message && private_message(message, event->param.conn.private_data,
					    event->param.conn.private_data_len) != MSG_WELCOME)
		err = report(EPROTO, "the server sent no welcome");
	rdma_ack_cm_event(event);
	return err;
}

static int resolve(struct client *client, struct sockaddr_storage address)
{
	struct rdma_cm_id **id = &client->link.id;
	int err;

	if (rdma_create_id(client->channel, id, NULL, RDMA_PS_TCP))
		return report(errno, "cannot connect");
	err = await_cm(client,
		       rdma_resolve_addr(*id, NULL, (struct sockaddr *)&address, RESOLVE_MS),
		       RDMA_CM_EVENT_ADDR_RESOLVED, NULL);
	if (err)
		return err;
	return await_cm(client, rdma_resolve_route(*id, RESOLVE_MS), RDMA_CM_EVENT_ROUTE_RESOLVED,
			NULL);
}

static int greet(struct client *client)
{
	struct link *link = &client->link;
	const struct hello hello = { header_of(MSG_HELLO), htobe32(link->depth),
				     htobe32(link->block_size) };
	struct rdma_conn_param param = {
		.private_data = &hello,
		.private_data_len = sizeof(hello),
		.responder_resources = RDMA_MAX_RESP_RES,
		.retry_count = 7,
		.rnr_retry_count = 7,
	};
	union message answer = { 0 };
	int err;

	err = await_cm(client, rdma_connect(link->id, &param), RDMA_CM_EVENT_ESTABLISHED, &answer);
	client->disk_size = be64toh(answer.welcome.disk_size);
	return err;
}

int client_connect(struct client *client, const struct options *options)
{
	struct link *link = &client->link;
	int err;

	*client = (struct client){ .link = { .depth = options->depth,
					     .block_size = options->block_size } };
	err = open_event_channel(&client->channel);
	if (!err)
		err = resolve(client, options->address);
	if (!err)
		err = link_open(link, IBV_ACCESS_MW_BIND);
	if (err)
		return err;
	client->windows = frmr_mw_pool_create(link->id->pd, link->depth);
	if (!client->windows)
		return report(errno, "cannot allocate type 2 memory windows");
	return greet(client);
}

void client_close(struct client *client)
{
	struct link *link = &client->link;

	if (client->windows)
		rdma_disconnect(link->id);
	/* No reply has invalidated these keys. */
	for (uint32_t tag = 0; tag < link->depth; tag++)
		if (client->ios[tag].window)
			frmr_mw_discard(client->windows, client->ios[tag].window);
	frmr_mw_pool_destroy(client->windows);
	link_close(link);
	if (link->id)
		rdma_destroy_id(link->id);
	if (client->channel)
		rdma_destroy_event_channel(client->channel);
}

/* Opens the I/O's bytes to the server, in the one direction that it needs. */
static int grant(struct client *client, struct io *io, struct ibv_send_wr *bind)
{
	const struct ibv_mw_bind_info info = {
		.mr = client->link.mr,
		.addr = (uintptr_t)io->data,
		.length = io->length,
		.mw_access_flags =
			io->type == MSG_READ ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ,
	};

	io->window = frmr_mw_get(client->windows, &info, bind);
	if (!io->window)
		return report(errno, "cannot allocate a memory window");
	io->rkey = bind->bind_mw.rkey;
	return 0;
}

static int submit(struct client *client, const struct job *job, uint64_t index, uint32_t tag)
{
	struct io *io = &client->ios[tag];
	struct ibv_send_wr bind;
	int err;

	*io = (struct io){ .data = link_block(&client->link, tag) };
	err = job->prepare(job->arg, index, io);
	if (!err && io->type != MSG_FLUSH)
		err = grant(client, io, &bind);
	if (err)
		return err;

	client->link.outbox[tag].request = (struct request){
		.header = header_of(io->type),
		.tag = htobe32(tag),
		.length = htobe32(io->length),
		.offset = htobe64(io->offset),
		.addr = htobe64((uintptr_t)io->data),
		.rkey = htobe32(io->rkey),
	};
	io->awaits_reply = true;
	io->awaits_send = true;
	return link_send(&client->link, tag, io->window ? &bind : NULL, NULL);
}

static int take_reply(struct client *client, const struct ibv_wc *wc, uint32_t *tag)
{
	union message message;
	uint32_t status;
	struct io *io;
	int err = link_receive(&client->link, wc, &message);

	if (err)
		return err;
	if (wc->opcode != IBV_WC_RECV || message_type(&message, wc->byte_len) != MSG_REPLY)
		return report(EPROTO, "a message of %u bytes is no reply", wc->byte_len);
	*tag = be32toh(message.reply.tag);
	if (*tag >= client->link.depth || !client->ios[*tag].awaits_reply)
		return report(EPROTO, "no request has tag %u", *tag);

	io = &client->ios[*tag];
	io->awaits_reply = false;
	if (io->window) {
		/* Until its key is gone, the server could still change the buffer. */
		if (!(wc->wc_flags & WITH_INVALIDATE) || wc->invalidated_rkey != io->rkey)
			return report(EPROTO, "a reply left its key valid");
		frmr_mw_put(client->windows, io->window);
		io->window = NULL;
	}
	status = be32toh(message.reply.status);
	if (status != STATUS_OK)
		return report(status == STATUS_RANGE ? ERANGE : EIO,
			      "the server failed the request at byte %" PRIu64, io->offset);
	return 0;
}

/* A server that dies between two messages shows only as an event of the connection manager. */
static int await_completion(struct client *client, struct ibv_wc *wc)
{
	struct rdma_cm_event *event;
	int err;

	while ((err = link_wait(&client->link, client->channel->fd, wc)) == EAGAIN) {
		if (rdma_get_cm_event(client->channel, &event))
			return report(errno, "cannot read an event");
		if (event->event != RDMA_CM_EVENT_ADDR_CHANGE)
			err = ECONNRESET;
		rdma_ack_cm_event(event);
		if (err == ECONNRESET)
			break;
	}
	return err == ECONNRESET ? report(err, "lost the server") : err;
}

/* Waits until some I/O has had both its completions, which come in either order. */
static int await_io(struct client *client, uint32_t *tag)
{
	struct ibv_wc wc;
	int err;

	do {
		err = await_completion(client, &wc);
		if (err)
			return err;
		if (wc.opcode & IBV_WC_RECV) {
			err = take_reply(client, &wc, tag);
		} else {
			*tag = wc.wr_id;
			client->ios[*tag].awaits_send = false;
		}
	} while (!err && (client->ios[*tag].awaits_reply || client->ios[*tag].awaits_send));
	return err;
}

int client_run(struct client *client, const struct job *job)
{
	uint64_t next = 0;
	uint32_t tag = 0;
	int err = 0;

	for (; !err && next < job->count && next < client->link.depth; next++)
		err = submit(client, job, next, next);
	for (uint64_t done = 0; !err && done < job->count; done++) {
		err = await_io(client, &tag);
		if (!err && job->finish)
			err = job->finish(job->arg, &client->ios[tag]);
		if (!err && next < job->count)
			err = submit(client, job, next++, tag);
	}
	return err;
}
