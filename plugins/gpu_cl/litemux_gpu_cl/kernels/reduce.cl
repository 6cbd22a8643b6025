{# Neighbouring threads read neighbouring memory, whichever axis that is. #}
{% if along_rows %}
const int way = thread % {{ ways }}, slot = thread / {{ ways }};
{% else %}
const int way = thread / {{ units }}, slot = thread % {{ units }};
{% endif %}
const bool active = thread < {{ units * ways }};
const int unit = min(tile * {{ units }} + slot, {{ total_units - 1 }});
__local {{ type }} *partial = (__local {{ type }} *)scratch;
{{ type }} sum = ({{ type }})({{ identity }});

wait_for(gate, expected, mailbox);
if (active) {
    #pragma unroll {{ unroll }}
    for (int turn = 0; turn < {{ rounds }}; turn++) {
        const int position = turn * {{ ways }} + way;
        {{ operand }}
        sum = {{ combine("sum", "value") }};
    }
    partial[thread] = sum;
}
{% for reach in reaches %}
{% set distance = loop.nextitem|default(1) %}
barrier(CLK_LOCAL_MEM_FENCE);
if (active && way < {{ distance }}) {
    #pragma unroll
    for (int further = {{ distance }}; further < {{ reach }}; further += {{ distance }}) {
        const {{ type }} other = partial[thread + further * {{ 1 if along_rows else units }}];
        sum = {{ combine("sum", "other") }};
    }
    {{ "partial[thread] = sum;" if not loop.last }}
}
{% endfor %}
if (active && way == 0 && tile * {{ units }} + slot < {{ total_units }}) {
    {{ epilogue }}
}
