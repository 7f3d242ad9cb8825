/* SPDX-License-Identifier: MIT */
/* A red-black tree that maps keys to pools. The caller locks it. */
#ifndef FRMR_TREE_H
#define FRMR_TREE_H

#include <bsd/sys/tree.h>
#include <frmr/frmr.h>

/*
 * Nodes lie side by side in chunks, each with a copy of its pool's key. Embedded in the pools they
 * would be scattered, and a search of a large tree would miss the cache and the TLB at most levels.
 */
struct frmr_node {
	struct frmr_key key;
	RB_ENTRY(frmr_node) links;
	union {
		struct frmr_pool *pool;
		struct frmr_node *next_spare;
	};
};

/* All zeros is an empty tree. */
struct frmr_tree {
	RB_HEAD(frmr_nodes, frmr_node) nodes;
	struct frmr_chunk *chunks;
	struct frmr_node *spare;
};

enum frmr_match {
	FRMR_MATCH_EXACT,
	FRMR_MATCH_FIT, /* the least size that is equal, or larger but less than double */
};

struct frmr_node *frmr_tree_find(struct frmr_tree *tree, const struct frmr_key *key,
				 enum frmr_match match);

/* Returns the node of @key, which holds @pool if the key is new, or NULL for lack of memory. */
struct frmr_node *frmr_tree_add(struct frmr_tree *tree, const struct frmr_key *key,
				struct frmr_pool *pool);

/* Removing the last node frees all of the tree's memory. */
void frmr_tree_remove(struct frmr_tree *tree, struct frmr_node *node);

/* Walks in key order. NULL comes before the first node and after the last. */
struct frmr_node *frmr_tree_next(struct frmr_tree *tree, struct frmr_node *node);

#endif
