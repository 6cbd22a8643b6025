{% import "multiply_threads.cl" as on_threads with context %}
{% import "multiply_warps.cl" as on_warps with context %}
{% set multiply = on_warps if t.on_tensor_cores else on_threads %}
{% set result_units = t.columns // lanes %}
{% set result_type = scalar ~ (lanes if lanes > 1 else "") %}
{% set per_row = t.row_units(p) %}
{% set left_slots = t.rows // t.pixels * per_row %}

{# Tiles of `step` overshoot a `count` that they do not divide. #}
{% macro inside(value, count, step) %}{{ "min(%s, %d)" % (value, count - 1) if count % step else value }}{% endmacro %}

{% macro fetch(to, from, vectors) %}
#pragma unroll 1
for (int slot = thread < FETCHERS ? thread : {{ vectors }}; slot < {{ vectors }}; slot += FETCHERS)
    copy16({{ to }} + slot, (const __global uint4 *)weights + ({{ from }}) + slot);
{% endmacro %}

{% macro stage_right(chunk) %}
__local uint4 *right = (__local uint4 *)(scratch + {{ chunk }} % {{ t.buffers }} * {{ t.buffer_words }} + {{ t.rows * t.left_stride }});
{% if weights %}
const int matrix = group % {{ weight_groups }} * {{ column_tiles }} + column_tile;
{{ fetch("right", "%s + (matrix * %d + %s) * %d" % (weights, chunks, chunk, t.right_plane), t.right_plane) }}
{% else %}
#pragma unroll 2
for (uint slot = thread; slot < {{ t.depth * t.columns // 4 }}; slot += {{ threads }}) {
    const int k = slot / {{ t.columns // 4 }}, n = slot % {{ t.columns // 4 }};
    const int word = {{ chunk }} * {{ t.depth }} + k, quad = column_tile * {{ t.columns // 4 }} + n;
    __local uint4 *staged = right + k % 4 * {{ t.right_plane // 4 }} + k / 4 * {{ t.columns // 4 }} + n;
    {{ right }}
}
{% endif %}
{% endmacro %}

{% macro locate_left(chunk, slot) %}
const int m = {{ slot }} / {{ per_row }}, k = {{ slot }} % {{ per_row }};
const int row = {{ inside("row_tile * %d + m" % (t.rows // t.pixels), p.rows // t.pixels, t.rows // t.pixels) }};
const int wanted_depth = {{ chunk }} * {{ per_row }} + k, unit = {{ inside("wanted_depth", depth_units, chunks * per_row) }};
const int staged = {{ chunk }} % {{ t.buffers }} * {{ t.buffer_words }} + m * {{ t.pixels * t.left_stride }} + k * {{ p.unit_words }};
{% endmacro %}

{% macro locate_result() %}
const int wanted_row = row_tile * {{ t.rows }} + tile_row, wanted_unit = column_tile * {{ result_units }} + tile_unit;
const int result_row = {{ inside("wanted_row", p.rows, t.rows) }}, result_unit = {{ inside("wanted_unit", p.columns // lanes, result_units) }};
{% endmacro %}

{# The caller gives the `sum` of each `slot`, and its `tile_row` and `tile_unit`. #}
{% macro finish_results(first, slots, stride) %}
for (uint first = {{ first }}; first < {{ slots }}; first += {{ together * stride }}) {
    // A store would hold back the next result's loads, so all stores come last.
    {{ store.type }} values[{{ together }}];
    __global {{ store.type }} *addresses[{{ together }}];
    bool wanted[{{ together }}];
    #pragma unroll
    for (uint i = 0; i < {{ together }}; i++) {
        // Not `min`, which PoCL folds too late: it then mixes up the threads' copies of an 8-byte array.
        const uint wanted_slot = first + i * {{ stride }}, slot = wanted_slot < {{ slots }} ? wanted_slot : {{ slots - 1 }};
        {{ caller() }}
        {{ locate_result() if not is_single }}
        {{ late }}
        values[i] = {{ store.value }};
        addresses[i] = {{ store.address }};
        wanted[i] = slot == wanted_slot && wanted_row == result_row && wanted_unit == result_unit;
    }
    #pragma unroll
    for (int i = 0; i < {{ together }}; i++)
        if (wanted[i]) *addresses[i] = values[i];
}
{% endmacro %}

const int left_stride = {{ t.left_stride }};
const int column_tile = (uint)tile % {{ column_tiles }};
const int row_tile = (uint)tile / {{ column_tiles }}{{ " % " ~ row_tiles if p.groups > 1 }};
const int group = {{ "(uint)tile / " ~ column_tiles * row_tiles if p.groups > 1 else 0 }};
{{ multiply.declare() }}

{% for offset, word, vectors in left_weights %}
{{ fetch("(__local uint4 *)(scratch + %d)" % word, offset, vectors) }}
{% endfor %}
{{ "mark_copies();" if left_weights }}
{% if weights %}
{ // Weights depend on no other step, so they travel while this one waits.
    {{ stage_right(0) }}
}
{% endif %}
{% if works_ahead %}
{{ locate_left(0, "(uint)thread") }}
{{ left_ahead }}
AHEAD(staged);
{% endif %}
{% if is_single %}
const int tile_row = min(thread / {{ result_units }}u, {{ t.rows - 1 }}u), tile_unit = thread % {{ result_units }}u;
{{ locate_result() }}
{{ result_ahead }}
{% endif %}
AHEAD(worker_row); AHEAD(worker_column); AHEAD(split);
{{ "finish_marked_copies();" if left_weights }}
wait_for(gate, expected, mailbox);
{{ early }}

#pragma unroll 1
for (uint chunk = 0; chunk < {{ chunks + t.buffers - 1 }}; chunk++) {
    if (chunk < {{ chunks }}) {
        if ({{ "chunk > 0" if weights else "true" }}) {
            {{ stage_right("chunk") }}
        }
        #pragma unroll {{ left_unroll }}
        for (uint turn = 0; turn < {{ (left_slots + threads - 1) // threads }}; turn++) {
            const uint slot = turn * {{ threads }} + thread;
            if (slot < {{ left_slots }}) {
                {{ locate_left("chunk", "slot") if not works_ahead }}
                {{ left }}
            }
        }
    }
    {% if t.buffers == 1 %}
    finish_copies();
    barrier(CLK_LOCAL_MEM_FENCE);
    {% endif %}
    if (split < {{ t.splits }} && chunk >= {{ t.buffers - 1 }}) {
        const __local uint *left = scratch + (chunk + 1) % {{ t.buffers }} * {{ t.buffer_words }};
        const __local uint *right = left + {{ t.rows * t.left_stride }};
        {{ multiply.accumulate() }}
    }
    {% if t.buffers == 2 %}
    finish_copies();
    {% endif %}
    {% if chunks > 1 or (t.passes and not sums_word) %}
    barrier(CLK_LOCAL_MEM_FENCE);
    {% endif %}
}

{% if not t.passes %}
if (split == 0) {
    #pragma unroll
    {% call finish_results(0, t.thread_sums // lanes, 1) %}
    {{ multiply.result() }}
    {% endcall %}
}
{% else %}
{% set pass_rows = t.rows // t.passes %}
// Going through local memory adds up the splits, and lets one copy of the epilogue store whole lines.
#pragma unroll 1
for (int pass = 0; pass < {{ t.passes }}; pass++) {
    {% if t.passes > 1 %}
    barrier(CLK_LOCAL_MEM_FENCE);
    {% endif %}
    if (split < {{ t.splits }}) {
        __local {{ scalar }} *partial = (__local {{ scalar }} *)scratch + {{ sums_word }} + split * {{ pass_rows * t.sum_stride }};
        {{ multiply.spill() }}
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma unroll 1
    {% call finish_results("thread", pass_rows * result_units, threads) %}
    {% if not is_single %}
    const int tile_row = pass * {{ pass_rows }} + slot / {{ result_units }}, tile_unit = slot % {{ result_units }};
    {% endif %}
    const __local {{ result_type }} *partial = (const __local {{ result_type }} *)(scratch + {{ sums_word }} + (tile_row - pass * {{ pass_rows }}) * {{ t.sum_stride }}) + tile_unit;
    {{ result_type }} sum = partial[0];
    #pragma unroll {{ t.splits - 1 if 1 < t.splits < 7 else 4 }}
    for (int other = 1; other < {{ t.splits }}; other++)
        sum += partial[other * {{ pass_rows * t.sum_stride // lanes }}];
    {% endcall %}
}
{% endif %}
