#define INLINE static inline __attribute__((always_inline))
#define KERNEL __kernel __attribute__((reqd_work_group_size({{ target.threads }}, 1, 1))) void
#define BUFFERS __global uint *arena, const __global uint *restrict weights, __global uint *mailbox
{% include "hardware.cl" %}

{% include "arithmetic.cl" %}

{% macro offsets(count, declared) %}{% for i in range(count) %}, {{ "int " if declared }}offset{{ i }}{% endfor %}{% endmacro %}
{% macro scratch(words) %}__local uint4 scratch[{{ words // 4 + 1 }}];{% endmacro %}
{% if links %}
{% include "chain_sync.cl" %}
{% else %}
#define wait_for(gate, expected, mailbox)
#define AHEAD(x)
#define FETCHERS {{ target.threads }}
{% endif %}

{% for number, function in functions.items() %}
{# A compiler's time grows much faster than a function's length, so a chain keeps its steps apart. #}
{{ "__attribute__((noinline))" if links and target.ptx else "INLINE" }}
void step{{ number }}(BUFFERS, __local uint *scratch, int tile, __global int *gate, int expected{{ offsets(function.offsets|length, true) }}) {
    const int thread = (uint)get_local_id(0) % {{ target.threads }}u;
    {{ function.body }}
}
{% if not links %}
KERNEL kernel{{ number }}(BUFFERS{{ offsets(function.offsets|length, true) }}) {
    {{ scratch(function.local_words) }}
    step{{ number }}(arena, weights, mailbox, (__local uint *)scratch, get_group_id(0), 0, 0{{ offsets(function.offsets|length, false) }});
}
{% endif %}
{% endfor %}

{% for part in links|batch(links_in_a_kernel) %}
// The whole model, or one of a few parts of it. There is one work-group for each compute unit, so that all are
// on the device together, and tiles are dealt to them in turn. Each run clears the gates of the next.
// Where no host waits to see a stall, a `rescue` of one work-group follows, and then takes every tile itself.
KERNEL chain{{ loop.index0 }}(__global uint *arena, const __global uint *restrict weights, __global uint *inbox, __global uint *outbox,
             __global int *gates, __global int *next_gates, __global uint *stamps, int rescue) {
    {{ scratch(functions.values()|map(attribute="local_words")|max) }}
    // An address that the compiler cannot foresee stays in a register, where a known one is looked up again and again.
    // `rescue` is 0 or 1, so nothing is added.
    __local uint *shared = (__local uint *)(scratch + rescue / 2);
    const int group = get_group_id(0);
    if (rescue && !(inbox[STALL_WORD] | outbox[STALL_WORD])) return;
    {% if part[0].number == 0 %}
    if (stamps && get_global_id(0) == 0) stamps[0] = nanoseconds();
    if (group == GROUPS - 1) {
        for (int gate = get_local_id(0); gate < GATES; gate += {{ target.threads }})
            next_gates[gate * GATE_STRIDE] = 0;
        if (get_local_id(0) == 0) relay_arrivals(inbox, gates);
    }
    {% endif %}
    {% for link in part %}
    LINK({{ link.number }}, {{ link.first_group }}, {{ link.tiles }}, {{ link.level }}, {{ link.expected }},
         step{{ link.function }}(arena, weights, {{ "inbox" if link.level == 0 else "outbox" }}, shared, tile, gates + {{ link.level }} * GATE_STRIDE, expected{% for offset in link.offsets %}, {{ offset }}{% endfor %}))
    {% endfor %}
    {% if is_last and loop.last %}
    if (rescue && get_local_id(0) == 0) inbox[STALL_WORD] = outbox[STALL_WORD] = 0;
    {% endif %}
}
{% endfor %}
