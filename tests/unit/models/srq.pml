/* SPDX-License-Identifier: MIT */
/*
 * The entries of an SRQ: take_receive() and srq_take(), against srq_entries.c.
 *
 * A victim, which may stop, resume or die, sends one message by the fast path, and a bystander sends
 * until no receive is left. Each receive completes once, with its message in its own buffer, but for
 * one that the victim keeps while it is stopped.
 *
 * The position in a claim word comes round after one lap here; the ring's indexes never do. The
 * count of returned entries, which only spares a search, is left out.
 */
#define NO_RELEASE_OF_THE_CLAIM_WORD 1
#define NO_RELEASE_OF_THE_INDEX 2
#define NO_SWAP_IN_CLAIMING 3
#define NO_SECOND_LOOK_AT_THE_BUFFER 4
#define NO_FENCE_IN_FREEING 5
#define NO_SETTLING_BEFORE_THE_SEARCH 6

#define POSTER 0
#define POLLER 1
#define VICTIM 2
#define CPUS 3

#define SIZE 2
#define POSTS 3

#define PI 0
#define FREED 1
#define RING(pos) (2 + (pos) % SIZE)
#define CLAIM(index) (4 + (index))
#define BUFFER(index) (6 + (index))
#define WORDS 8

#define FREE 0
#define POSTED(pos) (1 + (pos) % SIZE)
#define TAKEN_BY_VICTIM 3
#define TAKEN_BY_BYSTANDER 4
#define RETURNED 5

#include "machine.pmh"

byte ci, received;
byte shadow[SIZE]; /* the buffer that is posted, or zero */
byte cqe[SIZE]; /* the buffer that was filled, until the completion is polled */

/* Sets of entries have a bit for each. */
#define first_of(set) ((set) & 1 -> 0 : 1)

proctype poster()
{
	byte me = POSTER, pos, index, free = 3;

	do
	:: d_step { pos < POSTS && !free && mem[FREED] && drained(me); free = mem[FREED]; mem[FREED] = 0 }
	:: atomic {
		pos < POSTS && free;
		index = first_of(free);
		free = free & ~(1 << index);
		shadow[index] = pos + 1;
		store(BUFFER(index), pos + 1, RELAXED)
	}
		store(CLAIM(index), POSTED(pos), has(NO_RELEASE_OF_THE_CLAIM_WORD));
		store(RING(pos), index, RELAXED);
		atomic { store(PI, pos + 1, has(NO_RELEASE_OF_THE_INDEX)); pos++; index = 0 }
	od
}

inline complete(buffer_filled)
{
	assert(!cqe[index]);
	cqe[index] = buffer_filled
}

inline pass()
{
	ci = (ci == pos -> pos + 1 : ci)
}

/* The senders change shared words only by swaps, so their stores are never pending. */
proctype victim() provided (running(VICTIM))
{
	byte pos, index, seen;
	bool won;

	d_step { ci != mem[PI]; pos = ci }
	index = mem[RING(pos)];
	seen = mem[BUFFER(index)];
	atomic {
		won = mem[CLAIM(index)] == POSTED(pos);
		mem[CLAIM(index)] = (won && has(NO_SWAP_IN_CLAIMING) -> TAKEN_BY_VICTIM :
								       mem[CLAIM(index)])
	}
	if
	:: won ->
		d_step {
			mem[CLAIM(index)] = (has(NO_SWAP_IN_CLAIMING) -> mem[CLAIM(index)] :
									 TAKEN_BY_VICTIM);
			pass()
		}
		if
		:: d_step {
			mem[BUFFER(index)] == seen || !has(NO_SECOND_LOOK_AT_THE_BUFFER);
			complete(seen)
		}
		:: d_step {
			mem[BUFFER(index)] != seen && has(NO_SECOND_LOOK_AT_THE_BUFFER);
			mem[CLAIM(index)] = RETURNED
		}
		fi
	:: else
	fi
}

#define is_returned(index) (mem[CLAIM(index)] == RETURNED)

proctype bystander()
{
	byte pos, index;
	bool won;

	do
	:: d_step {
		is_returned(0) || is_returned(1);
		index = first_of(is_returned(0));
		mem[CLAIM(index)] = TAKEN_BY_BYSTANDER;
		complete(mem[BUFFER(index)]);
		index = 0
	}
	:: d_step { ci < mem[PI]; pos = ci; index = mem[RING(pos)] }
		d_step {
			won = mem[CLAIM(index)] == POSTED(pos);
			mem[CLAIM(index)] = (won -> TAKEN_BY_BYSTANDER : mem[CLAIM(index)])
		}
		d_step {
			pass();
			if
			:: won -> complete(mem[BUFFER(index)])
			:: else
			fi;
			pos = 0; index = 0; won = false
		}
	od
}

inline retire(index)
{
	assert(cqe[index] == shadow[index]);
	cqe[index] = 0;
	shadow[index] = 0;
	retired = retired | 1 << index;
	received++
}

inline free_retired()
{
	atomic {
		if
		:: retired & 1 -> store(CLAIM(0), FREE, RELEASE)
		:: else
		fi;
		if
		:: retired & 2 -> store(CLAIM(1), FREE, RELEASE)
		:: else
		fi
	}
	d_step {
		drained(me) || !has(NO_FENCE_IN_FREEING);
		mem[FREED] = mem[FREED] | retired;
		retired = 0
	}
}

#define is_victims(index) (load(CLAIM(index)) == TAKEN_BY_VICTIM)

proctype poller()
{
	byte me = POLLER, retired;
	bool searched;

	do
	:: d_step { cqe[0]; retire(0) }
	:: d_step { cqe[1]; retire(1) }
	:: retired -> free_retired()
	/* The daemon's marker follows the completions of the dead. */
	:: d_step { dead[VICTIM] && !searched && !cqe[0] && !cqe[1]; searched = true }
		if
		:: has(NO_SETTLING_BEFORE_THE_SEARCH) -> free_retired()
		:: else
		fi;
		d_step {
			mem[CLAIM(0)] = (is_victims(0) -> RETURNED : mem[CLAIM(0)]);
			mem[CLAIM(1)] = (is_victims(1) -> RETURNED : mem[CLAIM(1)])
		}
	od
}

init {
	byte me = POLLER;

	atomic {
		power_on();
		run poster();
		run poller();
		run victim();
		run bystander();
		run fate(VICTIM, true)
	}
	timeout;
	assert(received + (stopped[VICTIM] && (is_victims(0) || is_victims(1))) == POSTS)
}
