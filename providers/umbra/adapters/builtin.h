/* SPDX-License-Identifier: MIT */
/* The adapter profiles that come with Umbra. */
#ifndef UMBRA_ADAPTERS_BUILTIN_H
#define UMBRA_ADAPTERS_BUILTIN_H

struct builtin_profile {
	const char *name;
	const char *summary;
	const char *text; /* as in a user's file; NULL for the default adapter */
};

/* It ends with one that has no name. */
extern const struct builtin_profile builtin_profiles[];

#endif
