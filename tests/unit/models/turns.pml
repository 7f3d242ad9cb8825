/* SPDX-License-Identifier: MIT */
/*
 * Two pollers that share a processor's word: take_turns() in verbs/datapath/idle.c.
 *
 * Each comes there a few times, and may find that its yields are vain. Neither sleeps on once the
 * other has come, so both are never left asleep. Only a victim that stops or dies before its
 * wake-up leaves the other to its timeout.
 */
#define NO_SWAP_IN_LEAVING_THE_NAME 1
#define NO_SWAP_IN_GOING_TO_SLEEP 2
#define NO_LOOK_BY_THE_FUTEX 3
#define NO_TIMEOUT 4

#define VICTIM 0
#define OTHER 1
#define CPUS 2

#define VISITS 3

#define POLLER 0
#define WORDS 1

#define SLEEPS 1
#define name_of(cpu) (((cpu) + 1) * 2)

#include "machine.pmh"

bool asleep[CPUS];
bool came_since[CPUS]; /* the other has left its name after this one's */

inline leave_name()
{
	mem[POLLER] = name_of(me);
	came_since[me] = false;
	came_since[1 - me] = true
}

proctype poller(byte me) provided (running(me))
{
	byte visits, old;
	bool ok;

	do
	:: d_step { visits < VISITS && (load(POLLER) & ~SLEEPS) != name_of(me); visits++ }
		if
		:: d_step { has(NO_SWAP_IN_LEAVING_THE_NAME); old = mem[POLLER]; leave_name() }
		:: !has(NO_SWAP_IN_LEAVING_THE_NAME) -> old = mem[POLLER]; d_step { leave_name() }
		fi;
		d_step { asleep[1 - me] = asleep[1 - me] && !(old & SLEEPS); old = 0 }
		if
		:: skip
		:: load(POLLER) == name_of(me) ->
			if
			:: has(NO_SWAP_IN_GOING_TO_SLEEP) ->
				swap_if(POLLER, name_of(me), name_of(me) + SLEEPS, ok, true)
			:: else -> d_step { mem[POLLER] = name_of(me) + SLEEPS; ok = true }
			fi;
			d_step {
				asleep[me] = ok && (mem[POLLER] == name_of(me) + SLEEPS ||
						    !has(NO_LOOK_BY_THE_FUTEX));
				ok = false
			}
			/* While both run, the timeout is to be of no use. */
			if
			:: !asleep[me]
			:: d_step { !running(1 - me) && has(NO_TIMEOUT); asleep[me] = false }
			fi
		fi
	od
}

#define oversleeps(cpu) (running(cpu) && asleep[cpu] && came_since[cpu])

init {
	atomic {
		power_on();
		run poller(VICTIM);
		run poller(OTHER);
		if
		:: run fate(VICTIM, true)
		:: skip
		fi
	}
	timeout;
	assert(!oversleeps(VICTIM) && !oversleeps(OTHER))
}
