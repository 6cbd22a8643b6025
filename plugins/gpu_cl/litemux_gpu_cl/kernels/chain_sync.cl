// How the steps of a single launch wait for each other. Gate n counts the work-groups that
// finished level n - 1, and gate 0 the lines of the inbox that the host has filled.
#define GROUPS {{ target.compute_units }}
#define GATES {{ levels }}
#define GATE_STRIDE {{ gate_stride }}
#define ALL_ARRIVED {{ all_arrived }}
#define STALL_WORD {{ stall_word }}
#define EXPIRED (1 << 30)
#define FENCES (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

{% if target.ptx %}
// Releasing a gate holds a thread up for long, so its warp neither fetches weights nor watches the next gate.
#define RELEASER {{ target.threads - 1 }}
#define FETCHERS {{ target.threads - 32 }}
// Keeps the compiler from putting off, until after the wait, what can be computed before it.
#define AHEAD(x) __asm__ volatile("" :: "r"(x))
INLINE int peek(__global int *gate) { int n; __asm__ volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(n) : "l"(gate) : "memory"); return n; }
INLINE void release(__global int *gate, int count) { __asm__ volatile("red.release.gpu.global.add.s32 [%0], %1;" :: "l"(gate), "r"(count) : "memory"); }
INLINE int peek_host(__global uint *inbox) { int n; __asm__ volatile("ld.acquire.sys.global.s32 %0, [%1];" : "=r"(n) : "l"(inbox) : "memory"); return n; }
INLINE uint nanoseconds(void) { uint now; __asm__ volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now)); return now; }
{% else %}
#define RELEASER 0
#define FETCHERS {{ target.threads }}
#define AHEAD(x)
INLINE int peek(__global int *gate) { const int n = atomic_or(gate, 0); mem_fence(CLK_GLOBAL_MEM_FENCE); return n; }
INLINE void release(__global int *gate, int count) { mem_fence(CLK_GLOBAL_MEM_FENCE); atomic_add(gate, count); }
INLINE int peek_host(__global uint *inbox) { return *(volatile __global int *)inbox; }
INLINE uint nanoseconds(void) { return 0; }
{% endif %}

// OpenCL does not promise that the awaited groups run at all, so patience is bounded. A group that runs out
// of it opens every later gate and marks its mailbox, and the run is then made again.
INLINE void wait_for(__global int *gate, int expected, __global uint *mailbox) {
    if (get_local_id(0) == 0 && expected > 0) {
        int patience = {{ patience }};
        #pragma unroll 1
        while (peek(gate) < expected && --patience) {}
        if (!patience) {
            mailbox[STALL_WORD] = 1;
            #pragma unroll 1
            for (int later = 0; later < GATES; later++) atomic_or(gate + later * GATE_STRIDE, EXPIRED);
        }
    }
    barrier(FENCES);
}

// The host launches first and fills the inbox meanwhile, noting in its first word how far it has come.
// Polls across the bus do not overlap, so one thread makes them and passes the news on through gate 0.
INLINE void relay_arrivals(__global uint *inbox, __global int *gate) {
    int arrived = 0;
    #pragma unroll 1
    for (int patience = {{ patience }}; patience && arrived < ALL_ARRIVED; patience--) {
        const int now = peek_host(inbox);
        if (now > arrived) release(gate, now - arrived);
        arrived = now;
    }
}

#define LINK(number, first_group, tiles, level, arrivals, call) { \
    int tile = rescue ? 0 : group < first_group ? group + GROUPS - first_group : group - first_group; \
    if (tile < tiles) { \
        int expected = rescue ? 0 : arrivals; \
        _Pragma("unroll 1") \
        do { \
            call; \
            barrier(FENCES); \
            tile += rescue ? 1 : GROUPS; \
            expected = level || rescue ? 0 : arrivals; \
        } while (tiles > 1 && tile < tiles); \
        if (get_local_id(0) == RELEASER) { \
            if (level + 1 < GATES) release(gates + (level + 1) * GATE_STRIDE, 1); \
            if (stamps) atomic_max(stamps + 1 + number, nanoseconds()); \
        } \
    } \
}
