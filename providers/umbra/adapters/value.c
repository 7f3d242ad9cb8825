// SPDX-License-Identifier: MIT
#include "adapters/value.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/util.h"

#define SEPARATORS " ,"

struct word {
	const char *text;
	uint32_t value;
};

/* Each list ends with no text. */
static const struct word odp_flags[] = {
	{ "ODP_SUPPORT", IBV_ODP_SUPPORT },
	{ "ODP_SUPPORT_IMPLICIT", IBV_ODP_SUPPORT_IMPLICIT },
	{ "SUPPORT_SEND", IBV_ODP_SUPPORT_SEND },
	{ "SUPPORT_RECV", IBV_ODP_SUPPORT_RECV },
	{ "SUPPORT_WRITE", IBV_ODP_SUPPORT_WRITE },
	{ "SUPPORT_READ", IBV_ODP_SUPPORT_READ },
	{ "SUPPORT_ATOMIC", IBV_ODP_SUPPORT_ATOMIC },
	{ "SUPPORT_SRQ", IBV_ODP_SUPPORT_SRQ_RECV },
	{ "SUPPORT_SRQ_RECV", IBV_ODP_SUPPORT_SRQ_RECV },
	{ "SUPPORT_FLUSH", ODP_SUPPORT_FLUSH },
	{ "SUPPORT_ATOMIC_WRITE", ODP_SUPPORT_ATOMIC_WRITE },
	{ 0 },
};
static const struct word atomic_caps[] = {
	{ "ATOMIC_NONE", IBV_ATOMIC_NONE },
	{ "ATOMIC_HCA", IBV_ATOMIC_HCA },
	{ "ATOMIC_HCA_REPLY_BE", IBV_ATOMIC_HCA },
	{ "ATOMIC_GLOB", IBV_ATOMIC_GLOB },
	{ 0 },
};
static const struct word mtus[] = {
	{ "256", IBV_MTU_256 },	  { "512", IBV_MTU_512 },   { "1024", IBV_MTU_1024 },
	{ "2048", IBV_MTU_2048 }, { "4096", IBV_MTU_4096 }, { 0 },
};
static const struct word vls[] = { { "1", 1 }, { "2", 2 },  { "4", 3 },
				   { "8", 4 }, { "15", 5 }, { 0 } };
static const struct word key_kinds[] = { { "same", false }, { "separate", true }, { 0 } };

static bool starts_with_word(const char *text, const char *word)
{
	return strcspn(text, SEPARATORS) == strlen(word) && !strncasecmp(text, word, strlen(word));
}

static const char *next_word(const char *text)
{
	text += strcspn(text, SEPARATORS);
	return text + strspn(text, SEPARATORS);
}

/* It goes by the word, not the code in brackets after it, since that is what a person changes. */
static bool read_word(const char *text, const struct word *words, uint64_t *value)
{
	while (words->text && !starts_with_word(text, words->text))
		words++;
	*value = words->value;
	return words->text;
}

uint32_t value_odp_flags(const char *text)
{
	uint32_t flags = 0;
	uint64_t flag;

	for (; *text; text = next_word(text))
		if (read_word(text, odp_flags, &flag))
			flags |= flag;
	return flags;
}

static bool read_number(const char *text, uint64_t *value)
{
	char *end;

	errno = 0;
	*value = strtoull(text, &end, strncasecmp(text, "0x", 2) ? 10 : 16);
	end += strspn(end, " ");
	return isdigit((unsigned char)*text) && !errno &&
	       (!*end || !strcasecmp(end, "us") || !strcasecmp(end, "bytes"));
}

static bool read_width(const char *text, uint64_t *code)
{
	const struct link_width *width = link_widths;
	char *end;
	unsigned long lanes = strtoul(text, &end, 10);

	while (width->code && width->lanes != lanes)
		width++;
	*code = width->code;
	return width->code && toupper((unsigned char)*end) == 'X';
}

/* QDR and FDR10 are both printed as 10.0, and only their codes tell them apart. */
static bool read_speed(const char *text, uint64_t *code)
{
	const char *bracket = strchr(text, '(');
	char *end;
	uint64_t rate = strtoul(text, &end, 10) * 10;

	if (*end == '.' && isdigit((unsigned char)end[1])) {
		rate += end[1] - '0';
		end += 2;
	}
	*code = 0;
	for (const struct link_speed *speed = link_speeds; speed->code; speed++)
		if (speed->lane_rate == rate &&
		    (!*code || (bracket && strtoul(bracket + 1, NULL, 10) == speed->code)))
			*code = speed->code;
	return *code && starts_with_word(end + strspn(end, " "), "Gbps");
}

static bool read_features(const char *text, uint64_t *features)
{
	for (*features = 0; *text; text = next_word(text)) {
		unsigned int i = 0;

		while (i < NUM_LISTED_FEATURES && !starts_with_word(text, adapter_features[i].word))
			i++;
		if (i == NUM_LISTED_FEATURES)
			return false;
		*features |= 1u << i;
	}
	return true;
}

/* A device's name becomes that of files. */
static bool read_text(const struct field *field, const char *text, char *member)
{
	const bool is_device = field->syntax == SYNTAX_DEVICE;
	size_t len = strlen(text);

	for (const unsigned char *at = (const unsigned char *)text; *at; at++)
		if (is_device ? !isalnum(*at) && !strchr("_-.", *at) : !isprint(*at))
			return false;
	while (is_device && len && isdigit((unsigned char)text[len - 1]))
		len--;
	if (len >= field->size || (is_device && !isalpha((unsigned char)*text)))
		return false;
	memset(member, 0, field->size);
	snprintf(member, field->size, "%.*s", (int)len, text);
	return true;
}

/* Returns NULL, or what was expected. */
static const char *read_code(const struct field *field, const char *text, uint64_t *value)
{
	switch (field->syntax) {
	case SYNTAX_ATOMIC:
		return read_word(text, atomic_caps, value) ?
			       NULL :
			       "ATOMIC_NONE, ATOMIC_HCA or ATOMIC_GLOB";
	case SYNTAX_MTU:
		return read_word(text, mtus, value) ? NULL : "256, 512, 1024, 2048 or 4096";
	case SYNTAX_VLS:
		return read_word(text, vls, value) ? NULL : "1, 2, 4, 8 or 15";
	case SYNTAX_WIDTH:
		return read_width(text, value) ? NULL : "1X, 2X, 4X, 8X or 12X";
	case SYNTAX_SPEED:
		return read_speed(text, value) ? NULL : "a lane's speed, such as 25.0 Gbps";
	case SYNTAX_ODP:
		*value = value_odp_flags(text);
		return *value || !*text || !strcmp(text, "NO SUPPORT") ? NULL :
									 "the names of flags";
	case SYNTAX_FEATURES:
		return read_features(text, value) ?
			       NULL :
			       "features that ibv_devinfo does not show, such as uc and rereg_mr";
	case SYNTAX_KEYS:
		return read_word(text, key_kinds, value) ? NULL : "same or separate";
	default:
		if (!read_number(text, value))
			return "a number";
		return !*value && field->traits & FIELD_NOT_ZERO ? "a number above 0" : NULL;
	}
}

int value_read(struct adapter *adapter, const struct field *field, const char *text,
	       const char **expected)
{
	uint64_t value;

	if (field_is_text(field)) {
		*expected = field->syntax == SYNTAX_DEVICE ? "a short name, such as mlx5_0" :
							     "a short text in ASCII";
		return read_text(field, text, (char *)adapter + field->offset) ? 0 : EINVAL;
	}
	if (field->traits & FIELD_OF_PORT && !strncmp(text, "invalid ", strlen("invalid ")))
		return ENODATA;
	*expected = read_code(field, text, &value);
	if (*expected)
		return EINVAL;
	value = field_within_reach(field, value);
	if (field->size < sizeof(value) && value > INT32_MAX && !(field->traits & FIELD_LIMIT)) {
		*expected = "a number below 2^31";
		return EINVAL;
	}
	field_set(adapter, field, value);
	return 0;
}
