// SPDX-License-Identifier: MIT
/* The attributes are those of section 16.1 of the InfiniBand specification. */
#include "umbrad/mad/pma.h"

#include <stdlib.h>

#include "umbrad/port/counters.h"

#define PMA_CLASS_VERSION 1

/* PortCountersExtended, but not its counters of unicast and multicast packets. */
#define CAP_EXTENDED_WIDTH_NO_IETF (1 << 10)

/* Where both attributes have PortSelect and CounterSelect. */
#define PORT_SELECT 1
#define COUNTER_SELECT 2

#define MAX_FIELDS 7
#define MAX_QUERIES 256

/* A counter in an attribute. Those of a physical link have no entry, and stay zero. */
struct field {
	enum port_counter counter;
	uint8_t select_bit;
	uint8_t offset;
	uint8_t size; /* zero after the last field */
};

static const struct attribute {
	uint16_t id;
	struct field fields[MAX_FIELDS + 1];
} attributes[] = {
	{ 0x12, /* PortCounters */
	  { { COUNTER_LINK_DOWNED, 2, 7, 1 },
	    { COUNTER_RCV_ERRORS, 3, 8, 2 },
	    { COUNTER_XMIT_DISCARDS, 6, 14, 2 },
	    { COUNTER_XMIT_DATA, 12, 24, 4 },
	    { COUNTER_RCV_DATA, 13, 28, 4 },
	    { COUNTER_XMIT_PACKETS, 14, 32, 4 },
	    { COUNTER_RCV_PACKETS, 15, 36, 4 } } },
	{ 0x1d, /* PortCountersExtended */
	  { { COUNTER_XMIT_DATA, 0, 8, 8 },
	    { COUNTER_RCV_DATA, 1, 16, 8 },
	    { COUNTER_XMIT_PACKETS, 2, 24, 8 },
	    { COUNTER_RCV_PACKETS, 3, 32, 8 } } },
};

/* What an adapter's link had counted when each field was last reset: at its end, and the switch's. */
static uint64_t resets[UMBRA_MAX_PORTS][2][ARRAY_SIZE(attributes)][MAX_FIELDS];

struct query {
	struct counter_reader reader;
	const struct attribute *attribute;
	bool at_switch;
	struct mad_address from;
	struct mad mad;
};

static unsigned int num_queries;

/* A switch receives what the adapter sends. The adapter's errors are its own. */
static uint64_t count_at_switch(const uint64_t values[PORT_COUNTERS], enum port_counter counter)
{
	switch (counter) {
	case COUNTER_XMIT_DATA:
		return values[COUNTER_RCV_DATA];
	case COUNTER_RCV_DATA:
		return values[COUNTER_XMIT_DATA];
	case COUNTER_XMIT_PACKETS:
		return values[COUNTER_RCV_PACKETS];
	case COUNTER_RCV_PACKETS:
		return values[COUNTER_XMIT_PACKETS];
	case COUNTER_LINK_DOWNED:
		return values[COUNTER_LINK_DOWNED];
	default:
		return 0;
	}
}

/* A counter stops at its highest value. */
static void put_field(uint8_t *data, const struct field *field, uint64_t value)
{
	const __be64 bytes = htobe64(min_u64(value, UINT64_MAX >> (64 - 8 * field->size)));

	memcpy(data + field->offset, (const char *)&bytes + sizeof(bytes) - field->size,
	       field->size);
}

static void answer(struct counter_reader *reader, const uint64_t values[PORT_COUNTERS])
{
	struct query *query = container_of(reader, struct query, reader);
	uint64_t *reset =
		resets[reader->port->index][query->at_switch][query->attribute - attributes];
	uint8_t *data = query->mad.perf.data;
	const unsigned int selected = query->mad.hdr.method == MAD_METHOD_SET ?
					      data[COUNTER_SELECT] << 8 | data[COUNTER_SELECT + 1] :
					      0;

	for (const struct field *field = query->attribute->fields; field->size; field++, reset++) {
		const uint64_t value = query->at_switch ? count_at_switch(values, field->counter) :
							  values[field->counter];

		if (selected >> field->select_bit & 1)
			*reset = value;
		put_field(data, field, value - min_u64(*reset, value));
	}
	mad_turn_round(&query->mad.hdr, 0);
	mad_respond(&query->from, &query->mad, MAD_SIZE);
	free(query);
	num_queries--;
}

/* @mad is the request, with its counters zeroed. */
static void begin_query(const struct mad_message *request, const struct mad *mad,
			const struct attribute *attribute, struct port *adapter)
{
	struct query *query = num_queries < MAX_QUERIES ? malloc(sizeof(*query)) : NULL;

	if (!query) {
		mad_refuse(request, MAD_STATUS_BUSY);
		return;
	}
	*query = (struct query){ .reader = { .port = adapter, .done = answer },
				 .attribute = attribute,
				 .at_switch = !node_adapter(request->address.dlid),
				 .from = request->address,
				 .mad = *mad };
	num_queries++;
	counters_read(&query->reader);
}

static void serve_counters(const struct mad_message *request, const struct attribute *attribute)
{
	const struct node_port port = { request->address.dlid,
					request->mad->perf.data[PORT_SELECT] };
	struct port *adapter = node_adapter(port.lid);
	struct mad mad = { .hdr = request->mad->hdr };

	if (port.num > node_num_ports(port.lid)) {
		mad_refuse(request, MAD_STATUS_BAD_VALUE);
		return;
	}
	memcpy(mad.perf.data, request->mad->perf.data, COUNTER_SELECT + sizeof(__be16));
	if (!adapter && port.num)
		adapter = node_adapter(link_peer(port).lid);
	if (adapter) {
		begin_query(request, &mad, attribute, adapter);
		return;
	}
	/* Nothing is counted within a switch, or between two. */
	mad_turn_round(&mad.hdr, 0);
	mad_respond(&request->address, &mad, MAD_SIZE);
}

static void serve_class_port_info(const struct mad_message *request)
{
	const struct class_port_info info = { MAD_BASE_VERSION, PMA_CLASS_VERSION,
					      htobe16(CAP_EXTENDED_WIDTH_NO_IETF),
					      htobe32(MAD_RESPONSE_TIME) };
	struct mad mad = { .hdr = request->mad->hdr };

	memcpy(mad.perf.data, &info, sizeof(info));
	mad_turn_round(&mad.hdr, 0);
	mad_respond(&request->address, &mad, MAD_SIZE);
}

void pma_receive(const struct mad_message *request)
{
	const struct mad_header *hdr = &request->mad->hdr;
	const struct attribute *attribute = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(attributes); i++)
		if (attributes[i].id == be16toh(hdr->attr_id))
			attribute = &attributes[i];
	if (hdr->class_version != PMA_CLASS_VERSION)
		mad_refuse(request, MAD_STATUS_BAD_VERSION);
	else if (attribute)
		serve_counters(request, attribute);
	else if (be16toh(hdr->attr_id) == MAD_ATTR_CLASS_PORT_INFO && hdr->method == MAD_METHOD_GET)
		serve_class_port_info(request);
	else
		mad_refuse(request, MAD_STATUS_BAD_ATTRIBUTE);
}
