/*
 * A stream's journal, the brokers that take it over and append to it, and the worker that trims it.
 * It follows broker/engine/src/owner/{driver,recovery}.rs and broker/engine/src/storage/journal.rs.
 *
 * A write that has been sent may land at any later time, any number of times, or never. It may be rolled back until a
 * majority has it, and in any order, as on several shards. A broker may stop for any time between two steps, which
 * also covers a crash and a lost reply. Snapshots are sound.
 *
 * Each of these takes one safeguard away, and must make the check fail:
 *   OVERLAP        an entry is sent before the last one is durable
 *   TRIM_ALL       trimming removes takeover entries too
 *   STALE_REPLAY   a broker serves although the floor has overtaken its replay
 *   SURE_REFUSAL   a fenced broker says "nothing written" although an earlier try has failed
 */

#ifndef BROKERS
#define BROKERS 3
#endif
#ifndef PLACES
#define PLACES 4
#endif
#if PLACES > 7
#error "a set of places is one byte"
#endif

#define NOBODY 0
#define BIT(place) (1 << (place))
#define HAS(set, place) (((set) & BIT(place)) != 0)
#define SELF brokers[me]
#define NEXT (SELF.durable + 1)

#ifdef OVERLAP
#define IN_FLIGHT 2
#else
#define IN_FLIGHT 1
#endif
#ifdef TRIM_ALL
#define STAYS false
#else
#define STAYS permanent[place]
#endif
#ifdef STALE_REPLAY
#define IS_WHOLE (floor <= SELF.epoch)
#else
#define IS_WHOLE (floor <= start)
#endif
#ifdef SURE_REFUSAL
#define IS_IN_DOUBT false
#else
#define IS_IN_DOUBT SELF.has_landed
#endif

/* The writer of each entry on the primary. A broker takes over once, so that and the place stand for the bytes. */
byte row[PLACES + 2];
bool permanent[PLACES + 2];
bool on_majority[PLACES + 2];
/* The first place that trimming must leave. */
byte floor = 1;

typedef Broker {
    /* The place of its takeover entry, its last entry that it knows to be durable, and the last that it sent. */
    byte epoch, durable, sent;
    /* The places for which it has sent a takeover entry. */
    byte takeovers;
    /* A try of its next entry has landed. If it is fenced all the same, it has seen that try fail. */
    bool has_landed
};
Broker brokers[BROKERS + 1];

/* For the checks: who first had each place on a majority, and the entries whose callers heard "nothing written". */
byte history[PLACES + 2];
byte refused[BROKERS + 1];
byte latest_epoch;
byte started;

proctype store(byte place) {
end:
    do
    :: d_step {
        row[place] != NOBODY && !on_majority[place] ->
        on_majority[place] = true;
        /* No gap and no orphan: an entry follows its own writer's, unless it takes over. */
        assert(place == 1 || history[place - 1] != NOBODY);
        assert(permanent[place] || history[place - 1] == row[place]);
        /* A trimmed place gets nothing but its own entry back, or a takeover that will be given up. */
        assert(history[place] == NOBODY || history[place] == row[place] || permanent[place]);
        assert(!HAS(refused[row[place]], place));
        history[place] = (history[place] == NOBODY -> row[place] : history[place])
    }
    /* It is rolled back, or trimmed. */
    :: d_step {
        row[place] != NOBODY && (!on_majority[place] || (place < floor && !STAYS)) ->
        row[place] = NOBODY; on_majority[place] = false; permanent[place] = false
    }
    od
}

/* Whatever a broker has sent for one place lands. */
proctype network(byte me; byte place) {
end:
    do
    :: d_step { row[place] == NOBODY && HAS(SELF.takeovers, place) -> row[place] = me; permanent[place] = true }
    :: d_step {
        row[place] == NOBODY && SELF.epoch < place && place <= SELF.sent ->
        row[place] = me;
        SELF.has_landed = SELF.has_landed || place == NEXT
    }
    od
}

proctype broker(byte me) {
    byte start;
    bool has_misread;
    /* It starts from a snapshot that the floor has not passed. Brokers are alike, so they start in turn. */
end_idle:
    atomic {
        started == me - 1 ->
        started++;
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
        on_majority[NEXT] && row[NEXT] != me ->
        has_misread = has_misread || row[NEXT] != history[NEXT];
        SELF.durable++
    }
    /* By the time that this lands, the journal may have gone on. */
    :: d_step { NEXT <= PLACES && !on_majority[NEXT] -> SELF.takeovers = SELF.takeovers | BIT(NEXT) }
    :: d_step { on_majority[NEXT] && row[NEXT] == me -> SELF.durable++; SELF.epoch = SELF.durable };
       break
    od;
end_overtaken:
    atomic {
        IS_WHOLE ->
        /* It has replayed all that callers were told, and nothing else. */
        assert(!has_misread && history[SELF.epoch] == me);
        start = 0;
        SELF.sent = SELF.epoch;
        latest_epoch = (SELF.epoch > latest_epoch -> SELF.epoch : latest_epoch)
    };
end_serving:
    do
    :: d_step { SELF.sent < PLACES && SELF.sent - SELF.durable < IN_FLIGHT -> SELF.sent++ }
    /* An entry is answered. */
    :: d_step {
        NEXT <= SELF.sent && on_majority[NEXT] && row[NEXT] == me ->
        assert(history[NEXT] == me);
        SELF.durable++;
        SELF.has_landed = false
    }
    /* A reply that wrote nothing comes from the latest owner. */
    :: d_step { SELF.sent == SELF.durable && !on_majority[NEXT] -> assert(latest_epoch == SELF.epoch) }
    :: d_step { floor < SELF.durable -> floor = SELF.durable }
    /* Fenced. After a try that failed, its callers are told that the outcome is unknown. */
    :: d_step {
        NEXT <= SELF.sent && on_majority[NEXT] && row[NEXT] != me ->
        assert(IS_IN_DOUBT || history[NEXT] != me);
        refused[me] = (IS_IN_DOUBT -> 0 : BIT(NEXT))
    };
       break
    od
}

init {
    byte me, place;
    atomic {
        for (place : 1 .. PLACES) { run store(place) }
        for (me : 1 .. BROKERS) {
            run broker(me);
            for (place : 1 .. PLACES) { run network(me, place) }
        }
    }
}
