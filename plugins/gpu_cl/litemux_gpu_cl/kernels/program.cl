#define INLINE static inline __attribute__((always_inline))
#define KERNEL __kernel __attribute__((reqd_work_group_size({{ target.threads }}, 1, 1))) void
#define BUFFERS __global uint *arena, const __global uint *restrict weights, __global uint *mailbox
{% include "hardware.cl" %}

{% include "arithmetic.cl" %}

{% macro offsets(count, declared) %}{% for i in range(count) %}, {{ "int " if declared }}offset{{ i }}{% endfor %}{% endmacro %}
{% macro scratch(words) %}__local uint4 scratch[{{ words // 4 + 1 }}];{% endmacro %}
{% if chain %}
{% include "chain_sync.cl" %}
{% else %}
#define wait_for(gate, expected, outbox)
{% endif %}

{% for function in functions %}
{# A compiler's time grows much faster than a function's length, so a chain keeps its steps apart. #}
{{ "__attribute__((noinline))" if chain and target.ptx else "INLINE" }}
void step{{ loop.index0 }}(BUFFERS, __local uint *scratch, int tile, __global int *gate, int expected{{ offsets(function.offsets|length, true) }}) {
    const int thread = (uint)get_local_id(0) % {{ target.threads }}u;
    {{ function.body }}
}
{% if not chain %}
KERNEL kernel{{ loop.index0 }}(BUFFERS{{ offsets(function.offsets|length, true) }}) {
    {{ scratch(function.local_words) }}
    step{{ loop.index0 }}(arena, weights, mailbox, (__local uint *)scratch, get_group_id(0), 0, 0{{ offsets(function.offsets|length, false) }});
}
{% endif %}
{% endfor %}

{% if chain %}
// The whole model. There is one work-group for each compute unit, so that all are on the device together, and
// tiles are dealt to them in turn. Runs use two sets of gates alternately, each clearing the other's.
KERNEL chain(__global uint *arena, const __global uint *restrict weights, __global uint *inbox, __global uint *outbox,
             __global int *both_gates, int parity, __global uint *stamps) {
    {{ scratch(functions|map(attribute="local_words")|max) }}
    __global int *gates = both_gates + parity * GATES * GATE_STRIDE;
    const int group = get_group_id(0);
    if (stamps && get_global_id(0) == 0) stamps[{{ chain.links|length }}] = nanoseconds();
    if (group == GROUPS - 1) {
        for (int gate = get_local_id(0); gate < GATES; gate += {{ target.threads }})
            both_gates[((1 - parity) * GATES + gate) * GATE_STRIDE] = 0;
        if (get_local_id(0) == 0) relay_arrivals(inbox, gates);
    }
    {% for link in chain.links %}
    LINK({{ loop.index0 }}, {{ link.first_group }}, {{ link.tiles }}, {{ link.level }}, {{ link.expected }},
         step{{ link.function }}(arena, weights, {{ "inbox" if link.level == 0 else "outbox" }}, (__local uint *)scratch, tile, gates + {{ link.level }} * GATE_STRIDE, expected{% for offset in link.offsets %}, {{ offset }}{% endfor %}))
    {% endfor %}
}
{% endif %}
