/*
 * A stream's journal on a replica set, its owner with two entries in flight, and two brokers that take over.
 * It follows broker/engine/src/owner/{appends,recovery}.rs and broker/store/src/mongo/rows.rs.
 *
 * A write that has been sent may land at any later time, any number of times, or never. A broker may stop for any
 * time between two steps, which also covers a crash and a lost reply. Snapshots are sound.
 *
 * Each of these takes one safeguard away, and must make the check fail:
 *   UNORDERED      the second entry of a pair is written whatever became of the first
 *   SHARDED        an entry can reach a majority before an earlier write has
 *   THIRD          a third entry is sent before the first is durable
 *   TRIM_ALL       trimming removes takeover entries too
 *   STALE_REPLAY   a broker serves although the floor has passed the start of its replay
 */

#ifndef BROKERS
#define BROKERS 3
#endif
#ifndef PLACES
#define PLACES 5
#endif
#if PLACES > 7
#error "a set of places is one byte"
#endif
#define NOBODY 0
#ifdef THIRD
#define WINDOW 3
#else
#define WINDOW 2
#endif

/* The writer of each entry on the primary. A broker takes over once, so that and the place stand for the bytes. */
byte row[PLACES + 2];
bool permanent[PLACES + 2];
bool on_majority[PLACES + 2];
/* The places that a majority lacks, in the oplog's order. */
byte oplog[PLACES];
byte lag;
/* The first place that trimming must leave. */
byte floor = 1;

typedef Broker {
    /* The place of its takeover entry, its last entry that it knows to be durable, and the last that it sent. */
    byte epoch, durable, sent;
    /* A bit for each place: of the entries that it sent alone, and of those that it sent as the second of a pair. */
    byte alone, paired;
    /* The same for the pairs whose first entry this primary has found or written. */
    byte halfway;
    byte takeovers
};
Broker brokers[BROKERS + 1];

/* For the checks: who first had each place on a majority, and the entries whose callers heard "nothing written". */
byte history[PLACES + 2];
byte refused[BROKERS + 1];
byte latest_epoch;

#define BIT(place) (1 << (place))
#define HAS(set, place) (((set) & BIT(place)) != 0)
#define DURABLE(place) (row[place] != NOBODY && on_majority[place])

hidden byte i;

inline insert(place, writer, is_takeover) {
    if
    :: row[place] == NOBODY -> row[place] = writer; permanent[place] = is_takeover; oplog[lag] = place; lag++
    :: else
    fi
}

inline replicate(index) {
    i = oplog[index];
    on_majority[i] = true;
    /* No gap and no orphan: an entry follows its own writer's, unless it takes over. */
    assert(i == 1 || history[i - 1] != NOBODY);
    assert(permanent[i] || history[i - 1] == row[i]);
    /* A trimmed place gets nothing but its own entry back, or a takeover that will be given up. */
    assert(history[i] == NOBODY || history[i] == row[i] || permanent[i]);
    assert(!HAS(refused[row[i]], i));
    history[i] = (history[i] == NOBODY -> row[i] : history[i]);
    lag--;
    for (i : index .. PLACES - 2) { oplog[i] = oplog[i + 1] }
    oplog[lag] = 0
}

proctype replica_set() {
end:
    do
    :: d_step { lag > 0 -> replicate(0) }
#ifdef SHARDED
    :: d_step { lag > 1 -> replicate(1) }
#endif
    /* A new primary lacks what no majority had, and the old one's commands end where they are. */
    :: d_step {
        do
        :: lag > 0 -> lag--; row[oplog[lag]] = NOBODY; permanent[oplog[lag]] = false; oplog[lag] = 0
        :: else -> break
        od;
        for (i : 1 .. BROKERS) { brokers[i].halfway = 0 };
        skip
    }
    od
}

#ifdef UNORDERED
#define GOES_ON true
#else
#define GOES_ON (row[place - 1] == me)
#endif
#ifdef TRIM_ALL
#define STAYS false
#else
#define STAYS permanent[place]
#endif

/* Whatever a broker has sent for one place lands. */
proctype network(byte me; byte place) {
end:
    do
    :: d_step { HAS(brokers[me].takeovers, place) && row[place] == NOBODY -> insert(place, me, true) }
    :: d_step { HAS(brokers[me].alone, place) && row[place] == NOBODY -> insert(place, me, false) }
    :: d_step {
        HAS(brokers[me].paired, place) && !HAS(brokers[me].halfway, place) ->
        insert(place - 1, me, false);
        brokers[me].halfway = brokers[me].halfway | (GOES_ON -> BIT(place) : 0)
    }
    :: d_step {
        HAS(brokers[me].halfway, place) ->
        insert(place, me, false);
        brokers[me].halfway = brokers[me].halfway & ~BIT(place)
    }
    od
}

proctype worker(byte place) {
end:
    do
    :: d_step {
        place < floor && DURABLE(place) && !STAYS ->
        row[place] = NOBODY; on_majority[place] = false; permanent[place] = false
    }
    od
}

#ifdef STALE_REPLAY
#define IS_WHOLE (floor <= SELF.epoch)
#else
#define IS_WHOLE (floor <= start)
#endif
#define SELF brokers[me]
#define NEXT (SELF.durable + 1)

proctype broker(byte me) {
    byte start;
    bool has_misread;
    /* It starts from a snapshot that the floor has not passed. Brokers are alike, so they start in turn. */
end_idle:
    atomic {
        me == 1 || brokers[me - 1].durable != 0 ->
        start = floor;
        do
        :: history[start] != NOBODY -> start++
        :: break
        od;
        SELF.durable = start - 1
    };
end_recovering:
    do
    :: d_step {
        DURABLE(NEXT) && row[NEXT] != me ->
        has_misread = has_misread || row[NEXT] != history[NEXT];
        SELF.durable++
    }
    /* By the time that this is sent, the journal may have gone on. */
    :: d_step { NEXT <= PLACES && !DURABLE(NEXT) -> SELF.takeovers = SELF.takeovers | BIT(NEXT) }
    :: d_step { DURABLE(NEXT) && row[NEXT] == me -> SELF.durable++; SELF.epoch = SELF.durable; SELF.sent = SELF.durable };
       break
    od;
end_trimmed_past:
    atomic {
        IS_WHOLE ->
        /* It has replayed all that callers were told, and nothing else. */
        assert(!has_misread && history[SELF.epoch] == me);
        start = 0;
        latest_epoch = (SELF.epoch > latest_epoch -> SELF.epoch : latest_epoch)
    };
end_serving:
    do
    :: d_step {
        SELF.sent < PLACES && SELF.sent - SELF.durable < WINDOW ->
        SELF.sent++;
        if
        :: SELF.sent == NEXT -> SELF.alone = SELF.alone | BIT(SELF.sent)
        :: else -> SELF.paired = SELF.paired | BIT(SELF.sent)
        fi
    }
    /* The oldest entry is answered. If its pair leaves the next one's outcome open, that is sent alone. */
    :: d_step {
        NEXT <= SELF.sent && DURABLE(NEXT) && row[NEXT] == me ->
        assert(history[NEXT] == me);
        SELF.durable++;
        SELF.alone = SELF.alone | (NEXT <= SELF.sent -> BIT(NEXT) : 0)
    }
    /* A reply that wrote nothing comes from the latest owner. */
    :: d_step { SELF.sent == SELF.durable && !DURABLE(NEXT) -> assert(latest_epoch == SELF.epoch) }
    :: d_step { floor < SELF.durable -> floor = SELF.durable }
    /* Fenced. Callers who have waited until their entry could be trimmed were told that its outcome is unknown. */
    :: d_step {
        NEXT <= SELF.sent && DURABLE(NEXT) && row[NEXT] != me ->
        if
        :: NEXT >= floor -> for (i : NEXT .. SELF.sent) { assert(history[i] != me); refused[me] = refused[me] | BIT(i) }
        :: else
        fi;
        skip
    };
       break
    od
}

init {
    byte me, place;
    atomic {
        run replica_set();
        for (place : 1 .. PLACES) { run worker(place) }
        for (me : 1 .. BROKERS) {
            run broker(me);
            for (place : 1 .. PLACES) { run network(me, place) }
        }
    }
}
