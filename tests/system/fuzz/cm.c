// SPDX-License-Identifier: MIT
/*
 * The connection manager between a program and a hostile network. Its datagrams come back to it in
 * any order, any number of times, with any bytes changed, while the program and the clock go on.
 */
#include <stdlib.h>
#include <sys/socket.h>

#include "base/sys.h"
#include "base/util.h"
#include "system/fuzz/fuzz.h"
#include "umbrad/cm/cm.h"
#include "umbrad/cm/command.h"
#include "umbrad/cm/mad.h"

#define PORT 7471
#define MAX_TIMERS 1024
#define MAX_STEPS 200

struct datagram {
	struct cm_path way_back;
	uint8_t mad[MAD_SIZE];
};

static struct datagram sent[8];
static unsigned int num_sent;
static struct loop_timer *timers[MAX_TIMERS];
static unsigned int num_timers;
static struct cm_channel *channel;
static int program_fd;

/* In place of the daemon's loop, so that the input decides when time passes. */
int loop_add(struct loop_watch *watch, uint32_t events)
{
	return 0;
}

int loop_modify(struct loop_watch *watch, uint32_t events)
{
	return 0;
}

void loop_remove(struct loop_watch *watch)
{
}

void loop_stop(void)
{
}

void loop_timer_cancel(struct loop_timer *timer)
{
	for (unsigned int i = 0; i < num_timers; i++)
		if (timers[i] == timer)
			timers[i] = timers[--num_timers];
	timer->pending = false;
}

void loop_timer_set(struct loop_timer *timer, uint64_t deadline)
{
	loop_timer_cancel(timer);
	fuzz_check(num_timers < MAX_TIMERS);
	timers[num_timers++] = timer;
	timer->pending = true;
}

static void expire(struct loop_timer *timer)
{
	loop_timer_cancel(timer);
	timer->expired(timer);
}

static void send_datagram(const struct cm_path *path, const struct cm_msg *msg)
{
	struct datagram *datagram = &sent[num_sent++ % ARRAY_SIZE(sent)];
	struct cm_path back = { path->transport, path->sport, .sgid = path->dgid,
				.dgid = path->sgid };
	struct cm_msg copy;

	datagram->way_back = back;
	mad_encode(datagram->mad, path, msg, 1, UMBRA_PKEY);
	fuzz_check(!mad_decode(datagram->mad, MAD_SIZE, &back, &copy));
	fuzz_check(copy.kind == msg->kind && copy.transaction == msg->transaction);
}

static const struct cm_transport network = {
	.remote = true,
	.longest_timeout = 1,
	.retries = 2,
	.send = send_datagram,
};

/* Without a list of interfaces, the daemon takes 127/8 for its own. */
static struct cm_path outward = {
	.transport = &network,
	.sgid.s6_addr = { [10] = 0xff, 0xff, 127, 0, 0, 1 },
	.dgid.s6_addr = { [10] = 0xff, 0xff, 127, 0, 0, 2 },
	.mtu = IBV_MTU_1024,
};

static void deliver(struct datagram *datagram)
{
	struct cm_msg msg;

	if (!mad_decode(datagram->mad, MAD_SIZE, &datagram->way_back, &msg))
		cm_receive(&datagram->way_back, &msg);
}

static void echo(struct fuzz_input *input)
{
	unsigned int age = fuzz_one_in(input, 3) ? fuzz_below(input, ARRAY_SIZE(sent)) : 0;
	struct datagram datagram = sent[(num_sent - 1 - age) % ARRAY_SIZE(sent)];

	while (fuzz_one_in(input, 3)) {
		uint8_t at = fuzz_u8(input);

		datagram.mad[at] ^= fuzz_u8(input);
	}
	deliver(&datagram);
}

static void invent(struct fuzz_input *input)
{
	struct datagram datagram = { .way_back = outward };

	fuzz_bytes(input, datagram.mad, MAD_SIZE);
	deliver(&datagram);
}

static int run(int (*command)(struct command *cmd), struct cm_id *id, const struct cm_request *in)
{
	union cm_response out = { 0 };

	return command(&(struct command){ .in = in, .out = &out, .channel = channel, .id = id });
}

static struct cm_id *new_id(struct fuzz_input *input)
{
	bool datagram = fuzz_one_in(input, 4);
	struct cm_id *id = datagram ? id_create(0, RDMA_PS_UDP, IBV_QPT_UD) :
				      id_create(0, RDMA_PS_TCP, IBV_QPT_RC);

	fuzz_check(id);
	id->uid = 1;
	channel_adopt(channel, id);
	return id;
}

static void start_listening(struct fuzz_input *input)
{
	const struct cm_request bind = { .bind_ip.addr = { .sin6_family = AF_INET,
							   .sin6_port = htons(PORT) } };
	struct cm_id *id = new_id(input);

	if (run(cm_bind_ip, id, &bind))
		id_destroy(id);
	else
		fuzz_check(!run(cm_listen, id, &(struct cm_request){ .listen.backlog = 2 }));
}

static const struct rdma_ucm_conn_param parameters = { .qp_num = 0x123, .valid = true };

static void start_connecting(struct fuzz_input *input)
{
	struct cm_id *id = new_id(input);

	id->src.family = id->dst.family = AF_INET;
	addr_set_ip(&id->src, &outward.sgid);
	addr_set_ip(&id->dst, &outward.dgid);
	addr_set_port(&id->dst, PORT);
	id->path = outward;
	id->state = ID_ROUTE_RESOLVED;
	fuzz_check(!run(cm_connect, id, &(struct cm_request){ .connect.conn_param = parameters }));
}

static void fetch_event(void)
{
	struct cm_event *event = event_fetch(channel);
	const struct cm_id *child = event ? event->child : NULL;

	if (child) {
		struct in6_addr ours = addr_ip(&child->src), theirs = addr_ip(&child->dst);

		fuzz_check(IN6_ARE_ADDR_EQUAL(&ours, &child->path.sgid));
		fuzz_check(IN6_ARE_ADDR_EQUAL(&theirs, &child->path.dgid));
		fuzz_check(child->qp_type == event->id->qp_type);
	}
	free(event);
	channel_settle(channel, program_fd);
}

static void use_id(struct fuzz_input *input)
{
	struct cm_id *id, *chosen = NULL;
	unsigned int skip = fuzz_below(input, 8);

	TAILQ_FOREACH(id, &channel->ids, in_channel) {
		chosen = id;
		if (!skip--)
			break;
	}
	if (!chosen)
		return;
	switch (fuzz_below(input, 8)) {
	case 0:
		id_destroy(chosen);
		break;
	case 1:
		run(cm_reject, chosen, &(struct cm_request){ 0 });
		break;
	case 2:
		run(cm_disconnect, chosen, &(struct cm_request){ 0 });
		break;
	case 3:
		run(cm_notify, chosen, &(struct cm_request){ .notify.event = IBV_EVENT_COMM_EST });
		break;
	case 4:
		run(cm_accept, chosen, &(struct cm_request){ 0 });
		break;
	default:
		run(cm_accept, chosen,
		    &(struct cm_request){ .accept = { .uid = 1, .conn_param = parameters } });
		break;
	}
}

static void step(struct fuzz_input *input)
{
	unsigned int choice = fuzz_below(input, 32);

	if (choice < 12)
		echo(input);
	else if (choice < 21)
		use_id(input);
	else if (choice < 26)
		fetch_event();
	else if (choice < 28)
		start_connecting(input);
	else if (choice == 28)
		start_listening(input);
	else if (choice == 29 && fuzz_one_in(input, 8))
		invent(input);
	else if (num_timers)
		expire(timers[fuzz_below(input, num_timers)]);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	static struct shm_fabric fabric;
	static struct fabric_view view = { .fabric = &fabric };
	int ends[2];

	fabric.settings = settings_default();
	fuzz_check(!hosts_init(&view, NULL, 1));
	outward.sport = port_of_index(0);
	fuzz_check(!cm_init());
	fuzz_check(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	fuzz_check(!channel_open(ends[0], ends[1], 1, 0));
	program_fd = ends[0];
	channel = channel_find(sys_socket_inode(program_fd));
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fuzz_input input = { data, size };

	num_sent = 0;
	memset(sent, 0, sizeof(sent));
	for (unsigned int i = 0; i < MAX_STEPS && input.size; i++)
		step(&input);

	/* Once the program has gone, everything ends by itself. */
	while (!TAILQ_EMPTY(&channel->ids))
		id_destroy(TAILQ_FIRST(&channel->ids));
	channel_settle(channel, program_fd);
	fuzz_check(!id_find_from(0) && TAILQ_EMPTY(&channel->events));
	for (unsigned int left = num_timers * (network.retries + 1); num_timers; left--) {
		fuzz_check(left);
		expire(timers[0]);
	}
	return 0;
}
