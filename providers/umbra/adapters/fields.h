/* SPDX-License-Identifier: MIT */
/* The members of struct adapter, by the names under which ibv_devinfo prints them. */
#ifndef UMBRA_ADAPTERS_FIELDS_H
#define UMBRA_ADAPTERS_FIELDS_H

#include <stddef.h>

#include "base/adapter.h"

/* How a value is written. */
enum field_syntax {
	SYNTAX_NUMBER, /* decimal or hexadecimal, and perhaps a unit */
	SYNTAX_TEXT,
	SYNTAX_DEVICE, /* a name, which loses its number */
	SYNTAX_ATOMIC, /* ATOMIC_HCA (1) */
	SYNTAX_MTU, /* 4096 (5) */
	SYNTAX_VLS, /* 4 (3) */
	SYNTAX_WIDTH, /* 4X (2) */
	SYNTAX_SPEED, /* 25.0 Gbps (32) */
	SYNTAX_ODP, /* the names of flags, on this line and the next ones */
	SYNTAX_FEATURES, /* the words of adapter_features[] */
	SYNTAX_KEYS, /* same or separate */
};

#define FIELD_LIMIT (1u << 0) /* it is lowered to what Umbra can reach */
#define FIELD_FLAGS (1u << 1) /* it loses those that Umbra lacks */
#define FIELD_NOT_ZERO (1u << 2)
#define FIELD_OPTIONAL (1u << 3) /* `ibv_devinfo -v` prints it only if the adapter has it */
#define FIELD_OF_PORT (1u << 4)
#define FIELD_OF_FILE (1u << 5) /* ibv_devinfo never prints it, and it holds for all devices */

struct field {
	const char *name;
	size_t offset;
	size_t size;
	enum field_syntax syntax;
	unsigned int traits;
};

/* The table has at most 64, so that a word can hold a set of them, and ends with no name. */
extern const struct field adapter_fields[];

static inline uint64_t field_bit(const struct field *field)
{
	return UINT64_C(1) << (field - adapter_fields);
}

static inline bool field_is_text(const struct field *field)
{
	return field->syntax == SYNTAX_TEXT || field->syntax == SYNTAX_DEVICE;
}

/* NULL if none has that name. */
const struct field *field_find(const char *name);

/* These two are for numbers. @value must fit. */
uint64_t field_get(const struct adapter *adapter, const struct field *field);
void field_set(struct adapter *adapter, const struct field *field, uint64_t value);

void field_copy(struct adapter *to, const struct adapter *from, const struct field *field);

/* The most that Umbra has of @value, which may be all of it. */
uint64_t field_within_reach(const struct field *field, uint64_t value);

#endif
