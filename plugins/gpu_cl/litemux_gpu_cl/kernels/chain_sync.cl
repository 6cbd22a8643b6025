// How the steps of a single launch wait for each other. Gate n counts the work-groups that finished level n - 1.
#define GROUPS {{ target.resident_groups }}
#define GATES {{ chain.levels }}
#define GATE_STRIDE {{ chain.gate_stride }}
#define EXPIRED (1 << 24)
#define FENCES (CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

{% if target.ptx %}
INLINE int peek(__global int *gate) { int n; asm volatile("ld.relaxed.gpu.global.s32 %0, [%1];" : "=r"(n) : "l"(gate) : "memory"); return n; }
INLINE void acquire(__global int *gate) { int n; asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(n) : "l"(gate) : "memory"); }
INLINE void release(__global int *gate) { asm volatile("red.release.gpu.global.add.s32 [%0], 1;" :: "l"(gate) : "memory"); }
INLINE uint nanoseconds(void) { uint now; asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now)); return now; }
{% else %}
INLINE int peek(__global int *gate) { return atomic_or(gate, 0); }
INLINE void acquire(__global int *gate) { mem_fence(CLK_GLOBAL_MEM_FENCE); }
INLINE void release(__global int *gate) { mem_fence(CLK_GLOBAL_MEM_FENCE); atomic_inc(gate); }
INLINE uint nanoseconds(void) { return 0; }
{% endif %}

// OpenCL does not promise that the awaited groups run at all, so patience is bounded. A group that runs out
// of it opens every later gate; the host then sees the outbox's first word set and runs the model launch by launch.
INLINE void wait_for(__global int *gate, int expected, __global uint *outbox) {
    if (get_local_id(0) == 0 && expected > 0) {
        int patience = {{ chain.patience }};
        #pragma unroll 1
        while (peek(gate) < expected && --patience) {}
        if (!patience) {
            outbox[0] = 1;
            #pragma unroll 1
            for (int later = 0; later < GATES; later++) atomic_or(gate + later * GATE_STRIDE, EXPIRED);
        }
        acquire(gate);
    }
    barrier(FENCES);
}

#define LINK(number, first_group, tiles, level, arrivals, call) { \
    int tile = group < first_group ? group + GROUPS - first_group : group - first_group; \
    if (tile < tiles) { \
        int expected = arrivals; \
        REHEARSE(call) \
        _Pragma("unroll 1") \
        do { call; barrier(FENCES); expected = 0; } while (tiles > GROUPS && (tile += GROUPS) < tiles); \
        if (get_local_id(0) == 0) { \
            if (level + 1 < GATES) release(gates + (level + 1) * GATE_STRIDE); \
            if (stamps) atomic_max(stamps + number, nanoseconds()); \
        } \
    } \
}
{% if chain.rehearse %}
#define REHEARSE(call) { const int expected = -1; call; barrier(FENCES); }
{% else %}
#define REHEARSE(call)
{% endif %}
