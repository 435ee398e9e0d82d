/* A model of include/farspan/kernel/{ring,lines}.hpp and src/paging/proxy.cpp, for spin.
 *
 * One set. Each thread adds 1 to some lines, and one access to a shared word is one step. Memory is
 * sequentially consistent here: the thread sanitizer checks the orderings in the code itself.
 *
 *   THREADS, ACCESSES, LINES, WAYS, DOCKS   the sizes
 *   FAULTS   any transfer may fail, and any wait may be given up
 *   MUTANT   leaves out a rule, to show that the checks can fail
 *
 * Checked: an access sees every earlier change of its line; no line has two frames; nobody copies
 * a frame or dock that is in use; no request is overwritten before the host has read it; no change
 * is lost; and every thread ends with nothing held, so there is no deadlock.
 */

#ifndef MUTANT
#define MUTANT 0
#endif
#define NO_SECOND_LOOK 1
#define IGNORES_USERS 2
#define TAKES_UNANSWERED_DOCK 3
#define CLEAN_AFTER_FAILED_SAVE 4
#define IGNORES_BUSY 5
#define KEEPS_DOCK 6

#define NONE 255
/* Tickets wrap, which keeps the states few. No two that are alive are this far apart. */
#define TICKETS (4 * DOCKS)
#define LAP(ticket) ((ticket) / DOCKS % 2 + 1)

typedef Frame { byte line; bit present; bit busy; bit dirty; byte users; byte data };
typedef Dock { bit held; byte last; byte answer; bit failed; byte data };
typedef Slot { byte lap; byte line; byte dock; bit writes };

Frame frames[WAYS];
Dock docks[DOCKS];
Slot slots[DOCKS];
bit hand;
byte tickets;

byte pool[LINES];

/* Only for the checks. */
byte truth[LINES];
bit unread[DOCKS];
bit serving[DOCKS];
byte ended;

#define HAS(f, l) (frames[f].present && frames[f].line == l)
#define IS_FREE(d) (!docks[d].held && (docks[d].answer == docks[d].last || MUTANT == TAKES_UNANSWERED_DOCK))
#define IS_UNUSED(f) (frames[f].users == 0 || (MUTANT == IGNORES_USERS && !frames[f].busy))
#ifdef FAULTS
#define MAY_GIVE_UP true
#else
#define MAY_GIVE_UP false
#endif

/* A spin is a guard that blocks, so one that can never end shows as a deadlock. */
#if WAYS == 1
#define ANY_WAY(test) (test(0))
#else
#define ANY_WAY(test) (test(0) || test(1))
#endif
#define HAS_LINE(f) HAS(f, line)

inline find() {
  /* The ways are read one after another. */
  if :: HAS(0, line) -> f = 0 :: else -> f = NONE fi;
#if WAYS > 1
  if :: HAS(1, line) -> f = 1 :: else fi
#endif
}

inline take_dock() {
  if
  :: atomic { IS_FREE(0) -> docks[0].held = 1; d = 0 }
#if DOCKS > 1
  :: atomic { IS_FREE(1) -> docks[1].held = 1; d = 1 }
#endif
  :: MAY_GIVE_UP -> d = NONE
  fi
}

inline ask(is_write) {
  atomic { ticket = tickets; tickets = (tickets + 1) % TICKETS; docks[d].last = ticket + 1 };
  atomic {
    assert(!unread[ticket % DOCKS]);
    unread[ticket % DOCKS] = 1;
    slots[ticket % DOCKS].lap = LAP(ticket);
    slots[ticket % DOCKS].line = frames[f].line;
    slots[ticket % DOCKS].dock = d;
    slots[ticket % DOCKS].writes = is_write;
    ticket = 0
  };
  if
  :: atomic { docks[d].answer == docks[d].last -> ok = !docks[d].failed }
  :: MAY_GIVE_UP -> ok = 0
  fi
}

inline give_back() {
  /* The last ticket matters only while it is unanswered. */
  atomic {
    docks[d].held = MUTANT == KEEPS_DOCK && !ok;
    if
    :: docks[d].answer == docks[d].last ->
       docks[d].answer = 0; docks[d].last = 0; docks[d].failed = 0; docks[d].data = 0
    :: else
    fi;
    d = 0
  }
}

active [THREADS] proctype thread() {
  byte left = ACCESSES, line, f, d, ticket;
  bit ok;

next_access:
  atomic {
    if
    :: left == 0 -> ended++; goto done
    :: else -> left--; f = 0; ok = 0
    fi;
    if :: line = 0 :: line = 1 :: LINES > 2 -> line = 2 fi
  };

look:
  find();
  if
  :: f != NONE ->
     atomic { frames[f].users++; ok = HAS(f, line) };
     if
     :: ok ->
        if
        :: atomic { !frames[f].busy || !frames[f].present || MUTANT == IGNORES_BUSY ->
                    ok = HAS(f, line) }
        :: MAY_GIVE_UP -> goto leave
        fi
     :: else
     fi;
     if
     :: ok -> frames[f].dirty = 1; goto use
     :: else -> frames[f].users--; goto look
     fi
  :: else
  fi;

  if
  :: atomic { !hand && ANY_WAY(IS_UNUSED) -> hand = 1 }
  :: ANY_WAY(HAS_LINE) -> goto look
  :: MAY_GIVE_UP -> goto next_access
  fi;
  if :: MUTANT != NO_SECOND_LOOK -> find() :: else fi;
  if :: f != NONE -> hand = 0; goto look :: else fi;
  /* The clock may stop at any way. */
  atomic {
    if :: f = 0 :: WAYS > 1 -> f = 1 fi;
    if
    :: !IS_UNUSED(f) -> f = NONE
    :: else ->
       ok = frames[f].dirty;
       if
       :: !ok -> assert(!ANY_WAY(HAS_LINE)); frames[f].line = line; frames[f].present = 1
       :: else
       fi;
       frames[f].busy = 1;
       frames[f].users++
    fi
  };
  hand = 0;
  if :: f == NONE -> goto look :: else fi;

  take_dock();
  if
  :: ok ->  /* Save it. */
     if :: d == NONE -> frames[f].busy = 0; goto leave :: else fi;
     atomic { assert(!serving[d]); docks[d].data = frames[f].data };
     ask(1);
     give_back();
     atomic {
       frames[f].busy = 0;
       frames[f].dirty = !ok && MUTANT != CLEAN_AFTER_FAILED_SAVE
     };
     if :: ok -> frames[f].users--; goto look :: else -> goto leave fi
  :: else ->  /* Fill it. */
     if
     :: d != NONE ->
        ask(0);
        if
        :: ok -> atomic { assert(!serving[d]); frames[f].data = docks[d].data }
        :: else
        fi;
        give_back()
     :: else
     fi;
     if
     :: ok -> frames[f].dirty = 1; frames[f].busy = 0
     :: else -> atomic { frames[f].present = 0; frames[f].busy = 0 }; goto leave
     fi
  fi;

use:
  atomic {
    assert(HAS(f, line) && !frames[f].busy && frames[f].data == truth[line]);
    frames[f].data++;
    truth[line]++
  };
leave:
  frames[f].users--;
  goto next_access;
done:
  skip
}

/* Reads the ring in order. Transfers end in any order, except that writes of one line keep theirs. */
active proctype proxy() {
  byte next, line[DOCKS], ticket[DOCKS];
  bit writes[DOCKS], follows[DOCKS], moved[DOCKS];
  byte d;

#define SERVE(n) \
  :: atomic { serving[n] && !moved[n] && !follows[n] -> \
       if :: writes[n] -> pool[line[n]] = docks[n].data :: else -> docks[n].data = pool[line[n]] fi; \
       moved[n] = 1 } \
  :: atomic { serving[n] && !follows[n] && (moved[n] || MAY_GIVE_UP) -> \
       if :: moved[n] -> docks[n].failed = 0 :: MAY_GIVE_UP -> docks[n].failed = 1 fi; \
       docks[n].answer = ticket[n] + 1; \
       serving[n] = 0; moved[n] = 0; writes[n] = 0; line[n] = 0; ticket[n] = 0; \
       follows[(n + 1) % DOCKS] = 0 }

end:
  do
  :: atomic {
       slots[next % DOCKS].lap == LAP(next) ->
       d = slots[next % DOCKS].dock;
       assert(!serving[d]);
       line[d] = slots[next % DOCKS].line;
       writes[d] = slots[next % DOCKS].writes;
       follows[d] = DOCKS > 1 && writes[d] && writes[(d + 1) % DOCKS] &&
                    line[(d + 1) % DOCKS] == line[d];
       serving[d] = 1;
       ticket[d] = next;
       unread[next % DOCKS] = 0;
       next = (next + 1) % TICKETS;
       d = 0
     }
  SERVE(0)
#if DOCKS > 1
  SERVE(1)
#endif
  od
}

/* What a flush would find. */
active proctype at_the_end() {
  byte line, f, value;
  atomic {
    timeout && ended == THREADS;
    for (f : 0 .. WAYS - 1) { assert(frames[f].users == 0 && !frames[f].busy) };
    for (f : 0 .. DOCKS - 1) { assert(!docks[f].held && !unread[f] && !serving[f]) };
    for (line : 0 .. LINES - 1) {
      value = pool[line];
      for (f : 0 .. WAYS - 1) {
        if :: HAS(f, line) && frames[f].dirty -> value = frames[f].data :: else fi
      };
      assert(value == truth[line])
    }
  }
}
